"""Worker processes on this machine: the default backend."""

import os
import resource

from mapfold.backends import launcher, surroundings
from mapfold.backends.base import LOCAL_NODE, Backend, read_anywhere
from mapfold.backends.crew import Crew
from mapfold.backends.messages import Assignment, answer_to, frame
from mapfold.backends.requests import serve
from mapfold.plan import JobSpec, TaskSpec
from mapfold.protocol import Event
from mapfold.settings import DRIVER_MEMORY, SMALLEST_WORKER, Settings, usable_cores, worker_memory
from mapfold.shuffle.runfile import Range

_OTHER_DESCRIPTORS = 24  # left for the log, locks, input and the user's own files


def workers_that_fit(wanted: int, memory: int) -> int:
    """A budget too small for even one worker cannot be kept, so it only makes the buffers tiny."""
    affordable = (memory - DRIVER_MEMORY) // SMALLEST_WORKER
    if affordable >= 1:
        wanted = min(wanted, affordable)
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if descriptors != resource.RLIM_INFINITY:
        wanted = min(wanted, (descriptors - _OTHER_DESCRIPTORS) // launcher.DESCRIPTORS_PER_WORKER)
    return max(wanted, 1)


class LocalBackend(Backend):
    def __init__(self, settings: Settings) -> None:
        self._memory = settings.memory
        self._slots = workers_that_fit(settings.workers, settings.memory)
        self._crew: Crew | None = None

    def slots(self) -> int:
        return self._slots

    def start(self, job: JobSpec, folder: str, width: int) -> None:
        size = max(1, min(self._slots, width))
        threads = max(1, usable_cores() // self._slots)
        share = worker_memory(self._memory, size)
        assignment = Assignment(os.urandom(8), LOCAL_NODE, folder, share, surroundings.capture(threads))
        self._crew = Crew(assignment, frame(job), self._fetch)
        self._crew.grow(size)
        launcher.trim(self._slots - size)  # idle workers take memory too

    def launch(self, task: TaskSpec) -> None:
        assert self._crew
        self._crew.launch(task.launch.worker, task.launch.attempt, frame(task))

    def kill(self, worker: str) -> None:
        assert self._crew
        self._crew.kill(worker)

    def poll(self, timeout: float) -> list[Event]:
        assert self._crew
        return serve(self._crew.poll(timeout), self._crew.answer)

    def _fetch(self, worker: str, ranges: list[Range]) -> None:
        assert self._crew
        self._crew.answer(worker, answer_to(ranges, read_anywhere))

    def close(self, keep_runs: bool) -> None:
        if self._crew:
            self._crew.close()
