"""Make the data, run mapfold and its peers in turn, check their answers, and print the tables."""

import argparse
import importlib
import os
import shlex
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import msgspec

from benchmarks.against import compare
from benchmarks.data import Data
from benchmarks.harness import Bench
from benchmarks.machine import describe
from benchmarks.results import Report, markdown

SUITES = ("yardstick", "variants", "startup", "memory", "pipelines", "faults", "wide")
SUITES += ("scheduler_scale", "cluster", "compat")
PEERS = ("command", "floor", "loop", "pool", "spark", "duckdb", "hadoop", "dask", "mrjob", "ray-data")


def _peers(text: str) -> frozenset[str]:
    names = frozenset(text.split(",")) - {"none"}
    if unknown := names.difference(PEERS):
        raise argparse.ArgumentTypeError(f"there is no peer {min(unknown)!r}")
    return names


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", default=["yardstick"], help=f"{', '.join(SUITES)}, or all")
    add("--scale", type=float, default=1.0, help="multiplies the size of the input (1)")
    add("--runs", type=int, default=3, help="runs of each program; the median counts (3)")
    add("--peer-runs", type=int, help="runs of each peer, where that differs")
    add("--peers", type=_peers, help=f"none, or a comma-separated choice of: {', '.join(PEERS)}")
    add("--only", default="", metavar="REGEX", help="only the cases whose name has a match")
    add(
        "--data",
        type=Path,
        default=os.environ.get("BENCH_DATA", "~/.cache/mapfold-benchmarks"),
        help="the folder for input, output and results ($BENCH_DATA, or ~/.cache/mapfold-benchmarks)",
    )
    add(
        "--peer-python",
        default=os.environ.get("BENCH_PEER_PYTHON", sys.executable),
        help="the Python that has PySpark, Dask and DuckDB ($BENCH_PEER_PYTHON, or this one)",
    )
    add(
        "--against",
        type=Path,
        metavar="PATH",
        help="run the yardstick on this tree and on the mapfold in PATH, such as another checkout's src",
    )
    add("--prepare", action="store_true", help="make the data, and time nothing")
    add("--show", type=Path, nargs="+", metavar="JSON", help="print saved results, and run nothing")
    return parser


def _run(suites: Iterable[str], bench: Bench, against: Path | None) -> None:
    if against:
        compare(bench, against)
    else:
        for suite in suites:
            importlib.import_module(f"benchmarks.{suite}").run(bench)


def main(argv: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    if options.show:
        for path in options.show:
            print(markdown(msgspec.json.decode(path.read_bytes(), type=Report)))
        return 0
    suites = SUITES if options.suites == ["all"] else options.suites
    if unknown := set(suites).difference(SUITES):
        parser.error(f"there is no suite {min(unknown)!r}")
    if options.against and suites != ["yardstick"]:
        parser.error("--against runs only the yardstick suite")
    if min(options.scale, options.runs) <= 0:
        parser.error("--scale and --runs must be above 0")
    root = options.data.expanduser().resolve()
    report = Report(f"{parser.prog} {shlex.join(argv)}", describe(options.peer_python))
    bench = Bench(
        data=Data(root),
        report=report,
        scale=options.scale,
        runs=options.runs,
        peer_runs=max(options.peer_runs or options.runs, 1),
        peers=options.peers,
        only=options.only,
        peer_python=options.peer_python,
    )
    if options.prepare:
        _run(suites, msgspec.structs.replace(bench, runs=0, peer_runs=0), options.against)
        return 0
    saved = root / "results" / f"{time.strftime('%Y%m%d-%H%M%S')}-{'-'.join(options.suites)}.json"
    saved.parent.mkdir(parents=True, exist_ok=True)
    try:
        _run(suites, bench, options.against)
    finally:  # an interrupted run keeps the rows that it finished
        saved.write_bytes(msgspec.json.encode(report))
        print(markdown(report))
        print(*report.faults(), f"saved {saved}", sep="\n", file=sys.stderr)
    if not any(table.rows for table in report.tables):
        parser.error(f"no case matches {options.only!r}")
    return 1 if report.faults() else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
