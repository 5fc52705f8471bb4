"""Where the records that user code yields gather, in plain lists, until the engine takes them all at once.

An outlet gives the source code that takes one record, since a function call for each would cost more than
all the rest. That code is written for a `Shape`: what is known of the record before it runs.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from types import CellType
from typing import Any

from mapfold.errors import DataError
from mapfold.shuffle.snapshots import ATOMS, cannot_change, size_of

PREFIX = "_mf_"  # of every name in generated code, which may stand inside the user's own function

# The source of a variable or a literal, or a tuple whose fields are known one by one.
Shape = str | tuple["Shape", ...]

MOST_WAITING = 16_384  # more than this no longer stays in the processor's cache
_WEIGHED = 61  # items of a lane; a prime, so as not to fall in step with the data
_SIZED = (str, bytes, bytearray)


def leaves(shape: Shape) -> Iterator[str]:
    if isinstance(shape, str):
        yield shape
    else:
        for field in shape:
            yield from leaves(field)


def source_of(shape: Shape) -> str:
    return shape if isinstance(shape, str) else f"({''.join(f'{source_of(field)}, ' for field in shape)})"


def is_literal(leaf: str) -> bool:
    return not leaf.startswith(PREFIX)


def cannot_change_code(name: str) -> str:
    """An expression that is true of the commonest values that need no snapshot."""
    kind = f"_mf_type({name})"
    return f"({kind} in _mf_atoms or {kind} is _mf_tuple and _mf_cannot_change({name}))"


def _weight(items: list[Any]) -> int:
    fields = [field for item in items if isinstance(item, tuple) for field in item]
    fields += [field for item in items if type(item) is dict for field in item.values()]
    return sum(len(item) for item in items if isinstance(item, _SIZED)) + (_weight(fields) if fields else 0)


class Outlet(ABC):
    def __init__(self, target_bytes: int) -> None:
        self.lanes: list[list[Any]] = [[]]  # all of one length
        self.count = 0  # records taken from the lanes so far
        self.relieved = False
        self.records_per_check = MOST_WAITING
        self._capacity = 16  # a number of records that suits their size so far
        self._checked = self._estimate = 0  # how many records waited at the last check, and about what size
        self.limit = CellType(self._capacity)  # the loop calls `flush` when this many are waiting
        self.names: dict[str, Any] = {"type": type, "len": len, "tuple": tuple}
        self.names |= {"atoms": ATOMS, "cannot_change": cannot_change}
        self._target_bytes = target_bytes

    @abstractmethod
    def code(self, shape: Shape) -> list[str]:
        """Statements that add a record to the lanes. They find `names` and the lanes under `PREFIX`."""

    def bulk_code(self, shape: Shape, varying: str, items: str) -> list[str] | None:
        """Like `code`, but at once for each of `items` as the leaf `varying`; None where it cannot be."""
        return None

    @abstractmethod
    def take(self) -> int:
        """Take what is in the lanes, and say how many bytes it was. `DataError.index` is a place in them."""

    def take_column(self, column: Any) -> bool:
        """Take records that are still in a column, if that is quicker than making objects of them."""
        return False

    def total(self) -> int:
        return self.count + len(self.lanes[0])

    def drain(self) -> None:
        waiting = len(self.lanes[0])
        if not waiting:
            return
        lanes = self.lanes
        try:
            size = self._take_in_slices(lanes, 0) + 48 * waiting * len(lanes)
        finally:
            self.lanes = lanes
        self.count += waiting
        for lane in self.lanes:
            lane.clear()
        ceiling = min(max(8 * waiting, self._capacity), MOST_WAITING)
        self._capacity = min(ceiling, waiting * self._target_bytes // size + 1)
        self.make_room()

    def make_room(self) -> bool:
        """Let more records in until the next check of their size. False if it is time to `drain` instead."""
        waiting = len(self.lanes[0])
        if (new := waiting - self._checked) > 0:  # the newest record stands for all since the last check
            for lane in self.lanes:
                item = lane[-1]
                self._estimate += new * (len(item) if type(item) is str else size_of(item))
        elif not waiting:
            self._estimate = 0
        self._checked = waiting
        limit = waiting + self.records_per_check + waiting % 7  # uneven, so as not to fall in step with data
        self.limit.cell_contents = limit if limit < self._capacity else self._capacity
        return waiting < self._capacity and self._estimate < 4 * self._target_bytes

    def _take_in_slices(self, lanes: list[list[Any]], first: int) -> int:
        """One large value under many keys is cheap in a lane, but `take` copies it for each."""
        count = len(lanes[0])
        step = min(count // _WEIGHED + 1, self.records_per_check // 2 | 1)
        if count > 1 and step * sum(_weight(lane[::step]) for lane in lanes) > 4 * self._target_bytes:
            half = count // 2
            size = self._take_in_slices([lane[:half] for lane in lanes], first)
            return size + self._take_in_slices([lane[half:] for lane in lanes], first + half)
        self.lanes = lanes
        try:
            return self.take()
        except DataError as error:
            error.index = None if error.index is None else first + error.index
            raise

    def relieve(self) -> None:
        """Have the lanes drained at the next record. Another thread may call it."""
        self.limit.cell_contents, self.relieved = 0, True
