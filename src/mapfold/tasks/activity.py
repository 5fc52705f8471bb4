"""The state of the running attempt, and the two ways that user code reaches it: `increment` and `context`."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter
from typing import Any, NamedTuple

from mapfold.errors import DataError
from mapfold.protocol import Attempt, Place, Skipped
from mapfold.tasks.cursor import Batch, Cursor

NOWHERE = Place(exact=False)


class Context(NamedTuple):
    """Where user code is running. See `context`."""

    task: int
    attempt: int
    path: str | None
    position: int | None


class Failure(NamedTuple):
    error: BaseException
    place: Place | None
    in_user_code: bool
    record: Any = None  # the record, or the key, at an exact place


class _NotingCursor(Cursor):
    """Leaves word of each key before user code gets it."""

    def __init__(self, note: Callable[[Place], None]) -> None:
        super().__init__()
        self._note = note

    def enter(self, batch: Batch) -> Iterator[Any]:
        for item in super().enter(batch):
            self._note(self.place())
            yield item
        self._note(NOWHERE)


class Activity:
    def __init__(self, attempt: Attempt, step: int) -> None:
        self.attempt = attempt
        self.cursor = Cursor()
        self.user_counters: dict[int, defaultdict[Any, Any]] = defaultdict(lambda: defaultdict(int))
        self.own_counters: dict[int, defaultdict[str, int]] = defaultdict(lambda: defaultdict(int))
        self.counters = self.user_counters[step]  # those of the step whose code is running
        # What the current record has counted, kept only if records may be skipped: its ordinal, and the
        # counts.
        self.undo: tuple[int, list[tuple[defaultdict[Any, Any], Any, Any]]] | None = None
        self.skipped: list[Skipped] = []
        self.failure: Failure | None = None
        self.note: Callable[[Place], None] | None = None  # only in a careful attempt
        self.moved = True
        self.fraction = 0.0
        self.records = 0
        self.in_engine = True
        self.user_seconds = 0.0
        self._since = 0.0

    def blame(
        self, error: BaseException, place: Place | None, in_user_code: bool = False, record: Any = None
    ) -> None:
        """The first failure stands, even if user code further out catches the exception."""
        self.failure = self.failure or Failure(error, place, in_user_code, record)

    def advance(self, fraction: float = 0.0) -> None:
        self.moved = True
        self.fraction = max(self.fraction, fraction)

    def switch(self, in_engine: bool) -> bool:
        """Start the other clock. Gives the state to switch back to."""
        was, now = self.in_engine, perf_counter()
        if not was:
            self.user_seconds += now - self._since
        self.in_engine, self._since = in_engine, now
        return was

    @contextmanager
    def calling_user(self, step: int) -> Iterator[Cursor]:
        """For user code that the engine calls on the side, such as a combiner. It has a cursor of its own."""
        outer = self.cursor, self.counters, self.undo, self.switch(in_engine=False)
        self.cursor = _NotingCursor(self.note) if self.note else Cursor()
        self.counters, self.undo = self.user_counters[step], None
        try:
            yield self.cursor
        except BaseException as error:
            self.blame(error, self.cursor.place(), in_user_code=True, record=self.cursor.record())
            raise
        finally:
            self.cursor, self.counters, self.undo = outer[:3]
            self.switch(outer[3])

    def take_back_counts(self) -> None:
        if self.undo and self.undo[0] == self.cursor.ordinal():
            for counters, name, count in self.undo[1]:
                counters[name] -= count
            self.undo = (-1, [])


# A thread that user code starts has no context of its own, and belongs to the latest attempt.
_of_thread: ContextVar[Activity | None] = ContextVar("mapfold_activity", default=None)
_running: list[Activity] = []


@contextmanager
def current(activity: Activity) -> Iterator[None]:
    token = _of_thread.set(activity)
    _running.append(activity)
    try:
        yield
    finally:
        _running.remove(activity)
        _of_thread.reset(token)


def _whole(name: str, n: Any) -> int:
    """A NumPy integer would wrap as it is added up."""
    if not hasattr(n, "__index__"):
        raise DataError(f"mf.increment({name!r}, n) takes a whole number, not {n!r}")
    return int(n.__index__())


def increment(name: str, n: int = 1) -> None:
    """Add to a counter of the running job. Outside a job it does nothing."""
    activity = _of_thread.get() or (_running[-1] if _running else None)
    if activity is None:
        return
    activity.counters[name] += n if type(n) is int else (n := _whole(name, n))
    activity.moved = True
    if activity.undo:
        if activity.undo[0] != (ordinal := activity.cursor.ordinal()):
            activity.undo = (ordinal, [])
        activity.undo[1].append((activity.counters, name, n))


def context() -> Context:
    """The running task's number and attempt, and the current record's path and position.

    Outside a job, as in a unit test, they are 0, 0, None and None.
    """
    activity = _of_thread.get() or (_running[-1] if _running else None)
    if activity is None:
        return Context(0, 0, None, None)
    path, position = activity.cursor.origin(from_other_thread=_of_thread.get() is None)
    return Context(activity.attempt.task.index, activity.attempt.number, path, position)
