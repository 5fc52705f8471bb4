"""The benchmarks' harness, at a tiny scale and with no peer that needs installing."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

RACE = """
import sys, msgspec, pathlib
from benchmarks.data import Data
from benchmarks.harness import OUT, Bench, Program
from benchmarks.results import Report

def writes(text, peer=None):
    return Program(("sh", "-c", 'mkdir "$0" && printf "$1" > "$0/part"', OUT, text), peer, sorted_by=1)

bench = Bench(data=Data(pathlib.Path(sys.argv[1])), report=Report("", ""), runs=1, peer_runs=1)
row = bench.race("case", {
    "right": writes("a2\\na1\\nb\\n"),
    "changed": writes("a1\\na3\\nb\\n"),
    "doubled": writes("a1\\na2\\nb\\nb\\n"),
    "unsorted": writes("b\\na1\\na2\\n"),
    "crashed": Program(("false",)),
    "peer": writes("a1\\na2\\nb\\n", "loop"),
})
print(msgspec.json.encode({name: outcome.fault for name, outcome in row.items()}).decode())
"""

# Each sync puts the clock forward by a minute.
SLOW_DISK = """
import json, os, pathlib, sys, time
from benchmarks.harness import OUT, Program

synced = []
os.fsync = lambda descriptor: synced.append(os.path.basename(os.readlink(f"/proc/self/fd/{descriptor}")))
time.perf_counter = lambda: 60 * len(synced)
folder = pathlib.Path(sys.argv[1])
program = Program(("sh", "-c", 'mkdir "$0" && cd "$0" && touch part-0 part-1 _spill', OUT))
print(json.dumps([synced, program.run(folder / "out", folder / "log").seconds]))
"""


def python(*arguments):
    return subprocess.check_output([sys.executable, *arguments], cwd=ROOT, text=True)


def test_a_tiny_run_prints_a_table_that_can_be_printed_again(tmp_path):
    options = ["--scale", "0.001", "--runs", "1", "--peers", "pool", "--only", "visits", "--data", tmp_path]
    printed = python("-m", "benchmarks", "yardstick", *options)
    assert "| Seconds | mapfold | pool |" in printed
    (saved,) = (tmp_path / "results").iterdir()
    row = json.loads(saved.read_text())["tables"][0]["rows"]["visits"]
    assert [outcome["checked"] for outcome in row.values()] == [True, True]
    assert python("-m", "benchmarks", "--show", saved) == printed


def test_two_trees_run_their_own_code_and_must_agree(tmp_path):
    other = tmp_path / "other"
    shutil.copytree(ROOT / "src" / "mapfold", other / "mapfold")
    options = ["--scale", "0.001", "--runs", "1", "--peers", "none", "--only", "sort", "--data", tmp_path]
    printed = python("-m", "benchmarks", "--against", other, *options)
    assert "| Seconds | the other tree | this tree |" in printed
    assert "No answer was confirmed" not in printed

    with open(other / "mapfold" / "__init__.py", "a") as file:
        file.write(
            "from mapfold import sources\ntext = lambda path: sources.text(path).filter(str.isspace)\n"
        )
    with pytest.raises(subprocess.CalledProcessError) as failure:
        python("-m", "benchmarks", "--against", other, *options)
    assert "**wrong answer**" in failure.value.output


def test_a_programs_time_includes_syncing_its_output(tmp_path):
    synced, seconds = json.loads(python("-c", SLOW_DISK, tmp_path))
    assert synced == ["part-0", "part-1", "out", tmp_path.name]
    assert seconds >= 4 * 60


def test_wrong_answers_and_crashes_are_caught(tmp_path):
    assert json.loads(python("-c", RACE, tmp_path)) == {
        "right": "",
        "changed": "wrong answer",
        "doubled": "wrong answer",
        "unsorted": "wrong answer",
        "crashed": "failed",
        "peer": "",
    }
