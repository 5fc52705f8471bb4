"""The cost of a small job: from a cold shell, and in a process that has already run one."""

import sys

from benchmarks import programs
from benchmarks.harness import OUT, Bench, Program
from benchmarks.process import ROOT

TEXT = ROOT / "examples" / "data"

MAPFOLD = """import sys, mapfold as mf
counts = mf.text(sys.argv[1]).flat_map(lambda line: [(word, 1) for word in line.split()]).aggregate(sum)
counts.write(sys.argv[2])
"""
DASK = """import sys, dask.bag
counts = dask.bag.read_text(sys.argv[1] + "/*").map(str.split).flatten().frequencies()
counts.map(lambda pair: "%s\\t%d" % pair).to_textfiles(sys.argv[2] + "/part-*")
"""
AGAIN = """import statistics, sys, time
from benchmarks.sync import sync_output
def timed(out):
    sys.argv[2] = out
    start = time.perf_counter()
    exec({job!r}, {{}})
    sync_output(out)
    return time.perf_counter() - start
out = sys.argv[2]
timed(out + "-first")
print(statistics.median(timed(out + suffix) for suffix in ("", "-2", "-3", "-4", "-5")))
"""


def run(bench: Bench) -> None:
    def script(python: str, code: str, peer: str | None = None, times_itself: bool = False) -> Program:
        return Program((python, "-c", code, str(TEXT), OUT), peer, times_itself=times_itself)

    for case in bench.chosen(["cold shell"]):
        command = (programs.MAPFOLD, "run", "examples/wordcount.py", str(TEXT), "-o", OUT)
        entrants = {
            "mapfold": script(sys.executable, MAPFOLD),
            "mapfold run": Program(command, "command"),
            "Dask": script(bench.peer_python, DASK, "dask"),
            "plain loop": programs.loop("yardstick:wordcount", TEXT),
        }
        bench.table("A three-line word count of a page of text").rows[case] = bench.race(case, entrants)

    for case in bench.chosen(["a further job"]):
        entrants = {
            "mapfold": script(sys.executable, AGAIN.format(job=MAPFOLD), times_itself=True),
            "Dask": script(bench.peer_python, AGAIN.format(job=DASK), "dask", times_itself=True),
        }
        bench.table("The same job again, in the same process").rows[case] = bench.race(case, entrants)
