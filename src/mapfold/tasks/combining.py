"""Shrinks a spill before it is written: with the user's combiner, a `Fold`, or a built-in fold."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from mapfold.errors import DataError
from mapfold.excerpt import beginning
from mapfold.protocol import Place
from mapfold.shuffle.columns import Column, Nones, Numbers, Tuples, concat
from mapfold.shuffle.groups import Groups, expand
from mapfold.shuffle.kernels import fold_pairs
from mapfold.shuffle.keys import form_of
from mapfold.shuffle.ordering import Grouping
from mapfold.shuffle.strings import Ints, offsets_of
from mapfold.shuffle.values import Feeder
from mapfold.tasks.activity import Activity
from mapfold.tasks.cursor import Batch
from mapfold.tasks.loops import Call, LoopWriter
from mapfold.tasks.pairs_out import PairOutlet

# A combiner call costs about as much as shuffling this many values, so smaller groups go as they are.
_WORTH_COMBINING = 4
_TRIAL_VALUES = 100_000


class _Results(PairOutlet):
    """Holds what the combiner yields for one batch."""

    def __init__(self) -> None:
        super().__init__(0)
        self.limit.cell_contents = 1 << 62
        self.columns: list[Column] = []

    def take(self) -> int:
        self.columns.append(self.value_column())
        for lane in self.lanes:
            lane.clear()
        return 0


class Combiner:
    """`always` applies it to every group. Otherwise it is applied where it pays."""

    def __init__(
        self,
        function: Callable[..., Any],
        activity: Activity,
        step: int,
        feeder: Feeder,
        *,
        always: bool,
        may_inline: bool,
    ) -> None:
        self._activity, self._step, self._feeder, self._always = activity, step, feeder, always
        self._counters = activity.own_counters[step]
        self._marks: list[int] = []
        self._results = _Results()
        writer = LoopWriter({"mark": self._marks.append, "flush": None}, may_inline)
        self._loop = writer.write([Call("reduce", function)], self._results, marks=True)

    def __call__(self, pairs: Groups, grouping: Grouping) -> Groups:
        groups = pairs.regroup(grouping)
        sizes = groups.sizes()
        taken, given = self._counters["combine_input_records"], self._counters["combine_output_records"]
        useless = taken > _TRIAL_VALUES and given > 0.8 * taken
        chosen = np.flatnonzero(sizes >= (1 if self._always else _WORTH_COMBINING))
        if not len(chosen) or (useless and not self._always):
            return groups
        counts, results = self._combine(groups if len(chosen) == len(groups) else groups.take(chosen))
        self._counters["combine_input_records"] += int(sizes.take(chosen).sum())
        self._counters["combine_output_records"] += len(results)
        # The results go after the values that were left alone, and both are gathered back into key order.
        alone = sizes.copy()
        alone[chosen] = 0
        values = concat([groups.values.take(expand(groups.offsets()[:-1], alone)), results])
        starts = offsets_of(alone)
        starts[chosen], sizes[chosen] = starts[-1] + offsets_of(counts)[:-1], counts
        keys = groups.keys if counts.all() else groups.keys.take(np.flatnonzero(sizes))
        return Groups(keys, values.take(expand(starts[:-1], sizes)), offsets_of(sizes[sizes > 0]))

    def _combine(self, groups: Groups) -> tuple[Ints, Column]:
        counts = []
        for batch, values in self._feeder.batches(groups):
            keys = batch.keys.objects()
            with self._activity.calling_user(self._step) as cursor:
                self._loop(cursor.enter(Batch(keys, values)))
            counts.append(np.diff(self._marks, prepend=0))
            self._marks.clear()
            self._check_keys(keys, counts[-1])
            self._results.take()
        columns, self._results.columns = self._results.columns, []
        return np.concatenate(counts), concat(columns or [Nones(0)])

    def _check_keys(self, keys: list[Any], counts: Ints) -> None:
        expected = (
            keys if (counts == 1).all() else list(chain.from_iterable(map(repeat, keys, counts.tolist())))
        )
        found = self._results.keys()
        if list(map(type, found)) == list(map(type, expected)) and found == expected:
            return
        for given, returned in zip(expected, found, strict=True):
            if form_of(given) != form_of(returned):
                error = DataError(
                    f"a combiner must yield the key that it was given: it got {beginning(given)} "
                    f"and yielded {beginning(returned)}"
                )
                self._activity.blame(error, Place(key=beginning(given)))
                raise error


class BuiltInFold:
    """`sum`, `len`, `min` or `max`, wherever a partial result cannot change the answer."""

    def __init__(self, fold: str, activity: Activity, step: int, feeder: Feeder) -> None:
        self._fold, self._counters = fold, activity.own_counters[step]
        extreme = min if fold == "min" else max

        def combine(key: Any, values: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
            yield key, extreme(values)

        self._in_python: Callable[[], Combiner] = lambda: Combiner(
            combine, activity, step, feeder, always=False, may_inline=False
        )

    def __call__(self, pairs: Groups, grouping: Grouping) -> Groups:
        if folded := fold_pairs(self._fold, pairs, grouping):
            self._counters["combine_input_records"] += len(pairs)
            self._counters["combine_output_records"] += len(folded)
            return folded
        if self._fold in ("min", "max") and _totally_ordered(pairs.values):
            return self._in_python()(pairs, grouping)
        return pairs.regroup(grouping)


def _totally_ordered(column: Column) -> bool:
    if isinstance(column, Tuples):
        return not column.recipe and all(map(_totally_ordered, column.fields))
    if isinstance(column, Numbers):
        return not (column.array != column.array).any()
    return column.kind in ("str", "bytes")


def accumulating(fold: Any) -> Callable[[Any, Sequence[Any]], Iterator[tuple[Any, Any]]]:
    """A `Fold`'s map side, as a combiner that is applied exactly once to each value."""
    start, add = fold.start, fold.add

    def accumulate(key: Any, values: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        accumulator = start()
        for value in values:
            accumulator = add(accumulator, value)
        yield key, accumulator

    return accumulate
