"""mapfold beside itself: three ways to count, one worker and two, progress on and off."""

from msgspec.structs import replace

from benchmarks.harness import Bench, Program
from benchmarks.jobs.case import CORES
from benchmarks.jobs.yardstick import JOBS
from benchmarks.programs import api


def run(bench: Bench) -> None:
    def program(case: str, job: str = "wordcount", **settings: object) -> Program:
        return api(f"yardstick:{case}", bench.data.yardstick(JOBS[job].folder, bench.scale), **settings)

    for case in bench.chosen(["counting"]):
        entrants = {
            "aggregate(sum)": program("wordcount"),
            "reduce(total, combiner=total)": program("combiner"),
            "reduce(total)": program("no combiner"),
        }
        bench.table("Three ways to count").rows["wordcount"] = bench.race(case, entrants)

    table = bench.table("Workers")
    two = {} if CORES == 2 else {"workers": 2}  # the default's runs serve again where they can
    for case in bench.chosen(f"workers/{job}" for job in JOBS):
        job = case.removeprefix("workers/")
        entrants = {"2 workers": program(job, job, **two), "1 worker": program(job, job, workers=1)}
        table.rows[job] = bench.race(case, entrants)

    for case in bench.chosen(["progress"]):
        entrants = {
            name: replace(program("wordcount", progress=name == "on"), terminal=True)
            for name in ("off", "on")
        }
        bench.table("Progress bars on a terminal").rows["wordcount"] = bench.race(case, entrants)
