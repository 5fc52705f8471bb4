"""Copies a `functools.cache` function with its entries, which the program may have changed or relied on."""

import gc
import pickle
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

CachedFunction = type(cache(len))
Entry = tuple[tuple[Any, ...], dict[str, Any], Any]  # arguments, keywords and result


def entries_of(cached: Any) -> list[Entry]:
    """Oldest first. Only the garbage collector can see into a cache."""
    count, parameters = cached.cache_info().currsize, cached.cache_parameters()
    if not count:
        return []
    referents = gc.get_referents(cached)
    *_, table = (found for found in referents if type(found) is dict and found is not vars(cached))
    *_, keywords_mark = (found for found in referents if type(found) is object)
    if parameters["maxsize"] is not None:  # each link of its list gives a key, a result and the link's type
        links = referents[1 : 1 + 3 * count]
        if table.keys() != set(links[::3]):
            raise pickle.PicklingError("this version of Python hides what its cache holds")
        table = dict(zip(links[::3], links[1::3], strict=True))
    return [(*_call_of(key, keywords_mark, parameters["typed"]), result) for key, result in table.items()]


def _call_of(key: Any, keywords_mark: object, typed: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A key is the arguments, the mark, each keyword's name and value, and if `typed` their types."""
    if type(key) is not tuple:
        return (key,), {}
    mark = next((index for index, part in enumerate(key) if part is keywords_mark), None)
    if mark is None:
        return key[: len(key) // 2] if typed else key, {}
    rest = key[mark + 1 :]
    count = (len(rest) - mark) // 3 if typed else len(rest) // 2
    return key[:mark], dict(zip(rest[: 2 * count : 2], rest[1 : 2 * count : 2], strict=True))


def empty_copy(relay: "partial[Any]", maxsize: int | None, typed: bool) -> Any:
    """It calls its function through `relay`, which adds no frame to the stack."""
    cached = lru_cache(maxsize, typed)(relay)
    vars(cached).pop("__wrapped__")
    return cached


def fill(cached: Any, relay: Any, function: Callable[..., Any], entries: list[Entry]) -> None:
    """A cache takes entries only from calls, so `relay` is pointed at each result in turn."""
    for arguments, keywords, result in entries:
        relay.__setstate__((lambda *_, _result=result, **__: _result, (), None, None))
        cached(*arguments, **keywords)
    relay.__setstate__((function, (), None, None))
