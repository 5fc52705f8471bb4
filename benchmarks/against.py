"""The five jobs on two source trees of mapfold in turn, to see what a change costs."""

import subprocess
import sys
from pathlib import Path

from msgspec.structs import replace

from benchmarks import programs
from benchmarks.harness import Bench, Program
from benchmarks.jobs.yardstick import JOBS
from benchmarks.process import ROOT


def _on(tree: Path, program: Program) -> Program:
    return replace(program, command=("env", f"PYTHONPATH={tree}:{ROOT}", *program.command))


def _prepare(tree: Path) -> None:
    """Neither tree may be timed while it compiles, or be replaced by the installed mapfold."""
    where = _on(tree, Program((sys.executable, "-c", "import mapfold; print(mapfold.__path__[0])")))
    found = subprocess.check_output(where.command, cwd=ROOT, text=True).strip()
    if found != str(tree / "mapfold"):
        raise SystemExit(f"{tree} must hold the package mapfold, but Python found {found}")
    subprocess.run([sys.executable, "-m", "compileall", "-q", found], check=True)


def compare(bench: Bench, other: Path) -> None:
    trees = {"the other tree": other.expanduser().resolve(), "this tree": ROOT / "src"}
    for tree in trees.values():
        _prepare(tree)
    ways = {"the API": programs.api}
    if bench.wants("command"):
        ways["the command"] = programs.command
    for way, program_for in ways.items():
        title = f"Five jobs at scale {bench.scale:g}, through {way}"
        table = bench.table(title, f"The other tree is {other}. Above 1, this tree is slower.")
        for job in bench.chosen(JOBS):
            program = program_for(f"yardstick:{job}", bench.data.yardstick(JOBS[job].folder, bench.scale))
            table.rows[job] = bench.race(job, {name: _on(tree, program) for name, tree in trees.items()})
