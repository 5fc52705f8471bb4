"""Reads a task's share of a shuffle, as batches of groups for a reducer or as finished records."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import reduce
from operator import attrgetter
from typing import Any

import numpy as np

from mapfold.excerpt import beginning
from mapfold.plan import Aggregate, Blocks, FromShuffle, Reduce, Sort, TaskSpec
from mapfold.protocol import HotKey
from mapfold.shipping import load
from mapfold.shuffle.budget import Budget
from mapfold.shuffle.columns import Column, Tuples
from mapfold.shuffle.groups import Groups
from mapfold.shuffle.kernels import fold_groups
from mapfold.shuffle.large_groups import LargeGroup
from mapfold.shuffle.merge import Merge
from mapfold.shuffle.runfile import Role, RunWriter
from mapfold.shuffle.split_keys import check_choices, check_time_units
from mapfold.shuffle.sums import sum_with_counts
from mapfold.shuffle.values import Feeder, sorted_values
from mapfold.tasks.activity import Activity
from mapfold.tasks.cursor import Batch
from mapfold.tasks.site import Site
from mapfold.tasks.values_usage import values_for

_BUILT_IN: dict[str, Callable[[Sequence[Any]], Any]] = {"sum": sum, "len": sum, "min": min, "max": max}
_HOT_KEYS = 3


class ReduceSide:
    """`offer` gets finished records that are still in a column, and says whether it has taken them."""

    def __init__(
        self,
        source: FromShuffle,
        task: TaskSpec,
        site: Site,
        activity: Activity,
        new_run: Callable[[], RunWriter],
    ) -> None:
        self._action, self._step, self._task, self._activity = (
            source.exchange.action,
            source.step,
            task,
            activity,
        )
        self._exchange, self._read, self._new_run = source.exchange, site.read_ranges, new_run
        self._partition = 0 if source.exchange.ordered else task.launch.attempt.task.index
        self._counters = activity.own_counters[source.step]
        self._budget = Budget(site.memory)
        self._feeder = Feeder(self._budget, site.folder, activity.advance)
        sort = self._action if isinstance(self._action, Sort) else None
        self._merge = Merge(
            site.read_ranges,
            self._budget,
            new_run,
            activity.advance,
            grouped=not sort,
            reverse=bool(sort and sort.reverse),
            bounds=task.bounds,
        )
        self._as_values = (
            values_for(load(self._action.function)) if isinstance(self._action, Reduce) else iter
        )
        self._hot: list[tuple[int, str]] = []
        self.offer: Callable[[Column], bool] = lambda column: False

    def hot_keys(self) -> tuple[HotKey, ...]:
        return tuple(HotKey(key, count) for count, key in sorted(self._hot, reverse=True))

    def check_keys(self, all_run: bool) -> None:
        """Fail if equal keys are in two parts. Unless `all_run`, the first reducer checks for the others."""
        runs, number = self._task.runs, self._task.launch.attempt.task.index
        if isinstance(self._action, Blocks):
            return
        if number == 0:
            check_time_units(self._read, runs)
        if self._exchange.partitioner and (all_run or number == 0):
            for partition in [number] if all_run else range(self._exchange.reducers or 1):
                merge = Merge(self._read, self._budget, self._new_run, lambda _: self._activity.advance())
                with closing(merge.chunks(runs, partition, {Role.CHOSEN_PARTS})) as chunks:
                    check_choices(chunks)

    def reducer(self) -> Callable[[Any, Sequence[Any]], Any]:
        action = self._action
        assert isinstance(action, Reduce | Aggregate)
        return load(action.function) if isinstance(action, Reduce) else _concluding(load(action.fold))  # type: ignore[arg-type]

    def batches(self) -> Iterator[Batch]:
        chunks = self._merge.chunks(self._task.runs, self._partition)
        try:
            if isinstance(self._action, Sort):
                records_of = attrgetter("values" if self._action.key else "keys")
                for chunk in chunks:
                    yield from self._finished(chunk, records_of)
                    del chunk
            elif isinstance(self._action, Blocks):
                yield from self._blocks(chunks)
            else:
                yield from self._grouped(self._action, chunks)
        finally:
            merge, counters = self._merge, self._counters
            counters["shuffle_records"] = counters["reduce_input_records"] = merge.records_read
            counters["shuffle_bytes"] = merge.bytes_read
            counters["spilled_records"] += merge.records_spilled

    def _blocks(self, chunks: Iterator[Groups]) -> Iterator[Batch]:
        last = None
        for chunk in chunks:
            self._note_sizes(chunk)
            self._counters["reduce_input_groups"] -= chunk.keys.slice(0, 1).objects() == last  # it goes on
            last = chunk.keys.slice(len(chunk) - 1, len(chunk)).objects()
            yield Batch([chunk])

    def _grouped(self, action: Reduce | Aggregate, chunks: Iterator[Groups]) -> Iterator[Batch]:
        kernel = action.fold if isinstance(action, Aggregate) and isinstance(action.fold, str) else None
        for whole in self._feeder.whole_groups(chunks):
            self._note_sizes(whole)
            if not isinstance(whole, Groups):
                yield self._batch(action, whole[0].objects(), [whole[1]])
            elif kernel and (folded := fold_groups(kernel, whole)):
                yield from self._finished(folded, lambda rows: Tuples([rows.keys, rows.values]))
            else:
                for batch, values in self._feeder.batches(whole):
                    yield self._batch(action, batch.keys.objects(), values)
            del whole

    def _note_sizes(self, whole: Groups | tuple[Column, LargeGroup]) -> None:
        keys, sizes = (
            (whole.keys, whole.sizes())
            if isinstance(whole, Groups)
            else (whole[0], np.array([len(whole[1])]))
        )
        self._counters["reduce_input_groups"] += len(keys)
        self._activity.records += int(sizes.sum())
        row = int(sizes.argmax())
        if sizes[row] > 1:
            key = beginning(keys.item(row))
            self._hot = heapq.nlargest(_HOT_KEYS, [*self._hot, (int(sizes[row]), key)])

    def _finished(self, rows: Groups, records_of: Callable[[Groups], Column]) -> Iterator[Batch]:
        self._counters["reduce_output_records"] += len(rows)
        for batch in self._feeder.slices(rows):
            if not self.offer(records := records_of(batch)):
                yield Batch(records.objects())

    def _batch(self, action: Reduce | Aggregate, keys: list[Any], groups: Iterable[Sequence[Any]]) -> Batch:
        if isinstance(action, Reduce):
            if action.sort_values is not False:
                order = None if action.sort_values is True else load(action.sort_values)
                groups = (sorted_values(values, order) for values in groups)
            return Batch(keys, self._as_values(groups))
        if not isinstance(action.fold, str):
            return Batch(keys, groups)
        fold = sum_with_counts if self._merge.marks_counts else _BUILT_IN[action.fold]
        self._counters["reduce_output_records"] += len(keys)
        with self._activity.calling_user(self._step) as cursor:
            return Batch([(key, fold(values)) for key, values in cursor.enter(Batch(keys, groups))])


def _concluding(fold: Any) -> Callable[[Any, Sequence[Any]], Iterator[tuple[Any, Any]]]:
    """A `Fold`'s reduce side, as a reducer."""
    merge, finish = fold.merge, fold.finish

    def conclude(key: Any, accumulators: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        merged = reduce(merge, accumulators)
        yield key, merged if finish is None else finish(merged)

    return conclude
