"""One job on one node: a crew, and the thread that tends it."""

import os
import pickle
import queue
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

from msgspec.structs import replace

from mapfold.backends import launcher
from mapfold.backends.base import LOCAL_NODE
from mapfold.backends.cluster import scratch
from mapfold.backends.cluster.orders import Briefing, Relay, machine_of
from mapfold.backends.crew import Crew
from mapfold.backends.local import workers_that_fit
from mapfold.backends.messages import Assignment, answer_to
from mapfold.errors import JobFailed, MapfoldError, UsageError
from mapfold.settings import default_memory, worker_memory
from mapfold.shuffle.runfile import Range
from mapfold.tasks.failures import OWN_FAULT, is_own_fault

_BACKLOG = 64  # batches of events. Past it, workers that print wait for the driver
_LONGEST_WAIT = 5.0


class Shift:
    def __init__(
        self,
        node: str,
        address: str,
        briefing: Briefing,
        job: list[bytes],
        fetch: Callable[[list[Range]], list[Any]],
    ) -> None:
        """`fetch` gives the bytes of other nodes' ranges, one after another, in chunks of any size."""
        _check(address, briefing)
        memory = briefing.memory or default_memory()
        self._most = workers_that_fit(briefing.workers, memory)
        self.folder = scratch.claim(briefing.scratch, briefing.job, machine_of(node), briefing.resumable)
        self.folder.empty(briefing.keep)
        scratch.expire(briefing.scratch)
        theirs = briefing.surroundings
        environment = launcher.worker_environment() | theirs.environment
        surroundings = replace(theirs, path=[*theirs.path, *sys.path], environment=environment)
        share = worker_memory(memory, self._most)
        assignment = Assignment(os.urandom(8), node, self.folder.path, share, surroundings)
        self._crew = Crew(assignment, job, self._start_fetch, prefix=f"{node}/w", hosts=_host_names(address))
        self._fetch = fetch
        self._fetchers = ThreadPoolExecutor(self._most)
        self._orders: queue.SimpleQueue[Callable[[Crew], None]] = queue.SimpleQueue()
        self._news: queue.Queue[list[Any]] = queue.Queue(_BACKLOG)
        self._alarm, self._bell = socket.socketpair()
        self._over = False
        self._thread = threading.Thread(target=self._tend, daemon=True)
        self._thread.start()

    def order(self, action: Callable[[Crew], None]) -> None:
        """Have the crew's own thread do something."""
        self._orders.put(action)
        with suppress(OSError):  # the job is over
            self._bell.send(b"!")

    def grow(self, size: int) -> None:
        self.order(lambda crew: crew.grow(max(crew.size, min(size, self._most))))

    def news(self) -> bytes:
        """Wait a while for events. A `MapfoldError` among them ends the job."""
        events = []
        with suppress(queue.Empty):
            events += self._news.get(timeout=_LONGEST_WAIT)
            for _ in range(_BACKLOG):
                events += self._news.get_nowait()
        return pickle.dumps(events)

    def end(self) -> None:
        self._over = True
        self.order(lambda crew: None)
        self._thread.join()
        self._fetchers.shutdown(wait=False, cancel_futures=True)
        self._alarm.close()
        self._bell.close()
        with suppress(queue.Full):
            self._news.put_nowait([])  # frees the thread of a waiting `news`

    def _tend(self) -> None:
        try:
            while not self._over:
                if events := self._crew.poll(_LONGEST_WAIT, self._alarm.fileno()):
                    self._tell(events)
                with suppress(BlockingIOError):
                    self._alarm.recv(1 << 16, socket.MSG_DONTWAIT)
                while not self._orders.empty():
                    self._orders.get()(self._crew)
        except Exception as error:
            self._tell([_as_failure(error)])
        finally:
            self._crew.close()

    def _tell(self, events: list[Any]) -> None:
        while not self._over:
            with suppress(queue.Full):
                return self._news.put(events, timeout=0.1)
        return None

    def answer(self, worker: str, chunks: list[bytes]) -> None:
        self.order(lambda crew: crew.answer(worker, chunks))

    def _start_fetch(self, worker: str, ranges: list[Range]) -> None:
        def fetch() -> None:
            try:
                self.answer(worker, answer_to(ranges, self._fetch))
            except Exception as error:  # or the worker would wait for ever
                self._tell([_as_failure(error, "a fetch failed: ")])

        if ranges[0][0].node == LOCAL_NODE:
            self._tell([Relay(worker, ranges)])
        else:
            self._fetchers.submit(fetch)


def _as_failure(error: Exception, what: str = "") -> MapfoldError:
    if is_own_fault(error, in_user_code=False):
        return JobFailed(f"{what}{traceback.format_exc()}{OWN_FAULT}")
    return error if isinstance(error, MapfoldError) else JobFailed(f"{what}{error!r}")


@cache
def _host_names(address: str) -> tuple[str, ...]:
    name = socket.gethostname()
    return tuple(dict.fromkeys([address, name, name.partition(".")[0], socket.getfqdn()]))


def _check(address: str, briefing: Briefing) -> None:
    if missing := [name for name in briefing.libraries if name not in sys.modules and not find_spec(name)]:
        raise UsageError(
            f"the job uses {', '.join(missing)}, which the node {address} cannot import: "
            f"install it on every node (here, for {sys.executable})"
        )
    for path, size in briefing.shared.items():
        if not os.path.exists(path):
            raise UsageError(
                f"the node {address} does not share {path} with this machine: put the input and the output "
                "on a file system that every node mounts at the same path, or use URLs such as s3:// or hdfs://"
            )
        if size not in (None, found := os.path.getsize(path)):
            raise UsageError(
                f"{path} has {size:,} bytes on this machine, and {found:,} on the node {address}: "
                "either something is writing to it, or the node does not share it and has its own copy"
            )
