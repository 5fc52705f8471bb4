"""A key's values when they are too many to be objects all at once: pieces on disk, decoded as they are read.

A reducer must not be able to tell. So a value that it changes is stored again, and a value that it still
refers to comes back as the same object. A change that cannot be pickled fails only if it is needed again.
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

from mapfold.errors import DataError
from mapfold.shuffle.budget import Budget
from mapfold.shuffle.columnize import value_column
from mapfold.shuffle.columns import Column, Mixed, Tuples, concat, unpack
from mapfold.shuffle.groups import OBJECT_OVERHEAD, cut, object_bytes
from mapfold.shuffle.snapshots import ATOMS, freeze, size_of, unpickled
from mapfold.shuffle.strings import Ints, offsets_of

_SORT_FAN_IN = 64
_ONLY_IN_ITS_LIST = next(map(sys.getrefcount, [object()]))
_NEVER_HELD = 1 << 62


class _Decoded(NamedTuple):
    objects: list[Any]
    own_references: Ints | None  # to each object, before the reducer had it; None for atoms
    digest: int | None  # of the objects as they were decoded; None if they cannot change


class _Held(NamedTuple):
    rows: Ints
    objects: list[Any]
    own_references: Ints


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
        self._held: dict[int, _Held] = {}
        self._held_weight, self._most_held = 0, budget.group
        # For pieces that the reducer changed: where their pickle is, or why there is none.
        self._changed: dict[int, tuple[int, int] | str] = {}
        self._lock = threading.RLock()
        self._pickling = False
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
                self._pieces[number] = self._write(marshal.dumps(self._column(number).pack(), 2))

    def whole_column(self) -> Column:
        return concat([self._column(number) for number in range(len(self._pieces))])

    def _write(self, data: bytes) -> tuple[int, int]:
        import tempfile

        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        place = self._file.tell(), self._file.write(data)
        self._file.flush()
        return place

    def _bytes_at(self, offset: int, length: int) -> bytes:
        assert self._file
        return os.pread(self._file.fileno(), length, offset)

    def _column(self, number: int) -> Column:
        self._moved()
        piece = self._pieces[number]
        return piece if isinstance(piece, Column) else unpack(marshal.loads(self._bytes_at(*piece)))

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
            if self._pickling:
                raise DataError("it holds all the values")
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
        objects = self._new_objects(number, column)
        can_change = _can_change(column)
        if not (can_change or isinstance(column, Tuples | Mixed)):
            return _Decoded(objects, None, None)
        own = _own_references(objects, lambda: self._new_objects(number, column))
        decoded = _Decoded(objects, own, hash(_pickle_of(objects)) if can_change else None)
        if held := self._held.pop(number, None):
            self._held_weight -= self._weights[number] * len(held.rows) // len(objects)
            own[held.rows] = np.minimum(own[held.rows], held.own_references)
            for row, value in zip(held.rows.tolist(), held.objects, strict=True):
                objects[row] = value
        return decoded

    def _new_objects(self, number: int, column: Column) -> list[Any]:
        if (changed := self._changed.get(number)) is None:
            return column.objects()
        if isinstance(changed, str):
            raise DataError(
                f"a value was changed so that it cannot be read again, as its group is on disk ({changed}): "
                "change a copy of it instead"
            )
        return unpickled([self._bytes_at(*changed)])[0]  # type: ignore[no-any-return]

    def _put_back(self, number: int, decoded: _Decoded) -> None:
        objects, own, digest = decoded
        if digest is not None:
            self._pickling = True
            try:
                pickled = _pickle_of(objects)
            except Exception as error:  # pickling runs the user's code
                self._changed[number] = str(error)
                return
            finally:
                self._pickling = False
            if hash(pickled) != digest:
                self._changed[number] = self._write(pickled)
        if own is not None and (held := _references(objects) > own).any():
            rows = np.flatnonzero(held)
            self._held[number] = _Held(rows, list(compress(objects, held.tobytes())), own.take(rows))
            self._held_weight += self._weights[number] * len(rows) // len(objects)

    def _release_unused(self) -> None:
        for number in list(self._held):
            if not (_references(self._held[number].objects) > self._held[number].own_references).all():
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


def _pickle_of(objects: list[Any]) -> bytes:
    """Of all together, so that an object that the reducer has put in each of them is stored once."""
    return bytes(freeze(objects))


def _references(objects: list[Any]) -> Ints:
    """To each object, besides that of this list."""
    return np.fromiter(map(sys.getrefcount, objects), np.int64, len(objects)) - _ONLY_IN_ITS_LIST


def _own_references(objects: list[Any], decode_again: Callable[[], list[Any]]) -> Ints:
    """A new object may be referred to by its own parts. One like None or an enum member is not new at all."""
    counts, twins = _references(objects), None
    for row in np.flatnonzero(counts).tolist():
        if type(objects[row]) in ATOMS or objects[row] is (twins := twins or decode_again())[row]:
            counts[row] = _NEVER_HELD
    return counts
