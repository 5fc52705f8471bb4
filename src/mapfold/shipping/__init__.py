"""Copying the user's functions, classes and values to workers."""

import hashlib
import pickle
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

import cloudpickle
from msgspec import Struct

from mapfold.errors import UsageError

T = TypeVar("T")


class Shipped(Struct, frozen=True):
    id: str
    name: str
    payload: bytes
    fingerprint: str


_loaded: dict[str, Any] = {}


def ship(obj: object, what: str) -> Shipped:
    try:
        payload = cloudpickle.dumps(obj)
    except Exception as error:
        raise UsageError(f"{what} cannot be copied to the workers: {error}") from None
    digest = hashlib.sha256(payload).hexdigest()[:32]
    return Shipped(digest, getattr(obj, "__name__", type(obj).__name__), payload, digest)


def load(shipped: Shipped) -> Any:
    if shipped.id not in _loaded:
        _loaded[shipped.id] = pickle.loads(shipped.payload)
    return _loaded[shipped.id]


def begin_job(shipments: Iterable[Shipped]) -> None:
    _loaded.clear()


def classes_of(shipments: Iterable[Shipped]) -> Shipped | None:
    return None


def dump_value(value: object) -> bytes:
    payload: bytes = cloudpickle.dumps(value)
    return payload


def per_worker(load: Callable[[], T]) -> Callable[[], T]:
    return cache(load)
