"""What the driver asks of a backend. A backend obeys and reports; the scheduler decides."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress

from mapfold.plan import JobSpec, TaskSpec
from mapfold.protocol import Event, RunRef
from mapfold.shuffle.runfile import Range, RunLost, read_local

LOCAL_NODE = "local"


class NodeSilent(RunLost):
    """The fault lies with the run's node, and not with the file."""


class Backend(ABC):
    """Made for one run, from the run's `Settings`, as early as possible so that workers can warm up."""

    @abstractmethod
    def slots(self) -> int:
        """How many tasks can run at once. The planner sizes splits by it."""

    def require(self, paths: Sequence[str], *, resumable: bool) -> None:  # noqa: B027
        """Before `start`: the paths that every node must see, and whether run files outlive the driver."""

    def surviving(self, runs: Iterable[RunRef]) -> set[RunRef]:
        """Before `start`: which of an earlier run's files are still there. `start` removes none of those."""
        return {run for run in runs if run.node == LOCAL_NODE and is_intact(run)}

    @abstractmethod
    def start(self, job: JobSpec, folder: str, width: int) -> None:
        """Take on a job whose widest stage has `width` tasks. `folder` is its scratch on this machine."""

    @abstractmethod
    def launch(self, task: TaskSpec) -> None:
        """Hand an attempt to the idle worker that `task.launch` names."""

    @abstractmethod
    def kill(self, worker: str) -> None:
        """End a worker and its children, even inside a C call. `WorkerLost` follows, then a replacement."""

    @abstractmethod
    def poll(self, timeout: float) -> list[Event]:
        """What has happened since the last call; waits up to `timeout` seconds for something to."""

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        """Read (run, offset, length) ranges for the driver. Raises `RunLost`.

        If that is a `NodeSilent`, `poll` gives the node's `NodeLost`, unless it has already.
        """
        return read_anywhere(ranges)

    def remove_runs(self, runs: Iterable[RunRef]) -> None:
        """Delete run files that no task will read again. A cluster's nodes may do so a moment later."""
        remove_files(run for run in runs if run.node == LOCAL_NODE)

    def narrow_to(self, runs: Iterable[RunRef]) -> None:  # noqa: B027
        """Before `close`: the only runs that are worth keeping outside `folder`."""

    @abstractmethod
    def close(self, keep_runs: bool) -> None:
        """End running attempts and let go of the workers. The driver removes `folder` itself."""

    def kept_elsewhere(self) -> int:
        """After `close`: the bytes of run files that were kept outside `folder`."""
        return 0

    def discard(self) -> None:  # noqa: B027
        """Remove those files, once nothing refers to them. A finalizer may call it."""


def read_anywhere(ranges: Sequence[Range]) -> list[bytes]:
    """For the driver's machine, where a job may read what an earlier one materialized on a cluster."""
    if all(run.node == LOCAL_NODE for run, _, _ in ranges):
        return read_local(ranges)
    from mapfold.backends.cluster.session import read_from_nodes

    return read_from_nodes(ranges)


def remove_files(runs: Iterable[RunRef]) -> None:
    for run in runs:
        with suppress(FileNotFoundError):
            os.remove(run.path)


def is_intact(run: RunRef) -> bool:
    try:
        return os.path.getsize(run.path) == run.size
    except OSError:
        return False
