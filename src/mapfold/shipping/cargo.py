"""What a worker holds of the current job: its loaded shipments, and one copy of each class."""

import os
import pickle
from _thread import RLock
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from types import GeneratorType, ModuleType
from typing import Any, Generic, TypeVar

from mapfold.shipping import tokens
from mapfold.shipping.shipment import Shipped

T = TypeVar("T")


class Unpacked:
    """One shipment, loaded."""

    def __init__(self, shipped: Shipped) -> None:
        self.asides = shipped.asides
        self.value: Any = None
        self.members: dict[type, dict[str, Any]] = {}  # each class as this shipment saw it
        self.findable: set[type] = set()  # the classes that their own names lead to
        self.modules: list[ModuleType] = []
        self.scripts = {"__main__"}  # the names of those that must never be imported
        self.importable: dict[str, ModuleType] = {}  # for import statements inside its functions


class Cargo:
    def __init__(self) -> None:
        self.begin(())

    def begin(self, shipments: tuple[Shipped, ...]) -> None:
        self.shipments = shipments
        self.imported = {module.name for shipped in shipments for module in shipped.modules}
        self.objects: dict[str, Any] = {}  # by token
        self.tokens: dict[int, str] = {}  # by id
        self.worn: dict[type, dict[str, Any]] = {}  # the members that each copied class has now
        self.per_worker: dict[str, PerWorker[Any]] = {}
        self.unpacked: dict[str, Unpacked | None] = {shipped.id: None for shipped in shipments}
        self.complete = False

    def remember(self, token: str, obj: object) -> None:
        self.objects[token], self.tokens[id(obj)] = obj, token

    def unpack(self, shipped: Shipped) -> Unpacked:
        if not (unpacked := self.unpacked.get(shipped.id)):
            reset = unpacking.set(unpacked := Unpacked(shipped))
            try:
                unpacked.value = pickle.loads(shipped.payload)
            finally:
                unpacking.reset(reset)
            if shipped.id in self.unpacked:  # a split is used once, and may be large
                self.unpacked[shipped.id] = unpacked
            if self is _process_cargo:
                for watcher in watchers:
                    watcher(unpacked)
        return unpacked

    def wear(self, unpacked: Unpacked) -> None:
        """Give the classes the attributes and methods that they had when this step was declared."""
        for cls, members in unpacked.members.items():
            if self.worn[cls] is not members:
                from mapfold.shipping.classes import set_members

                set_members(cls, members, former=self.worn[cls])
                self.worn[cls] = members


_process_cargo = Cargo()
private_cargo: ContextVar[Cargo | None] = ContextVar("private_cargo", default=None)
unpacking: ContextVar[Unpacked | None] = ContextVar("unpacking", default=None)
watchers: list[Callable[[Unpacked], None]] = []  # told of each shipment that a worker process loads


def current() -> Cargo:
    return private_cargo.get() or _process_cargo


@contextmanager
def as_worker(cargo: Cargo) -> Iterator[None]:
    """Lets the driver's thread run an attempt on copies, as a worker would, and leave the originals alone."""
    reset = private_cargo.set(cargo)
    try:
        yield
    finally:
        private_cargo.reset(reset)


def named(token: str) -> Any:
    """The class or sentinel that a value names: in the driver, the user's own."""
    if (cargo := private_cargo.get()) and token in cargo.objects:
        return cargo.objects[token]
    return tokens.originals[token] if token in tokens.originals else _process_cargo.objects[token]


def begin_job(shipments: Iterable[Shipped]) -> None:
    """Forget any other job's functions, and define every class that these carry."""
    cargo, shipments = current(), tuple(shipments)
    if cargo.complete and cargo.shipments is shipments:
        return
    cargo.begin(shipments)
    for shipped in shipments:
        if shipped.tokens:
            cargo.unpack(shipped)
    for unpacked in _at_odds([unpacked for unpacked in cargo.unpacked.values() if unpacked]):
        if callable(unpacked.value) and not isinstance(unpacked.value, type):
            unpacked.value = _wearing(cargo, unpacked)
    cargo.complete = True


def load(shipped: Shipped) -> Any:
    cargo = current()
    unpacked = cargo.unpack(shipped)
    if shipped.id in cargo.unpacked:
        cargo.wear(unpacked)
    return unpacked.value


def _at_odds(shipments: list[Unpacked]) -> list[Unpacked]:
    """Those that carry a class which the user changed between declaring one step and another."""
    from mapfold.shipping.values import dump_value

    versions: dict[type, list[dict[str, Any]]] = {}
    for unpacked in shipments:
        for cls, members in unpacked.members.items():
            versions.setdefault(cls, []).append(members)
    changed = {cls for cls, seen in versions.items() if len(seen) > 1 and len(set(map(dump_value, seen))) > 1}
    return [unpacked for unpacked in shipments if changed & unpacked.members.keys()]


def _wearing(cargo: Cargo, unpacked: Unpacked) -> Callable[..., Any]:
    """The shipment's function, which puts its own version of the classes in place whenever it runs."""
    function = unpacked.value

    def resume(records: Iterator[Any]) -> Iterator[Any]:
        cargo.wear(unpacked)
        for record in records:
            yield record
            cargo.wear(unpacked)

    @wraps(function, updated=())
    def call(*arguments: Any) -> Any:
        cargo.wear(unpacked)
        result = function(*arguments)
        return resume(result) if isinstance(result, GeneratorType) else result

    return call


class PerWorker(Generic[T]):
    def __init__(self, load: Callable[[], T]) -> None:
        self.load = load
        self.token = os.urandom(8).hex()
        self._loaded: list[T] = []
        self._loading = RLock()

    def __call__(self) -> T:
        if not self._loaded:
            with self._loading:
                if not self._loaded:
                    self._loaded.append(self.load())
        return self._loaded[0]


def per_worker(load: Callable[[], T]) -> Callable[[], T]:
    """Wrap `load` so that each worker calls it once in a job, when first asked, and keeps the result.

    For what cannot be copied, or is slow to: a model, a database connection.
    """
    if not callable(load):
        from mapfold.errors import UsageError

        raise UsageError(f"per_worker takes the function that loads something, not a {type(load).__name__}")
    return PerWorker(load)
