"""Snapshots of single records and values, at close to the speed of `pickle.dumps`."""

import io
import pickle
from types import FunctionType, SimpleNamespace
from typing import Any

from mapfold.shipping import instances, origins, tokens
from mapfold.shipping.bindings import Call
from mapfold.shipping.caches import CachedFunction
from mapfold.shipping.fingerprints import digest_in_any_order
from mapfold.shipping.modules import CopiedModule
from mapfold.shipping.packer import Packer
from mapfold.shipping.reducers import Reduction
from mapfold.shipping.registry import current, known, named, sentinel, unpack

_LARGE = 1 << 12  # a larger value may have grown the pickler's memo, which then is slow to clear
_INSTALLED: set[Any] = {named}  # functions and classes known to pickle by name


def _token_of(obj: object) -> str | None:
    registry = current()
    return registry.tokens.get(id(obj)) if registry else tokens.existing(obj)


class ValuePacker(Packer):
    """For records, which name the job's own classes and instances, and define only what the job lacks."""

    def _goes_by_name(self, module: str) -> bool:
        registry = current()
        imported_by_task = (
            registry
            and not isinstance(registry.modules.get(module), CopiedModule)
            and origins.is_importable(module)
        )
        return bool(imported_by_task) or super()._goes_by_name(module)

    def _token(self, obj: object, numbered: bool) -> Any:
        return super()._token(obj, numbered) if isinstance(obj, type) or _token_of(obj) else None

    def _address(self, obj: object) -> None:
        return None

    def _class(self, cls: type) -> Reduction:
        token = _token_of(cls) if current() else None
        return (named, (token,)) if token and tokens.is_numbered(token) else super()._class(cls)

    def _generator(self, generator: Any) -> Reduction:
        return NotImplemented

    def _singular(self, pickling: instances.Pickling, obj: object) -> Reduction:
        if token := _token_of(obj):
            return _same_or_copy, (token, dump_value(obj, by_value=True))
        return instances.reduce_if_needed(obj)


class _StatePacker(ValuePacker):
    """For what one of the job's instances holds, which may lead back to it."""

    def _singular(self, pickling: instances.Pickling, obj: object) -> Reduction:
        return instances.reduce_if_needed(obj)


def _same_or_copy(token: str, pickled: bytes) -> Any:
    """An instance that the job's code refers to is itself wherever it goes, unless a task has changed it."""
    original = known(token)
    if original is not None and dump_value(original, by_value=True) == pickled:
        return original
    copy = pickle.loads(pickled)
    if original is None or len({digest_in_any_order(one, _StatePacker) for one in (original, copy)}) > 1:
        return copy
    return original


class _NeedsCopying(Exception):
    pass


class _QuickPickler(pickle.Pickler):
    """Plain pickle, except for the job's classes and instances."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self.tokens: dict[int, str] | None = None  # the job's, in a task
        self.by_value = False
        super().__init__(SimpleNamespace(write=self.chunks.append), pickle.HIGHEST_PROTOCOL)

    def reducer_override(self, obj: Any) -> Reduction:
        token = tokens.existing(obj) if self.tokens is None else self.tokens.get(id(obj))
        if isinstance(obj, type | FunctionType | CachedFunction):
            if token and self.tokens and tokens.is_numbered(token):
                return named, (token,)
            if obj not in _INSTALLED:
                if not (origins.is_library(obj.__module__) and origins.is_findable(obj)):
                    raise _NeedsCopying
                _INSTALLED.add(obj)
            return NotImplemented
        if token and type(obj) is object:
            return sentinel, (token,)
        if token and not self.by_value and tokens.is_numbered(token):
            return _same_or_copy, (token, dump_value(obj, by_value=True))
        return instances.reduce_if_needed(obj)


_spare: list[_QuickPickler] = []


def dump_value(value: object, by_value: bool = False) -> bytes:
    """Plain `pickle.loads` reads the result in any worker of the job, and in the driver."""
    try:
        pickler = _spare.pop()
    except IndexError:
        pickler = _QuickPickler()
    pickler.tokens, pickler.by_value = registry.tokens if (registry := current()) else None, by_value
    try:
        pickler.dump(value)
    except Exception:
        return _dump_with_code(value, by_value)
    chunks = pickler.chunks
    if len(chunks) > 1 or len(chunks[0]) > _LARGE:
        return b"".join(chunks)
    data = chunks.pop()
    pickler.clear_memo()
    _spare.append(pickler)
    return data


def _dump_with_code(value: object, by_value: bool) -> bytes:
    packer = (_StatePacker if by_value else ValuePacker)(buffer := io.BytesIO())
    packer.dump(value)
    return pickle.dumps(Call(unpack, packer.payload(buffer.getvalue())), pickle.HIGHEST_PROTOCOL)
