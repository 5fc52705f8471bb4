"""Jobs far larger than their memory budget."""

from msgspec.structs import replace

from benchmarks.answers import digest
from benchmarks.harness import Bench
from benchmarks.programs import api
from benchmarks.results import Outcome

BUDGET = "512MB"


def size(scale: float) -> str:
    return f"{scale / 2:g} GB" if scale >= 2 else f"{scale * 500:g} MB"


def time_sort(bench: Bench, scale: float, kill_worker_at: float | None = None) -> Outcome:
    records = bench.data.yardstick("records", scale)
    program = replace(api("yardstick:sort", records, memory=BUDGET), kill_worker_at=kill_worker_at)
    return bench.race(f"sort {size(scale)}", {"mapfold": program}, bench.data.digest(records))["mapfold"]


def run(bench: Bench) -> None:
    for case in bench.chosen(["sort"]):
        row = {size(scale): time_sort(bench, scale) for scale in (bench.scale, 10 * bench.scale)}
        bench.table(f'Ten times the data, with memory="{BUDGET}"').rows[case] = row

    for case in bench.chosen(["one key"]):
        scale = 4 * bench.scale
        records = bench.data.yardstick("records", scale)
        values = bench.data.digest(records)
        expected = digest([[f"{values.lines}\t{values.checksum}".encode()]])
        row = bench.race(case, {size(scale): api("yardstick:one key", records, memory=BUDGET)}, expected)
        bench.table(f'All values under one key, with memory="{BUDGET}"').rows[case] = row
