"""Records that the calling program already holds."""

import marshal
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from typing import Any

from mapfold.errors import UsageError
from mapfold.formats.base import BLOCK_SIZE, Block, Source

_SAMPLES = 64
_SMALLEST_ITEM = 16
_SMALL_ITEM = 1024
_PLAIN_TYPES = frozenset({str, bytes, int, float, bool, type(None)})

Split = tuple[int, Sequence[Any]]  # the index of its first item, and its items


def _weight(item: Any, depth: int = 3) -> int:
    """A rough size in bytes that is the same in every process."""
    if isinstance(item, str | bytes | bytearray):
        return len(item)
    if isinstance(item, set | frozenset):  # their order varies, so they are not sampled
        return len(item) * _SMALLEST_ITEM
    if isinstance(item, list | tuple | dict) and item and depth:
        sample = list(islice(item.values() if isinstance(item, dict) else item, 8))
        return sum(8 + _weight(part, depth - 1) for part in sample) * len(item) // len(sample)
    size = item.nbytes if hasattr(type(item), "nbytes") else 0
    return size if isinstance(size, int) else 0


def _mean_weight(items: Sequence[Any]) -> int:
    sample = items[:: len(items) // _SAMPLES + 1]
    return max(_SMALLEST_ITEM, sum(map(_weight, sample)) // max(1, len(sample)))


class _Plain(list[Any]):
    """Small numbers and strings. Pickle would spend most of its time remembering each of them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return marshal.loads, (marshal.dumps(self[:], 2),)


def _for_shipping(items: Sequence[Any]) -> Sequence[Any]:
    small = isinstance(items, list) and _mean_weight(items) < _SMALL_ITEM
    return _Plain(items) if small and _PLAIN_TYPES.issuperset(map(type, items)) else items


class Items(Source):
    smallest_split = 1  # an item's size says nothing of the work that it stands for

    def __init__(self, iterable: Iterable[Any]) -> None:
        try:
            iterator = iter(iterable)
        except TypeError:
            raise UsageError(f"items needs a list or another iterable, not {iterable!r:.80}") from None
        self._items: Sequence[Any] = iterable if isinstance(iterable, range) else list(iterator)

    def reader(self) -> "Items":
        return Items(())

    def size(self) -> int:
        return self.size_of((0, self._items))

    def size_of(self, split: Split) -> int:
        return len(split[1]) * _mean_weight(split[1])

    def splits(self, split_size: int) -> list[Split]:
        total = len(self._items)
        count = max(1, min(total, -(-self.size() // split_size)))
        cuts = [total * index // count for index in range(count + 1)]
        return [(start, _for_shipping(self._items[start:end])) for start, end in pairwise(cuts)]

    def read(self, split: Split) -> Iterable[Any]:
        return split[1]

    def blocks(self, split: Split) -> Iterator[Block]:
        first, items = split
        step = max(1, BLOCK_SIZE // _mean_weight(items))
        for start in range(0, len(items), step):
            end = min(start + step, len(items))
            positions = partial(range, first + start, first + end)
            yield Block(list(items[start:end]), None, positions, end / len(items))

    def locate(self, path: str, position: int) -> str:
        return f"item {position}"
