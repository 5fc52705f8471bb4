"""Fixes a value as it is at the `yield`: what could change later is pickled at once."""

import pickle
import sys
from collections.abc import Iterable
from datetime import date, datetime
from typing import Any

from mapfold.errors import DataError
from mapfold.shipping import dump_value
from mapfold.shuffle.views import VIEWS

# A user's own bytearray can change, so it is always pickled: any that the engine meets later is a snapshot.
Snapshot = bytearray

# Types that cannot change. NumPy's numbers join as they are met, so that NumPy need not be imported here.
ATOMS: set[type] = {type(None), bool, int, float, str, bytes, date, datetime}
_CONTAINERS = frozenset({dict, list, set})


def is_plain_tuple(kind: type) -> bool:
    """A tuple, or a named tuple that has nothing but its fields."""
    if kind is tuple or not (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return kind is tuple
    return not kind.__dictoffset__ and kind.__iter__ is tuple.__iter__ and kind.__len__ is tuple.__len__


def cannot_change(value: Any) -> bool:
    kind = type(value)
    if kind is tuple or (kind not in _CONTAINERS and is_plain_tuple(kind)):
        for field in value:  # noqa: SIM110 (a generator would double the cost)
            if type(field) not in ATOMS and not cannot_change(field):
                return False
        return True
    if kind in ATOMS:
        return True
    if kind.__module__ == "numpy" and kind.__name__.startswith(("int", "uint", "float", "bool")):
        ATOMS.add(kind)
        return True
    return False


def without_views(value: Any) -> Any:
    """With a reducer's `values` as a plain tuple, also where they are a field of a tuple."""
    kind = type(value)
    if kind in VIEWS:
        return value.as_tuple()
    if kind is not tuple and (kind in _CONTAINERS or not is_plain_tuple(kind)):
        return value
    fields = None
    for index, field in enumerate(value):
        if type(field) not in ATOMS and (plain := without_views(field)) is not field:
            fields = fields or list(value)
            fields[index] = plain
    return value if fields is None else tuple(fields) if kind is tuple else tuple.__new__(kind, fields)


def freeze(value: Any) -> Any:
    """The value itself, or its `Snapshot`."""
    try:
        if type(value) in _CONTAINERS:
            return Snapshot(dump_value(value))
        if not cannot_change(value):
            plain = without_views(value)
            return plain if plain is not value and cannot_change(plain) else Snapshot(dump_value(plain))
    except RecursionError:
        raise DataError("a value is nested too deeply to be pickled") from None
    except (TypeError, AttributeError, pickle.PicklingError) as error:
        raise DataError(f"a value cannot be pickled: {error}") from None
    return value


def size_of(frozen: Any) -> int:
    """About how many bytes a frozen value or a flat dict takes, were none of its parts shared."""
    parts = frozen if isinstance(frozen, tuple) else frozen.values() if type(frozen) is dict else None
    return sys.getsizeof(frozen) if parts is None else sum(map(size_of, parts), 56)


def unpickled(snapshots: Iterable[bytes | bytearray]) -> list[Any]:
    try:
        return [pickle.loads(snapshot) for snapshot in snapshots]
    except Exception as error:
        raise DataError(f"a value cannot be unpickled: {type(error).__name__}: {error}") from None


def is_flat_dict(value: Any) -> bool:
    return type(value) is dict and ATOMS.issuperset(map(type, value.values()))


def private_copy(value: Any) -> Any:
    if is_flat_dict(value):
        return value.copy()
    frozen = freeze(value)
    return unpickled([frozen])[0] if type(frozen) is Snapshot else frozen


def copy_if_possible(record: Any) -> Any:
    try:
        return private_copy(record)
    except DataError:  # within a task, a record need not be picklable
        return record


def thaw(frozen: list[Any]) -> list[Any]:
    if Snapshot not in map(type, frozen):
        return frozen
    values = iter(unpickled(value for value in frozen if type(value) is Snapshot))
    return [next(values) if type(value) is Snapshot else value for value in frozen]
