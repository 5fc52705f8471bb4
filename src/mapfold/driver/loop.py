"""The driver's loop: events go from the backend to the scheduler, and its commands back. Both are logged."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from time import monotonic

from msgspec import structs

from mapfold.backends.base import LOCAL_NODE, Backend, NodeSilent
from mapfold.driver.journal import Journal
from mapfold.driver.planner import Plan
from mapfold.eventlog import Bounded
from mapfold.plan import Bound, FromShuffle, TaskSpec, ToRecords
from mapfold.protocol import (
    Abort,
    Accept,
    Attempt,
    Dependency,
    Discard,
    Event,
    Finish,
    InputLost,
    Kill,
    Launch,
    NodeLost,
    Output,
    Policy,
    Raised,
    Release,
    Reopen,
    Restored,
    RunRef,
    Succeeded,
    Task,
    Tick,
    WorkerLost,
)
from mapfold.scheduler import Scheduler
from mapfold.shuffle.bounds import choose_bounds
from mapfold.shuffle.runfile import RunLost
from mapfold.tasks.evidence import Evidence

_TICK = 0.25
_COPY_AT_ONCE = 16 << 20


class Loop:
    """`staged` gives the path for an attempt's part file. Final runs are copied to the folder `fetch_to`."""

    def __init__(
        self,
        plan: Plan,
        policy: Policy,
        backend: Backend,
        journal: Journal,
        staged: Callable[[Launch], str] | None,
        fetch_to: str | None,
    ) -> None:
        self._plan, self._backend, self._journal = plan, backend, journal
        self._staged, self._fetch_to = staged, fetch_to
        self._scheduler = Scheduler(plan.shapes, policy)
        self._inputs: dict[int, tuple[RunRef, ...]] = {}  # what every task of a reduce stage reads
        self._bounds: dict[int, Sequence[Bound | None]] = {}  # fixed once, so that re-run parts agree
        self.outputs: dict[Task, Output] = {}
        self.evidence: Evidence | None = None  # of the exception that made the scheduler give up
        self.final_tasks = [
            Task(stage, index)
            for stage, shape in enumerate(plan.shapes)
            if shape.final
            for index in range(shape.tasks)
        ]
        last = plan.stages[-1].output if plan.stages else None
        self._running: set[Attempt] = set()
        self._next_tick = 0.0
        self._unlogged: list[Dependency] = []
        self._held: list[Raised] = []
        self._wanted = last.limit if isinstance(last, ToRecords) else None

    def restore(self, tasks: Iterable[Restored], bounds: Iterable[Bounded]) -> Finish | Abort | None:
        """Take over an earlier run's work, which may be all that there is to do."""
        for bounded in bounds:
            self._fix_bounds(bounded)
        ending = None
        for restored in tasks:
            self.outputs[restored.task] = restored.output
            ending = self.handle(restored) or ending
        return Finish() if self._has_enough() else ending

    def _fix_bounds(self, bounded: Bounded) -> None:
        self._journal.add(bounded)
        self._bounds[bounded.stage] = bounded.edges

    def run(self) -> Finish | Abort:
        ending = None
        try:
            while not ending:
                events = self._news()
                for event in events if self._wanted is None else self._failures_last(events):
                    if ending := self.handle(event):
                        break
            return ending
        finally:
            tasks = self.final_tasks if isinstance(ending, Finish) else self.outputs
            self._backend.narrow_to(run for task in tasks if (run := self.outputs[task].run))

    def _news(self) -> Iterator[Event]:
        for event in self._backend.poll(max(self._next_tick - monotonic(), 0)):
            with suppress(NodeSilent):  # the attempt goes down with its node, and is not blamed
                yield self._fetched(event) if isinstance(event, Succeeded) else event
        if monotonic() >= self._next_tick:
            self._next_tick = monotonic() + _TICK
            yield Tick()

    def handle(self, event: Event) -> Finish | Abort | None:
        evidence = None
        if isinstance(event, Raised):  # the user's objects must not reach the log
            evidence, event = event.evidence, structs.replace(event, evidence=None)
        for command in self._scheduler.handle(event, self._journal.add(event)):
            self._journal.add(command)
            match command:
                case Launch():
                    if self._wanted is not None:
                        self._running.add(command.attempt)
                    self._backend.launch(self._task(command))
                case Kill():
                    self._backend.kill(command.worker)
                case Accept():
                    self.outputs[command.attempt.task] = command.output
                    self._forget_inputs(command.attempt.task.stage)
                    if self._has_enough():
                        return Finish()
                case Reopen():
                    del self.outputs[command.task]
                case Release():
                    self._backend.remove_runs(command.runs)
                case Discard() if command.output.run:
                    self._backend.remove_runs([command.output.run])
                case Finish() | Abort():
                    self.evidence = evidence
                    return command
        if evidence:
            evidence.clear_frames()
        return None

    def _failures_last(self, events: Iterable[Event]) -> Iterator[Event]:
        """For `take`: an exception waits while an earlier task runs, which may give all that is wanted."""
        for event in events:
            if isinstance(event, Succeeded | Raised | InputLost):
                self._running.discard(event.attempt)
            elif isinstance(event, WorkerLost | NodeLost):
                self._running.clear()  # rather than work out which attempts have gone
            if isinstance(event, Raised) and self._plan.shapes[event.attempt.task.stage].final:
                self._held.append(event)
            else:
                yield event
        for event in list(self._held):
            if not any(attempt.task < event.attempt.task for attempt in self._running):
                self._held.remove(event)
                yield event

    def _has_enough(self) -> bool:
        """For `take`: whether the first final tasks have given all the records wanted."""
        if self._wanted is None:
            return False
        missing = self._wanted
        for count, task in enumerate(self.final_tasks, 1):
            if task not in self.outputs:
                break
            missing -= self.outputs[task].records
            if missing <= 0:
                del self.final_tasks[count:]
                return True
        return False

    def _forget_inputs(self, changed: int) -> None:
        for stage in [
            stage
            for stage in self._inputs
            if any(need.stage == changed for need in self._plan.feeds[stage].needs)
        ]:
            del self._inputs[stage]

    def _task(self, launch: Launch) -> TaskSpec:
        stage, index = launch.attempt.task.stage, launch.attempt.task.index
        feed = self._plan.feeds[stage]
        part = self._staged(launch) if self._staged and self._plan.shapes[stage].final else ""
        if feed.splits:
            return TaskSpec(launch, split=feed.splits[index], part=part)
        if feed.runs:
            return TaskSpec(launch, runs=feed.runs[index], part=part)
        if not isinstance(feed.input, FromShuffle):
            run = self.outputs[Task(feed.needs[0].stage, index)].run
            assert run
            return TaskSpec(launch, runs=(run,), part=part)
        if stage not in self._inputs:
            maps = [
                self.outputs[Task(need.stage, task)]
                for need in feed.needs
                for task in range(self._plan.shapes[need.stage].tasks)
            ]
            self._inputs[stage] = tuple(output.run for output in maps if output.run)
            if feed.input.exchange.ordered and stage not in self._bounds:
                chosen = choose_bounds([output.samples for output in maps], feed.tasks)
                self._fix_bounds(Bounded(stage, tuple(chosen)))
        edges = self._bounds.get(stage)
        return TaskSpec(
            launch,
            runs=self._inputs[stage],
            bounds=(edges[index], edges[index + 1]) if edges else (None, None),
            part=part,
        )

    def _fetched(self, event: Succeeded) -> Event:
        """Results that the caller will read must outlive the node that made them."""
        run = event.output.run
        if not (
            self._fetch_to
            and run
            and run.node != LOCAL_NODE
            and self._plan.shapes[event.attempt.task.stage].final
        ):
            return event
        copy = structs.replace(
            run, node=LOCAL_NODE, path=os.path.join(self._fetch_to, f"fetched-{os.path.basename(run.path)}")
        )
        started = monotonic()
        try:
            with open(copy.path, "wb") as file:
                for offset in range(0, run.size, _COPY_AT_ONCE):
                    file.writelines(
                        self._backend.read_ranges([(run, offset, min(_COPY_AT_ONCE, run.size - offset))])
                    )
        except NodeSilent:
            raise
        except RunLost as lost:
            self._unlogged += event.output.dependencies  # its worker reports each of them only once
            return Raised(event.attempt, "system", str(lost))
        finally:
            if monotonic() - started > _TICK:  # nobody was listening: hear the others before timing them out
                self._next_tick = monotonic() + _TICK
        self._backend.remove_runs([run])
        dependencies, self._unlogged = (*self._unlogged, *event.output.dependencies), []
        return Succeeded(event.attempt, structs.replace(event.output, run=copy, dependencies=dependencies))
