"""Turns the exception that ended an attempt into an event, with the user's frames and none of mapfold's."""

import errno
import os

from mapfold.errors import DataError, MapfoldError
from mapfold.protocol import InputLost, Raised
from mapfold.shuffle.runfile import RunLost
from mapfold.tasks.activity import Activity

_OWN_FILES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "<mapfold>")
_LONGEST_MESSAGE = 2000
_LONGEST_TRACEBACK = 8000
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class UnreadableRecord(DataError):
    """A record did not parse, and could not be skipped."""


class NoRoom(DataError):
    """A disk is full, which is no record's doing."""


def _as_raised(error: BaseException) -> BaseException:
    """Python wraps a StopIteration that leaves a generator, whether the user's or one of ours."""
    wrapped = type(error) is RuntimeError and isinstance(error.__cause__, StopIteration)
    return error.__cause__ if wrapped and error.__cause__ and "raised StopIteration" in str(error) else error


def summary_of(error: BaseException) -> str:
    import traceback

    error = _as_raised(error)
    text = str(error) if isinstance(error, MapfoldError) else "".join(traceback.format_exception_only(error))
    return text.strip()[:_LONGEST_MESSAGE]


def user_traceback(error: BaseException) -> str:
    import traceback

    whole = traceback.TracebackException.from_exception(_as_raised(error), compact=True)
    parts = [whole]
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
    error, place, in_user_code = activity.failure
    attempt, skipped = activity.attempt, len(activity.skipped)
    if isinstance(error, RunLost):
        return InputLost(attempt, error.run, error.reason)
    if isinstance(error, NoRoom):
        return Raised(attempt, "fatal", str(error))
    if isinstance(error, DataError) or type(error).__name__ == "BdbQuit":
        return Raised(attempt, "fatal", summary_of(error), place=place, skipped=skipped)
    if isinstance(error, OSError) and not in_user_code:
        if error.errno in NO_ROOM:
            return Raised(attempt, "fatal", no_room_in(scratch, error))
        return Raised(attempt, "system", summary_of(error), place=place, skipped=skipped)
    return Raised(attempt, "user", summary_of(error), user_traceback(error), place, skipped)
