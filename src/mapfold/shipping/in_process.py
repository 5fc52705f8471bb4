"""With `workers=0`, leads a task to the job's copies of the user's modules, and leaves the program its own.

The rest of the program goes on using `sys.modules`. So for as long as the job runs, the modules there pass
on to the copies whatever the task's threads ask of them.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, wraps
from importlib.util import module_from_spec
from threading import Lock, Thread
from types import ModuleType
from typing import Any

from mapfold.shipping.attributes import namespace_of
from mapfold.shipping.import_hook import finding
from mapfold.shipping.registry import Registry, current, of_thread
from mapfold.shipping.shipment import Payload

_changing = Lock()
_jobs_using: Counter[Any] = Counter()  # for each module that is routed


def _copy_of(module: ModuleType) -> ModuleType | None:
    registry = current()
    return registry.modules.get(namespace_of(module)["__name__"]) if registry else None


@cache
def _routed(kind: Any) -> Any:
    class Routed(kind):  # type: ignore[misc]
        __slots__ = ()

        def __getattribute__(self, name: str) -> Any:
            copy = None if name == "__class__" else _copy_of(self)
            return kind.__getattribute__(self, name) if copy is None else getattr(copy, name)

        def __setattr__(self, name: str, value: Any) -> None:
            if name == "__class__" or (copy := _copy_of(self)) is None:
                kind.__setattr__(self, name, value)
            else:
                setattr(copy, name, value)

        def __dir__(self) -> Any:
            copy = _copy_of(self)
            return kind.__dir__(self) if copy is None else dir(copy)

    return Routed


class _RunOnFirstUse(ModuleType):
    """Such modules may import each other, in an order that only running them shows."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__all__":
            raise AttributeError(name)
        self.__class__ = ModuleType  # type: ignore[assignment]
        self.__spec__.loader.exec_module(self)  # type: ignore[union-attr]
        return getattr(self, name)


@cache
def _follow_threads() -> None:
    """A thread that a task starts is part of it. Python 3.11 has no other way to tell who started one."""
    start = Thread.start

    @wraps(start)
    def start_in_job(thread: Thread) -> None:
        if registry := current():
            of_thread[thread] = registry
        start(thread)

    Thread.start = start_in_job  # type: ignore[method-assign, assignment]


@contextmanager
def routing(registry: Registry) -> Iterator[None]:
    routed: list[Any] = []

    def route(module: Any) -> None:
        with _changing:
            if not _jobs_using[module]:
                module.__class__ = _routed(module.__class__)
            _jobs_using[module] += 1
            routed.append(module)

    def take_in(payload: Payload) -> None:
        """A module that workers import runs again here too, so that it finds the job's copies."""
        finder.code |= {module.name: module for module in payload.modules}
        for name in finder.code.keys() & sys.modules.keys() - registry.modules.keys() - finder.asked_for:
            spec = finder.find_spec(name)
            assert spec
            registry.modules[name] = module_from_spec(spec)
            registry.modules[name].__class__ = _RunOnFirstUse
            route(sys.modules[name])

    _follow_threads()
    with finding(registry) as finder:
        registry.on_payload = take_in
        try:
            for name in registry.modules.keys() & sys.modules.keys():
                route(sys.modules[name])
            yield
        finally:
            for name in set(finder.imported()) - registry.modules.keys():
                del sys.modules[name]  # it holds the job's copies
            with _changing:
                for thread in [thread for thread, owner in of_thread.items() if owner is registry]:
                    del of_thread[thread]
                for module in routed:
                    _jobs_using[module] -= 1
                    if not _jobs_using[module]:
                        del _jobs_using[module]
                        module.__class__ = type(module).__base__
