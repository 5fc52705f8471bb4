"""A Streaming job as plain data. Its steps are shipped to workers, which alone import what runs them."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from mapfold.compat.luggage import Item
from mapfold.compat.streaming.keyspec import KeySpec


class Cut(Struct, frozen=True):
    """Where a line's key ends: at the nth separator."""

    separator: bytes = b"\t"
    n: int = 1


class Keys(Struct, frozen=True):
    """How keys are ordered, and shared among reducers."""

    separator: bytes
    compared_by: tuple[KeySpec, ...]
    partitioned_by: tuple[KeySpec, ...] | None  # None: Hadoop's hash of the whole key
    # A combiner's lines stay in the part that its input came from, whatever their keys. If this is the number
    # of parts, each key crosses the shuffle after the number of its own.
    pinned_among: int = 0

    def __call__(self, keys: Any, reducers: int) -> Any:
        from mapfold.compat.streaming.tasks import partitions

        return partitions(self, keys, reducers)


class Surroundings(Struct, frozen=True):
    """What all the programs of a job share."""

    luggage: tuple[Item, ...]
    folder: str | None  # with nothing shipped they run here, as in Hadoop's local mode
    variables: dict[str, str]  # from the job's properties
    cmdenv: dict[str, str]
    reporter_prefix: bytes
    must_succeed: bool


class Step(Struct, frozen=True):
    role: Literal["mapper", "combiner", "reducer"]
    command: tuple[str, ...] | Literal["identity", "aggregate"]
    surroundings: Surroundings
    keys: Keys
    joined_by: bytes | None  # between a key and its value on stdin; None leaves the key out
    printed: Cut | None  # None: each line that it prints is written as it is
    written_with: bytes | None  # between a key and its value in a part file; None before a shuffle
    read: Cut | None = None  # of a mapper's input lines, unless it gets them as they are
    fingerprint: str = ""  # of what the command may read

    @property
    def __name__(self) -> str:
        """What `resume` calls it, when it has changed."""
        return self.role

    def __call__(self, blocks: Iterator[Any], task: Any) -> Iterator[Any]:
        from mapfold.compat.streaming.tasks import run_step

        return run_step(self, blocks, task)
