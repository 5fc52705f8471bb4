"""Sees what user code reads from outside the job, and tells the job's `Recorder`."""

import glob
import os
import posix
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from threading import Lock
from typing import Any

from mapfold.backends.dependencies import (
    ALL_VARIABLES,
    Recorder,
    is_asked_directly,
    is_users_frame,
    state_of_file,
)
from mapfold.shipping import registry

_WRITES_ANEW = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
_recorders: dict[registry.Registry | None, Recorder] = {}
_changing = Lock()


def _current_recorder() -> Recorder | None:
    return _recorders.get(registry.current())


def depend_on_file(path: str) -> None:
    """For a file that mapfold reads on behalf of the user's code."""
    if recorder := _current_recorder():
        recorder.add("file", path, state_of_file(path))


def _on_open(recorder: Recorder, path: Any, mode: Any, flags: int) -> None:
    recorder.path("file", path, writing=bool(flags & _WRITES_ANEW))


def _on_program(recorder: Recorder, executable: Any, arguments: Any, folder: Any, *_: Any) -> None:
    """What a child process reads cannot be seen, apart from the files and variables on its command line."""
    words = [arguments] if isinstance(arguments, str | bytes | os.PathLike) else arguments
    command = " ".join(map(os.fsdecode, words))
    for name in re.findall(r"\$\{?(\w+)", command):
        recorder.variable(name, os.environ.get(name))
    for word in command.split():
        if os.path.isfile(path := os.path.join(os.fsdecode(folder or ""), word)):
            recorder.path("file", path)


def _on_database(recorder: Recorder, path: Any) -> None:
    name = os.fsdecode(path).removeprefix("file:").partition("?")[0]
    for file in (name, f"{name}-wal") if name else ():
        recorder.path("file", file)


def _on_scan(recorder: Recorder, path: Any) -> None:
    """An entry's `stat` cannot be watched, so code that gets the entries is taken to have used it."""
    recorder.path("folder", path := path or os.curdir)
    if not isinstance(path, int) and is_users_frame(sys._getframe(2)):
        with suppress(OSError):
            for name in os.listdir(path):
                recorder.path("entry", os.path.join(path, name))


_HANDLERS: dict[str, Any] = {
    "open": _on_open,
    "os.listdir": lambda recorder, path: recorder.path("folder", path or os.curdir),
    "os.scandir": _on_scan,
    "pathlib.Path.glob": lambda recorder, path, pattern: recorder.path("entry", os.path.join(path, pattern)),
    "os.mkdir": lambda recorder, path, *_: (
        os.path.exists(path) or recorder.path("folder", path, writing=True)
    ),
    "sqlite3.connect": _on_database,
    "subprocess.Popen": _on_program,
    "os.system": lambda recorder, command: _on_program(recorder, None, command, None),
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS and (recorder := _current_recorder()):
        _HANDLERS[event](recorder, *arguments)


def _watched_test(function: Any) -> Callable[..., Any]:
    @wraps(function)
    def watched(path: Any, *arguments: Any, **options: Any) -> Any:
        recorder = _current_recorder()
        if recorder and options.get("dir_fd") is None and is_asked_directly(sys._getframe(1)):
            recorder.path("entry", path)
        return function(path, *arguments, **options)

    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if function in able:
            able.add(watched)
    return watched


def _covered_by(pattern: str) -> list[str]:
    """All that is in a folder or matches a pattern, and the folders where a new file would match."""
    if os.path.isdir(pattern):
        pattern = os.path.join(glob.escape(pattern), "**")
    found = []
    while re.search(r"[*?[]", pattern):
        found += glob.glob(pattern, recursive=True)
        pattern = os.path.dirname(pattern)
    return [*found, pattern or os.curdir] if found else []


def _watched_expansion(expanduser: Any) -> Callable[..., Any]:
    """Arrow and Polars open files in compiled code, but first pass each path through here."""

    @wraps(expanduser)
    def watched(path: Any) -> Any:
        expanded = expanduser(path)
        if recorder := _current_recorder():
            if os.path.isfile(expanded):
                recorder.path("file", expanded)
            elif str(sys._getframe(1).f_globals.get("__name__")).startswith(("polars.", "pyarrow.")):
                for found in _covered_by(os.fsdecode(expanded)):
                    recorder.path("folder" if os.path.isdir(found) else "file", found)
        return expanded

    return watched


@cache
def _replacements() -> list[tuple[Any, str, Any, Any]]:
    """Functions that raise no audit event: each with its module, name and watched form."""
    found = [(os.path, "expanduser", os.path.expanduser, _watched_expansion(os.path.expanduser))]
    for name in ("access", "lstat", "readlink", "stat"):
        watched = _watched_test(plain := getattr(posix, name))
        found += [(module, name, plain, watched) for module in (os, posix)]  # pickle looks in `posix`
    return found


_Environment: Any = type(os.environ)


class _WatchedEnvironment(_Environment):  # type: ignore[misc]
    """Reading a variable raises no audit event, but every way to do so in Python comes through here."""

    def __getitem__(self, name: str) -> Any:
        value = None
        try:
            return (value := super().__getitem__(name))
        finally:
            if recorder := _current_recorder():
                recorder.variable(name, value)

    def __iter__(self) -> Any:
        if recorder := _current_recorder():
            recorder.variable(ALL_VARIABLES)
        return super().__iter__()


@cache
def _listen() -> None:
    """An audit hook cannot be removed."""
    sys.addaudithook(_audit)


@contextmanager
def recording(job: registry.Registry, recorder: Recorder) -> Iterator[None]:
    with _changing:
        _listen()
        _recorders[job] = recorder
        if type(os.environ) is _Environment:
            os.environ.__class__ = _WatchedEnvironment
        for module, name, plain, watched in _replacements():
            if getattr(module, name) is plain:
                setattr(module, name, watched)
    try:
        yield
    finally:
        with _changing:
            del _recorders[job]
            if not _recorders and type(os.environ) is _WatchedEnvironment:
                os.environ.__class__ = _Environment
            for module, name, plain, watched in _replacements():
                if not _recorders and getattr(module, name) is watched:
                    setattr(module, name, plain)
