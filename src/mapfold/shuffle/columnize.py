"""Turns a list of Python objects into the column that suits it, with no Python run for each object."""

import struct
from collections import deque
from collections.abc import Callable, Hashable
from datetime import date, datetime, timedelta, timezone
from itertools import compress, repeat
from operator import attrgetter, floordiv, sub
from typing import Any

import numpy as np

from mapfold.shipping import dump_value
from mapfold.shuffle.columns import (
    UTC_EPOCH,
    Blobs,
    Column,
    Mixed,
    Nones,
    Numbers,
    Tuples,
    concat,
)
from mapfold.shuffle.flattening import Flattened, named_tuples
from mapfold.shuffle.keyform import BYTES_TAG, STR_TAG, is_named_tuple_key
from mapfold.shuffle.snapshots import Snapshot, is_plain_tuple
from mapfold.shuffle.strings import Strings, narrowed

# Past these, a tuple is pickled whole: a column a field would cost more than it saves.
_MOST_FIELDS = 32
_DEEPEST = 4
_MICROSECOND = timedelta(microseconds=1)

Pickler = Callable[[Any], bytes]


def value_column(values: list[Any]) -> Column:
    """For values that `snapshots.freeze` has seen."""
    return columnize(values, None)


def columnize(items: list[Any], pickle_key: Pickler | None, depth: int = 0) -> Column:
    """With `pickle_key`, the items are keys: it gets each one that no other kind of column holds."""
    if not items:
        return Nones(0)
    types = list(map(type, items))
    kind = types[0]
    if types.count(kind) != len(items):
        return _by_class(items, types, pickle_key, depth)
    column: Column | None = None
    if kind in _BUILDERS:
        column = _BUILDERS[kind](items)
    elif kind is datetime:
        column = _datetimes(items, pickle_key, depth)
    elif kind is Snapshot and pickle_key is None:
        column = Blobs(Strings.of(items), "pickle")
    elif (is_plain_tuple(kind) or issubclass(kind, Flattened)) and depth < _DEEPEST:
        if pickle_key is None or kind is tuple or is_named_tuple_key(kind):
            column = _tuples(items, pickle_key, depth)
    elif issubclass(kind, np.generic) and _is_plain_number(kind):
        column = Numbers(np.array(items, kind), "numpy")
    return column or Blobs(Strings.of([(pickle_key or dump_value)(item) for item in items]), "pickle")


def repeated(value: Any, count: int) -> Column:
    one = value_column([value])
    return (
        Numbers(one.array.repeat(count)) if isinstance(one, Numbers) else one.take(np.zeros(count, np.int64))
    )


def _is_plain_number(kind: type) -> bool:
    dtype: np.dtype[Any] = np.dtype(kind)
    return dtype.kind in "biuf" and dtype.itemsize <= 8 and np.dtype(dtype.str).type is kind


def _by_class(items: list[Any], labels: list[Any], pickle_key: Pickler | None, depth: int) -> Column:
    """Build a column for each label's items, and interleave them again."""
    numbering: dict[Hashable, int] = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    if len(numbering) > 2 * _MOST_FIELDS:  # a class made anew for each value
        pickles = [
            item if type(item) is Snapshot and not pickle_key else (pickle_key or dump_value)(item)
            for item in items
        ]
        return Blobs(Strings.of(pickles), "pickle")
    codes = np.fromiter(map(numbering.__getitem__, labels), np.uint16, len(items))
    members = [
        columnize(list(compress(items, (codes == code).tobytes())), pickle_key, depth)
        for code in numbering.values()
    ]
    mixed = Mixed(codes, members)
    kinds = {member.kind for member in members} - {Mixed.kind}
    return mixed if len(kinds) == len(members) else concat(members).take(mixed.places)


def _tuples(items: list[Any], pickle_key: Pickler | None, depth: int) -> Column | None:
    lengths = list(map(len, items))
    width = lengths[0]
    if lengths.count(width) != len(items):
        return _by_class(items, lengths, pickle_key, depth) if sum(set(lengths)) <= _MOST_FIELDS else None
    if not 0 < width <= _MOST_FIELDS:
        return None
    flat: list[Any] = []
    deque(map(flat.extend, items), maxlen=0)
    fields = [columnize(flat[field::width], pickle_key, depth + 1) for field in range(width)]
    kind = type(items[0])
    recipe = kind.recipe if issubclass(kind, Flattened) else (named_tuples, kind)
    return Tuples(fields, b"" if kind is tuple else dump_value(recipe))


def _packed(code: str, items: list[Any]) -> Any:
    # Two to three times faster than `np.array` or `np.fromiter`.
    return np.frombuffer(struct.Struct(f"{len(items)}{code}").pack(*items), code)


def _ints(items: list[int]) -> Column | None:
    for code in "qQ":
        try:
            return Numbers(narrowed(_packed(code, items)))
        except struct.error:
            continue
    return None


def _texts(items: list[str]) -> Column:
    tag = STR_TAG.decode()
    data = np.frombuffer(f"{tag}{tag.join(items)}{tag}".encode("utf-8", "surrogatepass"), np.uint8)
    offsets = np.flatnonzero(data == STR_TAG[0])
    if len(offsets) == len(items) + 1:
        return Blobs(Strings(offsets, data), "str")
    return Blobs(Strings.of([item.encode("utf-8", "surrogatepass") for item in items], STR_TAG), "str")


def _dates(items: list[date]) -> Column:
    days = _packed("q", list(map(date.toordinal, items))) - UTC_EPOCH.toordinal()
    return Numbers(days.view("M8[D]"))


def _datetimes(items: list[datetime], pickle_key: Pickler | None, depth: int) -> Column | None:
    zones: list[Any] = list(map(attrgetter("tzinfo"), items))
    kinds = set(map(type, zones))
    if kinds not in ({type(None)}, {timezone}) or any(map(attrgetter("fold"), items)):
        return None
    style: Any = "python"
    if zones[0] is not None:
        arguments = list(map(timezone.__getinitargs__, zones))  # type: ignore[attr-defined]
        if (count := len(set(arguments))) > 1:
            return _by_class(items, arguments, pickle_key, depth) if count <= _MOST_FIELDS else None
        style = (arguments[0][0] // _MICROSECOND, *arguments[0][1:])
    epoch = UTC_EPOCH.astimezone(zones[0]) if zones[0] else UTC_EPOCH.replace(tzinfo=None)
    microseconds = _packed("q", list(map(floordiv, map(sub, items, repeat(epoch)), repeat(_MICROSECOND))))
    return Numbers(microseconds.view("M8[us]"), style)


_BUILDERS: dict[type, Callable[[list[Any]], Column | None]] = {
    str: _texts,
    int: _ints,
    float: lambda items: Numbers(_packed("d", items)),
    bool: lambda items: Numbers(_packed("?", items)),
    bytes: lambda items: Blobs(Strings.of(items, BYTES_TAG), "bytes"),
    type(None): lambda items: Nones(len(items)),
    date: _dates,
}
