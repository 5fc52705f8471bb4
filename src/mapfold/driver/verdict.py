"""The one short report of why a job failed, and of what it kept."""

import ast
import linecache
import re
import shlex
from contextlib import suppress

from mapfold.backends.expiry import KEPT_DAYS
from mapfold.driver.planner import Plan
from mapfold.errors import JobFailed, MapfoldError
from mapfold.formats.paths import input_name
from mapfold.protocol import Abort, Cause, Place
from mapfold.report.wording import count, size, task_name, visible
from mapfold.settings import Settings
from mapfold.tasks.evidence import Evidence
from mapfold.tasks.failures import NO_ROOM, OWN_FAULT, no_room_in, user_frames

_BARE_FRAME = re.compile(r'^  File "(.*)", line (\d+), in .*$(?!\n    )', re.MULTILINE)

_ADVICE: dict[Cause, str] = {
    "killed": (
        "That is how the system ends a process when it runs out of memory. Your own objects are not counted "
        "in `memory`: try a lower `memory`, or fewer `workers`."
    ),
    "timeout": "If it is only slow, raise `timeout`, or call mf.increment as it works.",
    "internal": OWN_FAULT,
}


def job_failed(abort: Abort, evidence: Evidence | None, plan: Plan, may_skip: bool) -> JobFailed:
    failure = JobFailed(_report(abort, plan, may_skip))
    if place := abort.place:
        failure.path = place.path
        if place.exact:
            failure.position = place.position
            record = evidence.record() if evidence else None
            failure.record = _record_shown_in(place) if record is None else record
    if evidence and (cause := evidence.error()) is not None:
        failure.__cause__ = cause if abort.cause == "internal" else cause.with_traceback(user_frames(cause))
        # A debugger opens at the innermost frame of the exception that was not caught: make that the user's.
        failure.__traceback__ = user_frames(cause)
    return failure


def _record_shown_in(place: Place) -> object:
    """All that a dead worker leaves is the start of the record's `repr`, which is often the whole of it."""
    if place.ordinal is None and place.key is None:  # it did not parse, and this is its text
        return place.start
    shown = place.key or place.start or ""
    with suppress(ValueError, TypeError, SyntaxError):
        record = ast.literal_eval(shown)
        if isinstance(record, str | bytes) or "..." not in shown:
            return record
    return None


def _report(abort: Abort, plan: Plan, may_skip: bool) -> str:
    who = "the job" if abort.task is None else task_name(plan.shapes, abort.task)
    lines = [f"{who} {abort.reason}"]
    if abort.place and abort.task:
        lines += _whereabouts(abort.place, plan, abort.task.stage)
    if abort.traceback and abort.cause in ("crashed", "killed", "timeout"):
        lines.append("Stack (most recent call last):")
    lines += [_BARE_FRAME.sub(_with_source, abort.traceback.rstrip()), abort.error]
    lines.append(_ADVICE.get(abort.cause, ""))
    if abort.place and abort.place.ordinal is not None and abort.place.path and abort.cause != "internal":
        lines.append(_advice_on_record(abort.place.start or "", abort, may_skip))
    return visible("\n".join(filter(None, lines)))


def _advice_on_record(start: str, abort: Abort, may_skip: bool) -> str:
    if start.startswith("'{\"") and abort.error.startswith(("TypeError", "AttributeError")):
        return "The record is a line of text. To have it parsed, use --input-format jsonl (mf.jsonl)."
    if abort.traceback and not may_skip:
        return "To pass over a few records like it, use --skip-bad-records N (skip_bad_records=N)."
    return ""


def _with_source(frame: re.Match[str]) -> str:
    """Only the driver has the text of a notebook's cell, or of a script that a node cannot see."""
    source = linecache.getline(frame[1], int(frame[2])).strip()
    return f"{frame[0]}\n    {source}" if source else frame[0]


def _whereabouts(place: Place, plan: Plan, stage: int) -> list[str]:
    if place.key is not None:
        return [f"  {'key' if place.exact else 'last key read'}: {place.key}"]
    while not plan.feeds[stage].source and [need.reads for need in plan.feeds[stage].needs] == ["one"]:
        stage = plan.feeds[stage].needs[0].stage
    where = [input_name(place.path)] if place.path else []
    if place.position is not None and (source := plan.feeds[stage].source):
        try:
            where.append(source.locate(place.path or "", place.position))
        except (OSError, MapfoldError):
            where.append(f"position {place.position}")
    lines = [f"  {'at' if place.exact else 'near'}: {', '.join(where)}"] if where else []
    if place.start is not None:
        lines.append(f"  {'record' if place.exact else 'last record read'}: {place.start}")
    return lines


def as_failure(error: BaseException, folder: str) -> BaseException:
    """The driver's own I/O is in the job's folder, unless the error says otherwise."""
    if not isinstance(error, OSError):
        return error
    if error.errno in NO_ROOM:
        return JobFailed(no_room_in(folder, error))
    return JobFailed(f"{error.strerror or error}: {error.filename or f'{folder} (see `scratch`)'}")


def kept_note(tasks: int, places: dict[str, int], settings: Settings, output: str | None) -> str:
    """`places` has the bytes kept in each."""
    words = ["mapfold", "clean", *([output] if output else [])]
    words += ["--scratch", settings.scratch] if "scratch" in settings.given else []
    words += ["--cluster", settings.cluster] if settings.cluster else []
    where = " and ".join(f"{size(kept)} {place}" for place, kept in places.items() if kept)
    return visible(
        f"Kept {count(tasks, 'finished task')}: {where}.\n"
        f"To go on from there, use --resume (resume=True) within {KEPT_DAYS} days. "
        f"To remove it all: {shlex.join(words)}"
    )
