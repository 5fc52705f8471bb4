"""Carries ranges of run files from one node's agent to another's, as the results of actor calls."""

import pickle
from collections.abc import Callable, Iterable
from itertools import groupby, islice
from typing import Any

import ray

from mapfold.backends.base import NodeSilent
from mapfold.backends.cluster.orders import machine_of
from mapfold.shuffle.runfile import Range, RunLost, read_local

# Ray puts results of up to 100 KB, and 10 MB in all, into the reply itself. Larger ones go through both
# nodes' object stores, which takes twice the CPU, and now and then stalls for a second.
_PIECE = 100_000
_CALL_SIZE = 80 * _PIECE


def fetch(ranges: list[Range], agent_of: Callable[[str], Any], timeout: float | None = None) -> list[bytes]:
    """The ranges' bytes, one after another, in chunks. Neighbours on one node share a call."""
    calls = []
    for machine, wanted in groupby(ranges, lambda item: machine_of(item[0].node)):
        agent = agent_of(machine)
        for batch in _batches(wanted, _CALL_SIZE):
            if agent is None:
                raise NodeSilent(batch[0][0], "its node has left the cluster")
            read = agent.read.options(num_returns=1 + len(_batches(batch, _PIECE)))
            calls.append((batch[0][0], read.remote(pickle.dumps(batch))))
    chunks = []
    for run, results in calls:
        try:
            lost, *pieces = ray.get(results, timeout=timeout)
        except ray.exceptions.RayError:
            raise NodeSilent(run, "its node does not answer") from None
        if lost:
            raise lost
        chunks += pieces
    return chunks


def serve(batch: bytes) -> list[RunLost | bytes | None]:
    """A `RunLost` or `None`, and then the pieces."""
    pieces = _batches(pickle.loads(batch), _PIECE)
    try:
        parts = iter(read_whole([part for piece in pieces for part in piece]))
    except RunLost as lost:
        return [lost.with_traceback(None), *[None] * len(pieces)]
    return [None, *(b"".join(islice(parts, len(piece))) for piece in pieces)]


def _batches(ranges: Iterable[Range], size: int) -> list[list[Range]]:
    """The same bytes in the same order, cut or packed to `size`."""
    batches: list[list[Range]] = [[]]
    room = size
    for run, offset, length in ranges:
        while length > room:
            batches[-1].append((run, offset, room))
            batches.append([])
            offset, length, room = offset + room, length - room, size
        batches[-1].append((run, offset, length))
        room -= length
    return batches


def read_whole(ranges: list[Range]) -> list[bytes]:
    """Whoever is sent these counts on their lengths."""
    parts = read_local(ranges)
    for (run, _, length), part in zip(ranges, parts, strict=True):
        if len(part) != length:
            raise RunLost(run, "it has been cut short")
    return parts
