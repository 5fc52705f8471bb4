"""A key's values when they are too many to be objects all at once: pieces on disk, decoded as they are read.

A reducer must not be able to tell. So a value that it changes is stored again, and a value that it still
refers to comes back as the same object.
"""

import heapq
import marshal
import os
import sys
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress
from typing import IO, Any, NamedTuple

import numpy as np

from mapfold.shuffle.budget import Budget
from mapfold.shuffle.columnize import value_column
from mapfold.shuffle.columns import Column, Mixed, Tuples, concat, unpack
from mapfold.shuffle.groups import OBJECT_OVERHEAD, cut, object_bytes
from mapfold.shuffle.snapshots import freeze, size_of
from mapfold.shuffle.strings import Ints, offsets_of

_SORT_FAN_IN = 64
_ONLY_IN_ITS_LIST = next(map(sys.getrefcount, [object()]))


class _Decoded(NamedTuple):
    objects: list[Any]
    made_here: Ints | None  # which objects decoding made, unlike None or an enum member; None for atoms
    digest: int | None  # of the objects as they were decoded; None if they cannot change


class LargeGroup(Sequence[Any]):
    def __init__(self, budget: Budget, folder: str, moved: Callable[[], None]) -> None:
        self._budget, self._folder, self._moved = budget, folder, moved
        self._pieces: list[Column | tuple[int, int]] = []  # each in memory, or (offset, length) in the file
        self._weights: list[int] = []
        self._starts = [0]
        self._file: IO[bytes] | None = None
        self._decoded: dict[int, _Decoded] = {}  # by piece; the most recently used is last
        self._decoded_weight = 0
        # For pieces that are no longer decoded: the rows and objects that the reducer still referred to.
        self._held: dict[int, tuple[Ints, list[Any]]] = {}
        self._held_weight, self._most_held = 0, budget.group
        self._lock = threading.Lock()
        self.weight = 0

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    def append(self, values: Column) -> None:
        sizes = object_bytes(values, self._budget.expansion) + OBJECT_OVERHEAD
        weights = offsets_of(np.broadcast_to(sizes, len(values)))
        unstored = len(self._pieces) if self._file else 0
        for start, stop in cut(weights, self._budget.piece):
            self._pieces.append(values.slice(start, stop))
            self._weights.append(int(weights[stop] - weights[start]))
            self._starts.append(self._starts[-1] + stop - start)
        self.weight += int(weights[-1])
        if self.weight > self._budget.group:
            for number in range(unstored, len(self._pieces)):
                self._store(number, self._column(number))

    def whole_column(self) -> Column:
        return concat([self._column(number) for number in range(len(self._pieces))])

    def _store(self, number: int, piece: Column) -> None:
        import tempfile

        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._pieces[number] = self._file.tell(), self._file.write(marshal.dumps(piece.pack(), 2))
        self._file.flush()

    def _column(self, number: int) -> Column:
        self._moved()
        piece = self._pieces[number]
        if isinstance(piece, Column):
            return piece
        assert self._file
        return unpack(marshal.loads(os.pread(self._file.fileno(), piece[1], piece[0])))

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(self._read, range(len(self._pieces))))

    def _read(self, number: int) -> list[Any]:
        # A copy, so that the objects count as held for as long as a loop may still come to them.
        self.piece_being_read = objects = self._objects(number)[:]
        return objects

    def __getitem__(self, index: Any) -> Any:
        try:
            row = range(len(self))[index]
        except IndexError:
            raise IndexError("tuple index out of range") from None
        if isinstance(row, range):
            return map(self.__getitem__, row)
        number = bisect_right(self._starts, row) - 1
        return self._objects(number)[row - self._starts[number]]

    def _objects(self, number: int) -> list[Any]:
        with self._lock:
            if (decoded := self._decoded.pop(number, None)) is None:
                while len(self._decoded) > 1 and self._decoded_weight > self._budget.objects:
                    oldest = next(iter(self._decoded))
                    self._decoded_weight -= self._weights[oldest]
                    self._put_back(oldest, self._decoded.pop(oldest))
                if self._held_weight > self._most_held:
                    self._release_unused()
                decoded = self._decode(number)
                self._decoded_weight += self._weights[number]
            self._decoded[number] = decoded
            return decoded.objects

    def _decode(self, number: int) -> _Decoded:
        column = self._column(number)
        objects = column.objects()
        can_change = _can_change(column)
        if not (can_change or isinstance(column, Tuples | Mixed)):
            return _Decoded(objects, None, None)
        decoded = _Decoded(objects, ~_referred_to(objects), _digest(objects) if can_change else None)
        if number in self._held:
            rows, held = self._held.pop(number)
            self._held_weight -= self._weights[number] * len(rows) // len(objects)
            for row, value in zip(rows.tolist(), held, strict=True):
                objects[row] = value
        return decoded

    def _put_back(self, number: int, decoded: _Decoded) -> None:
        objects, made_here, digest = decoded
        if digest is not None and digest != _digest(objects):
            self._store(number, value_column([freeze(value) for value in objects]))
        if made_here is not None and (held := made_here & _referred_to(objects)).any():
            rows = np.flatnonzero(held)
            self._held[number] = rows, list(compress(objects, held.tobytes()))
            self._held_weight += self._weights[number] * len(rows) // len(objects)

    def _release_unused(self) -> None:
        for number in list(self._held):
            if not _referred_to(self._held[number][1]).all():
                self._put_back(number, self._decode(number))
        self._most_held = max(2 * self._held_weight, self._budget.group)

    def sorted(self, key: Callable[[Any], Any] | None) -> "LargeGroup":
        """A stable external sort: runs that fit in memory, then merges of neighbours."""
        runs: Iterable[Iterable[Any]] = (
            sorted(self._scan(first, stop), key=key)
            for first, stop in cut(offsets_of(np.array(self._weights)), self._budget.group)
        )
        while True:
            result, edges = LargeGroup(self._budget, self._folder, self._moved), [0]
            for run in runs:
                result._extend(run)
                edges.append(len(result._pieces))
            if len(edges) <= 2:
                return result
            parts = list(map(result._scan, edges, edges[1:]))
            fan_in = min(max(self._budget.group // max(result._weights), 2), _SORT_FAN_IN)
            runs = [heapq.merge(*parts[at : at + fan_in], key=key) for at in range(0, len(parts), fan_in)]

    def _scan(self, first: int, stop: int) -> Iterator[Any]:
        return chain.from_iterable(self._column(number).objects() for number in range(first, stop))

    def _extend(self, values: Iterable[Any]) -> None:
        batch, size = [], 0
        for value in values:
            batch.append(frozen := freeze(value))
            if (size := size + size_of(frozen)) >= self._budget.objects:
                self.append(value_column(batch))
                batch, size = [], 0
        if batch:
            self.append(value_column(batch))


def _can_change(column: Column) -> bool:
    if isinstance(column, Tuples):
        return bool(column.recipe) or any(map(_can_change, column.fields))
    return any(map(_can_change, column.members)) if isinstance(column, Mixed) else column.kind == "pickle"


def _digest(objects: list[Any]) -> int:
    return hash(bytes(freeze(objects)))


def _referred_to(objects: list[Any]) -> Ints:
    """Whether anything but this list refers to each of its objects."""
    return np.fromiter(map(sys.getrefcount, objects), np.int64, len(objects)) > _ONLY_IN_ITS_LIST
