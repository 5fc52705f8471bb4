"""Shrinks a spill before it is written: with the user's combiner, a `Fold`, or a built-in fold."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

from mapfold.errors import DataError
from mapfold.excerpt import beginning
from mapfold.protocol import Place
from mapfold.shuffle.budget import Budget
from mapfold.shuffle.columns import Column, Numbers, Tuples, concat
from mapfold.shuffle.groups import Groups, expand
from mapfold.shuffle.heap import MemoryWatch
from mapfold.shuffle.kernels import fold_pairs
from mapfold.shuffle.keyform import form_of
from mapfold.shuffle.ordering import Grouping
from mapfold.shuffle.runfile import Role
from mapfold.shuffle.spill import Spill
from mapfold.shuffle.strings import Ints, offsets_of
from mapfold.shuffle.sums import partial_sums
from mapfold.shuffle.values import Feeder
from mapfold.tasks.activity import Activity
from mapfold.tasks.cursor import Batch
from mapfold.tasks.loops import Call, LoopWriter
from mapfold.tasks.pairs_out import PairOutlet
from mapfold.tasks.values_usage import values_for

# A combiner call costs about as much as shuffling this many values, so smaller groups go as they are.
_WORTH_COMBINING = 4
_TRIAL_VALUES = 100_000


class _Results(PairOutlet):
    """Holds what the combiner yields for one batch."""

    def __init__(self, target_bytes: int) -> None:
        super().__init__(target_bytes)
        self._capacity = self.records_per_check = 1 << 62  # the combiner's loop never flushes
        self.make_room()

    def take(self) -> int:
        self.column = self.value_column()
        for lane in self.lanes:
            lane.clear()
        self.make_room()
        return self.column.nbytes()


class Combiner:
    """`always` applies it to every group. Otherwise it is applied where it pays."""

    def __init__(
        self,
        function: Callable[..., Any],
        activity: Activity,
        step: int,
        *,
        budget: Budget,
        memory: MemoryWatch,
        folder: str,
        always: bool,
        may_inline: bool,
    ) -> None:
        self._activity, self._step, self._always = activity, step, always
        self._budget, self._memory = budget, memory
        self._feeder = Feeder(budget, folder, activity.advance)
        self._counters = activity.own_counters[step]
        self._as_values = values_for(function)
        self._marks: list[int] = []
        self._results = _Results(budget.objects)
        writer = LoopWriter({"mark": self._marks.append, "flush": None}, may_inline)
        self._loop = writer.write([Call("reduce", function)], self._results, marks=True)

    def __call__(self, pairs: Groups, grouping: Grouping) -> Iterator[Spill]:
        return self._spills(pairs.regroup(grouping))

    def _spills(self, groups: Groups) -> Iterator[Spill]:
        """Usually one. There are more if the results outweigh the values, as a large accumulator may."""
        sizes = groups.sizes()
        taken, given = self._counters["combine_input_records"], self._counters["combine_output_records"]
        useless = taken > _TRIAL_VALUES and given > 0.8 * taken
        chosen = np.flatnonzero(sizes >= (1 if self._always else _WORTH_COMBINING))
        if not len(chosen) or (useless and not self._always):
            yield {Role.RECORDS: groups}
            return
        start = 0
        for counts, results in self._combine(groups if len(chosen) == len(groups) else groups.take(chosen)):
            rows, chosen = chosen[: len(counts)], chosen[len(counts) :]
            stop = int(chosen[0]) if len(chosen) else len(groups)
            self._counters["combine_input_records"] += int(sizes.take(rows).sum())
            self._counters["combine_output_records"] += len(results)
            yield {Role.RECORDS: _replaced(groups.slice(start, stop), rows - start, counts, results)}
            start = stop

    def _combine(self, groups: Groups) -> Iterator[tuple[Ints, Column]]:
        """As many groups at a time as memory allows: how many results each has, and the results."""
        counts: list[Ints] = []
        columns: list[Column] = []
        weight = 0
        for batch, values in self._feeder.batches(groups):
            keys, remaining = batch.keys.objects(), self._as_values(values)
            while keys:
                counts.append(self._call(keys, remaining))
                keys = keys[len(counts[-1]) :]
                weight += self._results.take()
                columns.append(self._results.column)
                if weight > self._budget.spill // 4:
                    yield np.concatenate(counts), concat(columns)
                    counts, columns, weight = [], [], 0
        if counts:
            yield np.concatenate(counts), concat(columns)

    def _call(self, keys: list[Any], values: Iterable[Sequence[Any]]) -> Ints:
        """Combine these groups, or the first of them if memory grows. Gives how many results each has."""
        self._memory.reset()
        with self._activity.calling_user(self._step) as cursor:
            groups = cursor.enter(Batch(keys, values))
            for _ in range(0, len(keys), self._budget.records_per_check):
                self._loop(islice(groups, self._budget.records_per_check))
                if not self._results.make_room() or self._memory.has_grown():
                    break
        counts = np.diff(self._marks, prepend=0)
        self._marks.clear()
        self._check_keys(keys[: len(counts)], counts)
        return counts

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
                self._activity.blame(error, Place(key=beginning(given)), record=given)
                raise error


def _replaced(groups: Groups, rows: Ints, counts: Ints, results: Column) -> Groups:
    """With the values of these rows' groups replaced by so many of the results each."""
    # The results go after the values that were left alone, and both are gathered back into key order.
    sizes = groups.sizes()
    alone = sizes.copy()
    alone[rows] = 0
    values = concat([groups.values.take(expand(groups.offsets()[:-1], alone)), results])
    starts = offsets_of(alone)
    starts[rows], sizes[rows] = starts[-1] + offsets_of(counts)[:-1], counts
    keys = groups.keys if counts.all() else groups.keys.take(np.flatnonzero(sizes))
    return Groups(keys, values.take(expand(starts[:-1], sizes)), offsets_of(sizes[sizes > 0]))


class BuiltInFold:
    """`sum`, `len`, `min` or `max`, wherever a partial result cannot change the answer."""

    def __init__(self, fold: str, counters: dict[str, int], combiner: Callable[..., Combiner]) -> None:
        self._fold, self._counters, self._combiner = fold, counters, combiner

    def __call__(self, pairs: Groups, grouping: Grouping) -> Iterable[Spill]:
        if self._fold == "sum":
            spill = partial_sums(pairs, grouping)
            folded = spill.get(Role.COUNTS) or spill.get(Role.SUMS)
        elif folded := fold_pairs(self._fold, pairs, grouping):
            spill = {Role.RECORDS: folded}
        elif self._fold != "len" and _totally_ordered(pairs.values):
            extreme = min if self._fold == "min" else max
            combiner = self._combiner(
                lambda key, values: [(key, extreme(values))], always=False, may_inline=False
            )
            return combiner(pairs, grouping)
        else:
            spill = {Role.RECORDS: pairs.regroup(grouping)}
        if folded:
            self._counters["combine_input_records"] += len(pairs)
            self._counters["combine_output_records"] += len(folded)
        return [spill]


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
