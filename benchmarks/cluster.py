"""Jobs on a Ray cluster of two nodes that share this machine's cores. Run it under tools/loopback.

Ray Data gets a cluster of its own, started from --peer-python, which needs `ray[data]`.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.harness import OUT, Bench, Program
from benchmarks.jobs.case import CORES
from benchmarks.jobs.yardstick import JOBS
from benchmarks.memory import size
from benchmarks.programs import api, engine

RAY_DATA_JOBS = ("wordcount", "sort")


@contextmanager
def two_nodes(bench: Bench, python: str = sys.executable) -> Iterator[str]:
    if not bench.runs:  # only the data is wanted
        yield ""
        return
    from tests.services.ray import ray_cluster

    with ray_cluster(-(-CORES // 2), max(CORES // 2, 1), python=python, object_store=2 << 30) as cluster:
        yield cluster.address


def five_jobs(bench: Bench, address: str) -> None:
    note = "Memory is the driver's with its descendants, which on the cluster leaves out the nodes."
    table = bench.table(f"Five jobs at scale {bench.scale:g}, here and on two Ray nodes", note)
    for job in bench.chosen(JOBS):
        case, source = f"yardstick:{job}", bench.data.yardstick(JOBS[job].folder, bench.scale)
        entrants = {"local": api(case, source), "cluster": api(case, source, cluster=address)}
        table.rows[job] = bench.race(job, entrants)


def driver_memory(bench: Bench, address: str) -> None:
    for case in bench.chosen(["driver memory"]):
        row = bench.table("A sort on the cluster, and its driver's memory").rows[case] = {}
        for scale in (bench.scale, 10 * bench.scale):
            records = bench.data.yardstick("records", scale)
            program = api("yardstick:sort", records, cluster=address)
            row |= bench.race(case, {size(scale): program}, bench.data.digest(records))


def task_cost(bench: Bench, address: str) -> None:
    maps, reduces = max(int(1000 * bench.scale), 2), max(int(200 * bench.scale), 2)
    for case in bench.chosen([f"{maps} maps x {reduces} reduces"]):
        entrants = {
            name: Program(
                engine("many_tasks", json.dumps(settings), maps, reduces), answers=False, times_itself=True
            )
            for name, settings in {"local": {}, "cluster": {"cluster": address}}.items()
        }
        bench.table("The cost of a task", "The job's time over its tasks.").rows[case] = bench.race(
            case, entrants
        )


def against_ray_data(bench: Bench, own: str) -> None:
    jobs = bench.chosen(RAY_DATA_JOBS)
    if not jobs or not bench.wants("ray-data"):
        return
    if (
        bench.runs
        and subprocess.run([bench.peer_python, "-c", "import ray.data"], capture_output=True).returncode
    ):
        raise SystemExit(
            "Ray Data is missing: install ray[data] for --peer-python, or leave it out of --peers"
        )
    table = bench.table(f"Beside Ray Data, at scale {bench.scale:g}")
    with two_nodes(bench, bench.peer_python) as address:
        for job in jobs:
            source = bench.data.yardstick(JOBS[job].folder, bench.scale)
            peer = Program(
                engine("with_ray_data", address, job, OUT, source, python=bench.peer_python), "ray-data"
            )
            # The harness remembers mapfold's run, whose cluster has been stopped by now.
            entrants = {"mapfold": api(f"yardstick:{job}", source, cluster=own), "Ray Data": peer}
            table.rows[job] = bench.race(job, entrants)


def run(bench: Bench) -> None:
    with two_nodes(bench) as address:
        five_jobs(bench, address)
        driver_memory(bench, address)
        task_cost(bench, address)
    against_ray_data(bench, address)
