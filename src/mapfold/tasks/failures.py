"""Turns the exception that ended an attempt into an event, and tells mapfold's faults from the user's."""

import errno
import os
import sys
from collections.abc import Iterator
from types import TracebackType

from mapfold.errors import DataError, MapfoldError
from mapfold.protocol import InputLost, Raised, RaisedCause
from mapfold.shuffle.runfile import RunLost
from mapfold.tasks.activity import Activity
from mapfold.tasks.evidence import Evidence

_OWN_FILES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "<mapfold>")
_LONGEST_MESSAGE = 2000
_LONGEST_TRACEBACK = 8000
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
OWN_FAULT = "This is a fault in mapfold, not in your code. Please report it, with this traceback."

_LIBRARIES = {
    *sys.stdlib_module_names,
    "backports",
    "cloudpickle",
    "fsspec",
    "isal",
    "msgspec",
    "numpy",
    "pyarrow",
}
_NEVER_CALL_THE_USER = ("mapfold.formats.", "mapfold.shuffle.", "mapfold.compat.streaming.")
# These unpickle, add, compare or sort the user's objects, or refuse a wrong index into `values`.
_ACT_FOR_THE_USER = (
    "mapfold.shipping.instances",
    "mapfold.shipping.rebuild",
    "mapfold.shipping.values",
    "mapfold.shuffle.large_groups",
    "mapfold.shuffle.sums",
    "mapfold.shuffle.values",
    "mapfold.shuffle.views",
)
# Raised on purpose, or by the machine, its installation or the sheer size of a record.
_EXPECTED = (MapfoldError, OSError, MemoryError, RecursionError, ImportError)


class UnreadableRecord(DataError):
    """A record did not parse, and could not be skipped."""


class NoRoom(DataError):
    """A disk is full, which is no record's doing."""


def _as_raised(error: BaseException) -> BaseException:
    """Python wraps a StopIteration that leaves a generator, whether the user's or one of ours."""
    wrapped = type(error) is RuntimeError and isinstance(error.__cause__, StopIteration)
    return error.__cause__ if wrapped and error.__cause__ and "raised StopIteration" in str(error) else error


def _levels(error: BaseException) -> Iterator[tuple[str, TracebackType]]:
    """Each level of its traceback, outermost first, with the name of the module that it is in."""
    level = error.__traceback__
    while level:
        yield str(level.tb_frame.f_globals.get("__name__")), level
        level = level.tb_next


def is_own_fault(error: BaseException, in_user_code: bool) -> bool:
    """Whether mapfold's code raised it by mistake, itself or in a library that it called.

    A user's function that is written in C, such as `int`, leaves no frame. So while the user's functions are
    running, only the modules that never call them can be found at fault.
    """
    if not isinstance(error, Exception) or isinstance(error, _EXPECTED):
        return False
    modules = [module for module, _ in _levels(error) if module.partition(".")[0] not in _LIBRARIES]
    if not modules or modules[-1] in _ACT_FOR_THE_USER:
        return False
    return modules[-1].startswith(_NEVER_CALL_THE_USER if in_user_code else "mapfold.")


def user_frames(error: BaseException) -> TracebackType | None:
    """Its traceback, from the first frame that is not mapfold's."""
    return next((level for module, level in _levels(error) if not module.startswith("mapfold.")), None)


def summary_of(error: BaseException) -> str:
    import traceback

    error = _as_raised(error)
    text = str(error) if isinstance(error, MapfoldError) else "".join(traceback.format_exception_only(error))
    return text.strip()[:_LONGEST_MESSAGE]


def user_traceback(error: BaseException, own_frames: bool = False) -> str:
    """As text, without the last line and, unless asked for, without mapfold's frames."""
    import traceback

    whole = traceback.TracebackException.from_exception(_as_raised(error), compact=True)
    parts = [] if own_frames else [whole]
    for part in parts:
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(_OWN_FILES)]
        parts += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    if not whole.stack:
        return ""
    ending = "".join(whole.format_exception_only())
    return "".join(whole.format()).removesuffix(ending)[-_LONGEST_TRACEBACK:].rstrip()


def no_room_in(scratch: str, error: OSError) -> str:
    return f"no room in {scratch} ({error.strerror}): free some, or set `scratch` to a larger disk"


def ending_of(activity: Activity, scratch: str) -> Raised | InputLost:
    assert activity.failure
    failure, attempt = activity.failure, activity.attempt
    if isinstance(failure.error, RunLost):
        return InputLost(attempt, failure.error.run, failure.error.reason)
    error = _as_raised(failure.error)
    cause = _cause_of(error, failure.in_user_code)
    if isinstance(error, NoRoom):
        return Raised(attempt, cause, str(error))
    if cause == "fatal" and isinstance(error, OSError):
        return Raised(attempt, cause, no_room_in(scratch, error))
    traceback = user_traceback(error, own_frames=cause == "internal") if cause in ("user", "internal") else ""
    evidence = Evidence(error, failure.record)
    return Raised(
        attempt, cause, summary_of(error), traceback, failure.place, len(activity.skipped), evidence
    )


def _cause_of(error: BaseException, in_user_code: bool) -> RaisedCause:
    if isinstance(error, DataError) or type(error).__name__ == "BdbQuit":
        return "fatal"
    if isinstance(error, OSError) and not in_user_code:
        return "fatal" if error.errno in NO_ROOM else "system"
    return "internal" if is_own_fault(error, in_user_code) else "user"
