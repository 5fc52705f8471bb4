"""Takes what tasks log with `logging` to the driver's own handlers."""

import logging
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from mapfold.backends.messages import Logged
from mapfold.shipping import dump_value

Loggers = dict[str, tuple[int, bool, bool, bool]]  # by name: level, disabled, propagates, has handlers


def _loggers() -> dict[str, logging.Logger]:
    named = logging.root.manager.loggerDict.copy().items()
    return {"": logging.root} | {name: logger for name, logger in named if isinstance(logger, logging.Logger)}


def capture() -> tuple[int, Loggers]:
    """In the driver: the level given to `logging.disable`, and the loggers that are not as new."""
    found = {
        name: (logger.level, logger.disabled, logger.propagate, bool(logger.handlers))
        for name, logger in _loggers().items()
    }
    return logging.root.manager.disable, {
        name: how for name, how in found.items() if how != (0, False, True, False)
    }


class _Forwarder(logging.Handler):
    def __init__(self, logger: str, send: Callable[[Logged], None]) -> None:
        super().__init__()
        self._logger, self._send, self._worker = logger, send, os.getpid()

    def emit(self, record: logging.LogRecord) -> None:
        if os.getpid() != self._worker:  # a forked child must not write to the worker's channel
            logging.StreamHandler().emit(record)
            return
        try:
            fields = vars(record) | {"exc_info": record.exc_info and record.exc_info[1]}
            if record.exc_info and not record.exc_text:
                fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
            self._send(Logged(self._logger, {name: _packed(value) for name, value in fields.items()}))
        except Exception:
            self.handleError(record)


class _Copy(NamedTuple):
    """Any value may be logged. Only the driver loads it, and takes its text if it does not travel."""

    pickled: bytes
    as_str: str
    as_repr: str


class _StandIn:
    def __init__(self, copy: _Copy) -> None:
        self._copy = copy

    def __str__(self) -> str:
        return self._copy.as_str

    def __repr__(self) -> str:
        return self._copy.as_repr


def _packed(value: Any) -> Any:
    """Arguments stay apart from the message, since filters that hide secrets look at them."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if type(value) is tuple:
        return tuple(map(_packed, value))
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: _packed(part) for key, part in value.items()}
    pickled = b""
    with suppress(Exception):
        pickled = dump_value(value)
    return _Copy(pickled, str(value), repr(value))


def _unpacked(value: Any) -> Any:
    if type(value) is _Copy:
        with suppress(Exception):
            return pickle.loads(value.pickled)
        return _StandIn(value)
    if type(value) is tuple:
        return tuple(map(_unpacked, value))
    return {key: _unpacked(part) for key, part in value.items()} if type(value) is dict else value


def adopt(captured: tuple[int, Loggers] | None, send: Callable[[Logged], None]) -> None:
    """In a worker. It also undoes what an earlier job's functions did to the loggers."""
    disabled, loggers = captured or (logging.NOTSET, {"": (logging.WARNING, False, True, False)})
    logging.disable(disabled)
    for name in loggers.keys() | _loggers().keys():
        logger = logging.getLogger(name)
        level, logger.disabled, logger.propagate, handled = loggers.get(name, (0, False, True, False))
        logger.setLevel(level)
        quiet: list[logging.Handler] = [
            handler for handler in logger.handlers if type(handler) is logging.NullHandler
        ]
        logger.handlers = [_Forwarder(name, send)] if handled else quiet


def deliver(logged: Logged) -> None:
    """In the driver."""
    fields = _unpacked(logged.fields)
    if error := fields["exc_info"]:  # its frames are in `exc_text`
        error = error if isinstance(error, BaseException) else Exception(error)
        fields["exc_info"] = type(error), error, None
    record = logging.makeLogRecord(fields)
    if logging.getLogger(record.name).filter(record):
        for handler in logging.getLogger(logged.logger).handlers:
            if record.levelno >= handler.level:
                handler.handle(record)
