"""Turns sorted chunks into whole groups: small ones as tuples, large ones read as they are used."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from mapfold.shuffle.budget import Budget
from mapfold.shuffle.columns import Column
from mapfold.shuffle.groups import OBJECT_OVERHEAD, Groups, cut, object_bytes
from mapfold.shuffle.keys import forms_of
from mapfold.shuffle.large_groups import LargeGroup


def sorted_values(values: Sequence[Any], key: Callable[[Any], Any] | None) -> Sequence[Any]:
    return values.sorted(key) if isinstance(values, LargeGroup) else tuple(sorted(values, key=key))


class Feeder:
    """Gives (keys, each key's values) a batch at a time."""

    def __init__(self, budget: Budget, folder: str, moved: Callable[[], None]) -> None:
        self._budget = budget
        self._new_values: Callable[[], LargeGroup] = lambda: LargeGroup(budget, folder, moved)

    def whole_groups(self, chunks: Iterable[Groups]) -> Iterator[Groups | tuple[Column, LargeGroup]]:
        """Holds back each chunk's last key, whose values may go on in the next chunk."""
        key: Column | None = None
        held = self._new_values()
        for chunk in chunks:
            start, last = 0, len(chunk) - 1
            if key and forms_of(key)[0] == forms_of(chunk.keys.slice(0, 1))[0]:
                held.append(chunk.slice(0, 1).values)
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
                held.append(tail.values)
                del tail
            del chunk
        if key:
            yield self._finished(key, held)

    def _finished(self, key: Column, held: LargeGroup) -> Groups | tuple[Column, LargeGroup]:
        if held.weight > self._budget.group:
            return key, held
        values = held.whole_column()
        return Groups(key, values, np.array([0, len(values)]))

    def _weighed_slices(self, groups: Groups) -> Iterator[tuple[Groups, int]]:
        size_of = partial(object_bytes, expansion=self._budget.expansion)
        weights = groups.running_weight(OBJECT_OVERHEAD, size_of).take(groups.offsets())
        for start, stop in cut(weights, self._budget.objects):
            yield groups.slice(start, stop), int(weights[stop] - weights[start])

    def slices(self, groups: Groups) -> Iterator[Groups]:
        """Slices that are small enough to be Python objects, or are a single group."""
        return (part for part, _ in self._weighed_slices(groups))

    def batches(self, groups: Groups) -> Iterator[tuple[Groups, Iterable[Sequence[Any]]]]:
        """Each slice, with its groups' values."""
        for batch, weight in self._weighed_slices(groups):
            if batch.starts is None:
                yield batch, zip(batch.values.objects(), strict=False)
            elif len(batch) == 1 and weight > self._budget.group:
                large = self._new_values()
                large.append(batch.values)
                yield batch, [large]
            else:
                values, starts = tuple(batch.values.objects()), batch.starts.tolist()
                yield batch, [values[start:stop] for start, stop in pairwise(starts)]
