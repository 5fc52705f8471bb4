"""Names for the objects whose identity must survive copying: classes, and `object()` sentinels."""

import os
from _thread import RLock
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

# The driver's own objects. They are kept for good, since results may name them at any later time.
originals: dict[str, Any] = {}
_tokens: dict[int, str] = {}
_numbers: dict[str, "count[int]"] = {}
_naming = RLock()

# Classes made while a task ran, which no shipment defines.
strays: WeakValueDictionary[str, type] = WeakValueDictionary()
_stray_tokens: WeakKeyDictionary[type, str] = WeakKeyDictionary()


def token_for(obj: Any) -> str:
    """The same in every run of a script: the name, and a number among objects of that name."""
    name = f"{obj.__module__}:{obj.__qualname__}" if isinstance(obj, type) else "object"
    with _naming:
        if id(obj) not in _tokens:
            token = _tokens[id(obj)] = f"{name}#{next(_numbers.setdefault(name, count()))}"
            originals[token] = obj
        return _tokens[id(obj)]


def stray_token_for(cls: type) -> str:
    if cls not in _stray_tokens:
        remember_stray(os.urandom(12).hex(), cls)
    return _stray_tokens[cls]


def remember_stray(token: str, cls: type) -> None:
    strays[token], _stray_tokens[cls] = cls, token


def is_stray(token: str) -> bool:
    return "#" not in token
