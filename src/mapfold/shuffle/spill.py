"""The map side: pairs gather in a buffer, which is sorted, combined and spilled into the task's run file."""

from collections.abc import Callable, Sequence

import numpy as np

from mapfold.protocol import Sample
from mapfold.shuffle.budget import Budget
from mapfold.shuffle.columns import Column
from mapfold.shuffle.groups import Groups, cut
from mapfold.shuffle.keys import forms_of
from mapfold.shuffle.ordering import Grouping, sort_keys
from mapfold.shuffle.radix import stable_order
from mapfold.shuffle.runfile import RunWriter
from mapfold.shuffle.strings import Ints

_LONGEST_SAMPLE = 1024

Combine = Callable[[Groups, Grouping], Groups]  # gives the groups in key order, with fewer values


def _shared_length(a: bytes, b: bytes) -> int:
    size = min(len(a), len(b))
    return size - ((int.from_bytes(a[:size]) ^ int.from_bytes(b[:size])).bit_length() + 7) // 8


class BlockWriter:
    """Cuts sorted groups into the blocks of one spill. A large group goes on over several blocks."""

    def __init__(self, run: RunWriter, spill: int, block_size: int, reverse: bool) -> None:
        self._run, self._spill, self._block_size, self._reverse = run, spill, block_size, reverse
        self._last_form = b""
        self._rows = 0

    def write(self, groups: Groups, partitions: Ints | None = None) -> None:
        """`partitions` has each group's, ascending. Without it, later calls go on where this one ends."""
        offsets = groups.offsets()
        edges: Sequence[int] | None = None
        if partitions is not None:
            edges = [0, *offsets.take(np.flatnonzero(np.diff(partitions)) + 1).tolist(), len(groups.values)]
        weights = groups.running_weight()
        ranges = list(cut(weights, self._block_size, edges))
        ends = offsets.searchsorted(np.array(ranges, np.int64).reshape(-1, 2) - [0, 1], "right") - 1
        forms = forms_of(groups.keys.take(ends.ravel()), self._reverse).tolist()
        owners = [0] * len(ranges) if partitions is None else partitions.take(ends[:, 0]).tolist()
        for number, (start, stop) in enumerate(ranges):
            if number and owners[number] != owners[number - 1]:
                self._last_form = b""
            first = forms[2 * number]
            floor = first[: _shared_length(self._last_form, first) + 1]
            block = groups.slice_values(start, stop)
            self._run.add(
                block.pack(), owners[number], self._spill, floor, self._rows + start, block.weight()
            )
            self._last_form = forms[2 * number + 1]
        self._rows += len(groups.values)


class MapBuffer:
    """Spills are not merged here: the run's index keeps them apart for the reducers' merge."""

    def __init__(
        self,
        run: RunWriter,
        budget: Budget,
        *,
        partition: Callable[[Column], Ints] | None = None,
        combine: Combine | None = None,
        grouped: bool = True,
        reverse: bool = False,
        samples: int = 0,
        seed: int = 0,
    ) -> None:
        self._run, self._budget = run, budget
        self._partition, self._combine = partition, combine
        self._grouped, self._reverse = grouped, reverse
        self._sample_count, self._seed = samples, seed
        self._parts: list[Groups] = []
        self._weight = 0
        self._spills = 0
        self.samples: list[Sample] = []
        self.records_written = 0

    def add(self, pairs: Groups) -> None:
        self._parts.append(pairs)
        self._weight += pairs.weight() + 512
        if self._weight >= self._budget.spill:
            self.spill()

    def spill(self) -> None:
        if not self._parts:
            return
        self._weight = 0
        groups, partitions = self._sorted(), None
        if len(groups):
            if self._partition:
                partitions = self._partition(groups.keys)
                order = stable_order(partitions)
                groups, partitions = groups.take(order), partitions.take(order)
            block_size = self._budget.block
            if self._sample_count:  # a reducer reads a whole block at each end of its range
                block_size = min(block_size, max(8 * groups.weight() // self._sample_count, 1 << 15))
                self._sample(groups)
            BlockWriter(self._run, self._spills, block_size, self._reverse).write(groups, partitions)
        self._spills += 1
        self.records_written += len(groups.values)

    def _sorted(self) -> Groups:
        pairs = Groups.concat(self._parts)
        if not self._grouped:
            return pairs.take(sort_keys(pairs.keys, self._reverse)[0])
        grouping = Grouping(pairs.keys)
        return self._combine(pairs, grouping) if self._combine else pairs.regroup(grouping)

    def _sample(self, groups: Groups) -> None:
        total = len(groups.values)
        count = min(total, self._sample_count)
        edges = np.arange(count + 1) * total // count
        # Each spill samples at its own phase: in step, like spills would all pick the same few quantiles.
        phase = (self._seed * 0.618034 + self._spills * 0.414214 + 0.5) % 1
        rows = edges[:-1] + (np.diff(edges) * phase).astype(np.int64)
        forms = forms_of(groups.keys.take(groups.offsets().searchsorted(rows, "right") - 1), self._reverse)
        for form, row, weight in zip(forms.tolist(), rows.tolist(), np.diff(edges).tolist(), strict=True):
            divisible = not self._grouped and len(form) <= _LONGEST_SAMPLE
            self.samples.append((form[:_LONGEST_SAMPLE], self._spills, row if divisible else -1, weight))
