"""A rough size in bytes of Python objects, which is the same in every process."""

from collections.abc import Collection, Sequence
from itertools import chain
from operator import length_hint
from types import ModuleType
from typing import Any

PLAIN_TYPES = frozenset({str, bytes, int, float, bool, type(None)})
_DEPTH = 5
_MOST_FIELDS = 1 << 20  # at one depth; more are sampled
# Below these, looking for repeats would take longer than it is worth.
_LONG = 1024
_FEW_FIELDS = 16


def weight(values: Sequence[Any], depth: int = _DEPTH) -> int:
    """A large object that comes several times counts once, as it does in a pickle."""
    total, kinds = 0, set(map(type, values))
    if kinds <= PLAIN_TYPES and (size := sum(map(length_hint, values))) < _LONG * len(values):
        return size
    for kind in kinds:
        alike: Sequence[Any] = (
            values if len(kinds) == 1 else [value for value in values if type(value) is kind]
        )
        if issubclass(kind, str | bytes | bytearray):
            total += sum(len(value) for value in _distinct(alike))
        elif hasattr(kind, "nbytes"):
            total += sum(size for value in _distinct(alike) if isinstance(size := value.nbytes, int))
        elif depth and (fields := _fields(kind, alike, nested=depth < _DEPTH)):
            # The order of a set differs between processes, and so would a sample of it.
            step = 1 if issubclass(kind, set | frozenset) else len(fields) // _MOST_FIELDS | 1
            total += 8 * len(fields) + step * weight(fields[::step], depth - 1)
    return total


def _distinct(values: Sequence[Any]) -> Collection[Any]:
    return dict(zip(map(id, values), values, strict=True)).values()


def _fields(kind: type, values: Sequence[Any], nested: bool) -> list[Any]:
    if issubclass(kind, dict | list | tuple | set | frozenset):
        small = not nested and sum(map(len, values)) < _FEW_FIELDS * len(values)
        holders = values if small else _distinct(values)
        return list(chain.from_iterable(map(dict.values, holders) if issubclass(kind, dict) else holders))
    if kind in PLAIN_TYPES or issubclass(kind, type | ModuleType):
        return []
    slots = [name for name in getattr(kind, "__slots__", ()) if not name.startswith("__")]
    holders = _distinct(values)
    fields = [getattr(value, name, None) for name in slots for value in holders]
    return fields + [getattr(value, "__dict__", None) for value in holders]
