"""Reads an earlier run's log, and decides which of its finished tasks still stand.

A task stands if its stage's recipe and its own input are unchanged, if the same holds for all that it read at
any remove, and if its output is intact. An input that is merely lost does not unseat its readers: it is made
again, and the scheduler runs them again only if it comes out different.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import structs

from mapfold.backends.base import LOCAL_NODE, Backend
from mapfold.driver.commit import Destination
from mapfold.driver.outside_changes import first_change
from mapfold.driver.planner import Feed, Plan
from mapfold.driver.recipes import STEPS, planned
from mapfold.errors import MapfoldError
from mapfold.eventlog import Bounded, Entry, JobStarted, Planned, Recipe, open_log
from mapfold.formats.base import Source
from mapfold.protocol import Accept, Dependency, Output, Policy, Reopen, Restored, RunRef, Succeeded, Task
from mapfold.report.wording import count
from mapfold.shuffle.runfile import RunLost, read_local, scan
from mapfold.tasks.checksum import checksum_of
from mapfold.version import __version__


class NothingToResume(MapfoldError):
    """The message says why."""


class EarlierRun:
    """Where a run stood when it ended. The scheduler keeps every prefix of a log consistent."""

    def __init__(self, path: str) -> None:
        self.planned = Planned((), ())
        self.outputs: dict[Task, Output] = {}
        self.digests: dict[Task, int] = {}  # of the output that each task's readers saw, even if it is lost
        self.bounds: dict[int, Bounded] = {}
        # What tasks read from outside the job, in order. A worker reports each thing once and may keep it,
        # so a task depends on all that had been reported when it ended.
        self.dependencies: list[Dependency] = []
        self.reported: dict[Task, int] = {}
        try:
            with open(path, encoding="ascii", errors="replace") as file:
                log = open_log(file, path)
                self.job: JobStarted = log.job
                with suppress(MapfoldError):  # what comes before a damaged line is still true
                    for _, entry in log.entries:
                        self._replay(entry)
        except FileNotFoundError:
            raise NothingToResume("no earlier run of this job is kept") from None
        except MapfoldError:
            raise NothingToResume("the earlier run's log is damaged, or of another format") from None
        if self.job.version != __version__:
            raise NothingToResume(f"the earlier run used mapfold {self.job.version}, not {__version__}")
        if not self.outputs:
            raise NothingToResume("the earlier run finished no task")

    def _replay(self, entry: Entry) -> None:
        match entry:
            case Planned():
                self.planned = entry
            case Bounded():
                self.bounds[entry.stage] = entry
            case Succeeded():
                self.dependencies += entry.output.dependencies
            case Accept():
                self._stand(entry.attempt.task, entry.output)
            case Restored():
                self.dependencies += entry.output.dependencies
                self._stand(entry.task, entry.output)
                self.digests.update(entry.read)
            case Reopen():
                self.outputs.pop(entry.task, None)

    def _stand(self, task: Task, output: Output) -> None:
        self.outputs[task], self.reported[task] = output, len(self.dependencies)
        if output.run:
            self.digests[task] = output.run.digest


class Resumption:
    """Compares an earlier run with the job as it is now. `notes` say why finished work is done again."""

    def __init__(self, earlier: EarlierRun, plan: Plan, policy: Policy) -> None:
        self._earlier, self._plan, self._planned = earlier, plan, planned(plan)
        self.notes: list[str] = []
        self._skips_in_doubt = _doubt_about_skips(earlier, policy)
        self._still_true, self._outside_change = first_change(earlier.dependencies, plan.in_process)
        self._unchanged: list[set[int]] = []  # for each stage, the tasks that would do as they did before
        self.standing: list[dict[int, Output]] = []  # for each stage, by task
        for stage in range(len(plan.stages)):
            self._compare(stage)

    def _compare(self, stage: int) -> None:
        earlier, shape = self._earlier, self._plan.shapes[stage]
        before = earlier.job.stages[stage].tasks if stage < len(earlier.planned.recipes) else 0
        outputs = ((index, earlier.outputs.get(Task(stage, index))) for index in range(before))
        finished = {index: output for index, output in outputs if output}
        unchanged = set(range(min(before, shape.tasks)))
        for reason, changed in self._changes(stage, finished) if before else ():
            self._note(stage, len(changed & unchanged & finished.keys()), reason)
            unchanged -= changed
        self._unchanged.append(unchanged)
        self.standing.append({index: finished[index] for index in sorted(unchanged & finished.keys())})

    def _changes(self, stage: int, finished: dict[int, Output]) -> Iterator[tuple[str, set[int]]]:
        """Each reason for which tasks would now do otherwise, with those tasks."""
        earlier, feed, shapes = self._earlier, self._plan.feeds[stage], self._plan.shapes
        old, new = earlier.planned.recipes[stage], self._planned.recipes[stage]
        everything = set(range(feed.tasks))
        if old.parts != new.parts:
            yield f"{_difference(old, new)} has changed", everything
            return
        for need in feed.needs:
            same, needed = self._unchanged[need.stage], shapes[need.stage]
            reason = f"what {needed.name} gives may have changed"
            if need.reads == "one":
                yield reason, everything - same
            elif not len(same) == needed.tasks == earlier.job.stages[need.stage].tasks:
                yield reason, everything
        pairs = enumerate(zip(old.inputs, new.inputs, strict=False))
        if changed := {index for index, (was, now) in pairs if was != now}:
            yield self._change_of_input(feed), changed
        read_it = {index for index in finished if earlier.reported[Task(stage, index)] > self._still_true}
        yield f"{self._outside_change} has changed", read_it
        if self._skips_in_doubt:
            yield self._skips_in_doubt, {index for index, output in finished.items() if output.skipped}

    def _change_of_input(self, feed: Feed) -> str:
        paths = feed.source.paths() if feed.source else ()
        since = self._earlier.job.started
        if newer := sorted(
            {path for path in paths if os.path.isfile(path) and os.path.getctime(path) > since}
        ):
            more = f" and {count(len(newer) - 1, 'other file')} have" if len(newer) > 1 else " has"
            return f"the input {newer[0]}{more} changed"
        old, new = ([cut for _, cut in run.cuts] for run in (self._earlier.planned, self._planned))
        return "the input has changed" if old == new else "the input is now split differently"

    def _note(self, stage: int, tasks: int, reason: str) -> None:
        if tasks:
            name = self._plan.shapes[stage].name
            self.notes.append(f"Redoing {count(tasks, 'finished task')} of {name}: {reason}.")

    def restored(self, files: "KeptFiles") -> list[Restored]:
        """A lost output that nothing will read still stands, with its counters."""
        files.look_for(output for standing in self.standing for output in standing.values())
        for stage in reversed(range(len(self.standing))):
            final, standing = self._plan.shapes[stage].final, self.standing[stage]
            wanted = standing.keys() if final else self._still_to_be_read(stage)
            lost = [
                index
                for index, output in standing.items()
                if not files.is_in_reach(output, final)
                or (index in wanted and not files.is_intact(output, final))
            ]
            self._note(stage, len(lost), "the kept output is missing or damaged")
            for index in lost:
                del standing[index]
        # The first restored task carries the dependencies of them all, for a run that resumes this one.
        inherited = [tuple(dict.fromkeys(self._earlier.dependencies[: self._still_true]))]
        restored = [
            Restored(
                Task(stage, index),
                structs.replace(output, dependencies=inherited.pop() if inherited else ()),
                self._read_by(stage, index, first=not position),
            )
            for stage, standing in enumerate(self.standing)
            for position, (index, output) in enumerate(standing.items())
        ]
        total = sum(shape.tasks for shape in self._plan.shapes)
        reused = f"Resuming: {len(restored):,} of {count(total, 'task')} reused."
        self.notes.append(reused if restored else "Starting afresh: no finished task can be reused.")
        for feed, standing in zip(self._plan.feeds, self.standing, strict=True):
            if standing and feed.source and type(feed.source).blocks is Source.blocks:
                name = type(feed.source).__name__
                self.notes.append(f"{name} gives the same splits, so its data is taken to be unchanged.")
        return restored

    def bounds(self) -> list[Bounded]:
        bounds = self._earlier.bounds
        return [bounds[stage] for stage, standing in enumerate(self.standing) if standing and stage in bounds]

    def _still_to_be_read(self, stage: int) -> set[int]:
        wanted: set[int] = set()
        everything = set(range(self._plan.shapes[stage].tasks))
        for reader, standing in zip(self._plan.shapes, self.standing, strict=True):
            for need in reader.needs:
                if need.stage == stage and len(standing) < reader.tasks:
                    wanted |= everything if need.reads == "all" else everything - standing.keys()
        return wanted

    def _read_by(self, stage: int, index: int, first: bool) -> tuple[tuple[Task, int], ...]:
        """The first of a shuffle's readers speaks for them all, or this would cost maps x reduces."""
        inputs = (
            Task(need.stage, needed)
            for need in self._plan.shapes[stage].needs
            if first or need.reads == "one"
            for needed in ([index] if need.reads == "one" else range(self._plan.shapes[need.stage].tasks))
            if needed not in self.standing[need.stage]
        )
        return tuple((task, self._earlier.digests[task]) for task in inputs)


def _doubt_about_skips(earlier: EarlierRun, policy: Policy) -> str:
    """Why the records that were skipped might not be skipped now, if there is a reason."""
    if sum(len(output.skipped) for output in earlier.outputs.values()) > policy.skip_bad_records:
        return f"more records were skipped than skip_bad_records={policy.skip_bad_records} allows"
    if earlier.job.policy.timeout != policy.timeout:
        return "records were skipped under another timeout"
    return ""


def _difference(old: Recipe, new: Recipe) -> str:
    """What the user would call the first thing that differs."""
    if [part for part in old.parts if part[0] == STEPS] != [part for part in new.parts if part[0] == STEPS]:
        return STEPS
    pairs = zip(old.parts, new.parts, strict=False)
    return next((now[0] for was, now in pairs if was != now), STEPS)


class KeptFiles:
    """Checks what an earlier run left. A task that reads a run checks its blocks itself."""

    def __init__(self, backend: Backend, destination: Destination | None, on_cluster: bool, fetched: bool):
        """`fetched`: final runs are kept on the driver's machine, wherever they were made."""
        self._backend, self._destination = backend, destination
        self._on_cluster, self._fetched = on_cluster, fetched
        self._surviving: set[RunRef] = set()

    def look_for(self, outputs: Iterable[Output]) -> None:
        self._surviving = self._backend.surviving([output.run for output in outputs if output.run])

    def is_in_reach(self, output: Output, final: bool) -> bool:
        """Not if the job has moved between this machine and a cluster."""
        at_home = not self._on_cluster or (final and self._fetched)
        return not output.run or (output.run.node == LOCAL_NODE) == at_home

    def is_intact(self, output: Output, final: bool) -> bool:
        try:
            if not (run := output.run):
                assert self._destination and output.part
                held = self._destination.holds(output.part, output.bytes)
                return held and checksum_of(output.part) == output.checksum
            if final and run.node == LOCAL_NODE:  # no task will read it, and notice damage in time
                deque(scan(read_local, run), maxlen=0)
            return run in self._surviving
        except (RunLost, OSError):
            return False
