"""What a killed worker costs, and what backup tasks save."""

from benchmarks.harness import OUT, Bench, Program
from benchmarks.memory import BUDGET, size, time_sort
from benchmarks.programs import engine

TASKS, RECORDS_A_TASK = 12, 20


def run(bench: Bench) -> None:
    for case in bench.chosen(["killed worker"]):
        scale = 10 * bench.scale
        row = {"no fault": time_sort(bench, scale)}
        if seconds := row["no fault"].median:
            row["one worker killed halfway"] = time_sort(bench, scale, kill_worker_at=seconds / 2)
        bench.table(f'Sorting {size(scale)} with memory="{BUDGET}"').rows[case] = row

    for case in bench.chosen(["slow worker"]):
        source = bench.data.table(TASKS * RECORDS_A_TASK, "txt", TASKS)
        pause = bench.scale / RECORDS_A_TASK
        entrants = {
            f"backups {backups}": Program(engine("straggler", backups, pause, OUT, source))
            for backups in ("off", "on")
        }
        note = f"{TASKS} tasks that each wait for {bench.scale:g} s, or ten times as long on the slow worker."
        table = bench.table("One of four workers at a tenth of the speed", note)
        table.rows[case] = bench.race(case, entrants, bench.data.digest(source))
