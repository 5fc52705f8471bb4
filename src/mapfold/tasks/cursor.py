"""Knows the current record at no cost to the loop: a list iterator says how many are left."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import length_hint
from typing import Any

from msgspec import Struct

from mapfold.excerpt import beginning
from mapfold.protocol import Place


class Batch(Struct):
    """Records, or keys with their `groups` of values."""

    items: list[Any]
    groups: Iterable[Sequence[Any]] | None = None
    ordinal: int | None = None  # of the first item among the task's input records; None after a shuffle
    path: str | None = None
    positions: Callable[[], Sequence[int | None]] | Sequence[int | None] | None = None
    # Records that come one by one. Each replaces `items[0]`, and adds one to `ordinal`, as it is read.
    live: Iterator[Any] | None = None

    def position(self, index: int) -> int | None:
        if callable(self.positions):
            self.positions = self.positions()
        return None if self.positions is None else self.positions[index]

    def record(self, index: int) -> Any:
        return self.items[index] if 0 <= index < len(self.items) else None

    def place(self, index: int) -> Place:
        if not 0 <= index < len(self.items):
            return Place(path=self.path, exact=False)
        if self.groups is not None:
            return Place(key=beginning(self.items[index]))
        ordinal = None if self.ordinal is None else self.ordinal + index
        return Place(ordinal, self.path, self.position(index), start=beginning(self.items[index]))


class Cursor:
    def __init__(self) -> None:
        self.batch = Batch([])
        self._items: Iterator[Any] = iter(())
        self.reads_ahead = False  # the task has a `batch` or `map_partitions`
        self.detached = False  # the code that is running may be working on any record read so far
        self._started = self._several_files = False

    def enter(self, batch: Batch) -> Iterator[Any]:
        """The batch's records, or its (key, values) pairs."""
        self._several_files |= self._started and batch.path != self.batch.path
        self._started = True
        self.batch, self._items = batch, iter(() if batch.live else batch.items)
        if batch.groups is not None:
            return zip(self._items, batch.groups, strict=False)
        return batch.live or self._items

    def index(self) -> int:
        return len(self.batch.items) - length_hint(self._items) - 1

    def ordinal(self) -> int:
        return (self.batch.ordinal or 0) + self.index()

    def origin(self, from_other_thread: bool) -> tuple[str | None, int | None]:
        """The path and position of the record that user code is working on, as far as they are certain."""
        if self.detached or (self.reads_ahead and from_other_thread):
            return None if self._several_files else self.batch.path, None
        index = self.index()
        return self.batch.path, self.batch.position(index) if index >= 0 else None

    def detaching(self, records: Iterable[Any]) -> Iterator[Any]:
        """Passes on the output of a step that reads ahead. The cursor is detached while later steps run."""
        for record in records:
            was, self.detached = self.detached, True
            yield record
            self.detached = was
        self.detached = True

    def record(self) -> Any:
        return self.batch.record(self.index())

    def place(self) -> Place:
        return self.batch.place(self.index())

    def vicinity(self) -> Place:
        """For code that may be working on any record read so far, such as the function after a `batch`."""
        place = self.place()
        return Place(None, place.path, place.position, place.key, place.start, exact=False)
