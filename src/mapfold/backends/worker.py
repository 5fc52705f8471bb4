"""A worker process: it takes a job, then runs one attempt after another."""

import faulthandler
import gc
import mmap
import os
import pickle
import sys
from _thread import allocate_lock
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, groupby
from typing import Any, NoReturn, TextIO

from msgspec.structs import astuple, replace

from mapfold.backends import surroundings
from mapfold.backends.job_runner import JobRunner
from mapfold.backends.keeper import DUMP_AND_DIE, NOTE_SIZE
from mapfold.backends.messages import HEADER_SIZE, Assignment, Fetch, Missing, Ready, frame
from mapfold.plan import TaskSpec
from mapfold.protocol import Place
from mapfold.shipping import Shipped, import_hook, registry
from mapfold.shipping.shipment import Lookup
from mapfold.shuffle.heap import release_freed_memory
from mapfold.shuffle.runfile import Range, RunLost, read_local
from mapfold.tasks.attempt import preload
from mapfold.tasks.site import Site

_FETCH_SIZE = 4 << 20


class _Channel:
    def __init__(self, descriptor: int) -> None:
        self._reader = open(descriptor, "rb")  # noqa: SIM115
        self._writer = open(descriptor, "wb", closefd=False)  # noqa: SIM115
        self._sending = allocate_lock()
        self._asking = allocate_lock()
        self._owner = os.getpid()

    def send(self, message: object) -> None:
        with self._sending:
            self._writer.writelines(frame(message))
            self._writer.flush()

    def receive(self) -> Any:
        if len(self._reader.read(HEADER_SIZE)) < HEADER_SIZE:
            os._exit(0)
        return pickle.load(self._reader)

    def next_order(self) -> Any:
        """A thread that user code has left running must not ask for anything while there is no task."""
        with self._asking:
            return self.receive()

    def look_up(self, lookup: Lookup) -> Shipped | str:
        if os.getpid() != self._owner:
            return f"a process that a task has forked cannot fetch {lookup.name!r}: use it in the task first"
        with self._asking:
            self.send(lookup)
            return self.receive()  # type: ignore[no-any-return]

    def fetch(self, ranges: list[Range]) -> list[bytes]:
        """A few megabytes at a time, which is all that the go-between then has to hold."""
        ends = accumulate(length for _, _, length in ranges)
        rounds = groupby(ranges, lambda _: next(ends) // _FETCH_SIZE)
        return [data for _, wanted in rounds for data in self._fetch_at_once(list(wanted))]

    def _fetch_at_once(self, ranges: list[Range]) -> list[bytes]:
        with self._asking:
            self.send(Fetch(ranges))
            if isinstance(answer := self.receive(), Missing):
                raise RunLost(answer.run, answer.reason)
            return [self._reader.read(length) for _, _, length in ranges]


def serve(descriptor: int, note: mmap.mmap, stack: int) -> NoReturn:
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(DUMP_AND_DIE, stack, all_threads=False, chain=True)
    channel = _Channel(descriptor)
    try:
        preload()
        gc.freeze()
        gc.enable()
        while _serve_job(channel, note):
            _free_memory()
        _free_memory()  # which closes the files that the job's objects hold
    except BaseException:
        import traceback

        traceback.print_exc()
    finally:
        os._exit(1)  # without waiting for the user's threads


def _serve_job(channel: _Channel, note: mmap.mmap) -> bool:
    """Returns whether this process is fit for another job."""
    assignment: Assignment = channel.next_order()
    surroundings.adopt(assignment.surroundings)
    sys.stdout, sys.stderr = _text_stream(1), _text_stream(2)
    if assignment.surroundings.loggers or "logging" in sys.modules:
        from mapfold.backends import log_forwarding

        log_forwarding.adopt(assignment.surroundings.loggers, channel.send)
    site = Site(
        assignment.node,
        assignment.folder,
        assignment.memory,
        read_ranges=lambda ranges: _read_ranges(ranges, assignment.node, channel),
        report=channel.send,
        note=lambda place: _leave_note(note, place),
    )
    runner = JobRunner(job := channel.next_order(), site, channel.look_up)
    registry.set_for_process(runner.registry)
    with import_hook.in_worker(runner.registry) as imported, runner.recording():
        channel.send(Ready(assignment.token))
        while isinstance(task := channel.next_order(), TaskSpec):
            ending = runner.run(task)
            note[0] = 0
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):  # user code may have closed or replaced it
                    stream.flush()
            channel.send(ending)
    registry.set_for_process(None)
    return not imported and not job.setup  # neither can be undone


def _text_stream(descriptor: int) -> TextIO:
    return open(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)


def _free_memory() -> None:
    gc.collect()
    release_freed_memory()
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()


def _leave_note(note: mmap.mmap, place: Place) -> None:
    data = pickle.dumps(astuple(place))
    if len(data) > NOTE_SIZE:
        data = pickle.dumps(astuple(replace(place, path=None, key=None, start=None)))
    note[: len(data)] = data


def _read_ranges(ranges: Sequence[Range], node: str, channel: _Channel) -> list[bytes]:
    remote = [index for index, item in enumerate(ranges) if item[0].node != node]
    if not remote:
        return read_local(ranges)
    remote.sort(key=lambda index: ranges[index][0].node)  # so that each node is asked once
    fetched = dict(zip(remote, channel.fetch([ranges[index] for index in remote]), strict=True))
    here = iter(read_local([item for item in ranges if item[0].node == node]))
    return [fetched[index] if index in fetched else next(here) for index in range(len(ranges))]
