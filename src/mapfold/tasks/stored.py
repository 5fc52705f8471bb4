"""Records kept in a run file: for `collect`, `materialize`, and a dataset that is used twice."""

import pickle
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from mapfold.protocol import RunRef
from mapfold.shipping import dump_value
from mapfold.shuffle.runfile import RangeReader, scan
from mapfold.shuffle.snapshots import thaw
from mapfold.tasks.cursor import Batch

Where = tuple[str | None, int | None]


def pack_records(frozen: list[Any], places: list[Where] | None) -> bytes:
    return dump_value((frozen, places))


def read_records(read: RangeReader, run: RunRef) -> Iterator[tuple[Batch, float]]:
    """Batches, each with the share of the run that has then been read."""
    for block, done in scan(read, run):
        frozen, places = pickle.loads(block)
        records = thaw(frozen)
        if places is None:
            yield Batch(records), done
            continue
        start = 0
        for path, of_path in groupby(places, itemgetter(0)):
            positions = [position for _, position in of_path]
            yield Batch(records[start : start + len(positions)], path=path, positions=positions), done
            start += len(positions)
