"""Where the records that user code yields gather, in plain lists, until the engine takes them all at once.

An outlet gives the source code that takes one record, since a function call for each would cost more than
all the rest. That code is written for a `Shape`: what is known of the record before it runs.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from types import CellType
from typing import Any

from mapfold.shuffle.snapshots import ATOMS

PREFIX = "_mf_"  # of every name in generated code, which may stand inside the user's own function

# The source of a variable or a literal, or a tuple whose fields are known one by one.
Shape = str | tuple["Shape", ...]

MOST_WAITING = 16_384  # more than this no longer stays in the processor's cache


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


class Outlet(ABC):
    def __init__(self, target_bytes: int) -> None:
        self.lanes: list[list[Any]] = [[]]  # all of one length
        self.count = 0  # records taken from the lanes so far
        self.relieved = False
        self.limit = CellType(16)
        self.names: dict[str, Any] = {"type": type, "len": len, "tuple": tuple, "atoms": ATOMS}
        self._target_bytes = target_bytes

    @abstractmethod
    def code(self, shape: Shape) -> list[str]:
        """Statements that add a record to the lanes. They find `names` and the lanes under `PREFIX`."""

    def bulk_code(self, shape: Shape, varying: str, items: str) -> list[str] | None:
        """Like `code`, for a record with each of `items` as the leaf `varying`, if that can be done at
        once."""
        return None

    @abstractmethod
    def take(self) -> int:
        """Take what is in the lanes, and say how many bytes it was. `DataError.index` is a place in them."""

    def take_column(self, column: Any) -> bool:
        """Take records that are still in a `shuffle` column, if that is quicker than making objects of
        them."""
        return False

    def total(self) -> int:
        return self.count + len(self.lanes[0])

    def drain(self) -> None:
        waiting = len(self.lanes[0])
        if not waiting:
            return
        size = self.take() + 48 * waiting * len(self.lanes)
        self.count += waiting
        for lane in self.lanes:
            lane.clear()
        ceiling = min(max(8 * waiting, self.limit.cell_contents), MOST_WAITING)
        self.limit.cell_contents = min(ceiling, waiting * self._target_bytes // size + 1)

    def relieve(self) -> None:
        """Have the lanes drained at the next record. Another thread may call it."""
        self.limit.cell_contents, self.relieved = 0, True
