"""Turns sorted chunks into whole groups: small ones as tuples, large ones read as they are used."""

import heapq
import marshal
import os
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from operator import eq
from typing import IO, Any

import numpy as np

from mapfold.shuffle.budget import Budget
from mapfold.shuffle.columnize import value_column
from mapfold.shuffle.columns import Column, concat, unpack
from mapfold.shuffle.groups import Groups, cut
from mapfold.shuffle.keys import forms_of
from mapfold.shuffle.snapshots import freeze
from mapfold.shuffle.strings import offsets_of

_OBJECT_OVERHEAD = 32
_SORT_FAN_IN = 16
_WINDOWS = 16  # indexing decodes this fraction of a piece at a time, and keeps this many


class _Values(tuple[Any, ...]):
    """From 3.15 a loop over a plain tuple has no iterator, by which a slow reducer is seen to move."""

    __slots__ = ()
    stands_for_tuple = True

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (list(self),)


class LargeValues(Sequence[Any]):
    """A group's values, on disk once they outgrow memory. It reads, prints and pickles as a tuple."""

    stands_for_tuple = True  # for checks that must not depend on how large a group is
    alive = 0  # how many a reducer has been given and may still refer to

    def __init__(self, budget: Budget, folder: str, moved: Callable[[], None]) -> None:
        self._budget, self._folder, self._moved = budget, folder, moved
        self._given = False
        self._pieces: list[Any] = []
        self._stored = 0  # this many of the pieces are (offset, length) in the file
        self._starts = [0]
        self._file: IO[bytes] | None = None
        self._windows: dict[tuple[int, int], list[Any]] = {}  # for indexing; the most recently used is last
        self.weight = 0

    def _give(self) -> "LargeValues":
        self._given = True
        LargeValues.alive += 1
        return self

    def __del__(self) -> None:
        type(self).alive -= self._given
        if self._file:
            self._file.close()

    def _append(self, values: Column) -> None:
        weights = _object_weights(values)
        self.weight += int(weights[-1])
        for start, stop in cut(weights, self._budget.objects):
            self._pieces.append(values.slice(start, stop))
            self._starts.append(self._starts[-1] + stop - start)
        if self.weight > self._budget.merge:
            self._pieces[self._stored :] = map(self._store, self._pieces[self._stored :])
            self._stored = len(self._pieces)

    def _store(self, piece: Column) -> tuple[int, int]:
        import tempfile

        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        offset, length = self._file.tell(), self._file.write(marshal.dumps(piece.pack(), 2))
        self._file.flush()
        return offset, length

    def _column(self, number: int) -> Column:
        self._moved()
        piece = self._pieces[number]
        if isinstance(piece, Column):
            return piece
        assert self._file
        return unpack(marshal.loads(os.pread(self._file.fileno(), piece[1], piece[0])))

    def _objects(self, number: int) -> list[Any]:
        self.piece_being_read = self._column(number).objects()  # where the pulse looks for a slow reader
        return self.piece_being_read

    def _between(self, first: int, stop: int) -> Iterator[Any]:
        return chain.from_iterable(map(self._objects, range(first, stop)))

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return self._between(0, len(self._pieces))

    def __getitem__(self, index: Any) -> Any:
        try:
            row = range(len(self))[index]
        except IndexError:
            raise IndexError("tuple index out of range") from None
        if isinstance(row, range):
            return tuple(map(self.__getitem__, row))
        number = bisect_right(self._starts, row) - 1
        size = self._starts[number + 1] - self._starts[number]
        width = size // _WINDOWS + 1
        window, offset = divmod(row - self._starts[number], width)
        objects = self._windows.pop((number, window), None)
        if objects is None:
            objects = self._column(number).slice(window * width, min(window * width + width, size)).objects()
            if len(self._windows) >= _WINDOWS:
                del self._windows[next(iter(self._windows))]
        self._windows[number, window] = objects
        return objects[offset]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, tuple | LargeValues) and len(self) == len(other) and all(map(eq, self, other))
        )

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __add__(self, other: Any) -> Any:
        return tuple(self) + other

    def __radd__(self, other: Any) -> Any:
        return other + tuple(self)

    def __repr__(self) -> str:
        return repr(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (list(self),)

    def _sorted(self, key: Callable[[Any], Any] | None) -> "LargeValues":
        """A stable external sort: runs that fit in memory, then merges of neighbours."""
        per_run = max(self._budget.group // self._budget.objects, 1)
        count = len(self._pieces)
        runs: Iterable[Iterable[Any]] = (
            sorted(self._between(first, min(first + per_run, count)), key=key)
            for first in range(0, count, per_run)
        )
        while True:
            result, edges = LargeValues(self._budget, self._folder, self._moved), [0]
            for run in runs:
                result._extend(iter(run))
                edges.append(len(result._pieces))
            if len(edges) <= 2:
                return result._give()
            parts = list(map(result._between, edges, edges[1:]))
            runs = [
                heapq.merge(*parts[at : at + _SORT_FAN_IN], key=key)
                for at in range(0, len(parts), _SORT_FAN_IN)
            ]

    def _extend(self, values: Iterator[Any]) -> None:
        count = 1
        while batch := [freeze(value) for value in islice(values, count)]:
            before = self.weight
            self._append(value_column(batch))
            count = max(min(4 * count, count * self._budget.objects // (self.weight - before)), 1)


def _object_weights(values: Column) -> Any:
    return offsets_of(np.broadcast_to(values.row_bytes() + _OBJECT_OVERHEAD, len(values)))


def sorted_values(values: Sequence[Any], key: Callable[[Any], Any] | None) -> Sequence[Any]:
    return values._sorted(key) if isinstance(values, LargeValues) else tuple(sorted(values, key=key))


class Feeder:
    """Gives (keys, each key's values) a batch at a time."""

    def __init__(self, budget: Budget, folder: str, moved: Callable[[], None]) -> None:
        self._budget = budget
        self._new_values: Callable[[], LargeValues] = lambda: LargeValues(budget, folder, moved)

    def whole_groups(self, chunks: Iterable[Groups]) -> Iterator[Groups | tuple[Column, LargeValues]]:
        """Holds back each chunk's last key, whose values may go on in the next chunk."""
        key: Column | None = None
        held = self._new_values()
        for chunk in chunks:
            start, last = 0, len(chunk) - 1
            if key and forms_of(key)[0] == forms_of(chunk.keys.slice(0, 1))[0]:
                held._append(chunk.slice(0, 1).values)
                start = 1
            if start <= last:
                if key:
                    yield self._finished(key, held)
                if start < last:
                    yield chunk.slice(start, last)
                tail = chunk.slice(last, last + 1)
                if tail.weight() < self._budget.group:  # a copy, so that the chunk's memory can go
                    tail = Groups.unpack(tail.pack())
                key, held = tail.keys, self._new_values()
                held._append(tail.values)
                del tail
            del chunk
        if key:
            yield self._finished(key, held)

    def _finished(self, key: Column, held: LargeValues) -> Groups | tuple[Column, LargeValues]:
        if held.weight > self._budget.group:
            return key, held._give()
        values = concat([held._column(number) for number in range(len(held._pieces))])
        return Groups(key, values, np.array([0, len(values)]))

    def slices(self, groups: Groups) -> Iterator[Groups]:
        """Slices that are small enough to be Python objects, or are a single group."""
        if groups.weight() + _OBJECT_OVERHEAD * len(groups.values) <= self._budget.objects:
            yield groups
            return
        for start, stop in cut(
            groups.running_weight(_OBJECT_OVERHEAD).take(groups.offsets()), self._budget.objects
        ):
            yield groups.slice(start, stop)

    def batches(self, groups: Groups) -> Iterator[tuple[Groups, Iterable[Sequence[Any]]]]:
        """Each slice, with its groups' values."""
        for batch in self.slices(groups):
            if batch.starts is None:
                yield batch, zip(batch.values.objects(), strict=False)
            elif (
                len(batch) == 1 and batch.weight() + _OBJECT_OVERHEAD * len(batch.values) > self._budget.group
            ):
                large = self._new_values()
                large._append(batch.values)
                yield batch, [large._give()]
            else:
                values, starts = tuple(batch.values.objects()), batch.starts.tolist()
                slices = [values[start:stop] for start, stop in pairwise(starts)]
                yield batch, map(_Values, slices) if sys.version_info >= (3, 15) else slices
