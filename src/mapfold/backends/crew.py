"""One job's worker processes on one machine. The local backend has one crew; a cluster has one a node."""

import _socket
import codecs
import os
import select
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from mapfold.backends import launcher
from mapfold.backends.messages import Asked, Assignment, Dismissal, Fetch, Logged, Ready, frame, unframe
from mapfold.errors import JobFailed
from mapfold.protocol import Attempt, Event, Printed, Progressed, WorkerJoined
from mapfold.shipping.shipment import Lookup
from mapfold.shuffle.runfile import Range

_READ_SIZE = 1 << 20  # more than a pipe holds, so one read empties it
_LONGEST_LINE = 1 << 16
_FAILED_STARTS = 5  # for each worker, in a row
_NO_SIGPIPE = getattr(_socket, "MSG_NOSIGNAL", 0)

News = Event | Asked | Logged


class _Worker:
    def __init__(self, name: str, process: launcher.Process) -> None:
        self.name = name
        self.process = process
        self.ready = False
        self.doomed = False
        self.attempt: Attempt | None = None
        self.outbox: deque[memoryview] = deque()
        self.listening = [process.output, process.channel.fileno(), process.lifeline.fileno()]
        self.unfinished_line = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def send(self, chunks: list[bytes]) -> None:
        self.outbox.extend(map(memoryview, chunks))
        self.flush()

    def flush(self) -> None:
        """Send what fits. A worker that does not read must not hold up the others."""
        try:
            while self.outbox:
                sent = self.process.channel.send(self.outbox[0], _NO_SIGPIPE)
                if rest := self.outbox.popleft()[sent:]:
                    self.outbox.appendleft(rest)
        except BlockingIOError:
            pass
        except ConnectionError:
            self.outbox.clear()
            self.doom()

    def doom(self) -> None:
        self.doomed = True
        with suppress(ConnectionError):
            self.process.lifeline.send(b"k", _NO_SIGPIPE)

    def read(self, descriptor: int) -> bytes:
        try:
            data = os.read(descriptor, _READ_SIZE)
        except BlockingIOError:
            return b""
        except ConnectionError:
            data = b""
        if not data and descriptor in self.listening:
            self.listening.remove(descriptor)
        return data

    def printed(self, *, whole_lines: bool) -> list[Event]:
        text = self.unfinished_line + self._decoder.decode(self.read(self.process.output))
        if not self.ready:  # kept in case it explains a failure to start
            self.unfinished_line = text[-_LONGEST_LINE:]
            return []
        end = text.rfind("\n") + 1
        if not whole_lines or len(text) - end > _LONGEST_LINE:
            end = len(text)
        self.unfinished_line = text[end:]
        return [Printed(self.name, text[:end], self.attempt)] if end else []


class Crew:
    """Keeps `size` workers alive, and turns what they do into events. One thread uses it at a time."""

    def __init__(
        self,
        assignment: Assignment,
        job: list[bytes],
        fetch: Callable[[str, list[Range]], None],
        *,
        prefix: str = "w",
        hosts: tuple[str, ...] = (),
    ) -> None:
        """`job` is a framed `JobSpec`. `fetch(worker, ranges)` must lead to an `answer`."""
        self.size = 0
        self._assignment = assignment
        self._job = job
        self._names = (f"{prefix}{number}" for number in count(1))
        self._hosts = hosts
        self._fetch = fetch
        self._workers: dict[str, _Worker] = {}
        self._failed_starts = 0

    def grow(self, size: int) -> None:
        self.size = size
        while len(self._workers) < size:
            try:
                worker = _Worker(
                    next(self._names), launcher.acquire(self._assignment.surroundings.environment)
                )
            except OSError as error:
                raise JobFailed(f"a worker process could not start: {error}") from None
            self._workers[worker.name] = worker
            worker.send([*frame(self._assignment), *self._job])

    def launch(self, name: str, attempt: Attempt, task: list[bytes]) -> None:
        """`task` is a framed `TaskSpec`."""
        if worker := self._workers.get(name):  # or its loss is on its way to the scheduler
            worker.attempt = attempt
            worker.send(task)

    def answer(self, name: str, chunks: list[bytes]) -> None:
        if worker := self._workers.get(name):
            worker.send(chunks)

    def kill(self, name: str) -> None:
        if worker := self._workers.get(name):
            worker.doom()

    def poll(self, timeout: float, alarm: int | None = None) -> list[News]:
        """Wait for something to happen, or for the descriptor `alarm` to be readable."""
        poller = select.poll()
        if alarm is not None:
            poller.register(alarm, select.POLLIN)
        for worker in self._workers.values():
            for descriptor in worker.listening:
                writing = worker.outbox and descriptor == worker.process.channel.fileno()
                poller.register(descriptor, select.POLLIN | (select.POLLOUT if writing else 0))
        active = dict(poller.poll(max(timeout, 0) * 1000))
        events: list[News] = []
        for worker in list(self._workers.values()):
            process = worker.process
            if process.channel.fileno() in active:
                worker.flush()
                events += self._receive(worker)
            if process.output in active:
                events += worker.printed(whole_lines=True)
            if process.lifeline.fileno() in active:
                events += self._bury(worker)
        self.grow(self.size)
        return events

    def _receive(self, worker: _Worker) -> list[News]:
        events: list[News] = []
        worker.process.inbox += worker.read(worker.process.channel.fileno())
        for message in unframe(worker.process.inbox):
            if not worker.ready:
                if message == Ready(self._assignment.token):
                    worker.printed(whole_lines=False)
                    worker.ready, worker.unfinished_line, self._failed_starts = True, "", 0
                    worker.process.used = True
                    events.append(WorkerJoined(worker.name, self._assignment.node, self._hosts))
            elif isinstance(message, Fetch):
                self._fetch(worker.name, message.ranges)
            elif isinstance(message, Lookup):
                events.append(Asked(worker.name, message))
            elif isinstance(message, Progressed | Logged):
                events.append(message)
            else:
                events += [*worker.printed(whole_lines=False), message]
                worker.attempt = None
        return events

    def _bury(self, worker: _Worker) -> list[Event]:
        from mapfold.backends.obituary import bury

        del self._workers[worker.name]
        lost = bury(worker.name, worker.process)
        last_words = worker.printed(whole_lines=False)
        worker.process.disconnect()
        if worker.ready:
            return [*last_words, lost]
        self._failed_starts += not worker.process.used
        if self._failed_starts >= _FAILED_STARTS * self.size:
            said = "\n".join(worker.unfinished_line.splitlines()[-12:])
            raise JobFailed(f"a worker process could not start: it {lost.reason}\n{said}".rstrip())
        return []

    def close(self) -> None:
        """Busy workers are gone when this returns, so nothing more is written. The rest stay warm."""
        workers, self._workers, self.size = self._workers.values(), {}, 0
        spent = []
        for worker in workers:
            if not worker.attempt:
                worker.send(frame(Dismissal()))
            if worker.attempt or worker.doomed or worker.outbox:
                spent.append(worker.process)
            else:
                launcher.release(worker.process)
        launcher.stop(spent)
