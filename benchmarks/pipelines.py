"""Parsed input, jobs of several steps, and files of awkward shapes."""

from benchmarks import programs
from benchmarks.harness import Bench
from benchmarks.jobs.pipelines import FILE_CASES, ROUNDS

INPUTS = {"join": ("users", "events"), "pagerank": ("links",)}


def run(bench: Bench) -> None:
    for case in bench.chosen(["visits"]):
        events = bench.data.yardstick("events", bench.scale)
        entrants = {
            "mapfold": programs.api("yardstick:jsonl visits", events),
            "pool": programs.pool(case, events),
        }
        bench.table("Visits through mf.jsonl").rows[case] = bench.race(case, entrants)

    table = bench.table(f"A join, and {ROUNDS} rounds of PageRank")
    for name in bench.chosen(INPUTS):
        case, inputs = f"pipelines:{name}", [bench.data.yardstick(data, bench.scale) for data in INPUTS[name]]
        entrants = {"mapfold": programs.api(case, *inputs), "PySpark": programs.spark(bench, case, *inputs)}
        table.rows[name] = bench.race(name, entrants)

    table = bench.table("Many small files, and single large ones")
    for name in bench.chosen(FILE_CASES):
        case, shape = f"pipelines:{name}", FILE_CASES[name]
        rows = max(1, int(shape.rows * bench.scale))
        source = bench.data.table(rows, shape.suffix, min(shape.files, rows))
        entrants = {"mapfold": programs.api(case, source), "plain loop": programs.loop(case, source)}
        table.rows[f"{name}, {rows:,} rows"] = bench.race(name, entrants)
