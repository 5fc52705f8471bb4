"""Where a job stands: its log entries, added up as they arrive."""

from collections import Counter, defaultdict

from mapfold.eventlog import Entry, JobEnded, JobStarted
from mapfold.protocol import (
    Accept,
    Attempt,
    InputLost,
    Kill,
    Launch,
    NodeLost,
    Output,
    Progressed,
    Raised,
    Reopen,
    Restored,
    StageShape,
    Succeeded,
    WorkerJoined,
    WorkerLost,
)


class Phase:
    """One stage's standing outputs and running attempts."""

    def __init__(self, shape: StageShape) -> None:
        self.shape = shape
        self.outputs: dict[int, Output] = {}  # by task index
        self.restored: set[int] = set()
        self.running: dict[Attempt, Progressed] = {}
        self.began: float | None = None
        self.last_accepted = 0.0
        self.read = self.written = 0  # records, in the standing outputs
        self._total_weight = sum(shape.sizes) + shape.tasks
        self._done_weight = self._restored_weight = 0
        self._restored_read = 0

    @property
    def done(self) -> bool:
        return len(self.outputs) == self.shape.tasks

    def counted(self, output: Output, name: str) -> int:
        return output.counters.get(self.shape.step, {}).get(name, 0)

    def records_read(self, output: Output) -> int:
        return self.counted(output, f"{self.shape.kind}_input_records")

    def stand(self, index: int, output: Output, restored: bool) -> None:
        self.outputs[index] = output
        if restored:
            self.restored.add(index)
        self._weigh(index, 1)

    def withdraw(self, index: int) -> Output:
        self._weigh(index, -1)
        self.restored.discard(index)
        return self.outputs.pop(index)

    def _weight(self, index: int) -> int:
        return 1 + (self.shape.sizes[index] if self.shape.sizes else 0)

    def _weigh(self, index: int, sign: int) -> None:
        output = self.outputs[index]
        self._done_weight += sign * self._weight(index)
        self.read += sign * self.records_read(output)
        self.written += sign * output.records
        if index in self.restored:
            self._restored_weight += sign * self._weight(index)
            self._restored_read += sign * self.records_read(output)

    def _leaders(self) -> dict[int, Progressed]:
        """For each unfinished task that is running, the attempt that is furthest on."""
        by_fraction = sorted(self.running.values(), key=lambda news: news.fraction)
        return {n.attempt.task.index: n for n in by_fraction if n.attempt.task.index not in self.outputs}

    def fraction(self) -> float:
        if self.done:
            return 1.0
        under_way = sum(self._weight(index) * news.fraction for index, news in self._leaders().items())
        return max(0.0, min(0.999, (self._done_weight + under_way) / self._total_weight))

    def seconds(self, now: float) -> float:
        return 0.0 if self.began is None else (self.last_accepted if self.done else now) - self.began

    def rate(self, now: float) -> float:
        """Records read a second."""
        records = self.read - self._restored_read + sum(news.records for news in self._leaders().values())
        return records / seconds if (seconds := self.seconds(now)) > 0 else 0.0

    def seconds_left(self, now: float) -> float | None:
        """At this run's pace so far; `None` until there is a pace."""
        fraction = self.fraction()
        gained = fraction - self._restored_weight / self._total_weight
        return self.seconds(now) * (1 - fraction) / gained if gained > 1e-6 else None


class Tally:
    def __init__(self, job: JobStarted) -> None:
        self.job = job
        self.ended: JobEnded | None = None
        self.now = 0.0
        self.phases = [Phase(shape) for shape in job.stages]
        self.counters: defaultdict[int, Counter[str]] = defaultdict(Counter)  # by step
        self.retries = self.backups = 0
        self.node_of: dict[str, str] = {}  # by worker
        self._doing: dict[str, Attempt] = {}  # by worker
        self._worker_of: dict[Attempt, str] = {}

    def total(self, counter: str) -> int:
        return sum(step[counter] for step in self.counters.values())

    def add(self, at: float, entry: Entry) -> list[Attempt]:
        """Take in one entry, and return the running attempts that it ends."""
        self.now = at
        match entry:
            case Progressed(attempt) if attempt in self._worker_of:
                self.phases[attempt.task.stage].running[attempt] = entry
            case Launch():
                self._launch(entry)
            case Accept(attempt, output):
                self.phases[attempt.task.stage].last_accepted = at
                self._stand(attempt.task.stage, attempt.task.index, output, restored=False)
            case Succeeded(attempt) | Raised(attempt) | InputLost(attempt) | Kill(attempt):
                return self._end([attempt])
            case Restored(task, output):
                self._stand(task.stage, task.index, output, restored=True)
            case Reopen(task):
                self._withdraw(task.stage, task.index)
            case WorkerJoined(worker, node):
                self.node_of[worker] = node
            case WorkerLost(worker) if worker in self._doing:
                return self._end([self._doing[worker]])
            case NodeLost(node):
                return self._end([a for worker, a in self._doing.items() if self.node_of.get(worker) == node])
            case JobEnded():
                self.ended = entry
                return self._end(list(self._worker_of))
        return []

    def _launch(self, launch: Launch) -> None:
        attempt = launch.attempt
        phase = self.phases[attempt.task.stage]
        if phase.began is None:
            phase.began = self.now
        phase.running[attempt] = Progressed(attempt, 0.0)
        self._doing[launch.worker] = attempt
        self._worker_of[attempt] = launch.worker
        self.backups += launch.backup
        self.retries += attempt.number > 0 and not launch.backup

    def _end(self, attempts: list[Attempt]) -> list[Attempt]:
        running = [attempt for attempt in attempts if attempt in self._worker_of]
        for attempt in running:
            self._doing.pop(self._worker_of.pop(attempt), None)
            del self.phases[attempt.task.stage].running[attempt]
        return running

    def _stand(self, stage: int, index: int, output: Output, restored: bool) -> None:
        self._withdraw(stage, index)
        self.phases[stage].stand(index, output, restored)
        for step, counts in output.counters.items():
            self.counters[step].update(counts)

    def _withdraw(self, stage: int, index: int) -> None:
        if index in self.phases[stage].outputs:
            for step, counts in self.phases[stage].withdraw(index).counters.items():
                self.counters[step].subtract(counts)
