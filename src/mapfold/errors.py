"""Every failure that mapfold raises."""

from typing import Any


class MapfoldError(Exception):
    """Anything that mapfold refuses or fails to do. The message is written for the user."""


class UsageError(MapfoldError):
    """A wrong call, found before any work: a bad setting, a missing input, an existing output."""


class JobFailed(MapfoldError):
    """The job started and could not finish. Nothing was committed.

    `__cause__` is the exception that a task raised, if one did. `path`, `position` and `record` say where the
    task was, and each is `None` if that is not known. After a shuffle, `record` is the key.
    """

    path: str | None = None
    position: int | None = None
    record: Any = None


class DataError(MapfoldError):
    """Input, or something that user code yielded, breaks a rule. Another attempt would fail the same way.

    `index` names the culprit among the records or pairs that were being handled together.
    """

    def __init__(self, message: str, index: int | None = None) -> None:
        super().__init__(message)
        self.index = index
