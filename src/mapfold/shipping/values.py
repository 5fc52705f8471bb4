"""Snapshots of single values, at close to the speed of `pickle.dumps`."""

import io
import pickle
from types import FunctionType, SimpleNamespace
from typing import Any

from mapfold.shipping import cargo, origins

_LARGE = 1 << 12  # a larger value may have grown the pickler's memo, which then is slow to clear
_INSTALLED: set[Any] = {cargo.named}  # functions and classes known to pickle by name


class _NeedsCopying(Exception):
    pass


class _QuickPickler(pickle.Pickler):
    """Plain pickle, except that the job's classes go by token."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        super().__init__(SimpleNamespace(write=self.chunks.append), pickle.HIGHEST_PROTOCOL)

    def reducer_override(self, obj: Any) -> Any:
        if not callable(obj) and type(obj) is not object:
            return NotImplemented
        if token := cargo.current().tokens.get(id(obj)):
            return cargo.named, (token,)
        if isinstance(obj, type | FunctionType):
            if obj not in _INSTALLED:
                if not (origins.is_library(obj.__module__) and origins.is_findable(obj)):
                    raise _NeedsCopying
                _INSTALLED.add(obj)
        elif hasattr(obj, "__wrapped__"):
            raise _NeedsCopying
        return NotImplemented


_spare: list[_QuickPickler] = []


def dump_value(value: object) -> bytes:
    """Plain `pickle.loads` reads the result in any worker of the job, and in the driver."""
    try:
        pickler = _spare.pop()
    except IndexError:
        pickler = _QuickPickler()
    try:
        pickler.dump(value)
    except Exception:
        return _dump_with_code(value)
    chunks = pickler.chunks
    if len(chunks) > 1 or len(chunks[0]) > _LARGE:
        return b"".join(chunks)
    data = chunks.pop()
    pickler.clear_memo()
    _spare.append(pickler)
    return data


def _dump_with_code(value: object) -> bytes:
    from mapfold.shipping.packer import ValuePacker

    ValuePacker(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()
