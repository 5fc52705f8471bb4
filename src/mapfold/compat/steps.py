"""Datasets whose records are blocks of lines: how they are stepped through, shuffled and written."""

import sys
from collections.abc import Mapping
from typing import Any, Literal

from mapfold import plan
from mapfold.compat.lines import BlockSink, LineBlocks
from mapfold.dataset import MOST_REDUCERS, Dataset
from mapfold.driver.job import Target, run_job
from mapfold.driver.result import Result
from mapfold.errors import UsageError
from mapfold.formats.sinks import sink_for
from mapfold.report.wording import visible
from mapfold.settings import resolve
from mapfold.shipping import ship


def read(source: LineBlocks) -> Dataset:
    return Dataset(plan.Read(source))


def through(
    dataset: Dataset, function: Any, what: str, kind: Literal["blocks", "combine_blocks"] = "blocks"
) -> Dataset:
    """`function(blocks, task)` yields blocks. To combine, it is called for each sorted share of them."""
    return Dataset(plan.Apply(dataset._node, plan.Transform(kind, ship(function, what))))


def shuffled(
    dataset: Dataset, reducers: int | None, partitioner: Any = None, together_until: bytes = b""
) -> Dataset:
    """With no partitioner, the parts make one sorted whole."""
    if reducers and reducers > MOST_REDUCERS:
        raise UsageError(f"there can be at most {MOST_REDUCERS:,} reducers, not {reducers:,}")
    shipped = partitioner and ship(partitioner, "the partitioner")
    exchange = plan.Exchange(plan.Blocks(together_until), reducers, shipped, ordered=not partitioner)
    return Dataset(plan.Shuffle(dataset._node, exchange))


def check_settings(settings: Mapping[str, Any]) -> None:
    if resolve(settings).skip_bad_records:
        raise UsageError("--skip-bad-records is not supported here: a task takes its lines many at a time")


def write(
    dataset: Dataset,
    path: str,
    settings: Mapping[str, Any],
    *,
    overwrite: bool,
    compression: str | None = None,
    empty_parts: bool = True,
) -> Result:
    """Like `Dataset.write`, with the part names of Hadoop's old API."""
    sink, codec, suffix = sink_for(BlockSink(), None, compression)
    output = plan.ToPart(ship(sink, "the sink"), codec)
    target = Target(output, path, suffix, overwrite, prefix="part-", empty_parts=empty_parts)
    finished = run_job(dataset._node, target, resolve(settings))
    finished.folder.remove()
    return finished.result


def grouped_counters(counters: Mapping[str, int]) -> dict[str, dict[str, int]]:
    """The job's own counters, by group. Each is kept as "group,name": neither can hold a comma."""
    groups: dict[str, dict[str, int]] = {}
    for counter in sorted(counters):
        group, comma, name = counter.partition(",")
        if comma:
            groups.setdefault(group, {})[name] = counters[counter]
    return groups


def print_counters(result: Result) -> None:
    for group, counters in grouped_counters(result.counters).items():
        listed = "".join(f"\n    {name}={count}" for name, count in counters.items())
        print(visible(f"  counters {group}{listed}"), file=sys.stderr)
