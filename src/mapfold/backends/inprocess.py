"""`workers=0`: attempts run in the calling thread, where a debugger can follow them."""

from collections import deque

from mapfold.backends.base import LOCAL_NODE, Backend, read_anywhere
from mapfold.plan import JobSpec, TaskSpec
from mapfold.protocol import Event, WorkerJoined
from mapfold.settings import Settings, worker_memory
from mapfold.shipping.cargo import Cargo, as_worker
from mapfold.tasks.attempt import run_attempt
from mapfold.tasks.site import Site


class InProcessBackend(Backend):
    def __init__(self, settings: Settings) -> None:
        self._memory = worker_memory(settings.memory, 1)
        self._events: list[Event] = []
        self._waiting: deque[TaskSpec] = deque()
        self._cargo = Cargo()

    def slots(self) -> int:
        return 1

    def start(self, job: JobSpec, folder: str, width: int) -> None:
        self._job = job
        self._site = Site(LOCAL_NODE, folder, self._memory, read_anywhere, _ignore, _ignore)
        self._events.append(WorkerJoined("w1", LOCAL_NODE))

    def launch(self, task: TaskSpec) -> None:
        self._waiting.append(task)

    def kill(self, worker: str) -> None:
        raise AssertionError("an attempt is over before the scheduler hears of anything else")

    def poll(self, timeout: float) -> list[Event]:
        events, self._events = self._events, []
        if self._waiting:
            with as_worker(self._cargo):
                events.append(run_attempt(self._job, self._waiting.popleft(), self._site))
        return events

    def close(self, keep_runs: bool) -> None:
        self._cargo.begin(())


def _ignore(_: object) -> None:
    """Nobody could act on progress or a note while this thread is busy."""
