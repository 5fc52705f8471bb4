"""Keeps items as they were when they were given, though the program goes on to change them.

What could change is pickled at once, and compared when a job starts. Only what has changed by then is
replaced by its earlier copy, so everything else stays the very same object. A flat dict is simply copied.
Both ways to take a snapshot add the items' classes to `classes`.
"""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime
from functools import cache, partial
from itertools import chain
from numbers import Number
from operator import is_
from types import FunctionType
from typing import Any

from mapfold.errors import UsageError

_UNCHANGING = frozenset({str, bytes, int, float, bool, type(None), date, datetime})
_SHORT = 32  # a flat list of fewer values is simply copied
_LARGE = 1 << 12  # from this size, items that hold one unchanged object share one pickle of it


def _kept(objects: list[Any], index: int) -> Any:
    """In a pickle, it stands for an object that is kept by reference. `_Unpickler` supplies `objects`."""
    return objects[index]


class _Chunks(list[bytes]):
    """The file that a pickle is written to. Pickles of items that share a large object share its chunks."""

    def __init__(self, seen: dict[bytes, bytes]) -> None:
        self._seen = seen

    def write(self, data: Any) -> None:
        raw = pickle.PickleBuffer(data).raw()
        for start in range(0, len(raw), _LARGE):
            chunk = raw[start : start + _LARGE].tobytes()
            self.append(chunk if len(chunk) < _LARGE else self._seen.setdefault(chunk, chunk))


class _Pickler(pickle.Pickler):
    """Code, and whatever pickle refuses, is kept by reference: shipping copies it later, or names it."""

    def __init__(self, file: _Chunks, keeps_instances: bool) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.kept: list[Any] = []
        self._keeps_instances = keeps_instances

    def reducer_override(self, obj: Any) -> Any:
        if obj is _kept:
            return NotImplemented
        kind: Any = type(obj)
        by_identity = kind is object or (self._keeps_instances and kind.__eq__ is object.__eq__)
        try:
            keep = by_identity or isinstance(obj, type | FunctionType)
            reduced = None if keep else obj.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:
            reduced = None
        if isinstance(reduced, tuple):
            return reduced
        self.kept.append(obj)
        return _kept, (len(self.kept) - 1,)


class _Unpickler(pickle.Unpickler):
    kept: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        return partial(_kept, self.kept) if module == __name__ else super().find_class(module, name)


class _Snapshot:
    __slots__ = ("keeps_instances", "kept", "pickled", "value")

    def __init__(self, value: Any, seen: dict[bytes, bytes], keeps_instances: bool = False) -> None:
        pickler = _Pickler(chunks := _Chunks(seen), keeps_instances)
        try:
            pickler.dump(value)
        except (RecursionError, pickle.PicklingError) as error:
            raise UsageError(f"an item cannot be copied: {error}") from None
        self.value, self.keeps_instances = value, keeps_instances
        self.pickled, self.kept = tuple(chunks), pickler.kept

    def matches(self, other: "_Snapshot") -> bool:
        return self.pickled == other.pickled and all(map(is_, self.kept, other.kept))

    def as_it_was(self) -> Any:
        if self.matches(_Snapshot(self.value, {}, self.keeps_instances)):
            return self.value
        unpickler = _Unpickler(io.BytesIO(b"".join(self.pickled)))
        unpickler.kept = self.kept
        return unpickler.load()


def _each_field(item: Any, function: Callable[[Any], Any]) -> Any:
    """Field by field, so that a field that changes does not cost the others their identity."""
    if type(item) is tuple:
        return tuple(map(function, item))
    if type(item) is dict:
        return dict(zip(item, map(function, item.values()), strict=True))
    return function(item)


def _are_flat(rows: Iterable[Iterable[Any]]) -> bool:
    return _UNCHANGING.issuperset(map(type, chain.from_iterable(rows)))


def _add_classes(classes: dict[int, type], snapshot: _Snapshot) -> None:
    for obj in snapshot.kept:
        cls = obj if isinstance(obj, type) else type(obj)
        classes[id(cls)] = cls


def snapshot_of_list(items: list[Any], classes: dict[int, type]) -> Callable[[], list[Any]]:
    """The result gives the items as they are now. Instances that compare by identity stay themselves."""
    kinds = set(map(type, items))
    if kinds <= _UNCHANGING or (kinds == {tuple} and _are_flat(items)):
        return lambda: items
    if kinds == {dict} and _are_flat(map(dict.values, items)):
        copies = list(map(dict.copy, items))
        return lambda: copies
    _add_classes(classes, snapshot := _Snapshot(items, {}, keeps_instances=True))
    return snapshot.as_it_was


def snapshot_of_iterator(iterator: Iterator[Any], classes: dict[int, type]) -> Callable[[], list[Any]]:
    """The result gives each item as it was when yielded, even where one object is changed and reused."""
    items: list[Any] = []
    with_snapshots: list[int] = []
    large: dict[int, _Snapshot] = {}
    seen: dict[bytes, bytes] = {}

    def take(value: Any) -> Any:
        if type(value) in _UNCHANGING or isinstance(value, Number):
            return value
        if type(value) in (tuple, list) and len(value) < _SHORT and _UNCHANGING.issuperset(map(type, value)):
            return value[:]
        _add_classes(classes, snapshot := _Snapshot(value, seen))
        if sum(map(len, snapshot.pickled)) < _LARGE:
            return snapshot
        if id(value) not in large or not large[id(value)].matches(snapshot):
            large[id(value)] = snapshot
        return large[id(value)]

    for item in iterator:
        kind = type(item)
        if kind in _UNCHANGING or (kind is tuple and _UNCHANGING.issuperset(map(type, item))):
            items.append(item)
        elif kind is dict and _UNCHANGING.issuperset(map(type, item.values())):
            items.append(item.copy())
        else:
            with_snapshots.append(len(items))
            items.append(_each_field(item, take))

    def give() -> list[Any]:
        given, as_it_was = items.copy(), cache(_Snapshot.as_it_was)
        for index in with_snapshots:
            given[index] = _each_field(items[index], lambda v: as_it_was(v) if type(v) is _Snapshot else v)
        return given

    return give
