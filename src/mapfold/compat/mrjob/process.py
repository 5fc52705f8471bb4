"""Gives a task's Python code what it would have to itself in a process of its own."""

import io
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from typing import Any

from mapfold.compat.workplace import Reporter
from mapfold.variables import variables_set


def _handlers() -> list[tuple[Any, Any]]:
    if not (logging := sys.modules.get("logging")):
        return []
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return [
        (logger, handler)
        for logger in loggers
        for handler in getattr(logger, "handlers", ())
        if isinstance(handler, logging.StreamHandler)
    ]


class _Stderr(io.FileIO):
    """Hands `reporter:` lines to the reporter, and writes the rest at once."""

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(2, "w", closefd=False)
        self._reporter = reporter
        self._within_line = False  # that the reporter has the start of

    def write(self, data: Any) -> int:
        text = bytes(data)
        if not self._within_line and b"reporter:" not in text:
            return super().write(text)
        if text:
            self._reporter.hear(text)
            self._within_line = not text.endswith(b"\n")
        return len(text)


class Process:
    """Mappers, combiners and reducers take turns in a worker, and each runs the script's top level."""

    def __init__(
        self, folder: str, path: list[str], argv: list[str], variables: Mapping[str, str], reporter: Reporter
    ) -> None:
        self._folder, self._path, self._argv, self._variables = folder, path, argv, variables
        # A script that wraps one of these anew closes it, once the wrapper is dropped.
        self._streams: tuple[Any, ...] = (
            open(0, closefd=False) if sys.stdin else None,  # noqa: SIM115
            open(2, "w", 1, "utf-8", "backslashreplace", closefd=False),  # noqa: SIM115
            io.TextIOWrapper(
                io.BufferedWriter(_Stderr(reporter)), "utf-8", "backslashreplace", line_buffering=True
            ),
        )
        self._originals = self._streams  # which must live as long as their wrappers
        self._handlers: list[tuple[Any, Any]] = []

    @contextmanager
    def turn(self) -> Iterator[None]:
        path, argv, streams = sys.path, sys.argv, (sys.stdin, sys.stdout, sys.stderr)
        others = _handlers()
        for logger, handler in self._handlers:
            logger.addHandler(handler)
        sys.path, sys.argv = self._path + path, self._argv
        sys.stdin, sys.stdout, sys.stderr = self._streams
        try:
            with variables_set(self._variables), chdir(self._folder):
                self._follow_time_zone()
                yield
                self._folder = os.getcwd()
        finally:
            self._follow_time_zone()
            self._path = [entry for entry in sys.path if entry not in path]
            self._streams = sys.stdin, sys.stdout, sys.stderr
            sys.path, sys.argv, (sys.stdin, sys.stdout, sys.stderr) = path, argv, streams
            for stream in self._streams[1:]:
                with suppress(Exception):  # the script may have closed it
                    stream.flush()
            self._handlers = [entry for entry in _handlers() if entry not in others]
            for logger, handler in self._handlers:
                logger.removeHandler(handler)

    def _follow_time_zone(self) -> None:
        if "TZ" in self._variables:
            time.tzset()
