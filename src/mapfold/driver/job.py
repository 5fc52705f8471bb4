"""One run of a job, from its settings to its commit, and what is cleared away or kept if it fails."""

import os
import sys
import time
from contextlib import ExitStack, suppress
from typing import Literal

from msgspec import Struct

from mapfold.backends import open_backend
from mapfold.backends.base import Backend
from mapfold.backends.folders import FolderBusy, JobFolder
from mapfold.driver.commit import Destination, canonical, open_output
from mapfold.driver.journal import Journal
from mapfold.driver.loop import Loop
from mapfold.driver.planner import Plan, Planner, survey
from mapfold.driver.result import Result, result_of
from mapfold.driver.scratch import job_id
from mapfold.driver.verdict import failure_report
from mapfold.errors import JobFailed, MapfoldError
from mapfold.eventlog import FORMAT, LOG_FILE, JobEnded, JobStarted
from mapfold.formats.paths import PathLike
from mapfold.plan import JobSpec, Node, ToPart, ToRecords
from mapfold.protocol import Abort, Launch, Output, Policy
from mapfold.report import watch
from mapfold.report.wording import size
from mapfold.settings import Settings
from mapfold.shipping import Shipped
from mapfold.version import __version__


class Target(Struct, frozen=True):
    """Where the results go: committed at `path`, read by the caller, or left on the nodes for later jobs."""

    output: ToPart | ToRecords
    path: PathLike | None = None
    suffix: str = ""
    overwrite: bool = False
    for_later_jobs: bool = False


class Finished(Struct, frozen=True):
    """The caller removes `folder` once it has no more use for the outputs' runs."""

    result: Result
    outputs: list[Output]  # of the final tasks, in order
    folder: JobFolder
    shipments: tuple[Shipped, ...]
    backend: Backend  # its `discard` removes the runs that are on other nodes


def run_job(last: Node, target: Target, settings: Settings) -> Finished:
    job = _Job(last, target, settings)
    with ExitStack() as cleanup:
        try:
            return job.run(cleanup)
        except BaseException as error:
            failure = job.end_in(error)
            if failure is error:
                raise
            raise failure from None


class _Job:
    def __init__(self, last: Node, target: Target, settings: Settings) -> None:
        self._last, self._target, self._settings = last, target, settings
        self._run_id = os.urandom(4).hex()
        self._backend: Backend | None = None
        self._destination: Destination | None = None
        self._folder: JobFolder | None = None
        self._journal: Journal | None = None
        self._loop: Loop | None = None

    def run(self, cleanup: ExitStack) -> Finished:
        settings, target = self._settings, self._target
        self._backend = backend = open_backend(settings)
        watcher = watch(settings)
        cleanup.callback(watcher.close)
        sources = survey(self._last)
        inputs = [path for source in sources.values() for path in source.paths()]
        folder = self._claim(inputs)
        staging = [self._destination.staging] if self._destination else []
        backend.require([*inputs, *staging], resumable=not target.for_later_jobs)
        plan = Planner(sources, backend.slots(), settings.split_size).plan(
            self._last, target.output, durable=not target.for_later_jobs
        )
        folder.empty()
        self._journal = journal = Journal(os.path.join(folder.path, LOG_FILE), watcher)
        cleanup.callback(journal.close)
        in_process = settings.workers == 0
        policy = Policy(
            settings.attempts,
            None if in_process else settings.timeout,
            settings.speculate,
            settings.skip_bad_records,
        )
        path = self._destination.path if self._destination else None
        name = os.path.basename(sys.argv[0]) if sys.argv and sys.argv[0] else "job"
        journal.add(
            JobStarted(
                FORMAT,
                __version__,
                name,
                time.time(),
                path,
                tuple(plan.shapes),
                policy,
                backend.slots(),
                settings.memory,
            )
        )
        shipments = tuple(plan.shipments.values())
        spec = JobSpec(
            folder.name,
            self._run_id,
            tuple(plan.stages),
            shipments,
            policy.timeout,
            in_process,
            settings.compress_runs,
        )
        backend.start(spec, folder.path, max((shape.tasks for shape in plan.shapes), default=0))
        fetch_to = None if target.for_later_jobs else folder.path
        self._loop = loop = Loop(
            plan, policy, backend, journal, self._staged if self._destination else None, fetch_to
        )
        if isinstance(ending := loop.run(), Abort):
            raise JobFailed(failure_report(ending, plan))
        self._close_backend(keep_runs=target.for_later_jobs)
        outputs = [loop.outputs[task] for task in loop.final_tasks]
        journal.write(JobEnded("succeeded"))
        self._commit(plan, outputs, journal)
        journal.show(JobEnded("succeeded"))
        folder.empty(keep=frozenset(output.run.path for output in outputs if output.run))
        result = result_of(loop.outputs.values(), plan.steps, path)
        return Finished(result, outputs, folder, shipments, backend)

    def _claim(self, inputs: list[str]) -> JobFolder:
        """The job's folder is named for its output, or else its input, so that another run of it finds it."""
        settings, target = self._settings, self._target
        if target.path is not None:
            name = job_id(canonical(target.path))
            self._destination = open_output(
                target.path, overwrite=target.overwrite, inputs=inputs, job_id=name, resume=settings.resume
            )
            self._folder = JobFolder(settings.scratch, name)
        elif not target.for_later_jobs:
            with suppress(FolderBusy):
                self._folder = JobFolder(settings.scratch, job_id("\0".join(["from", *inputs])))
        self._folder = self._folder or JobFolder(settings.scratch, job_id(os.urandom(16).hex()))
        return self._folder

    def _staged(self, launch: Launch) -> str:
        assert self._destination
        attempt = launch.attempt
        return self._destination.staged(
            f"{self._run_id}-{attempt.task.stage}-{attempt.task.index}-{attempt.number}"
        )

    def _commit(self, plan: Plan, outputs: list[Output], journal: Journal) -> None:
        if self._destination:
            kind = "r" if any(shape.kind == "reduce" for shape in plan.shapes) else "m"
            digits = max(5, len(str(len(outputs) - 1)))  # so that names sort in the order of the parts
            names = [f"part-{kind}-{number:0{digits}}{self._target.suffix}" for number in range(len(outputs))]
            self._destination.commit(
                [(output.part or "", name) for output, name in zip(outputs, names, strict=True)], journal.path
            )

    def _close_backend(self, keep_runs: bool) -> None:
        backend, self._backend = self._backend, None
        if backend:
            backend.close(keep_runs)

    def end_in(self, error: BaseException) -> BaseException:
        """Stop the workers, keep what `resume` can use, and give the exception that the caller should see."""
        if isinstance(error, OSError) and self._folder:
            error = JobFailed(
                f"{error.strerror or error}: {error.filename or f'{self._folder.path} (see `scratch`)'}"
            )
        worth_keeping = bool(self._loop and self._loop.outputs) and not self._target.for_later_jobs
        self._close_backend(keep_runs=worth_keeping)
        if self._destination:
            self._destination.abandon(keep=worth_keeping)
        if self._folder and worth_keeping:
            kept = self._folder.size() + (self._destination.kept() if self._destination else 0)
            note = f"Kept {size(kept)} of finished work in {self._folder.path}: `resume` reuses it, and `mapfold clean` removes it."
            if isinstance(error, JobFailed):
                error = JobFailed(f"{error}\n{note}")
            else:
                error.add_note(note)
        if self._journal:
            outcome: Literal["failed", "interrupted"] = (
                "failed" if isinstance(error, Exception) else "interrupted"
            )
            with suppress(OSError):
                self._journal.add(JobEnded(outcome, str(error) if isinstance(error, MapfoldError) else ""))
        if self._folder and (worth_keeping or (self._journal and self._destination)):
            self._folder.release()  # `mapfold report` reads the log of a job that had an output
        elif self._folder:
            self._folder.remove()
        return error
