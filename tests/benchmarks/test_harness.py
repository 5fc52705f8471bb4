"""The benchmarks' harness, at a tiny scale and with no peer that needs installing."""

import json
import subprocess
import sys
from pathlib import Path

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


def test_wrong_answers_and_crashes_are_caught(tmp_path):
    assert json.loads(python("-c", RACE, tmp_path)) == {
        "right": "",
        "changed": "wrong answer",
        "doubled": "wrong answer",
        "unsorted": "wrong answer",
        "crashed": "failed",
        "peer": "",
    }
