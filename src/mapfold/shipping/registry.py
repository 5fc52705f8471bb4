"""What a worker holds of the current job: one copy of each module, class, function and sentinel."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from threading import RLock, Thread, current_thread
from types import ModuleType
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from mapfold.errors import DataError
from mapfold.shipping import tokens
from mapfold.shipping.generators import Generators
from mapfold.shipping.modules import CopiedModule
from mapfold.shipping.shipment import Lookup, ModuleOutline, Payload, Shipped

Assignments = dict[int, tuple[Any, dict[str, Any]]]  # by id: a module, class, function, cell or instance


class Loading:
    """One payload, while it is unpickled."""

    def __init__(self, payload: Payload, lasting: bool, assignments: Assignments | None) -> None:
        self.asides = payload.asides
        self.lasting = lasting  # it is a shipment, and not a single value
        self.made: dict[int, Any] = {}  # by id: what this payload is the first to define, and must fill in
        self.assignments = assignments


loading: ContextVar[Loading] = ContextVar("loading")


def unpack(payload: Payload, lasting: bool = False, assignments: Assignments | None = None) -> Any:
    """What is defined already stays as it is. `assignments` gets all the attributes in the payload."""
    reset = loading.set(Loading(payload, lasting, assignments))
    try:
        return pickle.loads(payload.pickled)
    finally:
        loading.reset(reset)


class Registry:
    """`ask` puts a question to the driver, which answers with a shipment or with why there is none."""

    def __init__(self, outlines: Iterable[ModuleOutline], ask: Callable[[Lookup], Shipped | str]) -> None:
        self.modules: dict[str, ModuleType] = {}
        for outline in outlines:
            self.modules |= dict.fromkeys(outline.listed_as, CopiedModule(outline, self.fetch))
        self.objects: dict[str, Any] = {}  # by token
        self.tokens: dict[int, str] = {}  # by id
        self.values: dict[str, Any] = {}  # by shipment
        self.generators = Generators()
        self.loaders = count(1)  # numbers those that `generators` treats as set-up code
        self.fetched: dict[Lookup, str] = {}  # with the fingerprint of each answer
        self.refusal: DataError | None = None
        self.on_payload: Callable[[Payload], None] = lambda _: None
        self._ask = ask
        self._fetching = RLock()

    def remember(self, token: str, obj: object) -> None:
        self.objects[token], self.tokens[id(obj)] = obj, token

    def unpack(self, shipped: Shipped, assignments: Assignments | None = None) -> Any:
        assert shipped.payload
        self.on_payload(shipped.payload)
        try:
            value = unpack(shipped.payload, True, assignments)
        except DataError:
            raise
        except Exception as error:
            self.refuse(
                f"{shipped.name} cannot be rebuilt in a worker: {type(error).__name__}: {error}", error
            )
        self.generators.add_new_copies()
        return value

    def fetch(self, lookup: Lookup) -> None:
        with self._fetching:
            if lookup not in self.fetched:
                if isinstance(answer := self._ask(lookup), str):
                    self.refuse(answer)
                self.fetched[lookup] = answer.fingerprint
                self.unpack(answer)

    def refuse(self, message: str, cause: Exception | None = None) -> NoReturn:
        """The job fails even if user code catches this, which would go on without what it asked for."""
        self.refusal = DataError(message)
        raise self.refusal from cause


_of_process: Registry | None = None
_of_context: ContextVar[tuple[Registry | None] | None] = ContextVar("registry", default=None)
of_thread: WeakKeyDictionary[Thread, Registry] = WeakKeyDictionary()  # for those started under `workers=0`


def current() -> Registry | None:
    """That of the task whose code is running. The driver has none."""
    if chosen := _of_context.get():
        return chosen[0]
    return of_thread.get(current_thread(), _of_process) if of_thread else _of_process


def set_for_process(registry: Registry | None) -> None:
    global _of_process
    _of_process = registry


@contextmanager
def using(registry: Registry | None) -> Iterator[None]:
    """Lets one thread of the driver run an attempt on copies, and leave the originals alone."""
    reset = _of_context.set((registry,))
    try:
        yield
    finally:
        _of_context.reset(reset)


def known(token: str) -> Any:
    """What a token stands for here, or None: in a task a copy, and in the driver the user's own object."""
    registry = current()
    return tokens.find(token) if registry is None else registry.objects.get(token)


def named(token: str) -> Any:
    """The class that a value names. Another worker may have fetched it from the driver, and this one not."""
    if (found := known(token)) is None and (registry := current()):
        registry.fetch(Lookup(None, token))
        found = known(token)
    if found is None:
        raise pickle.UnpicklingError(f"this program has no class {token.partition('#')[0]}")
    return found


def sentinel(token: str) -> object:
    if (found := known(token)) is None:
        (current() or tokens).remember(token, found := object())
    return found


def load(shipped: Shipped) -> Any:
    """In a task: the copy of a step's function, or of a split."""
    registry = current()
    assert registry
    return registry.values[shipped.id] if shipped.id in registry.values else registry.unpack(shipped)
