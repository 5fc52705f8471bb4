"""What passes between a worker and the process that started it, besides tasks and events."""

import pickle
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from mapfold.backends.surroundings import Surroundings
from mapfold.protocol import RunRef
from mapfold.shipping.shipment import Lookup
from mapfold.shuffle.runfile import Range, RunLost

HEADER_SIZE = 8


class Assignment(Struct, frozen=True):
    """Comes just before a `JobSpec`. The worker answers the two with `Ready`."""

    token: bytes
    node: str
    folder: str
    memory: int
    surroundings: Surroundings


class Ready(Struct, frozen=True):
    token: bytes  # whatever came before this belongs to an earlier job


class Dismissal(Struct, frozen=True):
    """The job is over: let go of its functions and data."""


class Fetch(Struct, frozen=True):
    """Asks for ranges of other nodes' runs. The answer is a `Missing`, or `None` and then the bytes."""

    ranges: list[Range]


class Asked(Struct, frozen=True):
    """A worker has sent this `Lookup`, and waits for the driver's answer."""

    worker: str
    lookup: Lookup


class Logged(Struct, frozen=True):
    """A log record, for the handlers of one of the driver's loggers."""

    logger: str
    fields: dict[str, Any]


class Missing(Struct, frozen=True):
    run: RunRef
    reason: str


def frame(message: object) -> list[bytes]:
    payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return [len(payload).to_bytes(HEADER_SIZE), payload]


def answer_to(ranges: list[Range], read: Callable[[list[Range]], list[Any]]) -> list[bytes]:
    """`read` gives the ranges' bytes one after another, in chunks of any size."""
    try:
        return [*frame(None), *read(ranges)]
    except RunLost as lost:
        return frame(Missing(lost.run, lost.reason))


def unframe(received: bytearray) -> list[Any]:
    """Take the whole messages off the front of `received`."""
    messages = []
    while len(received) >= (end := HEADER_SIZE + int.from_bytes(received[:HEADER_SIZE])):
        messages.append(pickle.loads(received[HEADER_SIZE:end]))
        del received[:end]
    return messages
