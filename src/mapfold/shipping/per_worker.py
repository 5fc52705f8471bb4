"""Values that each worker makes for itself."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from threading import RLock
from typing import Generic, TypeVar

from mapfold.errors import UsageError

T = TypeVar("T")


class PerWorker(Generic[T]):
    def __init__(self, load: Callable[[], T]) -> None:
        self.load = load
        self.around: Callable[[], AbstractContextManager[None]] = nullcontext  # entered while `load` runs
        self._loaded: list[T] = []
        self._loading = RLock()

    def __call__(self) -> T:
        if not self._loaded:
            with self._loading:
                if not self._loaded:
                    with self.around():
                        self._loaded.append(self.load())
        return self._loaded[0]


def per_worker(load: Callable[[], T]) -> Callable[[], T]:
    """Wrap `load` so that each worker calls it once in a job, when first asked, and keeps the result.

    For what cannot be copied, or is slow to: a model, a database connection.
    """
    if not callable(load):
        raise UsageError(f"per_worker takes the function that loads something, not a {type(load).__name__}")
    return PerWorker(load)
