"""Digests of pickles that do not depend on the order of sets, which changes with the hash seed."""

import gc
import pickle
from collections.abc import Callable
from hashlib import blake2b
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from mapfold.shipping.packer import Packer

_SET_OPCODES = (pickle.EMPTY_SET + pickle.MEMOIZE + pickle.MARK, pickle.FROZENSET + pickle.MEMOIZE)


def digest_in_any_order(obj: object, make_packer: Callable[[Any], Packer]) -> bytes:
    digest = blake2b(digest_size=16)
    in_order: dict[int, tuple[Any, str, list[Any]]] = {}

    def sorted_set(found: Any) -> Any:
        if type(found) is not set and type(found) is not frozenset:
            return None
        if id(found) not in in_order:
            comparable = set(map(type, found)) in ({str}, {int}, {bytes})
            in_order[id(found)] = (
                found,
                type(found).__name__,
                sorted(found, key=None if comparable else _rank),
            )
        return in_order[id(found)][1:]

    packer = make_packer(SimpleNamespace(write=digest.update))
    packer.persistent_id = sorted_set  # type: ignore[method-assign]
    packer.for_fingerprint = True
    packer.dump(obj)
    digest.update(repr(packer.essences).encode())
    return digest.digest()


def _rank(element: Any) -> str:
    if isinstance(element, frozenset):
        return repr(sorted(map(_rank, element)))
    text = repr(element)
    return repr(getattr(element, "__dict__", text)) if " at 0x" in text else text


def holds_a_set(pickled: bytes, level: list[Any]) -> bool:
    """Much quicker than pickling again. To miss one only makes a fingerprint differ when it need not."""
    seen: set[int] = set()
    while level and (seen or any(opcodes in pickled for opcodes in _SET_OPCODES)):
        kinds = set(map(type, level))
        if any(issubclass(kind, set | frozenset) for kind in kinds):
            return True
        code = {kind for kind in kinds if issubclass(kind, type | FunctionType | ModuleType)}
        fresh = {id(obj): obj for obj in filter(gc.is_tracked, level) if type(obj) not in code}
        level = gc.get_referents(*(obj for key, obj in fresh.items() if key not in seen))
        seen.update(fresh)
    return False
