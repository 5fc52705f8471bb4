"""`workers=0`: attempts run in the calling thread, where a debugger can follow them."""

from collections import deque
from contextlib import ExitStack

from mapfold.backends.base import LOCAL_NODE, Backend, read_anywhere
from mapfold.backends.job_runner import JobRunner
from mapfold.plan import JobSpec, TaskSpec
from mapfold.protocol import Event, WorkerJoined
from mapfold.settings import Settings, worker_memory
from mapfold.shipping import in_process, registry
from mapfold.shipping.shipment import Lookup, Shipped
from mapfold.shipping.snapshot import answer
from mapfold.tasks.site import Site


class InProcessBackend(Backend):
    def __init__(self, settings: Settings) -> None:
        self._memory = worker_memory(settings.memory, 1)
        self._events: list[Event] = []
        self._waiting: deque[TaskSpec] = deque()
        self._outer = registry.current()  # a task may run a job of its own
        self._runner: JobRunner | None = None
        self._hooks = ExitStack()

    def slots(self) -> int:
        return 1

    def start(self, job: JobSpec, folder: str, width: int) -> None:
        site = Site(LOCAL_NODE, folder, self._memory, read_anywhere, _ignore, _ignore)
        self._runner = JobRunner(job, site, self._answer)
        self._hooks.enter_context(in_process.routing(self._runner.registry))
        self._hooks.enter_context(self._runner.recording())
        self._events.append(WorkerJoined("w1", LOCAL_NODE))

    def _answer(self, lookup: Lookup) -> Shipped | str:
        with registry.using(self._outer):
            return answer(lookup)

    def launch(self, task: TaskSpec) -> None:
        self._waiting.append(task)

    def kill(self, worker: str) -> None:
        raise AssertionError("an attempt is over before the scheduler hears of anything else")

    def poll(self, timeout: float) -> list[Event]:
        events, self._events = self._events, []
        if self._waiting and self._runner:
            with registry.using(self._runner.registry):
                events.append(self._runner.run(self._waiting.popleft()))
        return events

    def close(self, keep_runs: bool) -> None:
        self._runner = None
        self._hooks.close()


def _ignore(_: object) -> None:
    """Nobody could act on progress or a note while this thread is busy."""
