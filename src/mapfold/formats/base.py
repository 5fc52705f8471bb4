"""The two interfaces that every format implements, built in or the user's own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

from msgspec import Struct

from mapfold.errors import DataError

BLOCK_SIZE = 128 << 10
MAX_RECORD = 256 << 20


class Block(Struct):
    """Consecutive records of one file: about 128 KB of input, or a single larger record."""

    records: list[Any]
    path: str | None = None
    # Called only when somebody asks; gives each record's byte offset or row.
    positions: Callable[[], Sequence[int]] | None = None
    done: float = 0.0  # the share of the split that has been read, this block included


class BadRecord(Struct, frozen=True):
    """A record that does not parse. Reading can go on after it, so it may be skipped."""

    error: str
    path: str | None
    position: int | None
    start: str


class Source(ABC):
    """Where records come from. Subclass it with `splits` and `read`, and pass an instance to `mf.read`."""

    smallest_split: int = 256 << 10  # unless the user sets `split_size`, the planner asks for no less

    @abstractmethod
    def splits(self, split_size: int) -> Iterable[Any]:
        """In the driver: cut the input into picklable pieces of about `split_size` bytes, in input order."""

    @abstractmethod
    def read(self, split: Any) -> Iterable[Any]:
        """Yield the records of one split. Runs in a worker, perhaps more than once."""

    def blocks(self, split: Any) -> Iterator[Block | BadRecord]:
        """What the engine calls. One record at a time, since `read` may reuse an object that it yielded."""
        for record in self.read(split):
            yield Block([record])

    def survey(self) -> "Source":
        """This source with its inputs listed and checked, as they are now. The driver calls it once a run."""
        return self

    def reader(self) -> "Source":
        """What is shipped to workers to read splits: this source, less what only the driver needs."""
        return self

    def size(self) -> int | None:
        """About how many bytes there are in all, whatever the split size. It sets the default `reducers`."""
        return None

    def paths(self) -> Sequence[str]:
        """The files, folders and URLs read, which an output must not replace."""
        return ()

    def survey_notes(self) -> Sequence[str]:
        """Sentences for the job's summary about what `survey` found, such as files that it passed over."""
        return ()

    def check_unchanged(self) -> None:  # noqa: B027 (most sources have nothing to check)
        """In the driver, after the last task: raise `JobFailed` if the input was replaced since `survey`."""

    def size_of(self, split: Any) -> int:
        return 0

    def hosts_of(self, split: Any) -> tuple[str, ...]:
        """The hosts that hold a split, best first."""
        return ()

    def locate(self, path: str, position: int) -> str:
        """A position in words, such as "line 12 (byte 340)". It may be slow: only failures call it."""
        return f"position {position}"


class Sink(ABC):
    """How records become a part file. Subclass it, and pass an instance as `format`."""

    suffix: str = ""

    @abstractmethod
    def write(self, records: Iterable[Any], file: IO[bytes]) -> None:
        """Write all of one task's records to a binary file, which mapfold opens, compresses and closes."""


class LineSink(Sink):
    """A sink whose file is nothing but its records' bytes, one after another: text, JSONL, binary.

    The engine encodes such records a block at a time. A record that cannot be written raises
    `DataError` with its index.
    """

    @abstractmethod
    def encode(self, records: list[Any]) -> bytes:
        """The bytes of these records, with any line endings. An `Encoded` record is already done."""

    def encode_fields(self, fields: Sequence[Any]) -> memoryview | None:
        """Like `encode`, for tuples given as one Arrow array a field; `None` where that gains nothing.

        The arrays are `large_string`, `large_binary` or `int64`, with no nulls. Nested tuples come spread.
        """
        return None

    def write(self, records: Iterable[Any], file: IO[bytes]) -> None:
        for record in records:
            file.write(self.encode([record]))


class Encoded(bytes):
    """What `LineSink.encode` gave for one record that user code might have changed later."""

    __slots__ = ()


def encode_each(records: list[Any], encode: Callable[[Any], bytes]) -> bytes:
    """`LineSink.encode`, a record at a time."""
    done: list[bytes] = []
    try:
        for record in records:
            done.append(record if type(record) is Encoded else encode(record))
    except DataError as error:
        raise DataError(str(error), len(done)) from None
    except RecursionError:
        raise DataError("a record is nested too deeply to be written", len(done)) from None
    return b"".join(done)
