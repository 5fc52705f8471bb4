"""Finds equal keys that went to different parts, which no single map or reducer could see.

It can happen in two ways. A user's partitioner may give one key two parts, so each map sends its choices to
the reducer that mapfold's own hash picks for the key. And a NumPy day has the form of a date, though it also
equals a NumPy midnight, so each map tells the first reducer which of the two kinds its keys hold.
"""

import marshal
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from mapfold.errors import DataError
from mapfold.excerpt import beginning
from mapfold.protocol import RunRef
from mapfold.shuffle.columns import Blobs, Column, Mixed, Numbers, Tuples
from mapfold.shuffle.groups import Groups
from mapfold.shuffle.keyform import is_numpy_day, is_numpy_instant
from mapfold.shuffle.keys import form_at
from mapfold.shuffle.runfile import RangeReader, Role, each_index, read_blocks

# Where in a key a NumPy time is, as an index for each tuple around it, and whether it is a day.
TimeUnit = tuple[tuple[int, ...], bool]


def check_choices(chunks: Iterable[Groups]) -> None:
    """`chunks` are sorted keys, each with the parts that were chosen for it."""
    last_form, last_part = None, 0
    for chunk in chunks:
        assert isinstance(chunk.values, Numbers)
        parts, starts = chunk.values.array, chunk.offsets()[:-1]
        if form_at(chunk.keys, 0) == last_form and parts[0] != last_part:
            raise _in_two_parts(chunk.keys.item(0), last_part, parts[0])
        lowest, highest = np.minimum.reduceat(parts, starts), np.maximum.reduceat(parts, starts)
        for row in np.flatnonzero(lowest != highest).tolist():
            raise _in_two_parts(chunk.keys.item(row), lowest[row], highest[row])
        last_form, last_part = form_at(chunk.keys, len(chunk) - 1), parts[-1]


def _in_two_parts(key: Any, one: int, other: int) -> DataError:
    return DataError(
        f"the partitioner put the key {beginning(key)} in part {min(one, other)} and in part "
        f"{max(one, other)}. It must give equal keys, such as 1 and 1.0, the same part in every process: "
        "to spread keys, use mf.stable_hash(key) % reducers"
    )


def time_units(keys: Column, path: tuple[int, ...] = ()) -> Iterator[TimeUnit]:
    if isinstance(keys, Tuples):
        for index, field in enumerate(keys.fields):
            yield from time_units(field, (*path, index))
    elif isinstance(keys, Mixed):
        for member in keys.members:
            yield from time_units(member, path)
    elif isinstance(keys, Blobs) and keys.kind == "pickle":  # no other column holds a NumPy time
        for pickled in keys.strings.distinct()[0].tolist():
            yield from _time_units_in(pickle.loads(pickled), path)


def _time_units_in(key: Any, path: tuple[int, ...]) -> Iterator[TimeUnit]:
    if isinstance(key, tuple):
        for index, field in enumerate(key):
            yield from _time_units_in(field, (*path, index))
    elif (is_day := is_numpy_day(key)) or is_numpy_instant(key):
        yield path, is_day


def check_time_units(read: RangeReader, runs: Sequence[RunRef]) -> None:
    blocks = [
        (run, block)
        for run, index in zip(runs, each_index(read, runs, 0), strict=True)
        for block in index
        if block.role == Role.TIME_UNITS
    ]
    units = {unit for data in read_blocks(read, blocks) for unit in marshal.loads(data)} if blocks else set()
    if any((path, not is_day) in units for path, is_day in units):
        raise DataError(
            "the keys mix numpy.datetime64 in days, or longer units, with finer times: give them one unit, "
            'as with key.astype("datetime64[s]")'
        )
