"""Runs a task's records through its functions and into its outlet, and pins each failure on a record."""

import gc
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from mapfold.errors import DataError, MapfoldError
from mapfold.formats.base import BadRecord
from mapfold.protocol import Launch, Place, Skipped
from mapfold.shuffle.heap import MemoryWatch
from mapfold.shuffle.snapshots import ATOMS, copy_if_possible
from mapfold.tasks.activity import NOWHERE, Activity
from mapfold.tasks.cursor import Batch
from mapfold.tasks.failures import UnreadableRecord, is_own_fault, summary_of
from mapfold.tasks.loops import Call, LoopWriter, fits_one_loop, yielded
from mapfold.tasks.outlet import Outlet

# Takes all of a task's records at once: `batch` and `map_partitions`.
Barrier = Callable[[Iterator[Any]], Iterable[Any]]


def batched(size: int, copy: bool) -> Barrier:
    """With `copy`, each record is kept as it was when it was yielded."""

    def batches(records: Iterator[Any]) -> Iterator[list[Any]]:
        if copy:
            records = (record if type(record) in ATOMS else copy_if_possible(record) for record in records)
        while batch := list(islice(records, size)):
            yield batch

    return batches


def over_partition(function: Callable[[Iterator[Any]], Any]) -> Barrier:
    return lambda records: yielded(function(records))


class Pipeline:
    """The functions up to the first barrier run in one loop, which works on one known record at a time."""

    def __init__(
        self,
        steps: Sequence[Call | Barrier],
        outlet: Outlet | None,
        activity: Activity,
        launch: Launch,
        note: Callable[[Place], None],
        memory: MemoryWatch,
        *,
        may_inline: bool,
        later_step: int,
    ) -> None:
        self._outlet, self._activity, self._launch, self._note = outlet, activity, launch, note
        self._cursor, self._memory = activity.cursor, memory
        self._to_skip = {skipped.place.ordinal: skipped for skipped in launch.skip}
        self._marks: list[int] = []  # how many records were waiting in the outlet after each input record
        self._marked: list[tuple[int, Batch, int]] = []  # (mark, batch, index) wherever a batch's marks start
        self._passed_on = -1  # the last input record whose output can no longer be taken back
        names = {"activity": activity, "mark": self._marks.append, "flush": self._flush_if_due}
        names |= {"reducer_counters": activity.counters, "later_counters": activity.user_counters[later_step]}
        self._writer = LoopWriter(names, may_inline)
        chains, self._barriers = _cut_at_barriers(steps)
        self._pushes = outlet is not None and not self._barriers
        self._loops = [self._writer.write(chain, None) for chain in chains[:-1]]
        self._loops.append(self._writer.write(chains[-1], outlet, marks=self._pushes))
        if launch.careful:
            activity.note = note
        if launch.may_skip:
            activity.undo = (-1, [])

    @property
    def reduced(self) -> int:
        return self._writer.reduced

    def records(self, batches: Iterable[Batch | BadRecord]) -> Any:
        """For a pipeline with no outlet: an iterator of its output."""
        stream = self._first_chain(iter(batches))
        for barrier, loop in zip(self._barriers, self._loops[1:], strict=True):
            first = barrier is not iter and not self._cursor.reads_ahead  # `iter` only cuts a long chain
            self._cursor.reads_ahead |= first
            stream = loop(self._cursor.detaching(barrier(stream)) if first else barrier(stream))
        return stream

    def run(self, batches: Iterable[Batch | BadRecord]) -> None:
        deque(self.records(batches) or (), maxlen=0)
        self._flush()
        self._note(NOWHERE)  # a crash in the sorting or writing that follows is no record's doing

    def _first_chain(self, batches: Iterator[Batch | BadRecord]) -> Iterator[Any]:
        loop, launch = self._loops[0], self._launch
        while (batch := self._next(batches)) is not None:
            records = self._cursor.enter(batch)
            if launch.careful or self._to_skip:
                records = self._one_by_one(records)
            self._marked[len(self._marked) if self._pushes else 0 :] = [(len(self._marks), batch, 0)]
            while True:
                try:
                    if self._pushes:
                        loop(records)
                    else:
                        yield from (
                            self._handed_on(loop(records))
                            if launch.careful or launch.may_skip
                            else loop(records)
                        )
                    break
                except GeneratorExit:
                    raise
                except BaseException as error:
                    if not self._skip_current(error):
                        place, record = self._cursor.place(), self._cursor.record()
                        self._activity.blame(error, place, in_user_code=True, record=record)
                        raise
            if batch.groups is not None:
                batch.groups = ()  # the batch is kept for messages, which need only its keys
            if self._pushes and (len(self._marks) >= 512 or len(self._marked) >= 64 or self._has_grown()):
                self._flush()
        self._cursor.detached = True
        self._note(NOWHERE)

    def _next(self, batches: Iterator[Batch | BadRecord]) -> Batch | None:
        """Behind a barrier this may run in a thread of the user's, so it must not touch the outlet."""
        activity = self._activity
        was = activity.switch(in_engine=True)
        try:
            if self._launch.careful:
                self._note(NOWHERE)
            while isinstance(batch := next(batches, None), BadRecord):
                place = Place(None, batch.path, batch.position, start=batch.start)
                if not self._may_skip():
                    activity.blame(error := UnreadableRecord(batch.error), place)
                    raise error
                activity.skipped.append(Skipped(place, batch.error))
            if batch and batch.path != self._cursor.batch.path:
                self._note(Place(path=batch.path, exact=False))
            return batch
        except BaseException as error:
            activity.blame(error, None)
            raise
        finally:
            activity.switch(was)

    def _has_grown(self) -> bool:
        """Whether the waiting records, or the batches that they came from, take more room than expected."""
        assert self._outlet
        if self._memory.has_grown():
            self._outlet.relieve()
        return self._outlet.relieved

    def _flush_if_due(self) -> None:
        assert self._outlet
        if not self._outlet.make_room() or self._outlet.relieved:
            self._flush()

    def _one_by_one(self, records: Iterator[Any]) -> Iterator[Any]:
        cursor = self._cursor
        for record in records:
            if cursor.batch.ordinal is not None and (skipped := self._to_skip.pop(cursor.ordinal(), None)):
                self._drop_current(skipped)
                continue
            if self._launch.careful:
                self._note(cursor.place())
            yield record
            if cursor.batch.live:  # the source's own code runs next
                self._note(NOWHERE)

    def _handed_on(self, records: Iterator[Any]) -> Iterator[Any]:
        for record in records:
            self._passed_on = self._cursor.ordinal()
            if self._launch.careful:
                self._note(self._cursor.vicinity())
            yield record
            if self._launch.careful:
                self._note(self._cursor.place())

    def _may_skip(self) -> bool:
        return len(self._activity.skipped) + len(self._to_skip) < self._launch.may_skip

    def _skip_current(self, error: BaseException) -> bool:
        """If the record's output has left already, the scheduler skips it instead, in another attempt."""
        cursor = self._cursor
        if (
            self._activity.failure
            or not isinstance(error, Exception | SystemExit)
            or isinstance(error, MapfoldError)
            or is_own_fault(error, in_user_code=True)
        ):
            return False
        if cursor.batch.ordinal is None or cursor.ordinal() == self._passed_on or not self._may_skip():
            return False
        self._activity.take_back_counts()
        self._drop_current(Skipped(cursor.place(), summary_of(error)))
        return True

    def _drop_current(self, skipped: Skipped) -> None:
        self._activity.skipped.append(skipped)
        if self._pushes and self._outlet:
            self._marks.append(self._marks[-1] if self._marks else 0)
            for lane in self._outlet.lanes:
                del lane[self._marks[-1] :]

    def _flush(self) -> None:
        outlet, activity, cursor = self._outlet, self._activity, self._cursor
        if outlet is None:
            return
        was = activity.switch(in_engine=True)
        if self._launch.careful:
            self._note(NOWHERE)
        try:
            outlet.drain()
        except BaseException as error:
            place, record = self._origin(error.index if isinstance(error, DataError) else None)
            activity.blame(error, place, record=record)
            raise
        if outlet.relieved:
            outlet.relieved = False
            gc.collect()
        self._memory.reset()
        if self._pushes:
            self._passed_on = cursor.ordinal()
            self._marks.clear()
            self._marked = [(0, cursor.batch, cursor.index())]
            if self._launch.careful and not was:
                self._note(cursor.place())
        activity.switch(was)

    def _origin(self, index: int | None) -> tuple[Place | None, Any]:
        """The input record that gave the record at `index` in the outlet, after its place."""
        if index is None:
            return None, None
        if not self._pushes:
            return self._cursor.vicinity(), None
        mark = bisect_right(self._marks, index)
        first_mark, batch, first_index = self._marked[
            bisect_right(self._marked, mark, key=lambda start: start[0]) - 1
        ]
        row = first_index + mark - first_mark
        return (None, None) if batch.live else (batch.place(row), batch.record(row))


def _cut_at_barriers(steps: Sequence[Call | Barrier]) -> tuple[list[list[Call]], list[Barrier]]:
    chains: list[list[Call]] = [[]]
    barriers: list[Barrier] = []
    for step in steps:
        if not isinstance(step, Call) or not fits_one_loop([*chains[-1], step]):
            barriers.append(iter if isinstance(step, Call) else step)
            chains.append([])
        if isinstance(step, Call):
            chains[-1].append(step)
    return chains, barriers
