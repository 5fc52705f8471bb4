"""Snapshots of small lists, dicts, plain objects and arrays as tuples of their parts.

Those go into columns like any tuple, which is several times cheaper than a pickle each. A value with anything
in it that could change is pickled instead.
"""

import copyreg
import sys
from collections import deque
from collections.abc import Callable
from itertools import repeat
from operator import setitem
from typing import Any

import numpy as np

from mapfold.shuffle.snapshots import ATOMS, freeze

# How to make values from their fields: a function of (a list for each field, *details), then the details.
Recipe = tuple[Any, ...]

_LONGEST_LIST = 8
_LARGEST_ARRAY = 1 << 14
_MOST_FIELDS = 64  # over all layouts: each is a column in every block
_PICKLING_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__new__", "__getattribute__")
_OTHER_HOOKS = ("__setstate__", "__getnewargs__", "__getnewargs_ex__", "__getattr__", "__call__", "__del__")


def rebuild(recipe: Recipe, fields: list[list[Any]]) -> list[Any]:
    return recipe[0](fields, *recipe[1:])  # type: ignore[no-any-return]


def named_tuples(fields: list[list[Any]], cls: type) -> list[Any]:
    return list(map(tuple.__new__, repeat(cls), zip(*fields, strict=False)))


def _lists(fields: list[list[Any]]) -> list[Any]:
    return list(map(list, zip(*fields, strict=False)))


def _objects(fields: list[list[Any]], cls: Any, names: tuple[str, ...]) -> list[Any]:
    made = list(map(cls.__new__, repeat(cls, len(fields[0]))))
    dicts: list[Any] = made if cls is dict else list(map(vars, made))
    for name, field in zip(names, fields, strict=True):
        deque(map(setitem, dicts, repeat(sys.intern(name)), field), maxlen=0)
    return made


def _arrays(fields: list[list[Any]], dtype: Any, shape: tuple[int, ...]) -> list[Any]:
    return list(map(np.array, np.frombuffer(b"".join(fields[0]), dtype).reshape(-1, *shape)))


def _rebuild_one(recipe: Recipe, parts: tuple[Any, ...]) -> Any:
    return rebuild(recipe, [[part] for part in parts])[0]


class Flattened(tuple[Any, ...]):
    """There is a subclass for each layout. It pickles as the value that it stands for."""

    __slots__ = ()
    recipe: Recipe

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_one, (self.recipe, self[:])


def _is_plain_class(cls: type) -> bool:
    """Whether pickle would copy its instances' `__dict__`, and do nothing else."""
    return (
        cls.__dictoffset__ != 0
        and all(getattr(cls, hook) is getattr(object, hook) for hook in _PICKLING_HOOKS)
        and not any(vars(base).get(hook) for base in cls.__mro__ for hook in (*_OTHER_HOOKS, "__slots__"))
        and cls not in copyreg.dispatch_table
    )


def flattener() -> Callable[[Any], Any]:
    """Like `snapshots.freeze`. It remembers the first few layouts that it meets, and pickles any others."""
    layouts: dict[tuple[Any, ...], Any] = {}
    plain: dict[type, bool] = {dict: True}
    flat, only_text, room = ATOMS.issuperset, frozenset({str}).issuperset, _MOST_FIELDS

    def flatten(value: Any) -> Any:
        nonlocal room
        cls = type(value)
        layout: tuple[Any, ...]
        if cls is list:
            if not (len(value) <= _LONGEST_LIST and flat(map(type, value))):
                return freeze(value)
            layout, parts = (cls, len(value)), value
        elif cls is np.ndarray:
            simple = value.dtype.isbuiltin == 1 and value.dtype.kind in "biufc" and value.ndim
            if not (simple and 0 < value.nbytes <= _LARGEST_ARRAY and value.flags.carray):
                return freeze(value)
            layout, parts = (cls, value.dtype.char, value.shape), (value.tobytes(),)
        elif plain[cls] if cls in plain else plain.setdefault(cls, _is_plain_class(cls)):
            members = value if cls is dict else value.__dict__
            layout, parts = (cls, *members), members.values()
            if not (flat(map(type, parts)) and only_text(map(type, members))):
                return freeze(value)
        else:
            return freeze(value)
        if layout not in layouts:
            if not 0 < len(parts) <= min(room, _MOST_FIELDS // 2):
                return freeze(value)
            room -= len(parts) + 2
            recipe = (
                (_lists,)
                if cls is list
                else (_arrays, *layout[1:])
                if cls is np.ndarray
                else (_objects, cls, layout[1:])
            )
            layouts[layout] = type("Flattened", (Flattened,), {"recipe": recipe, "__slots__": ()})
        return layouts[layout](parts)

    return flatten
