"""One run of a job, from its settings to its commit, and what is cleared away or kept if it fails."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Literal

from msgspec import Struct

from mapfold.backends import open_backend
from mapfold.backends.base import Backend
from mapfold.backends.folders import JobFolder
from mapfold.driver.commit import Destination, canonical, open_output
from mapfold.driver.journal import Journal
from mapfold.driver.leftovers import expire
from mapfold.driver.loop import Loop
from mapfold.driver.planner import Cut, Plan, Planner, in_order, survey
from mapfold.driver.recipes import planned
from mapfold.driver.report_log import ReportLog
from mapfold.driver.result import Result, result_of
from mapfold.driver.scratch import claim_folder, output_id
from mapfold.errors import JobFailed, MapfoldError, UsageError
from mapfold.eventlog import FORMAT, LOG_FILE, Bounded, JobEnded, JobStarted, Noted
from mapfold.formats.base import Source
from mapfold.formats.paths import PathLike, pin
from mapfold.plan import Apply, Node, Read, Stored, ToPart, ToRecords
from mapfold.protocol import Abort, Launch, Output, Policy, Restored
from mapfold.report import Watcher, watch
from mapfold.report.wording import size
from mapfold.settings import DRIVER_MEMORY, SMALLEST_WORKER, Settings
from mapfold.shipping import Shipped
from mapfold.tasks.failures import OWN_FAULT, is_own_fault
from mapfold.version import __version__


class Target(Struct, frozen=True):
    """Where the results go: committed at `path`, read by the caller, or left on the nodes for later jobs."""

    output: ToPart | ToRecords
    path: PathLike | None = None
    suffix: str = ""
    overwrite: bool = False
    for_later_jobs: bool = False
    prefix: str | None = None  # of each part's name, in place of part-m- or part-r-
    empty_parts: bool = True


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
            cleanup.callback(job.let_go)  # even after a second Ctrl-C
            failure = job.end_in(error)
            if failure is error:
                raise
            raise failure from error


def job_name() -> str:
    """The script, job file or package that was run. A notebook or `python -c` has none."""
    folder, name = os.path.split(sys.argv[0] if sys.argv else "")
    if name == "__main__.py":
        name = os.path.basename(folder)
    return "job" if name in ("", "-", "-c", "-m") or name.endswith("kernel_launcher.py") else name


def _check_apart(settings: Settings, output: str) -> None:
    """Files of mapfold's own inside the output would be published with it, or stand in the commit's way."""
    for name, folder in ("log_dir", settings.log_dir), ("scratch", settings.scratch):
        if folder and f"{canonical(pin(folder, name))}/".startswith(f"{output}/"):
            raise UsageError(
                f"{name} cannot be {folder}, which is inside the output: set it to another folder"
            )


class _Job:
    def __init__(self, last: Node, target: Target, settings: Settings) -> None:
        self._last, self._target, self._settings = last, target, settings
        self._run_id = os.urandom(4).hex()
        timeout = settings.timeout if settings.workers else None
        self._policy = Policy(settings.attempts, timeout, settings.speculate, settings.skip_bad_records)
        self._notes: list[str] = []
        self._backend: Backend | None = None
        self._destination: Destination | None = None
        self._folder: JobFolder | None = None
        self._journal: Journal | None = None
        self._loop: Loop | None = None
        self._committed = False

    def run(self, cleanup: ExitStack) -> Finished:
        settings, target = self._settings, self._target
        self._backend = backend = open_backend(settings)
        watcher = watch(settings)
        cleanup.callback(watcher.close)
        sources = survey(self._last)
        self._notes += dict.fromkeys(note for source in sources.values() for note in source.survey_notes())
        folder = self._claim(sources, backend)
        expire(settings.scratch, self._destination.path if self._destination else None)
        log = os.path.join(folder.path, LOG_FILE)
        plan, restored, bounds = self._plan(sources, backend, log)
        if not restored:
            folder.empty()
        self._journal = journal = Journal(log, watcher, self._open_log(folder, watcher, cleanup))
        cleanup.callback(journal.close)
        shipments = self._start(plan, backend, journal, folder)
        staged = self._staged if self._destination else None
        fetch_to = None if target.for_later_jobs else folder.path
        self._loop = loop = Loop(plan, self._policy, backend, journal, staged, fetch_to)
        ending = loop.restore(restored, bounds)
        journal.take_over()
        if settings.resume:
            self._drop_unfinished(folder, log)
        for note in self._notes:
            journal.add(Noted(note))
        if isinstance(ending := ending or loop.run(), Abort):
            from mapfold.driver.verdict import job_failed

            raise job_failed(ending, loop.evidence, plan, may_skip=settings.skip_bad_records > 0)
        outputs = [loop.outputs[task] for task in loop.final_tasks]
        for source in sources.values():
            source.check_unchanged()
        self._close_backend(keep_runs=target.for_later_jobs)
        self._commit(plan, outputs)
        journal.end(JobEnded("succeeded"))
        folder.empty(keep=frozenset(output.run.path for output in outputs if output.run))
        path = self._destination.path if self._destination else None
        result = result_of(loop.outputs.values(), plan.steps, path)
        return Finished(result, outputs, folder, shipments, backend)

    def _claim(self, sources: dict[int, Source], backend: Backend) -> JobFolder:
        settings, target = self._settings, self._target
        paths = [path for source in sources.values() for path in source.paths()]
        if target.path is None:
            self._folder = claim_folder(settings.scratch, self._outline(sources))
        else:
            name = output_id(target.path)
            self._destination = open_output(
                target.path, overwrite=target.overwrite, inputs=paths, resume=settings.resume
            )
            _check_apart(settings, self._destination.path)
            self._folder = JobFolder(settings.scratch, name)
            paths.append(self._destination.staging)
        backend.require(paths, resumable=not target.for_later_jobs)
        return self._folder

    def _open_log(self, folder: JobFolder, watcher: Watcher, cleanup: ExitStack) -> ReportLog | None:
        settings = self._settings
        if not (self._destination and settings.log_dir):
            return None
        log = ReportLog(settings.log_dir, folder.path, folder.name)

        def close() -> None:
            log.close()
            if log.trouble and "log_dir" in settings.given:  # many a container has no home folder
                watcher.say(f"The job's log could not be written in log_dir: {log.trouble}")

        cleanup.callback(close)
        return log

    def _outline(self, sources: dict[int, Source]) -> str:
        """Tells a job with no output from the program's others, and stays the same when its code is fixed."""
        marks: list[object] = [job_name(), type(self._target.output), self._target.for_later_jobs]
        for node in in_order(self._last):
            marks.append(type(node))
            if isinstance(node, Read):
                marks += sources[id(node)].paths()[:1]
            elif isinstance(node, Stored):
                marks += [run.digest for run in node.runs]
            elif isinstance(node, Apply) and node.transform.function:
                marks.append(node.transform.function.name)
        return repr(marks)

    def _plan(
        self, sources: dict[int, Source], backend: Backend, log: str
    ) -> tuple[Plan, list[Restored], list[Bounded]]:
        """The plan, and what can be taken over from the run that wrote `log`."""
        settings, target = self._settings, self._target

        def plan_with(cuts: Sequence[Cut]) -> Plan:
            planner = Planner(sources, backend.slots(), settings, cuts)
            return planner.plan(self._last, target.output, durable=not target.for_later_jobs)

        if settings.resume:
            from mapfold.driver.resume import EarlierRun, KeptFiles, NothingToResume, Resumption

            try:
                earlier = EarlierRun(log)
            except NothingToResume as reason:
                if os.path.exists(log) or not target.for_later_jobs:  # a loop would say it in every round
                    self._notes.append(f"Starting afresh: {reason}.")
            else:
                plan = plan_with(earlier.planned.cuts)
                resumption = Resumption(earlier, plan, self._policy)
                files = KeptFiles(
                    backend, self._destination, bool(settings.cluster), not target.for_later_jobs
                )
                restored = resumption.restored(files)
                self._notes += resumption.notes
                if restored:
                    return plan, restored, resumption.bounds()
        return plan_with(()), [], []

    def _start(
        self, plan: Plan, backend: Backend, journal: Journal, folder: JobFolder
    ) -> tuple[Shipped, ...]:
        settings, policy, shapes = self._settings, self._policy, tuple(plan.shapes)
        path = self._destination.path if self._destination else None
        name, slots = job_name(), backend.slots()
        journal.add(
            JobStarted(FORMAT, __version__, name, time.time(), path, shapes, policy, slots, settings.memory)
        )
        journal.add(planned(plan))
        if settings.memory < (least := DRIVER_MEMORY + SMALLEST_WORKER):
            self._notes.append(
                f"memory is {size(settings.memory)}, and a job with one worker needs {size(least)}: "
                "it only sizes the buffers, and the job will use more."
            )
        spec = plan.job_spec(folder.name, self._run_id, policy.timeout, settings)
        backend.start(spec, folder.path, max((shape.tasks for shape in shapes), default=0))
        return spec.shipments

    def _staged(self, launch: Launch) -> str:
        assert self._destination
        attempt = launch.attempt
        return self._destination.staged(
            f"{self._run_id}-{attempt.task.stage}-{attempt.task.index}-{attempt.number}"
        )

    def _commit(self, plan: Plan, outputs: list[Output]) -> None:
        if self._destination:
            kind = "r" if any(shape.kind == "reduce" for shape in plan.shapes) else "m"
            digits = max(5, len(str(len(outputs) - 1)))  # so that names sort in the order of the parts
            prefix, suffix = self._target.prefix or f"part-{kind}-", self._target.suffix
            parts = [
                (output.part or "", f"{prefix}{number:0{digits}}{suffix}")
                for number, output in enumerate(outputs)
                if output.records or self._target.empty_parts
            ]
            self._destination.commit(parts)
            self._committed = True

    def _close_backend(self, keep_runs: bool) -> None:
        backend, self._backend = self._backend, None
        if backend:
            backend.close(keep_runs)

    # After a failure

    def _finished_work(self) -> list[Output]:
        dies_with_driver = self._settings.cluster and self._target.for_later_jobs
        return list(self._loop.outputs.values()) if self._loop and not dies_with_driver else []

    def _drop_unfinished(self, folder: JobFolder, log: str) -> None:
        finished = self._finished_work()
        folder.empty(keep=frozenset([log, *(output.run.path for output in finished if output.run)]))
        if self._destination:
            self._destination.prune({output.part for output in finished if output.part})

    def end_in(self, error: BaseException) -> BaseException:
        """Stop the workers, keep what `resume` can use, and give the exception that the caller should see."""
        from mapfold.driver.verdict import as_failure

        backend, folder, journal = self._backend, self._folder, self._journal
        logged = journal is not None and journal.in_place
        self._close_backend(keep_runs=bool(self._finished_work()) or (self._settings.resume and not logged))
        if is_own_fault(error, in_user_code=False):
            error.add_note(OWN_FAULT)
        if not folder:
            return error
        error = as_failure(error, folder.path)
        note = ""
        with suppress(OSError):  # it must not hide why the job ended
            note = self._keep(folder, logged, backend.kept_elsewhere() if backend else 0)
        if note and isinstance(error, JobFailed):
            error.args = (f"{error}\n{note}",)
        elif note:
            error.add_note(note)
        if journal:
            outcome: Literal["failed", "interrupted"]
            outcome = "failed" if isinstance(error, Exception) else "interrupted"
            journal.end(JobEnded(outcome, str(error) if isinstance(error, MapfoldError) else ""))
        return error

    def _keep(self, folder: JobFolder, logged: bool, on_nodes: int) -> str:
        """Remove all that `resume` cannot use, and say what is left."""
        from mapfold.driver.verdict import kept_note

        log, destination = os.path.join(folder.path, LOG_FILE), self._destination
        finished = self._finished_work()
        if self._committed or not os.path.exists(log):
            folder.remove()
            return ""
        if not logged:  # what is there is an earlier run's, just as that run announced it
            return ""
        self._drop_unfinished(folder, log)
        if not finished:
            folder.remove()
            return ""
        places = {f"in {folder.path}": folder.size()}
        if destination:
            places[f"in {destination.staging}"] = destination.kept()
        places["on the cluster's nodes"] = on_nodes
        return kept_note(len(finished), places, self._settings, destination.path if destination else None)

    def let_go(self) -> None:
        if self._destination:
            self._destination.abandon(keep=True)
        if self._folder:
            self._folder.release()
