"""A failed job is fixed and resumed from where people really write one: a script, and a notebook."""

import subprocess
import sys

import pytest
from jupyter_client.manager import start_new_kernel

SETUP = """
import dataclasses, mapfold as mf
print("top")
@dataclasses.dataclass
class Visit:
    page: int
def by(modulus):
    return lambda n: (n % modulus, Visit(n))
"""
JOB = """
job = mf.items(range(6)).map(by(2)).reduce(lambda key, visits: [Visit(sum(visit.pgae for visit in visits))])
print(job.collect(workers=2, resume=True) == [Visit(6), Visit(9)])
"""
FIXED = JOB.replace("pgae", "page")
REUSED = "Resuming: 4 of 5 tasks reused."


def test_a_script_with_its_own_classes(tmp_path):
    def run(source):
        (tmp_path / "visits.py").write_text(source)
        return subprocess.run([sys.executable, "visits.py"], cwd=tmp_path, capture_output=True, text=True)

    assert "AttributeError" in run(SETUP + JOB).stderr
    done = run(SETUP + FIXED)
    assert done.stdout == "top\nTrue\n"
    assert REUSED in done.stderr


@pytest.mark.services
def test_a_notebook(tmp_path):
    def cell(source):
        shown = []
        client.execute_interactive(source, timeout=60, output_hook=lambda out: shown.append(out["content"]))
        return "".join(content.get("text") or content.get("evalue", "") for content in shown)

    manager, client = start_new_kernel(cwd=tmp_path)
    try:
        assert cell(SETUP) == "top\n"
        assert "sum(visit.pgae" in cell(JOB)
        fixed = cell(FIXED)
        assert (REUSED in fixed, "True\n" in fixed) == (True, True)
        assert "'log'" in cell("log = open('log', 'w'); job.map(lambda _: log)")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
