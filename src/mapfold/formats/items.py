"""Records that the calling program already holds."""

import marshal
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import pairwise
from operator import length_hint
from typing import Any

from mapfold.errors import UsageError
from mapfold.formats.base import BLOCK_SIZE, Block, Source
from mapfold.formats.snapshot import snapshot_of_iterator, snapshot_of_list
from mapfold.formats.weight import PLAIN_TYPES, weight

_SAMPLES = 64
_SMALLEST_ITEM = 16
_SMALL_ITEM = 1024
_HELD_AT_ONCE = (list, tuple, set, frozenset, deque, dict, *map(type, ({}.keys(), {}.values(), {}.items())))
_HEAVIEST_SPLIT = 8 << 20  # a worker holds all of a split, both pickled and as objects

Split = tuple[int, Sequence[Any], int]  # the index of its first item, its items, and their size


def _cut(items: Sequence[Any], count: int, first: int = 0) -> Iterator[Split]:
    for start, end in pairwise(len(items) * index // count for index in range(count + 1)):
        part = items[start:end]
        size = 0 if isinstance(part, range) else weight(part)
        yield first + start, part, max(size, _SMALLEST_ITEM * len(part))


def _light_enough(split: Split) -> Iterator[Split]:
    """The split, cut further where its items are heavy."""
    first, items, size = split
    if size > _HEAVIEST_SPLIT and len(items) > 1 and not isinstance(items, range):
        parts = list(_cut(items, min(len(items), 1 + size * 5 // (4 * _HEAVIEST_SPLIT)), first))
        if sum(size for _, _, size in parts) < 1.5 * size:  # else each would carry what the items share
            for part in parts:
                yield from _light_enough(part)
            return
    yield split


class _Plain(list[Any]):
    """Small numbers and strings. Pickle would spend most of its time remembering each of them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return marshal.loads, (marshal.dumps(self[:], 2),)


def _for_shipping(split: Split) -> Split:
    first, items, size = split
    plain = isinstance(items, list) and PLAIN_TYPES.issuperset(map(type, items))
    small = plain and sum(map(length_hint, items)) < _SMALL_ITEM * len(items)  # a repeat counts each time
    return (first, _Plain(items), size) if small else split


def _is_table(kind: type) -> bool:
    """A data frame or an Arrow table, whose iteration gives its columns or their names."""
    return hasattr(kind, "columns") and (hasattr(kind, "dtypes") or hasattr(kind, "schema"))


class Items(Source):
    smallest_split = 1  # an item's size says nothing of the work that it stands for

    def __init__(self, iterable: Iterable[Any]) -> None:
        if _is_table(type(iterable)):
            raise UsageError(
                f"items would give the columns of this {type(iterable).__name__}, and not its rows: pass "
                'its .to_dict("records") for pandas, .to_dicts() for Polars or .to_pylist() for Arrow'
            )
        try:
            iterator = iter(iterable)
        except TypeError:
            raise UsageError(f"items needs a list or another iterable, not {iterable!r:.80}") from None
        self.classes: dict[int, type] = {}  # of the items and their parts, by id
        self._items: Callable[[], Sequence[Any]]
        if isinstance(iterable, range):
            self._items = partial(range, iterable.start, iterable.stop, iterable.step)
        elif type(iterable) in _HELD_AT_ONCE:
            self._items = snapshot_of_list(list(iterable), self.classes)
        else:
            self._items = snapshot_of_iterator(iterator, self.classes)

    def survey(self) -> "Items":
        surveyed, items = copy(self), self._items()
        surveyed._items = lambda: items
        return surveyed

    def reader(self) -> "Items":
        return Items(range(0))

    def size(self) -> int:
        items = self._items()
        sample = items[:: len(items) // _SAMPLES + 1]
        return len(items) * max(_SMALLEST_ITEM, sum(weight([item]) for item in sample) // max(1, len(sample)))

    def size_of(self, split: Split) -> int:
        return split[2]

    def splits(self, split_size: int) -> list[Split]:
        items = self._items()
        size = self.size()
        if isinstance(items, list) and size < _SMALL_ITEM * len(items):  # so that few need cutting again
            split_size = min(split_size, _HEAVIEST_SPLIT * 3 // 4)
        count = max(1, min(len(items), -(-size // split_size)))
        return [_for_shipping(part) for split in _cut(items, count) for part in _light_enough(split)]

    def read(self, split: Split) -> Iterable[Any]:
        return split[1]

    def blocks(self, split: Split) -> Iterator[Block]:
        first, items, size = split
        step = max(1, BLOCK_SIZE * len(items) // max(1, size))
        for start in range(0, len(items), step):
            end = min(start + step, len(items))
            positions = partial(range, first + start, first + end)
            yield Block(list(items[start:end]), None, positions, end / len(items))

    def locate(self, path: str, position: int) -> str:
        return f"item {position}"
