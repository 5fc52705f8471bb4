"""A cluster made of nothing but a clock. It obeys the scheduler's commands and reports as a real one does.

What an attempt does is left to a `Model`. Within one tick, crashes come first, then news of lost nodes,
then the attempts' own steps, then their progress, and last the `Tick`.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from functools import partial
from heapq import heappop, heappush
from itertools import count

from msgspec import Struct

from mapfold.protocol import (
    Accept,
    Command,
    Event,
    InputLost,
    Kill,
    Launch,
    NodeLost,
    Output,
    Place,
    Progressed,
    Raised,
    Reopen,
    Restored,
    RunRef,
    StageShape,
    Succeeded,
    Tick,
    WorkerJoined,
    WorkerLost,
)


class Death(Struct, frozen=True):
    """The worker dies, or with no `reason` hangs until it is killed."""

    reason: str | None
    place: Place | None = None


class Course(Struct, frozen=True):
    """How an attempt goes if nothing gets in its way. Times are in ticks, on a worker of normal speed."""

    ending: Output | Raised | Death
    work: float
    fetch: float = 0  # spent first; the input runs have to exist at the end of it
    records: int = 0


Model = Callable[[Launch, str, Sequence[RunRef]], Course]  # given the attempt, its node and its input runs


class _Phase(IntEnum):
    CRASH = 0
    NOTICE = 1
    WORK = 2
    TICK = 3


class _Errand(Struct, eq=False):
    launch: Launch
    course: Course
    inputs: Sequence[RunRef]
    started: float
    moving: bool = False
    stuck_at: Place | None = None


class _Process(Struct, eq=False):
    name: str
    node: str
    slowness: float
    errand: _Errand | None = None


class SimulatedCluster:
    """`delays` is asked for each message, and gives the delay of each copy that arrives."""

    def __init__(
        self, stages: Sequence[StageShape], model: Model, delays: Callable[[], Sequence[float]] = lambda: (0,)
    ) -> None:
        self.now: float = 0
        self.processes: dict[str, _Process] = {}
        self.crashed: dict[str, float] = {}  # node -> when that is noticed
        self._stages = stages
        self._model = model
        self._delays = delays
        self._agenda: list[tuple[float, _Phase, int, Event | Callable[[], None]]] = []
        self._serial = count()
        self._runs: list[list[RunRef | None]] = [[None] * stage.tasks for stage in stages]
        self._whole_stage: dict[int, tuple[RunRef, ...]] = {}  # shared by all readers
        self._spoiled: set[str] = set()
        self._durable: set[str] = set()
        self._looked_at: tuple[Sequence[RunRef], int, RunRef | None] = ((), 0, None)
        self._at(0, _Phase.TICK, self._tick)

    # What the driver calls

    def events(self) -> Iterator[Event]:
        """Everything that happens, in order and without end. `now` is the time of the latest."""
        while True:
            self.now, _, _, step = heappop(self._agenda)
            if callable(step):
                step()
            else:
                yield step

    def obey(self, command: Command) -> None:
        match command:
            case Launch():
                self._launch(command)
            case Kill():
                self.kill(command.worker, "was killed")
            case Accept():
                self._keep(command.attempt.task.stage, command.attempt.task.index, command.output.run)
            case Reopen():
                self._keep(command.task.stage, command.task.index, None)

    def restore(self, restored: Restored) -> None:
        self._keep(restored.task.stage, restored.task.index, restored.output.run)
        self._at(0, _Phase.CRASH, restored)

    # What fate calls

    def join(self, name: str, node: str, slowness: float = 1) -> None:
        self.processes[name] = _Process(name, node, slowness)
        self._send(WorkerJoined(name, node))

    def schedule(self, time: float, fault: Callable[[], None]) -> None:
        self._at(time, _Phase.CRASH, fault)

    def kill(self, worker: str, reason: str, place: Place | None = None) -> None:
        """End a worker's process. Another, as slow as it was, takes its place."""
        if process := self.processes.pop(worker, None):
            stuck_at = process.errand and process.errand.stuck_at
            process.errand = None
            self._send(WorkerLost(worker, reason, place=stuck_at or place))
            self.join(worker + "'", process.node, process.slowness)

    def crash(self, node: str, noticed_after: float) -> None:
        if node in self.crashed:
            return
        self.crashed[node] = self.now + noticed_after
        for process in [process for process in self.processes.values() if process.node == node]:
            process.errand = None
            del self.processes[process.name]
        self._at(self.crashed[node], _Phase.NOTICE, partial(self._send, NodeLost(node), _Phase.NOTICE))

    def spoil(self, run: RunRef) -> None:
        self._spoiled.add(run.path)

    # The workers

    def _launch(self, launch: Launch) -> None:
        if not (process := self.processes.get(launch.worker)):
            return  # it has died, and the scheduler is yet to hear
        inputs = self._inputs(launch)
        course = self._model(launch, process.node, inputs)
        process.errand = errand = _Errand(launch, course, inputs, self.now)
        self._at(
            self.now + course.fetch * process.slowness, _Phase.WORK, partial(self._fetch, process, errand)
        )

    def _inputs(self, launch: Launch) -> Sequence[RunRef]:
        task = launch.attempt.task
        inputs: tuple[RunRef, ...] = ()
        for need in self._stages[task.stage].needs:
            runs = self._runs[need.stage]
            if need.reads == "one":
                inputs += tuple(filter(None, [runs[task.index]]))
                continue
            if need.stage not in self._whole_stage:
                self._whole_stage[need.stage] = tuple(filter(None, runs))
            inputs += self._whole_stage[need.stage]
        return inputs

    def _keep(self, stage: int, index: int, run: RunRef | None) -> None:
        self._runs[stage][index] = run
        self._whole_stage.pop(stage, None)
        if run and self._stages[stage].durable:
            self._durable.add(run.path)

    def _fetch(self, process: _Process, errand: _Errand) -> None:
        if process.errand is not errand:
            return
        if run := self._first_missing(errand.inputs):
            # A reader waits on a dead node for as long as the master does.
            time = max(self.now, self.crashed.get(run.node, 0))
            ending: Raised | InputLost | Death | Output = InputLost(errand.launch.attempt, run, "it is gone")
        else:
            errand.moving = True
            time, ending = self.now + errand.course.work * process.slowness, errand.course.ending
        self._at(time, _Phase.WORK, partial(self._finish, process, errand, ending))

    def _first_missing(self, runs: Sequence[RunRef]) -> RunRef | None:
        """Readers of a stage share the answer until the next fault, or this would cost maps x reduces."""
        faults = len(self.crashed) + len(self._spoiled)
        if self._looked_at[0] is not runs or self._looked_at[1] != faults:
            self._looked_at = (runs, faults, next(filter(self._is_missing, runs), None))
        return self._looked_at[2]

    def _is_missing(self, run: RunRef) -> bool:
        return run.path in self._spoiled or (run.node in self.crashed and run.path not in self._durable)

    def _finish(
        self, process: _Process, errand: _Errand, ending: Raised | InputLost | Death | Output
    ) -> None:
        if process.errand is not errand:
            return
        if not isinstance(ending, Death):
            process.errand = None
            self._send(Succeeded(errand.launch.attempt, ending) if isinstance(ending, Output) else ending)
        elif ending.reason:
            self.kill(process.name, ending.reason, ending.place)
        else:
            errand.moving, errand.stuck_at = False, ending.place

    def _tick(self) -> None:
        for process in self.processes.values():
            if (errand := process.errand) and errand.moving and self.now > errand.started:
                course = errand.course
                spent = (self.now - errand.started) / process.slowness
                records = int(course.records * (spent - course.fetch) / course.work)
                progress = Progressed(errand.launch.attempt, spent / (course.fetch + course.work), records)
                self._send(progress)
        self._at(self.now, _Phase.TICK, Tick())
        self._at(self.now + 1, _Phase.TICK, self._tick)

    def _send(self, event: Event, phase: _Phase = _Phase.WORK) -> None:
        for delay in self._delays():
            self._at(self.now + delay, phase, event)

    def _at(self, time: float, phase: _Phase, step: Event | Callable[[], None]) -> None:
        heappush(self._agenda, (time, phase, next(self._serial), step))
