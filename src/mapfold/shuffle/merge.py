"""The reduce side: merges one partition of many runs into sorted chunks, in bounded memory.

The indexes say where each block's keys start. Blocks are loaded in that order, a batch at a time. What lies
before the first block not yet loaded is complete, so it is sorted and handed on; the rest, at most a block
for each spill, waits for the next batch. Where even that is too much, neighbouring spills are merged on disk
first. Equal keys stay in the order of their spills, which is input order.
"""

import heapq
import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence, Set
from functools import partial
from itertools import groupby
from typing import NamedTuple

from mapfold.plan import Bound
from mapfold.protocol import RunRef
from mapfold.shuffle.budget import Budget
from mapfold.shuffle.groups import Groups
from mapfold.shuffle.keys import form_at
from mapfold.shuffle.ordering import Grouping, sort_keys
from mapfold.shuffle.runfile import (
    BlockRef,
    RangeReader,
    Role,
    RunWriter,
    each_index,
    floor_of,
    read_blocks,
    read_indexes,
    read_local,
)
from mapfold.shuffle.spill import BlockWriter
from mapfold.shuffle.sums import has_counts_to_expand, marked_as_counts, roles_to_read

_VALUES = frozenset({Role.RECORDS, Role.NON_INTEGERS, Role.COUNTS, Role.SUMS, Role.TERMS})


class _Spill(NamedTuple):
    run: RunRef
    task: int | None  # None once it has been through a merge pass, which also applied the bounds
    blocks: list[BlockRef]


class Merge:
    def __init__(
        self,
        read: RangeReader,
        budget: Budget,
        new_run: Callable[[], RunWriter],
        moved: Callable[[float], None],
        *,
        grouped: bool = True,
        reverse: bool = False,
        bounds: tuple[Bound | None, Bound | None] = (None, None),
    ) -> None:
        self._read, self._budget, self._new_run, self._moved = read, budget, new_run, moved
        self._grouped, self._reverse = grouped, reverse
        self._low, self._high = bounds
        self._own_runs: set[RunRef] = set()
        self.marks_counts = False  # known by the first chunk
        self.records_read = 0
        self.bytes_read = 0
        self.records_spilled = 0

    def chunks(
        self, runs: Sequence[RunRef], partition: int, roles: Set[Role] = _VALUES
    ) -> Generator[Groups, None, None]:
        """Sorted chunks. A key's values may go on in the next chunk."""
        try:
            spills = self._spills(runs, partition, roles)
            while len(batches := self._mergeable(spills)) > 1:
                spills = [spill for batch in batches if (spill := self._merge_on_disk(batch)).blocks]
            yield from self._merged(spills, last_pass=True)
        finally:
            for run in self._own_runs:
                os.remove(run.path)

    def _spills(self, runs: Sequence[RunRef], partition: int, roles: Set[Role]) -> list[_Spill]:
        spills = []
        for task, index in enumerate(each_index(self._read, runs, partition)):
            for (_, role), of_spill in groupby(index, lambda block: (block.spill, block.role)):
                if role in roles and (blocks := self._within_bounds(runs[task], task, list(of_spill))):
                    spills.append(_Spill(runs[task], task, blocks))
            self._moved(0.0)
        present = {Role(spill.blocks[0].role) for spill in spills}
        self.marks_counts, wanted = has_counts_to_expand(present), roles_to_read(present)
        return [spill for spill in spills if spill.blocks[0].role in wanted]

    def _within_bounds(self, run: RunRef, task: int, blocks: list[BlockRef]) -> list[BlockRef]:
        def start(block: BlockRef) -> Bound:
            # A floor may be below the block's first key, so only an exact match can order by row.
            return floor_of(self._read, run, block), task, block.spill, block.row

        first = max(bisect_left(blocks, self._low, key=start) - 1, 0) if self._low else 0
        return blocks[first : bisect_left(blocks, self._high, key=start) if self._high else len(blocks)]

    def _mergeable(self, spills: list[_Spill]) -> list[list[_Spill]]:
        """Neighbours that fit in memory with a block each, and at least two, so that a pass always helps."""
        batches: list[list[_Spill]] = [[]]
        weight = 0
        for spill in spills:
            heaviest = max(block.weight for block in spill.blocks)
            if weight + heaviest > self._budget.waiting and len(batches[-1]) > 1:
                batches.append([])
                weight = 0
            batches[-1].append(spill)
            weight += heaviest
        return batches

    def _merge_on_disk(self, spills: list[_Spill]) -> _Spill:
        if len(spills) == 1:
            return spills[0]
        with self._new_run() as file:
            writer = BlockWriter(file, 0, self._budget.block, self._reverse)
            for chunk in self._merged(spills, last_pass=False):
                writer.write(chunk)
                self.records_spilled += len(chunk.values)
            run = file.finish()
        self._own_runs.add(run)
        for used in self._own_runs & {spill.run for spill in spills}:
            self._own_runs.remove(used)
            os.remove(used.path)
        return _Spill(run, None, read_indexes(read_local, [run])[0])

    def _floors(self, number: int, spill: _Spill) -> Iterator[tuple[bytes, int, BlockRef]]:
        return ((floor_of(self._read, spill.run, block), number, block) for block in spill.blocks)

    def _merged(self, spills: list[_Spill], last_pass: bool) -> Iterator[Groups]:
        queue = heapq.merge(*[self._floors(number, spill) for number, spill in enumerate(spills)])
        waiting: list[list[Groups]] = [[] for _ in spills]
        loaded, total = 0, sum(len(spill.blocks) for spill in spills)
        upcoming = next(queue, None)
        while upcoming:
            held = sum(blocks[0].weight() for blocks in waiting if blocks)
            room = self._budget.merge - min(held, self._budget.merge) // 2
            wanted: list[tuple[int, BlockRef]] = []
            while upcoming and (not wanted or room > 0):
                wanted.append(upcoming[1:])
                room -= upcoming[2].weight
                upcoming = next(queue, None)
            self._load(spills, sorted(wanted), waiting)
            ready = self._take_ready(waiting, upcoming[:2] if upcoming else None)
            self._moved(loaded / total if last_pass else 0.0)
            loaded += len(wanted)
            if ready:
                yield self._sorted(ready, already=len(spills) == 1 and not self._grouped)

    def _load(
        self, spills: list[_Spill], wanted: list[tuple[int, BlockRef]], waiting: list[list[Groups]]
    ) -> None:
        blocks = read_blocks(self._read, [(spills[number].run, block) for number, block in wanted])
        for (number, block), data in zip(wanted, blocks, strict=True):
            spill, groups = spills[number], Groups.unpack(data)
            if spill.task is not None:
                start, stop = 0, len(groups)
                if self._low and block is spill.blocks[0]:
                    start = self._rows_before(self._low, groups, spill.task, block)
                if self._high and block is spill.blocks[-1]:
                    stop = self._rows_before(self._high, groups, spill.task, block)
                if start >= stop:
                    continue
                self.bytes_read += block.length * (stop - start) // len(groups)
                groups = groups.slice(start, stop)
                self.records_read += len(groups.values)
            counts = self.marks_counts and block.role == Role.COUNTS
            waiting[number].append(marked_as_counts(groups) if counts else groups)

    def _rows_before(self, bound: Bound, groups: Groups, task: int, block: BlockRef) -> int:
        form, *origin, row = bound
        if origin == [
            task,
            block.spill,
        ]:  # the row only decides among equal keys: a re-run may have others there
            first, end = self._search(groups, form, after=False), self._search(groups, form, after=True)
            return min(max(row - block.row, first), end)
        return self._search(groups, form, after=[task, block.spill] < origin)

    def _search(self, groups: Groups, form: bytes, after: bool) -> int:
        """Where `form` belongs among sorted groups, before or after its equals."""
        search = bisect_right if after else bisect_left
        return search(range(len(groups)), form, key=partial(form_at, groups.keys, reverse=self._reverse))

    def _take_ready(self, waiting: list[list[Groups]], frontier: tuple[bytes, int] | None) -> list[Groups]:
        """Remove from `waiting` all that sorts before the frontier: a floor, and the number of its spill."""
        ready: list[Groups] = []
        for number, blocks in enumerate(waiting):
            if blocks:
                last = blocks[-1]
                edge = self._search(last, frontier[0], after=number <= frontier[1]) if frontier else len(last)
                ready += blocks[:-1]
                if edge:
                    ready.append(last.slice(0, edge))
                blocks[:] = [last.slice(edge, len(last))] if edge < len(last) else []
        return ready

    def _sorted(self, parts: list[Groups], already: bool) -> Groups:
        already = already or len(parts) == 1
        whole = Groups.concat(parts)
        if already:
            return whole
        if self._grouped:
            return whole.regroup(Grouping(whole.keys))
        return whole.take(sort_keys(whole.keys, self._reverse)[0])
