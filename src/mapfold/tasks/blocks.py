"""Steps whose records come and go in blocks, so that no Python need run for each of them.

A block is either `bytes` of whole lines, each ended by LF, or `Groups` of keys and values. Only `Groups`
cross a shuffle. They come out in key order, and a key's values may go on in the next block.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct

from mapfold.plan import Blocks, FromShuffle, JobSpec, Stage, TaskSpec, ToShuffle
from mapfold.protocol import Place, Sample
from mapfold.shipping import load
from mapfold.shuffle.budget import Budget
from mapfold.shuffle.columns import Blobs, Column
from mapfold.shuffle.groups import Groups
from mapfold.shuffle.ordering import Grouping
from mapfold.shuffle.runfile import RunWriter
from mapfold.shuffle.spill import MapBuffer
from mapfold.shuffle.strings import Ints, Strings
from mapfold.tasks.activity import Activity
from mapfold.tasks.outlet import Shape, source_of
from mapfold.tasks.pairs_out import ShuffleOutlet
from mapfold.tasks.site import Site

Block = bytes | Groups
_AFTER_EVERY_SAMPLE = b"\xff"  # no key form starts with it, but a raw key may


def raw(strings: Strings) -> Column:
    """A column that sorts by these very bytes."""
    return Blobs(strings, "raw")


def strings_of(column: Column) -> Strings:
    assert isinstance(column, Blobs)
    return column.strings


def records_in(block: Block) -> int:
    if isinstance(block, Groups):
        return len(block.values)
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


class BlockTask(Struct, frozen=True):
    """What a function of blocks is told about the attempt that runs it."""

    job: JobSpec
    spec: TaskSpec
    site: Site
    activity: Activity
    step: int  # whose counters it feeds

    def count(self, name: str, n: int) -> None:
        self.activity.user_counters[self.step][name] += n
        self.activity.moved = True


class BlockStep:
    """Runs `function(blocks, task)`, and counts the records that go in and come out."""

    def __init__(self, number: int, job: JobSpec, spec: TaskSpec, site: Site, activity: Activity) -> None:
        stage = job.stages[spec.launch.attempt.task.stage]
        transform, source = stage.transforms[number], stage.input
        assert transform.function
        self._function: Callable[[Iterator[Any], BlockTask], Iterable[Block]] = load(transform.function)
        self._reads_split = number == 0 and not isinstance(source, FromShuffle)
        step = source.step if number == 0 and isinstance(source, FromShuffle) else stage.step
        self._task = BlockTask(job, spec, site, activity, step)
        self.combines = transform.kind == "combine_blocks"
        self.taken = self.given = 0

    def __call__(self, blocks: Iterator[Block]) -> Iterator[Block]:
        activity, taken = self._task.activity, self._counted(blocks)
        try:
            for share in self._sorted_shares(taken) if self.combines else [taken]:
                for block in self._function(share, self._task):
                    self.given += (count := records_in(block))
                    if count:
                        yield block
        except Exception as error:
            # The function reads ahead, so the last block that it took says little about the failure.
            activity.blame(error, Place(path=activity.cursor.batch.path, exact=False), in_user_code=True)
            raise

    def _counted(self, blocks: Iterator[Block]) -> Iterator[Block]:
        for block in blocks:
            self.taken += (count := records_in(block))
            if self._reads_split:
                self._task.activity.records += count - 1  # the block itself counts as one
            yield block

    def _sorted_shares(self, blocks: Iterator[Any]) -> Iterator[Iterator[Block]]:
        """As many rows at a time as fit in memory beside the shuffle's own buffer."""
        room = Budget(self._task.site.memory).spill // 2
        held: list[Groups] = []
        weight = 0
        for block in blocks:
            held.append(block)
            if (weight := weight + block.weight()) >= room:
                weight = 0
                yield iter([_grouped(held)])
        if held:
            yield iter([_grouped(held)])


def _grouped(parts: list[Groups]) -> Groups:
    rows = Groups.concat(parts)
    return rows.regroup(Grouping(rows.keys))


def count_blocks(steps: list[BlockStep], stage: Stage, activity: Activity) -> int:
    """Set the counters of a finished attempt. Gives the number of records that it made."""
    first, last, counters = steps[0], steps[-1], activity.own_counters[stage.step]
    read = first.taken
    if isinstance(stage.input, FromShuffle):
        read = activity.own_counters[stage.input.step]["reduce_output_records"] = first.given
    for step in steps:
        counters["combine_input_records"] += step.taken * step.combines
        counters["combine_output_records"] += step.given * step.combines
    if stage.counted:
        counters["map_input_records"] = read
        counters["map_output_records"] = last.taken if last.combines else last.given
    return last.given


class _RawBuffer(MapBuffer):
    together_until = b""

    def _sample(self, groups: Groups) -> None:
        before = len(self.samples)
        super()._sample(groups)
        self.samples[before:] = map(self._as_bound, self.samples[before:])

    def _as_bound(self, sample: Sample) -> Sample:
        key = sample[0].partition(self.together_until)[0] if self.together_until else sample[0]
        return min(key, _AFTER_EVERY_SAMPLE), *sample[1:]


class BlockOutlet(ShuffleOutlet):
    def __init__(self, output: ToShuffle, run: RunWriter, budget: Budget, seed: int) -> None:
        exchange, reducers = output.exchange, output.exchange.reducers or 1
        assert isinstance(exchange.action, Blocks)
        assert exchange.partitioner or exchange.ordered
        partition: Callable[[Column], Ints] | None = None
        if exchange.partitioner and reducers > 1:
            partition = partial(load(exchange.partitioner), reducers=reducers)
        buffer = _RawBuffer(run, budget, partition=partition, samples=output.samples, seed=seed)
        buffer.together_until = exchange.action.together_until
        super().__init__(buffer, budget.objects)

    def code(self, shape: Shape) -> list[str]:
        return [f"_mf_lane0.append({source_of(shape)})", "_mf_flush()"]

    def make_room(self) -> bool:
        return False

    def take(self) -> int:
        for block in self.lanes[0]:
            self.buffer.add(block)
        return 0
