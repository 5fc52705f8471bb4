"""The five jobs on every engine."""

from benchmarks import programs
from benchmarks.harness import OUT, Bench, Program
from benchmarks.jobs.case import find
from benchmarks.jobs.yardstick import JOBS
from benchmarks.programs import engine


def run(bench: Bench) -> None:
    table = bench.table(f"Five jobs at scale {bench.scale:g}", "The floor is the mappers alone.")
    for job in bench.chosen(JOBS):
        case, source = f"yardstick:{job}", bench.data.yardstick(JOBS[job].folder, bench.scale)
        arguments = (job, OUT, source)
        entrants = {
            "mapfold": programs.api(case, source),
            "mapfold run": programs.command(case, source),
            "floor": Program(engine("with_pool", "floor", *arguments), "floor", answers=False),
            "pool": programs.pool(job, source),
            "PySpark": programs.spark(bench, case, source),
            "DuckDB": Program(
                engine("with_duckdb", *arguments, python=bench.peer_python),
                "duckdb",
                sorted_by=find(case).sorted_by,
            ),
        }
        if job in ("wordcount", "index", "sort") and bench.wants("hadoop"):
            entrants["Hadoop"] = programs.hadoop(bench, job, source)
        if bench.peers and "dask" in bench.peers:  # it takes minutes, so only when it is named
            entrants["Dask"] = Program(engine("with_dask", *arguments, python=bench.peer_python), "dask")
        table.rows[job] = bench.race(job, entrants)
