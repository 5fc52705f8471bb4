"""A tiny word count on a tick clock: the real scheduler, on the simulated backend."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from mapfold.backends.simulated import Course, SimulatedCluster
from mapfold.errors import UsageError
from mapfold.eventlog import FORMAT, Entry, JobEnded, JobStarted
from mapfold.protocol import Abort, Finish, Launch, Need, Output, Policy, Raised, RunRef, StageShape, Tick
from mapfold.scheduler import Scheduler
from mapfold.version import __version__

MAP_TICKS = 3
SHUFFLE_TICKS = 1
NOTICE_TICKS = 1
MAP, REDUCE = 0, 1

# As much as one page can show.
MOST_SPLITS, MOST_REDUCERS, MOST_WORDS, MOST_SLOWNESS = 8, 6, 120, 10

Record = tuple[str, int]


class Scenario(Struct, frozen=True):
    name: str
    lesson: str
    splits: tuple[str, ...] = ("the cat the dog the", "a dog a cat", "the rat the cat")
    reducers: int = 2
    combiner: bool = False
    speculate: bool = True
    crashes: dict[str, int] = {}  # worker -> tick
    slowness: dict[str, int] = {}  # worker -> how many times longer its tasks take

    @property
    def workers(self) -> list[str]:
        """One for each split, then the spare, then one for each reducer. Each is a machine of its own."""
        return [f"W{number + 1}" for number in range(len(self.splits) + 1 + self.reducers)]

    @property
    def spare(self) -> str:
        return self.workers[len(self.splits)]

    def replicas(self, split: int) -> tuple[str, ...]:
        neighbour = self.workers[(split + 1) % len(self.splits)]
        return tuple(sorted({self.workers[split], neighbour, self.spare}))

    def check(self) -> None:
        for what, number, least, most in [
            ("splits", len(self.splits), 1, MOST_SPLITS),
            ("reducers", self.reducers, 1, MOST_REDUCERS),
            ("words", sum(len(split.split()) for split in self.splits), 0, MOST_WORDS),
        ]:
            if not least <= number <= most:
                raise UsageError(f"a demo takes {least} to {most} {what}, not {number}")
        for worker in [*self.crashes, *self.slowness]:
            if worker not in self.workers:
                raise UsageError(f"there is no worker {worker}: this demo has W1 to {self.workers[-1]}")
        for worker, factor in self.slowness.items():
            if not 1 <= factor <= MOST_SLOWNESS:
                raise UsageError(f"{worker} can be 1 to {MOST_SLOWNESS} times as slow, not {factor}")


SCENARIOS = {
    scenario.name: scenario
    for scenario in [
        Scenario("basic", "Each map runs where its split is stored. Equal words then meet at one reducer."),
        Scenario(
            "combiner",
            "A combiner adds up each map's counts first, so less crosses the network.",
            combiner=True,
        ),
        Scenario(
            "failure",
            "When a worker stops answering pings, the master gives its work to another.",
            crashes={"W2": 2},
        ),
        Scenario(
            "straggler",
            "One slow worker holds up every reducer, unless a backup of its task finishes first.",
            slowness={"W3": 3},
        ),
        Scenario(
            "skew",
            "All the records of a word go to one reducer, so a common word keeps it busy alone.",
            splits=("the cat the the", "the the the the", "the the dog the"),
        ),
    ]
}


def size_of(records: Sequence[Record]) -> int:
    return sum(len(f"{word}\t{count}\n".encode(errors="surrogateescape")) for word, count in records)


def add_up(records: Sequence[Record]) -> list[Record]:
    """The reducer, and the combiner."""
    totals = Counter[str]()
    for word, count in records:
        totals[word] += count
    return sorted(totals.items())


def machine_of(worker: str) -> str:
    """A killed worker's replacement has the same name with a prime."""
    return worker.rstrip("'")


class Performance:
    """Runs a scenario. It leaves the log of a real job, and the records that the tasks wrote and read."""

    def __init__(self, scenario: Scenario) -> None:
        scenario.check()
        self.scenario = scenario
        self.log: list[tuple[float, Entry]] = []
        self.map_outputs: dict[int, list[list[Record]]] = {}  # for each reducer
        self.reduce_inputs: dict[int, list[Record]] = {}
        self._run_files: dict[str, list[list[Record]]] = {}
        splits, workers = range(len(scenario.splits)), scenario.workers
        # Naming a host for each reducer makes locality put it on the worker that the page draws for it.
        homes = tuple((worker,) for worker in workers[-scenario.reducers :])
        self._stages = (
            StageShape("map", "map", 0, len(splits), hosts=tuple(map(scenario.replicas, splits))),
            StageShape(
                "reduce", "reduce", 0, len(homes), (Need(MAP, "all"),), final=True, durable=True, hosts=homes
            ),
        )
        self._cluster = SimulatedCluster(self._stages, self._attempt)
        for worker in workers:
            self._cluster.join(worker, worker, scenario.slowness.get(worker, 1))
        for worker, tick in scenario.crashes.items():
            self._cluster.schedule(tick, partial(self._cluster.crash, worker, NOTICE_TICKS))
        ending = self._drive()
        self.log.append((self._cluster.now, ending))
        self.failure = ending.report

    def _drive(self) -> JobEnded:
        scenario, cluster = self.scenario, self._cluster
        policy = Policy(timeout=None, speculate=scenario.speculate)
        scheduler = Scheduler(self._stages, policy)
        workers = len(scenario.workers)
        self.log.append(
            (0, JobStarted(FORMAT, __version__, scenario.name, 0, None, self._stages, policy, workers, 0))
        )
        for event in cluster.events():
            commands = scheduler.handle(event, cluster.now)
            self.log += [(cluster.now, entry) for entry in (event, *commands)]
            for command in commands:
                if isinstance(command, Finish):
                    return JobEnded("succeeded")
                if isinstance(command, Abort):
                    return JobEnded("failed", command.error)
                cluster.obey(command)
            if event == Tick() and not cluster.processes and cluster.now >= max(cluster.crashed.values()):
                break
        return JobEnded("failed", "every worker has crashed")

    def _attempt(self, launch: Launch, node: str, inputs: Sequence[RunRef]) -> Course:
        task = launch.attempt.task
        return self._map(launch, node) if task.stage == MAP else self._reduce(task.index, inputs)

    def _map(self, launch: Launch, node: str) -> Course:
        scenario, split = self.scenario, launch.attempt.task.index
        if all(worker in self._cluster.crashed for worker in scenario.replicas(split)):
            error = f"every replica of split {split} is on a crashed worker"
            return Course(Raised(launch.attempt, "fatal", error), work=1)
        emitted = [(word, 1) for word in scenario.splits[split].split()]
        records = add_up(emitted) if scenario.combiner else sorted(emitted)
        partitions = [
            [record for record in records if sum(map(ord, record[0])) % scenario.reducers == reducer]
            for reducer in range(scenario.reducers)
        ]
        size = size_of(records)
        run = RunRef(node, f"map-{split}-{launch.attempt.number}", size, len(partitions), digest=split)
        self.map_outputs[split] = self._run_files[run.path] = partitions
        output = Output(
            run,
            records=len(records),
            bytes=size,
            counters={0: {"map_output_records": len(emitted)}},
            heaviest=dict(enumerate(map(size_of, partitions))),
        )
        return Course(output, MAP_TICKS, records=len(emitted))

    def _reduce(self, reducer: int, inputs: Sequence[RunRef]) -> Course:
        fetched = [record for run in inputs for record in self._run_files[run.path][reducer]]
        records = self.reduce_inputs[reducer] = sorted(fetched, key=lambda record: record[0])
        totals = add_up(records)
        counters = {0: {"shuffle_records": len(records), "shuffle_bytes": size_of(records)}}
        output = Output(
            part=part_name(reducer), records=len(totals), bytes=size_of(totals), counters=counters
        )
        return Course(output, work=len(records), fetch=SHUFFLE_TICKS, records=len(records))


def part_name(reducer: int) -> str:
    return f"part-r-{reducer:05}"
