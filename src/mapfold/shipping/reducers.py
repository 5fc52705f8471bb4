"""Copies the standard library's objects that pickle refuses: as cloudpickle does, where that is exact."""

import functools
import json
import random
import struct
import sys
import threading
import typing
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, ContextVar
from types import GetSetDescriptorType, MappingProxyType, MethodType
from typing import Any

from mapfold.shipping import rebuild

Reduction = Any
Reducer = Callable[[Any], Reduction]

# Not its files, which would come out as another type.
_LEFT_TO_CLOUDPICKLE = {
    classmethod,
    staticmethod,
    property,
    MappingProxyType,
    GetSetDescriptorType,
    weakref.WeakSet,
}
_LEFT_TO_CLOUDPICKLE |= {type({}.keys()), type({}.values()), type({}.items())}


def reducer_for(kind: type) -> Reducer | None:
    if kind in _LEFT_TO_CLOUDPICKLE or (
        kind.__module__ == "abc" and issubclass(kind, (classmethod, staticmethod, property))
    ):
        import cloudpickle  # it takes longer to import than a small job takes to run

        return cloudpickle.Pickler.dispatch_table.get(kind)  # type: ignore[no-any-return]
    return _REDUCERS.get(kind)


def _type_variable(variable: typing.TypeVar) -> Reduction:
    options = {name: getattr(variable, f"__{name}__") for name in ("bound", "covariant", "contravariant")}
    arguments = (variable.__name__, *getattr(variable, "__constraints__", ()))
    return rebuild.call, (type(variable), arguments, options)


def _context_variable(variable: ContextVar[Any]) -> Reduction:
    def value() -> list[Any]:
        try:
            return [variable.get()]
        except LookupError:
            return []

    defaults = Context().run(value)
    options = {"default": defaults[0]} if defaults else {}
    return rebuild.context_variable, (variable.name, options, value())


def _alias(alias: Any) -> Reduction:
    """Its value may refer to the alias itself, or to what only type checkers know."""
    values, box = [], list[Any]()
    with suppress(NameError):
        values.append(alias.__value__)
    return (
        rebuild.type_alias,
        (alias.__name__, alias.__type_params__, box),
        (box, values),
        None,
        None,
        rebuild.fill_box,
    )


def _json_decoder(decoder: Any) -> Reduction:
    names = ("object_hook", "parse_float", "parse_int", "parse_constant", "strict", "object_pairs_hook")
    return rebuild.call, (json.JSONDecoder, (), {name: getattr(decoder, name) for name in names})


def _memory_view(view: memoryview) -> Reduction:
    held = view.tobytes() if view.readonly else bytearray(view)
    return rebuild.memory_view, (held, view.format, view.shape)


def _weak_table(table: Any) -> Reduction:
    return type(table), (), None, None, iter(list(table.items()))


_REDUCERS: dict[type, Reducer] = {
    MethodType: lambda method: (MethodType, (method.__func__, method.__self__)),
    type(threading.Lock()): lambda _: (threading.Lock, ()),
    type(threading.RLock()): lambda _: (threading.RLock, ()),
    threading.local: lambda local: (threading.local, (), dict(vars(local))),
    memoryview: _memory_view,
    json.JSONDecoder: _json_decoder,
    ContextVar: _context_variable,
    random.SystemRandom: lambda _: (random.SystemRandom, ()),
    functools.cached_property: lambda cached: (rebuild.cached_attribute, (cached.func, cached.attrname)),
    functools.partialmethod: lambda part: (
        rebuild.call,
        (type(part), (part.func, *part.args), part.keywords),
    ),
    weakref.WeakKeyDictionary: _weak_table,
    weakref.WeakValueDictionary: _weak_table,
    struct.Struct: lambda layout: (struct.Struct, (layout.format,)),
    typing.TypeVar: _type_variable,
    typing.ParamSpec: _type_variable,
    typing.NewType: lambda new: (typing.NewType, (new.__name__, new.__supertype__)),
    typing.ForwardRef: lambda name: (
        rebuild.call,
        (typing.ForwardRef, (name.__forward_arg__,), {"module": name.__forward_module__}),
    ),
}
if sys.version_info >= (3, 12):
    _REDUCERS[typing.TypeAliasType] = _alias
