"""Reads a task's input records, from a split of a source or from a stored run, and numbers them."""

from collections.abc import Iterator, Sequence
from typing import Any

from mapfold.formats.base import BadRecord, Source
from mapfold.protocol import RunRef
from mapfold.shuffle.runfile import RangeReader
from mapfold.tasks.activity import Activity
from mapfold.tasks.cursor import Batch
from mapfold.tasks.stored import read_records


def is_users_own(source: Source) -> bool:
    """Whether it has only `read`, which yields records one by one."""
    return type(source).blocks is Source.blocks


def as_pair(record: Any) -> Any:
    """The mapper of a job file that has none: it reads back what text and JSONL output write for a pair."""
    if isinstance(record, str | bytes):
        return record.partition("\t" if isinstance(record, str) else b"\t")[::2]  # type: ignore[arg-type]
    return tuple(record) if isinstance(record, list) else record


def split_batches(source: Source, split: Any, activity: Activity) -> Iterator[Batch | BadRecord]:
    if is_users_own(source):
        batch = Batch([], ordinal=0)
        batch.live = _one_by_one(source, split, batch, activity)
        yield batch
        return
    for block in source.blocks(split):
        if isinstance(block, BadRecord):
            yield block
        else:
            yield Batch(block.records, None, activity.records, block.path, block.positions)
            activity.records += len(block.records)
            activity.advance(block.done)


def _one_by_one(source: Source, split: Any, batch: Batch, activity: Activity) -> Iterator[Any]:
    try:
        for batch.ordinal, record in enumerate(source.read(split)):
            batch.items = [record]
            yield record
    except (Exception, SystemExit) as error:
        activity.blame(
            error, None, in_user_code=True
        )  # not the last record's doing, so it must not be skipped
        raise


def stored_batches(read: RangeReader, runs: Sequence[RunRef], activity: Activity) -> Iterator[Batch]:
    for number, run in enumerate(runs):
        for batch, done in read_records(read, run):
            batch.ordinal = activity.records
            yield batch
            activity.records += len(batch.items)
            activity.advance((number + done) / len(runs))
