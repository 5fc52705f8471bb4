"""Names for the objects whose identity must survive copying: classes, functions and sentinels."""

import os
from itertools import count
from threading import RLock
from typing import Any
from weakref import KeyedRef


class Box:
    """Holds an object that cannot be weakly referred to. Its token lasts as long as the box does."""

    def __init__(self, obj: object) -> None:
        self.obj = obj


_references: dict[str, Any] = {}  # by token: to the object, or to its box
_tokens: dict[int, str] = {}  # by id
_numbers: dict[str, "count[int]"] = {}
_sentinels: list[Box] = []  # `object()`s are kept for good: they are tiny, and results may name them later
_naming = RLock()


def find(token: str) -> Any:
    """This process's object of that token, or None."""
    found = reference() if (reference := _references.get(token)) else None
    return found.obj if type(found) is Box else found


def existing(obj: object) -> str | None:
    return _tokens.get(id(obj))


def token_for(obj: object, numbered: bool, keep: list[Any]) -> str:
    """A `numbered` token is the same in every run of a script. It holds for as long as `keep` is kept."""
    with _naming:
        if (
            (token := _tokens.get(id(obj)))
            and (reference := _references.get(token))
            and (held := reference()) is not None
        ):
            keep.append(held)
            return token
        if numbered:
            kind = obj if isinstance(obj, type) else type(obj)
            name = f"{kind.__module__}:{kind.__qualname__}{'' if kind is obj else '()'}"
            token = f"{name}#{next(_numbers.get(name) or _numbers.setdefault(name, count()))}"
        else:
            token = os.urandom(12).hex()
        keep.append(remember(token, obj))
        return token


def is_numbered(token: str) -> bool:
    return "#" in token


def remember(token: str, obj: object) -> object:
    """Gives what must be kept for the token to hold."""
    held = obj if type(obj).__weakrefoffset__ else Box(obj)
    if type(obj) is object:
        _sentinels.append(held)  # type: ignore[arg-type]
    _references[token], _tokens[id(obj)] = KeyedRef(held, _forget, (token, id(obj))), token
    return held


def _forget(reference: Any) -> None:
    token, address = reference.key
    if _references.get(token) is reference:
        del _references[token]
    if _tokens.get(address) == token:
        del _tokens[address]
