"""Each program in programs.txt gives the answer of a plain loop, or is refused by name before any work."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def sections(mark, text):
    """What comes before the first heading, and what follows each."""
    first, *rest = re.split(f"^{mark} (.*)\n", text, flags=re.M)
    return first, dict(zip(rest[::2], rest[1::2], strict=True))


PROGRAMS = sections("===", (HERE / "programs.txt").read_text())[1]


def answers(folder, form, settings):
    """One process runs them all, so each job also shows that its workers keep nothing from the one before."""
    for name, text in PROGRAMS.items():
        program, others = sections("---", text)
        for file, source in ({"program.py": program} | others).items():
            if not file.startswith("refused"):
                (path := folder / name / file).parent.mkdir(parents=True, exist_ok=True)
                path.write_text(source)
    command = [sys.executable, HERE / "run_programs.py", folder, form, json.dumps(settings)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {name: (folder / name / "answer").read_text() for name in PROGRAMS}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("form", ["script", "module", "job_file"])
def test_a_job_gives_what_a_plain_loop_gives(form, settings, tmp_path):
    expected, found = answers(tmp_path / "loop", form, None), answers(tmp_path / "job", form, settings)
    wrong = {}
    for name, text in PROGRAMS.items():
        refusal = re.search("^--- refused: (.*)", text, re.M)
        if not (
            re.match(f"refused: .*{refusal[1]}", found[name]) if refusal else found[name] == expected[name]
        ):
            wrong[name] = f"{found[name]}\nwhere a loop gives {expected[name]}"
    assert not wrong, "\n".join(f"{name}: {how}" for name, how in wrong.items())
    assert (tmp_path / "job/package_with_relative_imports/shop/__init__.py.runs").read_text() == "x"
