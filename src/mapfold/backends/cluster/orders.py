"""What passes between the driver and a node's agent, besides tasks and events."""

from msgspec import Struct

from mapfold.backends.surroundings import Surroundings
from mapfold.shuffle.runfile import Range


class Briefing(Struct, frozen=True):
    """All that a node needs for a job, apart from the `JobSpec`, which it passes on to workers unread."""

    job: str
    scratch: str | None  # None, here and for `memory`: the node's own default
    memory: int | None
    workers: int  # the most that this node can come to run
    resumable: bool
    keep: frozenset[str]  # files from an earlier run that this one reuses
    shared: dict[str, int | None]  # paths that the node must see, and each file's size
    libraries: tuple[str, ...]
    surroundings: Surroundings


class Relay(Struct, frozen=True):
    """A worker wants ranges of a dataset that was materialized on the driver's machine."""

    worker: str
    ranges: list[Range]


def machine_of(node: str) -> str:
    """A node whose agent has been replaced takes a new name, "<machine>+1", but has the same disk."""
    return node.partition("+")[0]
