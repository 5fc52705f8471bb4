"""The real scheduler on a simulated cluster. One seed picks the job, the cluster and every fault.

python tests/scheduler/simulation.py 100000       # seeds 0 to 99,999
python tests/scheduler/simulation.py --seed 42    # one seed, with its story
"""

import argparse
import random
import sys
from collections import Counter
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from scheduler.referee import Referee

from mapfold import protocol as p
from mapfold.backends.simulated import Course, Death, SimulatedCluster
from mapfold.scheduler import Scheduler

RECORDS = 6  # in every task's input
PLENTY = 1000  # attempts: with so many, no passing fault may fail the job
PATIENCE = 2000  # ticks that the job gets once the faults have stopped


def random_stages(rng, nodes):
    """Chains, joins and forks of up to four stages, some of them empty."""
    plans = []
    for number in range(rng.randint(1, 4)):
        tasks, needs, hosts = rng.choice([0, 1, 2, 2, 3, 3, 4, 5]), (), ()
        if not number or rng.random() < 0.15:
            hosts = tuple(tuple(rng.sample(nodes, rng.randint(0, len(nodes)))) for _ in range(tasks))
        elif rng.random() < 0.25:
            needs = (p.Need(rng.randrange(number), "one"),)
            tasks = plans[needs[0].stage][0]
        else:
            needs = tuple(p.Need(stage, "all") for stage in sorted({number - 1, rng.randrange(number)}))
        plans.append((tasks, needs, hosts))
    needed = {need.stage for _, needs, _ in plans for need in needs}
    return [
        p.StageShape(
            f"stage {number}",
            "reduce" if needs and needs[0].reads == "all" else "map",
            number,
            tasks,
            needs,
            final=number not in needed,
            durable=rng.random() < (0.1 if number in needed else 0.6),
            hosts=hosts,
            sizes=() if needs else tuple(rng.choice([10, 11, 50]) for _ in range(tasks)),
        )
        for number, (tasks, needs, hosts) in enumerate(plans)
    ]


class World:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        nodes = [f"n{number}" for number in range(rng.randint(1, 4))]
        self.stages = random_stages(rng, nodes)
        tasks = [p.Task(s, i) for s, stage in enumerate(self.stages) for i in range(stage.tasks)]
        spots = [(task, ordinal) for task in tasks for ordinal in range(RECORDS)]
        poisoned = rng.sample(spots, min(len(spots), rng.choice([0, 0, 0, 1, 2, 3])))
        self.poison = {spot: rng.choice(["raises", "escapes", "crashes", "hangs"]) for spot in poisoned}
        skips = max(0, len(poisoned) + rng.choice([-1, 0, 0, 0, 2]))
        self.doomed = len(poisoned) > skips
        self.policy = p.Policy(
            attempts=rng.choice([1, 4]) if self.doomed or rng.random() < 0.25 else PLENTY,
            timeout=rng.choice([5, 9]),  # longer than any silence of a healthy worker
            speculate=rng.random() < 0.6,
            skip_bad_records=skips,
        )
        self.referee = Referee(self.stages, self.policy)
        self.calm_from = rng.choice([0, 5, 10, 10, 20, 30])
        self.rate = {fault: rng.choice([0, 0.1, 0.3]) for fault in ("attempt", "late", "twice")}
        self.random_stages = {number for number in range(len(self.stages)) if rng.random() < 0.5}
        self.bad_node = rng.choice([*nodes, None, None, None])
        self.killed_at = set()
        self.cluster = SimulatedCluster(self.stages, self.course, self.delays)
        if rng.random() < 0.2:
            self.restore_some(nodes)
        for node in nodes:
            self.add_node(node)
        for _ in range(rng.randint(0, 10) if self.calm_from else 0):
            fault = rng.choice([self.kill_worker, self.crash_node, self.spoil_run])
            self.cluster.schedule(rng.uniform(0, self.calm_from), fault)

    def strikes(self, fault):
        return self.cluster.now < self.calm_from and self.rng.random() < self.rate[fault]

    def delays(self):
        delay = self.rng.uniform(0, 8) if self.strikes("late") else 0
        return (delay, self.rng.uniform(0, 15)) if self.strikes("twice") else (delay,)

    def add_node(self, node):
        for number in range(self.rng.randint(1, 2)):
            self.cluster.join(f"{node}w{number}", node, self.rng.choice([1, 1, 1, 4]))

    def kill_worker(self):
        if self.cluster.processes:
            self.cluster.kill(self.rng.choice(list(self.cluster.processes)), "was killed by SIGKILL")

    def crash_node(self):
        if nodes := sorted({process.node for process in self.cluster.processes.values()}):
            node = self.rng.choice(nodes)
            self.cluster.crash(node, noticed_after=self.rng.uniform(0, 3))
            if len(nodes) == 1 or self.rng.random() < 0.5:
                self.cluster.schedule(self.cluster.now + 2, partial(self.add_node, node + "+"))

    def spoil_run(self):
        if outputs := list(self.referee.accepted.values()):
            self.cluster.spoil(self.rng.choice(outputs).run)

    def restore_some(self, nodes):
        """Pretend that an earlier run finished, and that only some of its outputs are left."""
        runs, kept = {}, set()
        for task in self.referee.tasks:
            inputs = self.referee.inputs[task]
            runs[task] = self.run_of(task, "old", self.rng.choice(nodes), [runs[t] for t in inputs])
            if self.rng.random() < 0.6 and not self.bad_records(task, []):
                kept.add(task)
                read = tuple((t, runs[t].digest) for t in inputs if t not in kept)
                self.cluster.restore(p.Restored(task, p.Output(runs[task]), read))

    def run_of(self, task, name, node, inputs):
        noise = self.rng.random() if task.stage in self.random_stages else 0
        digest = hash((task.stage, task.index, noise, *(run.digest for run in inputs)))
        return p.RunRef(node, f"{task.stage}.{task.index}/{name}", 1, 1, digest)

    def bad_records(self, task, digests):
        """Ordinal -> what it does. They move when the input changes, so that a stale skip is caught."""
        return {(at + sum(digests)) % RECORDS: kind for (t, at), kind in self.poison.items() if t == task}

    def course(self, launch, node, inputs):
        work, fetch = self.rng.uniform(0.5, 2), 0.25 if inputs else 0
        if node == self.bad_node and self.cluster.now < self.calm_from:
            return Course(p.Raised(launch.attempt, "system", "OSError: bad disk"), 0.25, fetch)
        ending = self.passing_fault(launch) if self.strikes("attempt") else None
        return Course(ending or self.read_records(launch, node, inputs), work, fetch)

    def passing_fault(self, launch):
        spot = (launch.attempt.task, self.rng.randrange(RECORDS))
        if self.rng.random() < 0.3 or spot in self.killed_at:
            return p.Raised(launch.attempt, "system", "OSError: try again")
        self.killed_at.add(spot)
        return Death(self.rng.choice(["was killed by SIGKILL", None]), p.Place(spot[1], exact=launch.careful))

    def read_records(self, launch, node, inputs):
        task = launch.attempt.task
        bad = self.bad_records(task, [run.digest for run in inputs])
        skipped = list(launch.skip)
        told = {skip.place.ordinal for skip in launch.skip}
        assert told <= bad.keys(), "a good record is skipped"
        for ordinal in sorted(bad.keys() - told):
            if bad[ordinal] in ("crashes", "hangs"):
                reason = "was killed by SIGSEGV" if bad[ordinal] == "crashes" else None
                return Death(reason, p.Place(ordinal) if launch.careful else p.Place(0, exact=False))
            if bad[ordinal] == "escapes" or len(skipped) >= launch.may_skip:
                return p.Raised(launch.attempt, "user", "ValueError", "", p.Place(ordinal), len(skipped))
            skipped.append(p.Skipped(p.Place(ordinal), "ValueError"))
        return p.Output(self.run_of(task, launch.attempt.number, node, inputs), skipped=tuple(skipped))

    def play(self, seen, show):
        scheduler, cluster = Scheduler(self.stages, self.policy), self.cluster
        for event in cluster.events():
            commands = scheduler.handle(event, cluster.now)
            if show:
                print(f"{cluster.now:7.2f}", event, *commands, sep="\n" + " " * 12)
            self.referee.check(event, commands, cluster.now)
            for command in commands:
                seen.update(features(command))
                if isinstance(command, p.Finish | p.Abort):
                    return self.check_ending(command)
                cluster.obey(command)
                for run in command.runs if isinstance(command, p.Release) else ():
                    cluster.spoil(run)
            assert cluster.now < self.calm_from + PATIENCE, (
                "the faults have stopped, and the job does not end"
            )
        raise AssertionError("the clock has stopped")

    def check_ending(self, ending):
        if isinstance(ending, p.Abort):
            unlucky = self.policy.attempts < PLENTY and self.calm_from
            assert self.doomed or unlucky, "a job that could finish was given up"
            return
        skipped = sum(len(output.skipped) for output in self.referee.accepted.values())
        assert not self.doomed and skipped == len(self.poison), "the wrong number of records was skipped"


def features(command):
    """What kind of thing happened, to show that the seeds reach every part of the scheduler."""
    yield type(command).__name__
    if isinstance(command, p.Launch):
        yield from (flag for flag in ("backup", "local", "careful", "skip") if getattr(command, flag))
    elif isinstance(command, p.Kill):
        yield command.reason


def simulate(seeds, show=False):
    seen = Counter()
    for seed in seeds:
        try:
            World(seed).play(seen, show)
        except Exception as error:
            replay = f"python tests/scheduler/simulation.py --seed {seed}"
            raise AssertionError(f"seed {seed}: {error!r}. Replay it with: {replay}") from error
    return seen


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("seeds", type=int, nargs="?", default=100_000)
    parser.add_argument("--seed", type=int)
    options = parser.parse_args()
    seeds = range(options.seeds) if options.seed is None else [options.seed]
    seen = simulate(seeds, show=options.seed is not None)
    print(f"{len(seeds):,} seeds passed:", ", ".join(f"{name} {n:,}" for name, n in seen.most_common()))
