"""Records kept in a run file: for `collect`, `materialize`, and a dataset that is used twice."""

import pickle
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from mapfold.protocol import RunRef
from mapfold.shipping import dump_value
from mapfold.shuffle.runfile import RangeReader, scan
from mapfold.shuffle.snapshots import Snapshot, thaw
from mapfold.tasks.cursor import Batch

_THAWED_AT_ONCE = 1 << 16  # bytes of pickles, which may be a hundred times larger as objects

Where = tuple[str | None, int | None]


def pack_records(frozen: list[Any], places: list[Where] | None) -> bytes:
    return dump_value((frozen, places))


def read_records(read: RangeReader, run: RunRef) -> Iterator[tuple[Batch, float]]:
    """Batches, each with the share of the run that has then been read."""
    for block, done in scan(read, run):
        frozen, places = pickle.loads(block)
        for start, stop in _ranges(frozen):
            records = thaw(frozen[start:stop])
            for batch in [Batch(records)] if places is None else _by_path(records, places[start:stop]):
                yield batch, done


def _ranges(frozen: list[Any]) -> Iterator[tuple[int, int]]:
    start = size = 0
    if Snapshot in map(type, frozen):
        for row, record in enumerate(frozen):
            if size > _THAWED_AT_ONCE:
                yield start, row
                start, size = row, 0
            if type(record) is Snapshot:
                size += len(record)
    yield start, len(frozen)


def _by_path(records: list[Any], places: list[Where]) -> Iterator[Batch]:
    start = 0
    for path, of_path in groupby(places, itemgetter(0)):
        positions = [position for _, position in of_path]
        yield Batch(records[start : start + len(positions)], path=path, positions=positions)
        start += len(positions)
