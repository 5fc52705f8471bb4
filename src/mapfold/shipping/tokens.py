"""Names for the objects whose identity must survive copying: classes, functions and sentinels."""

import os
import sys
from itertools import count
from threading import RLock
from typing import Any
from weakref import WeakValueDictionary

_objects: WeakValueDictionary[str, Any] = WeakValueDictionary()
_held: dict[str, Any] = {}  # those that cannot be weakly referred to
_tokens: dict[int, str] = {}  # by id. One whose object has gone may be stale
_numbers: dict[str, "count[int]"] = {}
_naming = RLock()


def find(token: str) -> Any:
    """This process's object of that token, or None."""
    found = _objects.get(token)
    return _held.get(token) if found is None else found


def existing(obj: object) -> str | None:
    token = _tokens.get(id(obj))
    return token if token and find(token) is obj else None


def token_for(obj: object, numbered: bool) -> str:
    """A `numbered` token is the same in every run of a script. Any other is random."""
    with _naming:
        if token := existing(obj):
            return token
        if numbered:
            kind = obj if isinstance(obj, type) else type(obj)
            name = f"{kind.__module__}:{kind.__qualname__}{'' if kind is obj else '()'}"
            token = f"{name}#{next(_numbers.setdefault(name, count()))}"
        else:
            token = os.urandom(12).hex()
        remember(token, obj)
        return token


def is_numbered(token: str) -> bool:
    return "#" in token


def remember(token: str, obj: object) -> None:
    with _naming:
        _tokens[id(obj)] = token
        try:
            _objects[token] = obj
        except TypeError:
            _held[token] = obj


def forget_unused() -> None:
    """Let go of the objects that nothing else refers to."""
    with _naming:
        for token in [token for token in _held if sys.getrefcount(_held[token]) == 2]:
            del _held[token]
        for key in [key for key, token in _tokens.items() if find(token) is None]:
            del _tokens[key]
