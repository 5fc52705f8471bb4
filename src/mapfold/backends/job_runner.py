"""Runs one job's attempts in one process, on that process's copy of the user's program."""

import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from msgspec import structs

from mapfold.backends import dependencies, library_settings, read_hooks
from mapfold.plan import JobSpec, TaskSpec
from mapfold.protocol import InputLost, Raised, Succeeded
from mapfold.shipping import generators, load
from mapfold.shipping.lazy_tables import LazyTables
from mapfold.shipping.registry import Registry
from mapfold.shipping.shipment import Lookup, Shipped
from mapfold.shipping.versions import Versions
from mapfold.tasks.attempt import run_attempt
from mapfold.tasks.site import Site


class JobRunner:
    """The caller makes `registry` the current one, and has imports lead to its modules."""

    def __init__(self, job: JobSpec, site: Site, ask: Callable[[Lookup], Shipped | str]) -> None:
        self.registry = Registry(job.modules, ask)
        self._job, self._site = job, structs.replace(site, prepare=self._prepare)
        self._recorder = dependencies.Recorder(site.folder)
        self._versions: Versions | None = None
        self._tables: LazyTables | None = None  # from when `setup` has run
        self._for_attempt = ExitStack()

    @contextmanager
    def recording(self) -> Iterator[None]:
        with read_hooks.recording(self.registry, self._recorder):
            yield
        # `Optional[Row]` and the like are cached, and would keep the job's classes and their data.
        for clear in getattr(typing, "_cleanups", ()):
            clear()

    def run(self, task: TaskSpec) -> Succeeded | Raised | InputLost:
        registry, attempt = self.registry, task.launch.attempt
        registry.generators.begin_task(
            (self._job.number, attempt.task.stage, attempt.task.index, attempt.number)
        )
        with self._for_attempt:
            ending = run_attempt(self._job, task, self._site)
        refusal = str(registry.refusal or "")
        if registry.generators.end_task() and self._tables:
            refusal = refusal or self._tables.refusal()
        if refusal:
            return Raised(attempt, "fatal", refusal)
        if not isinstance(ending, Succeeded):
            return ending
        self._record_globals()
        return Succeeded(attempt, structs.replace(ending.output, dependencies=self._recorder.take()))

    def _prepare(self) -> None:
        """Part of the first attempt, so that its heartbeat and its handling of errors cover this too."""
        job, registry = self._job, self.registry
        if not self._versions:
            self._versions = Versions(registry, job.shipments)
            if not job.debugging:  # else they are the program's own
                library_settings.adopt(load(job.library_settings))
                self._adopt_generators()
        if job.debugging:
            self._for_attempt.enter_context(library_settings.for_copied_classes(load(job.library_settings)))
        if not self._tables:
            if job.setup:
                with registry.generators.setting_up(1 if next(registry.loaders) == 1 else 0):
                    load(job.setup)()
            self._versions.separate()
            self._tables = LazyTables(self._versions.assigned if registry.generators else [])

    def _adopt_generators(self) -> None:
        """An earlier job may have seeded them."""
        for name in self._job.generators.keys() | (sys.modules.keys() & {"random", "numpy.random"}):
            __import__(name, fromlist=["seed"]).seed()
        for name, generator in generators.shared_generators().items():
            if state := self._job.generators.get(name):
                generators.set_state(generator, state)
                self.registry.generators.add(generator)

    def _record_globals(self) -> None:
        for lookup, fingerprint in self.registry.fetched.items():
            self._recorder.add("global", f"{lookup.module or ''}:{lookup.name}", fingerprint)
        for name, generator in generators.shared_generators().items():
            if state := self._job.generators.get(name):
                drawn_here = self._job.debugging and generators.state_of(generator) != state
                if drawn_here or generator in self.registry.generators.used:
                    self._recorder.add("global", name, dependencies.digest(state))
