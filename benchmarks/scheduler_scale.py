"""The scheduler on a simulated job of the size in Google's 2004 paper. Exits 1 if it misses its limits.

The figures include the simulated cluster's own time and memory. The job has replicated input, a hot
partition, slow workers with backups, killed workers, and nodes lost while its non-deterministic maps run
and again while its reduces do.
"""

import argparse
import random
import resource
import sys
import time
from collections import Counter
from functools import partial

from benchmarks.harness import Bench, Program
from mapfold import protocol as p
from mapfold.backends.simulated import Course, SimulatedCluster
from mapfold.scheduler import Scheduler

MAPS, REDUCES, WORKERS = 200_000, 5_000, 2_000
SECONDS, MEGABYTES = 30, 1024
MAP_TICKS, REDUCE_TICKS = 4, 10
SPLIT = 64 << 20


def simulate(maps: int, reduces: int, workers: int) -> Counter[str]:
    rng = random.Random(0)
    nodes = [f"node{number}" for number in range(workers)]
    hosts = tuple(tuple(rng.choices(nodes, k=3)) for _ in range(maps))
    stages = [
        p.StageShape("map", "map", 0, maps, hosts=hosts, sizes=(SPLIT,) * maps),
        p.StageShape("reduce", "reduce", 0, reduces, (p.Need(0, "all"),), final=True, durable=True),
    ]

    def course(launch: p.Launch, node: str, _inputs: object) -> Course:
        path = repr(launch.attempt)
        if launch.attempt.task.stage:
            return Course(p.Output(part=path), REDUCE_TICKS, fetch=1)
        run = p.RunRef(node, path, SPLIT, reduces, digest=rng.getrandbits(60))
        output = p.Output(run, bytes=SPLIT, heaviest={reduces - 1: 3 * SPLIT // reduces})
        return Course(output, MAP_TICKS * rng.uniform(0.5, 1.5))

    cluster = SimulatedCluster(stages, course)
    for number, node in enumerate(nodes):
        cluster.join(f"worker{number}", node, slowness=10 if number % 100 == 99 else 1)
    map_phase = maps * MAP_TICKS / workers
    for number in rng.sample(range(workers), workers // 10):
        cluster.schedule(rng.uniform(0, map_phase), partial(cluster.kill, f"worker{number}", "was killed"))
    for node in rng.sample(nodes[1:], workers // 200):
        cluster.schedule(rng.uniform(0, map_phase), partial(cluster.crash, node, 3))

    scheduler, seen = Scheduler(stages, p.Policy(speculate=True)), Counter[str]()
    for event in cluster.events():
        seen["events"] += 1
        for command in scheduler.handle(event, cluster.now):
            seen[type(command).__name__] += 1
            if isinstance(command, p.Abort):
                sys.exit(f"the job failed: {command}")
            if isinstance(command, p.Finish):
                return seen
            if isinstance(command, p.Launch):
                seen["local"] += command.local
                seen["backup"] += command.backup
            if isinstance(command, p.Accept) and command.attempt.task == p.Task(1, 0):
                cluster.schedule(cluster.now, partial(cluster.crash, nodes[0], 3))
            cluster.obey(command)
    raise AssertionError("the clock has stopped")


def run(bench: Bench) -> None:
    maps, reduces, workers = (max(round(number * bench.scale), 2) for number in (MAPS, REDUCES, WORKERS))
    sizes = (f"--maps={maps}", f"--reduces={reduces}", f"--workers={workers}")
    program = Program((sys.executable, "-m", "benchmarks.scheduler_scale", *sizes), answers=False)
    table = bench.table(
        "The scheduler on a simulated cluster", "With slow and killed workers, and lost nodes."
    )
    for case in bench.chosen([f"{maps:,} maps, {reduces:,} reduces, {workers:,} workers"]):
        table.rows[case] = bench.race(case, {"mapfold": program})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maps", type=int, default=MAPS)
    parser.add_argument("--reduces", type=int, default=REDUCES)
    parser.add_argument("--workers", type=int, default=WORKERS)
    seen = simulate(**vars(parser.parse_args()))
    seconds = time.process_time()
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    print(", ".join(f"{name} {number:,}" for name, number in seen.most_common()))
    print(f"{seconds:.1f} s of CPU (limit {SECONDS}), {megabytes} MB at most (limit {MEGABYTES})")
    return int(seconds > SECONDS or megabytes > MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
