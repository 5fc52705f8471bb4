"""The `values` that a reducer or combiner is given.

They are of one class at every size, so code that works on a small group also works on one that is on disk.
Wherever they are stored or written, they become a plain tuple.
"""

from collections.abc import Iterator, Sequence
from functools import total_ordering
from typing import Any


@total_ordering
class Values(Sequence[Any]):
    """A key's values: a read-only sequence that compares, prints and pickles as a tuple."""

    __slots__ = ("_items",)
    stands_for_tuple = True

    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items

    def as_tuple(self) -> tuple[Any, ...]:
        return tuple(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __reversed__(self) -> Iterator[Any]:
        backwards: Iterator[Any] = reversed(self._items)
        return backwards

    def __contains__(self, value: object) -> bool:
        return value in self._items

    def __getitem__(self, index: Any) -> Any:
        return ValuesSlice(self._items[index]) if type(index) is slice else self._items[index]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple | Values):
            return NotImplemented
        return len(self) == len(other) and all(a is b or a == b for a, b in zip(self, other, strict=True))

    def __lt__(self, other: object) -> bool:
        if not isinstance(other, tuple | Values):
            return NotImplemented
        for mine, theirs in zip(self, other, strict=False):
            if mine is not theirs and mine != theirs:
                return mine < theirs  # type: ignore[no-any-return]
        return len(self) < len(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __add__(self, other: object) -> Any:
        return ValuesSlice((*self, *other)) if isinstance(other, tuple | Values) else NotImplemented

    def __radd__(self, other: object) -> Any:
        return ValuesSlice((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, times: int) -> tuple[Any, ...]:
        return tuple(self) * times

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return repr(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (list(self._items),)


class ValuesSlice(tuple[Any, ...]):
    """Some of the values. A reducer may return it, whereas a plain tuple is taken for a mistaken record."""

    __slots__ = ()
    stands_for_tuple = True

    def as_tuple(self) -> tuple[Any, ...]:
        return tuple(self)

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return ValuesSlice(found) if type(index) is slice else found

    def __add__(self, other: Any) -> Any:
        return ValuesSlice((*self, *other)) if type(other) is ValuesSlice else tuple(self) + other

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (list(self),)


VIEWS = frozenset({Values, ValuesSlice})


def being_read(values: Any) -> Any:
    """The tuple or list that a loop over `values` is going through at present."""
    items = values._items if type(values) is Values else values
    return getattr(items, "piece_being_read", items)
