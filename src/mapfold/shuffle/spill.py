"""The map side: pairs gather in a buffer, which is sorted, combined and spilled into the task's run file."""

import marshal
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from mapfold.protocol import Sample
from mapfold.settings import MB
from mapfold.shuffle.bounds import thinned
from mapfold.shuffle.budget import Budget
from mapfold.shuffle.columns import Column, Numbers
from mapfold.shuffle.groups import Groups, cut
from mapfold.shuffle.hashing import hash_partitions
from mapfold.shuffle.keys import forms_of
from mapfold.shuffle.ordering import Grouping, sort_keys
from mapfold.shuffle.radix import stable_order
from mapfold.shuffle.runfile import Role, RunWriter
from mapfold.shuffle.split_keys import TimeUnit, time_units
from mapfold.shuffle.strings import Ints, narrowed, offsets_of

_LONGEST_SAMPLE = 1024

# What one spill holds: groups in key order and, after them, any other values for the very same keys.
Spill = dict[Role, Groups]
Combine = Callable[[Groups, Grouping], Iterable[Spill]]  # each key goes into just one of the spills


def _shared_length(a: bytes, b: bytes) -> int:
    size = min(len(a), len(b))
    return size - ((int.from_bytes(a[:size]) ^ int.from_bytes(b[:size])).bit_length() + 7) // 8


def _forms_at(keys: Column, rows: Ints, reverse: bool) -> Iterator[bytes]:
    """A few at a time, since keys may be long."""
    sizes = np.broadcast_to(keys.row_bytes(), len(keys)).take(rows)
    for start, stop in cut(offsets_of(sizes), MB):
        yield from forms_of(keys.take(rows[start:stop]), reverse).tolist()


class BlockWriter:
    """Cuts sorted groups into the blocks of one spill. A large group goes on over several blocks."""

    def __init__(
        self, run: RunWriter, spill: int, block_size: int, reverse: bool, role: Role = Role.RECORDS
    ) -> None:
        self._run, self._spill, self._block_size, self._reverse = run, spill, block_size, reverse
        self._role = role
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
        forms = _forms_at(groups.keys, ends.ravel(), self._reverse)
        owners = [0] * len(ranges) if partitions is None else partitions.take(ends[:, 0]).tolist()
        for number, (start, stop) in enumerate(ranges):
            if number and owners[number] != owners[number - 1]:
                self._last_form = b""
            first = next(forms)
            floor = first[: _shared_length(self._last_form, first) + 1]
            block = groups.slice_values(start, stop)
            self._run.add(
                block.pack(),
                owners[number],
                self._spill,
                floor,
                self._rows + start,
                block.weight(),
                self._role,
            )
            self._last_form = next(forms)
        self._rows += len(groups.values)


class MapBuffer:
    """Spills are not merged here: the run's index keeps them apart for the reducers' merge.

    With `checkers`, the parts that `partition` chooses are also sent to that many reducers, to be compared.
    """

    def __init__(
        self,
        run: RunWriter,
        budget: Budget,
        *,
        partition: Callable[[Column], Ints] | None = None,
        checkers: int = 0,
        combine: Combine | None = None,
        grouped: bool = True,
        reverse: bool = False,
        samples: int = 0,
        seed: int = 0,
    ) -> None:
        self._run, self._budget = run, budget
        self._partition, self._checkers, self._combine = partition, checkers, combine
        self._grouped, self._reverse = grouped, reverse
        self._sample_count, self._seed = samples, seed
        self._parts: list[Groups] = []
        self._weight = 0
        self._spills = 0
        self._time_units: set[TimeUnit] = set()
        self.samples: list[Sample] = []
        self.records_written = 0

    def add(self, pairs: Groups) -> None:
        self._parts.append(pairs)
        self._weight += pairs.weight() + 512
        if self._weight >= self._budget.spill:
            self.spill()

    def spill(self) -> None:
        if self._parts:
            self._weight = 0
            for spill in self._sorted():
                self._write(spill)
                self._spills += 1

    def finish(self) -> None:
        self.spill()
        if self._time_units:
            self._run.add(marshal.dumps(sorted(self._time_units), 2), role=Role.TIME_UNITS)

    def _sorted(self) -> Iterable[Spill]:
        pairs = Groups.concat(self._parts)
        self._time_units.update(time_units(pairs.keys))
        if not self._grouped:
            return [{Role.RECORDS: pairs.take(sort_keys(pairs.keys, self._reverse)[0])}]
        grouping = Grouping(pairs.keys)
        return self._combine(pairs, grouping) if self._combine else [{Role.RECORDS: pairs.regroup(grouping)}]

    def _write(self, spill: Spill) -> None:
        """Empties `spill`, so that its memory goes as soon as it is copied."""
        groups = next(iter(spill.values()))
        if not len(groups):
            return
        self.records_written += len(groups.values)
        partitions = self._partition(groups.keys) if self._partition else None
        if partitions is not None and self._checkers:
            choices = {Role.CHOSEN_PARTS: Groups(groups.keys, Numbers(narrowed(partitions)))}
            self._write_blocks(choices, hash_partitions(groups.keys, self._checkers), self._budget.block)
        block_size = self._budget.block
        if self._sample_count:  # a reducer reads a whole block at each end of its range
            block_size = min(block_size, max(8 * groups.weight() // self._sample_count, 1 << 15))
            self._sample(groups)
            self.samples = thinned(self.samples, 4 * self._sample_count)
        del groups
        self._write_blocks(spill, partitions, block_size)

    def _write_blocks(self, spill: Spill, partitions: Ints | None, block_size: int) -> None:
        order = None
        if partitions is not None:
            order = stable_order(partitions)
            partitions = partitions.take(order)
        for role in list(spill):
            groups = spill.pop(role) if order is None else spill.pop(role).take(order)
            BlockWriter(self._run, self._spills, block_size, self._reverse, role).write(groups, partitions)

    def _sample(self, groups: Groups) -> None:
        total = len(groups.values)
        count = min(total, self._sample_count)
        edges = np.arange(count + 1) * total // count
        # Each spill samples at its own phase: in step, like spills would all pick the same few quantiles.
        phase = (self._seed * 0.618034 + self._spills * 0.414214 + 0.5) % 1
        rows = edges[:-1] + (np.diff(edges) * phase).astype(np.int64)
        forms = _forms_at(groups.keys, groups.offsets().searchsorted(rows, "right") - 1, self._reverse)
        for form, row, weight in zip(forms, rows.tolist(), np.diff(edges).tolist(), strict=True):
            divisible = not self._grouped and len(form) <= _LONGEST_SAMPLE
            self.samples.append((form[:_LONGEST_SAMPLE], self._spills, row if divisible else -1, weight))
