"""The actor on each node. It holds no CPU, and runs no user code itself."""

import pickle
from collections.abc import Callable
from functools import lru_cache, wraps
from itertools import groupby
from typing import Any, TypeVar

import ray

from mapfold.backends import launcher
from mapfold.backends.base import is_intact
from mapfold.backends.cluster import scratch
from mapfold.backends.cluster.orders import machine_of
from mapfold.backends.cluster.shift import Shift
from mapfold.errors import MapfoldError, UsageError
from mapfold.protocol import Attempt, RunRef
from mapfold.shuffle.heap import keep_freed_memory
from mapfold.shuffle.runfile import Range, RunLost, read_local
from mapfold.version import __version__

T = TypeVar("T")

READERS = 4  # calls that a node serves at once
_CALL_SIZE = 8 << 20  # so those hold about 32 MB, unless single blocks are larger


def fetch(ranges: list[Range], agent_of: Callable[[str], Any]) -> list[Any]:
    """The ranges' bytes, one after another, in chunks. Neighbours on one node share a call."""
    calls = []
    for machine, wanted in groupby(ranges, lambda item: machine_of(item[0].node)):
        batches: list[list[Range]] = []
        room = 0
        for item in wanted:
            if not batches or item[2] > room:
                batches.append([])
                room = _CALL_SIZE
            batches[-1].append(item)
            room -= item[2]
        if (agent := agent_of(machine)) is None:
            raise RunLost(batches[0][0][0], "its node has left the cluster")
        calls += [(batch[0][0], agent.read.remote(pickle.dumps(batch))) for batch in batches]
    chunks = []
    for run, call in calls:
        try:
            chunks.append(answer_of(call))
        except ray.exceptions.RayError:
            raise RunLost(run, "its node does not answer") from None
    return chunks


def answer_of(call: Any) -> Any:
    """An agent returns mapfold's own errors as values, which keeps Ray's wrapping off their messages."""
    if isinstance(answer := ray.get(call), MapfoldError):
        raise answer
    return answer


def _returning_errors(method: Callable[..., T]) -> Callable[..., T | MapfoldError]:
    @wraps(method)
    def call(*arguments: Any, **options: Any) -> T | MapfoldError:
        try:
            return method(*arguments, **options)
        except MapfoldError as error:
            return error.with_traceback(None)

    return call


@lru_cache(4096)
def _peer(name: str) -> Any:
    return ray.get_actor(name)


class Agent:
    """Ray runs its methods on several threads. `run` names one run of one job."""

    def __init__(self, address: str) -> None:
        launcher.prestart()
        keep_freed_memory(READERS * _CALL_SIZE)
        self._address = address
        self._shifts: dict[str, Shift] = {}
        self._stored: dict[str, scratch.NodeFolder] = {}  # the folders of materialized datasets
        self._peers: dict[str, str] = {}  # machine -> the name of its agent

    @_returning_errors
    def begin(self, version: str, run: str, node: str, briefing: bytes, job: list[bytes]) -> None:
        if version != __version__:
            raise UsageError(
                f"the node {self._address} has mapfold {__version__}, and this machine has {version}: "
                "install the same version everywhere"
            )
        self._shifts[run] = Shift(node, self._address, pickle.loads(briefing), job, self._fetch)

    # A call may overtake an earlier one, so each of these can arrive after its run has ended.

    def grow(self, run: str, size: int) -> None:
        if shift := self._shifts.get(run):
            shift.grow(size)

    def launch(
        self, run: str, worker: str, attempt: Attempt, task: list[bytes], peers: dict[str, str]
    ) -> None:
        self._peers.update(peers)
        if shift := self._shifts.get(run):
            shift.order(lambda crew: crew.launch(worker, attempt, task))

    def kill(self, run: str, worker: str) -> None:
        if shift := self._shifts.get(run):
            shift.order(lambda crew: crew.kill(worker))

    def answer(self, run: str, worker: str, chunks: list[bytes]) -> None:
        if shift := self._shifts.get(run):
            shift.answer(worker, chunks)

    def news(self, run: str) -> bytes:
        shift = self._shifts.get(run)
        return shift.news() if shift else b""

    def end(self, run: str, keep: bool, resumable: bool) -> int:
        """Returns the bytes kept."""
        if not (shift := self._shifts.pop(run, None)):
            return 0
        shift.end()
        kept = shift.folder.size() if keep else 0
        if not kept:
            shift.folder.remove()
        elif resumable:
            shift.folder.release()
        else:
            self._stored[run] = shift.folder
        return kept

    def discard(self, run: str) -> None:
        if folder := self._stored.pop(run, None):
            folder.remove()

    def surviving(self, runs: list[RunRef]) -> list[RunRef]:
        return list(filter(is_intact, runs))

    @_returning_errors
    def clean(self, folder: str | None, job: str | None) -> int:
        return scratch.clean(folder, job)

    @ray.method(concurrency_group="read")
    @_returning_errors
    def read(self, batch: bytes) -> pickle.PickleBuffer:
        ranges = pickle.loads(batch)
        pieces = read_local(ranges)
        for (run, _, length), piece in zip(ranges, pieces, strict=True):
            if len(piece) != length:
                raise RunLost(run, "it has been cut short")
        return pickle.PickleBuffer(b"".join(pieces))  # the receiver maps it from Ray's store, uncopied

    def _fetch(self, ranges: list[Range]) -> list[Any]:
        return fetch(ranges, self._agent_of)

    def _agent_of(self, machine: str) -> Any:
        try:
            return _peer(self._peers[machine])
        except (KeyError, ValueError):
            return None
