"""Takes what tasks log with `logging` to the driver's own handlers."""

import logging
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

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
            fields = vars(record) | {"msg": record.getMessage(), "args": None, "exc_info": None}
            if record.exc_info and not record.exc_text:
                fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
            self._send(Logged(self._logger, {name: _portable(value) for name, value in fields.items()}))
        except Exception:
            self.handleError(record)


def _portable(value: Any) -> Any:
    """What `extra` adds may be anything. It goes as a pickle in a list, which only the driver loads."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    with suppress(Exception):
        return [dump_value(value)]
    return str(value)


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
    fields = {
        name: pickle.loads(value[0]) if type(value) is list else value
        for name, value in logged.fields.items()
    }
    record = logging.makeLogRecord(fields)
    if logging.getLogger(record.name).filter(record):
        for handler in logging.getLogger(logged.logger).handlers:
            if record.levelno >= handler.level:
                handler.handle(record)
