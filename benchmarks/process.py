"""Time a whole process, and watch the memory of all its descendants."""

import os
import pty
import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from msgspec import Struct

from benchmarks.sync import sync_output

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
INTERVAL = 0.05  # seconds between looks at the memory; a look reads one small file a process
_NOT_A_FILE = re.compile(rb"^Rss(?:Anon|Shmem):\s*(\d+) kB", re.M)
_PARENT = re.compile(rb"^PPid:\s*(\d+)", re.M)


class RunFailed(Exception):
    """A program gave no answer."""


class Sample(Struct, frozen=True):
    seconds: float
    memory: int = 0  # peak bytes; 0 where it was not measured


def _status(pid: int) -> bytes:
    with suppress(OSError), open(f"/proc/{pid}/status", "rb", buffering=0) as file:
        return file.read()
    return b""


def _pids() -> set[int]:
    with suppress(FileNotFoundError):
        return set(map(int, filter(str.isdigit, os.listdir("/proc"))))
    return set()


class Family:
    """A process and its descendants. A stranger is looked at only once, which keeps sampling cheap."""

    def __init__(self, root: int, strangers: set[int]) -> None:
        self.root, self.members, self.seen = root, {root}, strangers

    def memory(self) -> dict[int, int]:
        """Each live member's resident bytes that are not a mapped file."""
        alive = _pids()
        parents = {pid: int(found[1]) for pid in alive - self.seen if (found := _PARENT.search(_status(pid)))}
        while born := {pid for pid, parent in parents.items() if parent in self.members} - self.members:
            self.members |= born
        self.seen = alive
        self.members &= alive
        sizes = {pid: sum(map(int, _NOT_A_FILE.findall(_status(pid)))) << 10 for pid in self.members}
        return {pid: size for pid, size in sizes.items() if size}

    def end(self, grace: float) -> None:
        """Let no member run on into the next measurement."""
        deadline = time.monotonic() + grace
        while (left := self.memory()) and time.monotonic() < deadline:
            time.sleep(0.01)
        for pid in left:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


class _Watch(threading.Thread):
    def __init__(self, family: Family, kill_worker_at: float | None) -> None:
        super().__init__()
        self.family, self.kill_worker_at = family, kill_worker_at
        self.peak = 0
        self.done = threading.Event()

    def run(self) -> None:
        start = time.monotonic()
        while not self.done.wait(INTERVAL):
            sizes = self.family.memory()
            self.peak = max(self.peak, sum(sizes.values()))
            sizes.pop(self.family.root, None)
            if sizes and self.kill_worker_at is not None and time.monotonic() - start >= self.kill_worker_at:
                with suppress(ProcessLookupError):
                    os.kill(max(sizes, key=sizes.__getitem__), signal.SIGKILL)
                    self.kill_worker_at = None


@contextmanager
def _terminal(log: IO[bytes]) -> Iterator[int]:
    """A pseudo-terminal whose screen is the log."""
    screen, device = pty.openpty()

    def copy() -> None:
        with suppress(OSError):  # how Linux says that the last writer has gone
            while text := os.read(screen, 1 << 16):
                log.write(text)

    copier = threading.Thread(target=copy)
    copier.start()
    try:
        yield device
    finally:
        os.close(device)
        copier.join()
        os.close(screen)


def last_words(log: Path) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-25:])


def measure(
    command: Sequence[str],
    out: Path,
    log: Path,
    *,
    terminal: bool = False,
    kill_worker_at: float | None = None,
) -> Sample:
    """Time a command until it has ended and its output, `out`, is on disk.

    `kill_worker_at` is the second at which its largest descendant is killed.
    """
    with open(log, "wb") as file:
        if terminal:
            with _terminal(file) as device:
                status, sample = _run(command, out, device, kill_worker_at)
        else:
            status, sample = _run(command, out, file.fileno(), kill_worker_at)
    if status:
        raise RunFailed(f"exit status {status}\n{last_words(log)}")
    return sample


def _run(command: Sequence[str], out: Path, screen: int, kill_worker_at: float | None) -> tuple[int, Sample]:
    environment = ENVIRONMENT | {
        "XDG_STATE_HOME": str(out.parent)
    }  # keeps the job logs out of the user's own
    strangers = _pids()
    start = time.perf_counter()
    child = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=screen, stderr=screen, env=environment, cwd=ROOT
    )
    watch = _Watch(Family(child.pid, strangers), kill_worker_at)
    watch.start()
    try:
        status = child.wait()
        sync_output(out)
        seconds = time.perf_counter() - start
    finally:
        watch.done.set()
        watch.join()
        watch.family.end(grace=3)
    if status == 0 and watch.kill_worker_at is not None:
        raise RunFailed("the job ended before a worker could be killed")
    return status, Sample(seconds, watch.peak if seconds > 5 * INTERVAL else 0)  # too few looks say nothing
