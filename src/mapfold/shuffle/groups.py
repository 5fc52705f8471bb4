"""Keys, each with its values: what the map buffer holds, a run stores, and a reducer is fed from."""

import marshal
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from operator import methodcaller

import numpy as np

from mapfold.shuffle.columns import Column, Mixed, Tuples, concat, unpack
from mapfold.shuffle.ordering import Grouping
from mapfold.shuffle.strings import Ints, narrowed, offsets_of

# What a row weighs beyond its own bytes: the indexes that sorting it takes.
ROW_OVERHEAD = 28
OBJECT_OVERHEAD = 32  # and what a value weighs, as a Python object, beyond `object_bytes`
_SHORT_KEY = 128
_ROW_BYTES = methodcaller("row_bytes")


def object_bytes(column: Column, expansion: int) -> Ints | int:
    """Like `row_bytes`, but within a small factor of the rows' size as Python objects."""
    if isinstance(column, Tuples):
        return sum(object_bytes(field, expansion) + 8 for field in column.fields)
    if isinstance(column, Mixed):
        sizes = [np.broadcast_to(object_bytes(member, expansion), len(member)) for member in column.members]
        return np.concatenate(sizes).take(column.places)
    return column.row_bytes() * expansion if column.kind == "pickle" else column.row_bytes()


def expand(starts: Ints, sizes: Ints) -> Ints:
    """The numbers in each range (start, size), end to end."""
    offsets = offsets_of(sizes)
    rows = (starts - offsets[:-1]).repeat(sizes)
    rows += np.arange(len(rows))
    return rows


class Groups:
    """Key `i` has the values from `starts[i]` up to `starts[i + 1]`. With no `starts`, each has one."""

    __slots__ = ("keys", "starts", "values")

    def __init__(self, keys: Column, values: Column, starts: Ints | None = None) -> None:
        self.keys = keys
        self.values = values
        self.starts = None if len(keys) == len(values) else starts

    def __len__(self) -> int:
        return len(self.keys)

    def offsets(self) -> Ints:
        return np.arange(len(self) + 1) if self.starts is None else self.starts

    def sizes(self) -> Ints:
        return np.ones(len(self), np.int64) if self.starts is None else self.starts[1:] - self.starts[:-1]

    def weight(self) -> int:
        """Long keys count twice over, since sorting may copy them several times."""
        keys = self.keys.nbytes()
        long = max(keys - _SHORT_KEY * len(self), 0)
        return keys + long + self.values.nbytes() + ROW_OVERHEAD * len(self.values)

    def slice(self, start: int, stop: int) -> "Groups":
        if start == 0 and stop == len(self):
            return self
        if self.starts is None:
            return Groups(self.keys.slice(start, stop), self.values.slice(start, stop))
        starts = self.starts[start : stop + 1]
        return Groups(
            self.keys.slice(start, stop),
            self.values.slice(int(starts[0]), int(starts[-1])),
            starts - starts[0],
        )

    def slice_values(self, start: int, stop: int) -> "Groups":
        """The values from `start` to `stop`, under their keys. The first and last group may be partial."""
        if self.starts is None:
            return self.slice(start, stop)
        first, last = int(self.starts.searchsorted(start, "right")) - 1, int(self.starts.searchsorted(stop))
        starts = self.starts[first : last + 1] - start
        starts[0], starts[-1] = 0, stop - start
        return Groups(self.keys.slice(first, last), self.values.slice(start, stop), starts)

    def running_weight(
        self, overhead: int = ROW_OVERHEAD, size_of: Callable[[Column], Ints | int] = _ROW_BYTES
    ) -> Ints:
        """The weight of all before each value, then of the whole. A key counts with its first value."""
        weights = np.full(len(self.values), overhead, np.int64)
        weights += size_of(self.values)
        weights[slice(None) if self.starts is None else self.starts[:-1]] += size_of(self.keys)
        return offsets_of(weights)

    def take(self, rows: Ints) -> "Groups":
        if self.starts is None:
            return Groups(self.keys.take(rows), self.values.take(rows))
        sizes = self.sizes().take(rows)
        return Groups(
            self.keys.take(rows), self.values.take(expand(self.starts.take(rows), sizes)), offsets_of(sizes)
        )

    def regroup(self, grouping: Grouping) -> "Groups":
        """In key order, with the values of equal keys together under the first."""
        keys, alike = self.keys.take(grouping.firsts), self.values.is_one_integer()
        if self.starts is None:
            return Groups(keys, self.values if alike else self.values.take(grouping.order), grouping.starts)
        order = grouping.order
        sizes = self.sizes().take(order)
        values = self.values if alike else self.values.take(expand(self.starts.take(order), sizes))
        return Groups(keys, values, offsets_of(sizes).take(grouping.starts))

    @staticmethod
    def concat(parts: list["Groups"]) -> "Groups":
        """Empties `parts`, so that their memory goes as soon as it is copied."""
        grouped = any(part.starts is not None for part in parts)
        starts = offsets_of(np.concatenate([part.sizes() for part in parts])) if grouped else None
        whole = Groups(concat([part.keys for part in parts]), concat([part.values for part in parts]), starts)
        parts.clear()
        return whole

    def pack(self) -> bytes:
        sizes = None if self.starts is None else narrowed(self.sizes())
        fields = (
            self.keys.pack(),
            self.values.pack(),
            None if sizes is None else (sizes.dtype.char, sizes.data),
        )
        return marshal.dumps(fields, 2)  # later versions depend on reference counts, and digests must not

    @staticmethod
    def unpack(block: bytes) -> "Groups":
        keys, values, sizes = marshal.loads(block)
        return Groups(unpack(keys), unpack(values), sizes and offsets_of(np.frombuffer(sizes[1], sizes[0])))


def cut(running_weight: Ints, limit: int, edges: Sequence[int] | None = None) -> Iterator[tuple[int, int]]:
    """Ranges of rows that weigh at most `limit`, or are a single row, and that cross none of `edges`."""
    for start, end in pairwise((0, len(running_weight) - 1) if edges is None else edges):
        while start < end:
            stop = int(running_weight.searchsorted(running_weight[start] + limit, "right")) - 1
            stop = min(max(stop, start + 1), end)
            yield start, stop
            start = stop
