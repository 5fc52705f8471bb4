"""The one door into the scheduler: `handle` takes an event and the time, and returns commands."""

from collections.abc import Iterable, Sequence
from typing import Literal

from mapfold.protocol import (
    Abort,
    Accept,
    Attempt,
    Cause,
    Command,
    Discard,
    Event,
    Finish,
    InputLost,
    Kill,
    Launch,
    NodeLost,
    Output,
    Place,
    Policy,
    Progressed,
    Raised,
    Release,
    Reopen,
    Restored,
    StageShape,
    Succeeded,
    Tick,
    WorkerJoined,
    WorkerLost,
)
from mapfold.scheduler.backups import Pace
from mapfold.scheduler.failures import Verdict
from mapfold.scheduler.table import Row, Table
from mapfold.scheduler.workers import Roster, Running, Worker

SPARE_LOSSES = 4  # a task may lose its node or its output this many times more than `attempts`


class _GiveUp(Exception):
    """Carries an `Abort` out of whatever was being decided."""


class Scheduler:
    """Decides everything about one run of a job. After `Finish` or `Abort` it says no more."""

    def __init__(self, stages: Sequence[StageShape], policy: Policy) -> None:
        self._policy = policy
        self._table = Table(stages)
        self._roster = Roster()
        self._paces = [Pace() for _ in stages]
        self._running: dict[Attempt, Running] = {}
        self._commands: list[Command] = []
        self._now = 0.0
        self._ended = False

    def handle(self, event: Event, now: float) -> list[Command]:
        if self._ended:
            return []
        self._now = now
        self._commands = []
        try:
            self._apply(event)
        except _GiveUp as failure:
            self._ended = True
            return [*self._commands, failure.args[0]]
        if not self._table.incomplete:
            self._ended = True
            return [*self._commands, Finish()]
        if runs := self._table.take_released():
            self._commands.append(Release(runs))
        if self._roster.idle:
            self._hand_out()
            if self._policy.speculate and isinstance(event, Tick):
                self._back_up()
        return self._commands

    def _apply(self, event: Event) -> None:
        match event:
            case Progressed():
                self._progressed(event)
            case Succeeded():
                self._succeeded(event)
            case Tick():
                self._kill_silent()
                self._roster.pardon_if_unstaffed(self._now)
            case WorkerJoined():
                self._roster.join(event)
            case WorkerLost():
                self._worker_lost(event)
            case NodeLost():
                self._node_lost(event)
            case Raised():
                self._raised(event)
            case InputLost():
                self._input_lost(event)
            case Restored():
                self._restored(event)

    # Success

    def _progressed(self, event: Progressed) -> None:
        if running := self._running.get(event.attempt):
            running.heard = self._now
            if event.fraction > running.fraction:
                running.fraction, running.advanced = event.fraction, self._now

    def _succeeded(self, event: Succeeded) -> None:
        task = event.attempt.task
        row, bit = self._table[task], 1 << event.attempt.number
        if row.reported & bit:
            return
        row.reported |= bit
        winner = self._running.get(event.attempt)
        if winner is None:
            self._commands.append(Discard(event.attempt, event.output))
            return
        self._check_skips(row, event.output)
        self._end(winner)
        self._stop_attempts(row, "rival won")
        for reader in self._table.outdated_by(row, event.output):
            self._start_over(reader)
        self._table.complete(row, event.output)
        self._commands.append(Accept(event.attempt, event.output))
        winner.worker.node.failed.clear()
        self._paces[task.stage].record(self._now - winner.started, self._size(row))

    def _restored(self, event: Restored) -> None:
        row = self._table[event.task]
        if row.output is not None or row.launched:
            return
        self._check_skips(row, event.output)
        self._table.complete(row, event.output)
        for task, digest in event.read:
            if digest not in (needed := self._table[task]).digests_read:
                needed.digests_read += (digest,)

    def _check_skips(self, row: Row, output: Output) -> None:
        if len(output.skipped) > (budget := self._skip_budget()):
            culprit = output.skipped[budget]
            reason = f"found more bad records than skip_bad_records={self._policy.skip_bad_records} allows"
            raise _GiveUp(Abort(row.task, reason, culprit.error, place=culprit.place, cause="skips"))

    def _skip_budget(self) -> int:
        return self._policy.skip_bad_records - self._table.skipped

    def _start_over(self, row: Row) -> None:
        self._stop_attempts(row, "input changed")
        self._announce(self._table.reopen(row), row, "its input was made again, and came out different")
        if row.history:
            row.history.forget_records()

    # Failure

    def _raised(self, event: Raised) -> None:
        if not (running := self._running.get(event.attempt)):
            return
        task = event.attempt.task
        if event.cause in ("fatal", "internal"):
            raise _GiveUp(Abort(task, "failed", event.error, event.traceback, event.place, event.cause))
        verdict = self._table[task].troubles().judge_exception(running.launch, event, self._skip_budget())
        self._fail(running, verdict, event.cause, event.error, event.traceback, event.place)

    def _worker_lost(self, event: WorkerLost) -> None:
        worker = self._roster.remove(event.worker)
        if not worker or not (running := worker.running):
            return
        error = f"the worker {event.reason}"
        cause: Cause = "killed" if event.signal == "SIGKILL" else "crashed"
        if worker.killed:
            cause = "timeout"
            error = f"no record was read or yielded within timeout={self._policy.timeout:g} seconds"
        history = self._table[running.attempt.task].troubles()
        verdict = history.judge_death(running.launch, error, event.place, self._skip_budget())
        # One death says little about a node, and is not worth waiting for another node over.
        self._fail(running, verdict, cause, error, event.stack, event.place, shun=history.failures > 0)

    def _fail(
        self,
        running: Running,
        verdict: Verdict,
        cause: Cause,
        error: str,
        traceback: str = "",
        place: Place | None = None,
        shun: bool = True,
    ) -> None:
        row, node = self._table[running.attempt.task], running.worker.node.name
        history, limit = row.troubles(), self._policy.skip_bad_records
        note = f", with skip_bad_records={limit} used up" if limit and history.out_of_skips else ""
        if verdict == "repeated":
            reason = f"failed twice at the same record{note}"
            raise _GiveUp(Abort(row.task, reason, error, traceback, place, cause))
        if verdict == "failed":
            history.failures += 1
            if history.failures >= self._policy.attempts and len(row.running) == 1:
                times = f" {history.failures} times" if history.failures > 1 else ""
                raise _GiveUp(Abort(row.task, f"failed{times}{note}", error, traceback, place, cause))
            if shun:
                history.shunned.add(node)
            self._commands += self._roster.blame(node, row.task)
        self._end(running)

    def _kill_silent(self) -> None:
        """The attempt stays in progress until `WorkerLost` says where it was."""
        if (timeout := self._policy.timeout) is not None:
            for running in self._running.values():
                if self._now - running.heard >= timeout:
                    self._kill(running, "timeout")

    # Loss

    def _node_lost(self, event: NodeLost) -> None:
        reason = f"node {event.node} was lost" + (f": {event.reason}" if event.reason else "")
        for worker in self._roster.remove_node(event.node):
            if running := worker.running:
                self._count_loss(self._table[running.attempt.task], reason)
                self._end(running)
        for row in self._table.kept_on(event.node):
            self._lose_output(row, reason)

    def _input_lost(self, event: InputLost) -> None:
        running, maker = self._running.get(event.attempt), self._table.maker_of(event.run)
        if running and maker:
            self._end(running)
        elif running:  # an earlier job made the run, so this one cannot make it again
            self._fail(running, "failed", "lost", f"its stored input is lost: {event.reason}", shun=False)
        if maker and maker.output and maker.output.run == event.run and self._table.is_needed(maker):
            maker.troubles().shunned.add(event.run.node)
            self._commands += self._roster.blame(event.run.node, None)
            self._lose_output(maker, f"its output was lost: {event.reason}")

    def _lose_output(self, row: Row, reason: str) -> None:
        if self._table.is_needed(row) and (reopened := self._table.reopen(row)):
            self._count_loss(row, reason)
            self._announce(reopened, row, reason)

    def _count_loss(self, row: Row, reason: str) -> None:
        history = row.troubles()
        history.losses += 1
        if history.losses >= self._policy.attempts + SPARE_LOSSES:
            raise _GiveUp(Abort(row.task, f"lost its work {history.losses} times", reason, cause="lost"))

    def _announce(self, reopened: Iterable[Row], cause: Row, reason: str) -> None:
        for row in reopened:
            why = reason if row is cause else "its output is gone, and is needed again"
            self._commands.append(Reopen(row.task, why))

    # Starting and ending attempts

    def _hand_out(self) -> None:
        """Retries first, then tasks to the workers that hold their input, then the rest to anyone."""
        idle = self._roster.idle
        stages = [
            (stage, stage.open()) for stage in self._table.stages if stage.incomplete and stage.is_open()
        ]
        for stage, _ in stages:
            for row in list(stage.retries.values()):
                if worker := self._worker_for(row, row.troubles().shunned):
                    self._launch(row, worker)
        for stage, waiting in stages:
            if waiting and (stage.shape.hosts or stage.reads_one):
                for worker in list(idle.values()):
                    if (index := waiting.first_on(worker.hosts)) is not None:
                        self._launch(stage.rows[index], worker)
        for stage, waiting in stages:
            while idle and (index := waiting.first()) is not None:
                self._launch(stage.rows[index], next(iter(idle.values())))

    def _back_up(self) -> None:
        slow = []
        for running in self._running.values():
            row = self._table[running.attempt.task]
            spent = row.history and row.history.failures >= self._policy.attempts
            if len(row.running) == 1 and not running.worker.killed and not spent:
                gain = self._paces[row.task.stage].gain(running, self._size(row), self._now)
                if gain > 0 and self._table.is_ready(row.task):
                    slow.append((gain, row))
        for _, row in sorted(slow, key=lambda candidate: -candidate[0]):
            shunned = row.history.shunned if row.history else set()
            if worker := self._worker_for(row, shunned, rather_not=row.running[0].worker.node.name):
                self._launch(row, worker)

    def _worker_for(self, row: Row, shunned: set[str], rather_not: str = "") -> Worker | None:
        """The best idle worker; none, if it is better to wait for a node that has not failed the task."""
        idle = self._roster.idle.values()
        workers = [worker for worker in idle if worker.node.name not in shunned]
        if idle and not workers and not self._roster.trusts_other_than(shunned):
            workers = list(idle)
        holders = set(self._table.stages[row.task.stage].holders(row.task.index))
        return min(
            workers,
            key=lambda worker: (worker.node.name == rather_not, holders.isdisjoint(worker.hosts)),
            default=None,
        )

    def _launch(self, row: Row, worker: Worker) -> None:
        stage, index = self._table.stages[row.task.stage], row.task.index
        attempt = Attempt(row.task, row.launched)
        careful, skip = (row.history.careful, row.history.skip) if row.history else (False, ())
        local = any(host in worker.hosts for host in stage.holders(index))
        may_skip = max(self._skip_budget(), len(skip))
        launch = Launch(attempt, worker.name, bool(row.running), local, careful, skip, may_skip)
        self._commands.append(launch)
        running = Running(launch, worker, self._now, self._now, self._now)
        self._running[attempt] = worker.running = running
        del self._roster.idle[worker.name]
        row.launched += 1
        row.running += (running,)
        stage.withdraw(index)
        stage.touched.add(index)

    def _end(self, running: Running) -> None:
        row = self._table[running.attempt.task]
        del self._running[running.attempt]
        row.running = tuple(other for other in row.running if other is not running)
        self._roster.release(running.worker)
        self._table.stages[row.task.stage].offer(row)

    def _stop_attempts(self, row: Row, reason: Literal["rival won", "input changed"]) -> None:
        for running in row.running:
            self._kill(running, reason)
            self._end(running)

    def _kill(self, running: Running, reason: Literal["timeout", "rival won", "input changed"]) -> None:
        if not running.worker.killed:
            running.worker.killed = True
            self._commands.append(Kill(running.attempt, running.worker.name, reason))

    def _size(self, row: Row) -> int:
        return self._table.stages[row.task.stage].sizes[row.task.index]
