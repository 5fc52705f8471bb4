"""The story of every attempt, told from the log, and kept so that a live page can ask for what is new."""

from typing import Literal

from msgspec import Struct

from mapfold.eventlog import Entry, JobStarted, Noted, Truncated
from mapfold.protocol import (
    Abort,
    Accept,
    Attempt,
    Avoid,
    Discard,
    InputLost,
    Kill,
    Launch,
    NodeLost,
    Output,
    Place,
    Raised,
    Reopen,
    Restored,
    Succeeded,
    Task,
    WorkerLost,
)
from mapfold.report.tally import Tally
from mapfold.report.wording import visible, whereabouts

# "dropped": it finished, but too late, or its output was withdrawn. "stopped": the job ended under it.
State = Literal["running", "done", "reused", "failed", "killed", "dropped", "stopped"]


class Fault(Struct):
    """A failure or a skipped record, in text that is fit to show."""

    error: str
    where: str
    record: str
    traceback: str


def fault(error: str, place: Place | None = None, traceback: str = "") -> Fault:
    record = (place and place.start) or ""
    return Fault(visible(error), visible(whereabouts(place)), visible(record), visible(traceback))


class Row(Struct, array_like=True):
    """One attempt, or one task that an earlier run finished. Times are seconds since the job started."""

    id: int
    stage: int
    index: int
    number: int
    worker: str
    start: float
    end: float | None = None
    state: State = "running"
    backup: bool = False
    read: int = 0
    written: int = 0
    bytes_written: int = 0
    bytes_shuffled: int = 0
    seconds: float = 0.0
    user_seconds: float = 0.0
    why: str = ""  # it was killed or dropped
    failure: Fault | None = None
    skipped: tuple[Fault, ...] = ()
    hot_keys: tuple[tuple[str, int], ...] = ()


class History:
    def __init__(self, job: JobStarted) -> None:
        self.tally = Tally(job)
        self.rows: list[Row] = []
        self.changes: list[int] = []  # the id of a row, each time that it changes
        self.notes: list[tuple[float, str]] = []
        self.abort: Abort | None = None
        self.truncated = False
        self._row_of: dict[Attempt, Row] = {}
        self._standing: dict[Task, Row] = {}
        self._timed_out: dict[str, tuple[Row, str]] = {}  # by worker, until its death says where it was

    def add(self, at: float, entry: Entry) -> None:
        for attempt in self.tally.add(at, entry):
            self._end(self._changed(self._row_of[attempt]), at, entry)
        match entry:
            case Launch(attempt, worker, backup):
                row = self._row_of[attempt] = self._new_row(attempt, visible(worker), at)
                row.backup = backup
            case Accept(attempt, output):
                self._stand(self._changed(self._row_of[attempt]), attempt.task, output, "done")
            case Restored(task, output):
                row = self._new_row(Attempt(task, 0), "", at)
                row.end = at
                self._stand(row, task, output, "reused")
            case Discard(attempt) if attempt in self._row_of:
                row = self._changed(self._row_of[attempt])
                row.why = row.why or "it finished too late, or on input that has changed"
            case Reopen(task, reason) if task in self._standing:
                row = self._changed(self._standing.pop(task))
                row.state, row.why = "dropped", visible(reason)
            case WorkerLost(worker) if worker in self._timed_out:
                row, error = self._timed_out.pop(worker)
                self._changed(row).failure = fault(error, entry.place, entry.stack)
            case Noted(text):
                self.notes.append((at, visible(text)))
            case NodeLost(node, reason):
                self.notes.append((at, visible(f"Node {node} was lost. {reason}".strip())))
            case Avoid(node, reason):
                self.notes.append((at, visible(f"No more tasks go to node {node}: {reason}")))
            case Abort():
                self.abort = entry
            case Truncated():
                self.truncated = True

    def _new_row(self, attempt: Attempt, worker: str, at: float) -> Row:
        self.rows.append(
            Row(len(self.rows), attempt.task.stage, attempt.task.index, attempt.number, worker, at)
        )
        return self._changed(self.rows[-1])

    def _changed(self, row: Row) -> Row:
        self.changes.append(row.id)
        return row

    def _end(self, row: Row, at: float, entry: Entry) -> None:
        row.end, row.state = at, "failed"
        match entry:
            case Succeeded():
                row.state = "dropped"  # until it is accepted
            case Raised():
                row.failure = fault(entry.error, entry.place, entry.traceback)
            case WorkerLost():
                row.failure = fault(f"The worker {entry.reason}", entry.place, entry.stack)
            case NodeLost():
                row.failure = fault(f"Node {entry.node} was lost")
            case InputLost():
                row.failure = fault(f"Its input was lost: {entry.reason}")
            case Kill(reason="timeout"):
                error = f"No progress for {self.tally.job.policy.timeout or 0:g} s (timeout)"
                row.failure = fault(error)
                self._timed_out[entry.worker] = row, error
            case Kill():
                row.state = "killed"
                row.why = "another attempt won" if entry.reason == "rival won" else "its input changed"
            case _:
                row.state = "stopped"

    def _stand(self, row: Row, task: Task, output: Output, state: State) -> None:
        phase = self.tally.phases[task.stage]
        self._standing[task] = row
        row.state = state
        row.read, row.written, row.bytes_written = phase.records_read(output), output.records, output.bytes
        row.bytes_shuffled = phase.counted(output, "shuffle_bytes")
        row.seconds, row.user_seconds = round(output.seconds, 4), round(output.user_seconds, 4)
        row.skipped = tuple(fault(skip.error, skip.place) for skip in output.skipped)
        row.hot_keys = tuple((visible(hot.key), hot.values) for hot in output.hot_keys)
