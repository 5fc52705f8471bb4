"""mapfold's presence on a node. It holds no CPU, and runs no user code itself."""

import pickle
from functools import lru_cache
from typing import Any

import ray

from mapfold.backends.base import is_intact, remove_files
from mapfold.backends.cluster import scratch
from mapfold.backends.cluster.shift import Shift
from mapfold.backends.cluster.transfer import fetch
from mapfold.errors import UsageError
from mapfold.protocol import Attempt, RunRef
from mapfold.shuffle.heap import keep_freed_memory
from mapfold.shuffle.runfile import Range
from mapfold.version import __version__

_FETCH_BUFFERS = 64 << 20


@lru_cache(4096)
def _peer(name: str) -> Any:
    return ray.get_actor(name)


class Agent:
    """Ray runs its methods on several threads. `run` names one run of one job."""

    def __init__(self) -> None:
        keep_freed_memory(_FETCH_BUFFERS)
        self._shifts: dict[str, Shift] = {}
        self._stored: dict[str, scratch.NodeFolder] = {}  # the folders of materialized datasets
        self._overtaken: dict[str, tuple[frozenset[str], bool]] = {}  # `end`s that came before their `begin`
        self._peers: dict[str, str] = {}  # machine -> the name of its agent

    def begin(
        self, version: str, address: str, run: str, node: str, briefing: bytes, job: list[bytes]
    ) -> None:
        if version != __version__:
            raise UsageError(
                f"the node {address} has mapfold {__version__}, and this machine has {version}: "
                "install the same version everywhere"
            )
        self._shifts[run] = Shift(node, address, pickle.loads(briefing), job, self._fetch)
        if ending := self._overtaken.pop(run, None):
            self.end(run, *ending)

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

    def end(self, run: str, keep: frozenset[str], resumable: bool) -> int:
        """Removes all but the files in `keep`. Returns the bytes kept."""
        self._overtaken[run] = keep, resumable
        if not (shift := self._shifts.pop(run, None)):
            return 0
        self._overtaken.pop(run, None)
        shift.end()
        kept = 0
        if keep:
            shift.folder.empty(keep)
            kept = shift.folder.size()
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

    def remove(self, runs: list[RunRef]) -> None:
        remove_files(runs)

    def clean(self, folder: str | None, job: str | None) -> int:
        return scratch.clean(folder, job)

    def _fetch(self, ranges: list[Range]) -> list[Any]:
        return fetch(ranges, self._agent_of)

    def _agent_of(self, machine: str) -> Any:
        try:
            return _peer(self._peers[machine])
        except (KeyError, ValueError):
            return None
