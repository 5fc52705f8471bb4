"""Carries the exception that ended an attempt, and its record, to the driver for `JobFailed`."""

import pickle
from contextlib import suppress
from typing import Any

from mapfold.shipping import dump_value

_LARGEST_COPY = 16 << 20


class Evidence:
    """In the process that ran the attempt these are the objects themselves. Pickling gives a `_Copy`."""

    def __init__(self, error: BaseException, record: Any) -> None:
        self._error, self._record = error, record

    def error(self) -> BaseException | None:
        return self._error

    def record(self) -> Any:
        return self._record

    def clear_frames(self) -> None:
        """They hold the attempt's buffers, and the next attempt needs that memory."""
        import traceback

        traceback.clear_frames(self._error.__traceback__)

    def __reduce__(self) -> tuple[Any, ...]:
        self.clear_frames()  # they cannot be sent, so no debugger will see them
        error, message = self._error, _message(self._error)
        # Pickle calls `__init__` with `args`, which fails or garbles the message for many a user's class.
        attributes = {name: value for name, value in vars(error).items() if _dumped(value)}
        forms = (
            error,
            _Parts(type(error), error.args, attributes),
            _Parts(type(error), (message,), attributes),
        )
        return _Copy, ([_dumped(form) for form in forms], message, _dumped(self._record))


class _Copy(Evidence):
    """Unpickled only when asked: a cluster's agent passes it on, and does not have the user's classes."""

    def __init__(self, errors: list[bytes], message: str, record: bytes) -> None:
        self._errors, self._message, self._dumped_record = errors, message, record

    def error(self) -> BaseException | None:
        copies = [copy for copy in map(_loaded, self._errors) if isinstance(copy, BaseException)]
        return max(copies, key=lambda copy: _message(copy) == self._message, default=None)

    def record(self) -> Any:
        return _loaded(self._dumped_record)

    def clear_frames(self) -> None:
        """A copy has none."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Copy, (self._errors, self._message, self._dumped_record)


class _Parts:
    """Unpickles as an exception that is made without a call to its `__init__`."""

    def __init__(self, kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> None:
        self._parts = kind, args, attributes

    def __reduce__(self) -> tuple[Any, ...]:
        return _assemble, self._parts


def _assemble(kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind, *args)
    error.args = args
    vars(error).update(attributes)
    return error


# Each of these runs the user's code, and a second failure must not hide the first.


def _message(error: BaseException) -> str:
    with suppress(Exception):
        return str(error)
    return ""


def _dumped(value: object) -> bytes:
    with suppress(Exception):
        if len(data := dump_value(value)) <= _LARGEST_COPY:
            return data
    return b""


def _loaded(data: bytes) -> Any:
    with suppress(Exception):
        return pickle.loads(data)
    return None
