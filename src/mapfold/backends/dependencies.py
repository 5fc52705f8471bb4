"""Records the files and environment variables that user code reads, so that no stale work is reused."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from hashlib import blake2b
from threading import Lock
from types import FrameType
from typing import Any, Literal

from mapfold.backends.launcher import THREAD_LIMITS
from mapfold.protocol import Dependency
from mapfold.shipping import origins, registry

ALL_VARIABLES = "="  # no variable can have this name: it stands for the list of them
_NOT_DATA = re.compile(r"/proc/|/sys/|/dev/(?!shm/)")
_WRITES_ANEW = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
# mapfold's modules that call the user's functions, which may be a library's, such as `Path.read_text`.
_CALL_THE_USER = ("mapfold.tasks.loops", "mapfold.shipping.per_worker", "mapfold.shipping.versions")
_SHOW_SOURCE = ("inspect", "traceback", "warnings")  # a job does not depend on its own comments


def digest(value: object) -> str:
    """The journal must not hold the values of variables, which may be secret."""
    return blake2b(repr(value).encode(errors="backslashreplace"), digest_size=16).hexdigest()


def state_of_file(path: str) -> str:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return "missing"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def state_of_folder(path: str) -> str:
    try:
        return digest(sorted(os.listdir(path)))
    except (OSError, ValueError):
        return "missing"


def state_of_variable(name: str, environment: Mapping[str, str]) -> str:
    return digest(sorted(environment) if name == ALL_VARIABLES else environment.get(name))


class Recorder:
    """For one worker and one job. It reports each thing once: later tasks are taken to depend on it too."""

    def __init__(self, scratch: str) -> None:
        self._scratch, self._folder = (
            scratch + os.sep,
            os.path.realpath(os.curdir) if os.path.exists(os.curdir) else "",
        )
        self._environment = dict(os.environ)
        self._seen = {("variable", name) for name in THREAD_LIMITS}  # these follow from `workers`
        self._written: set[str] = set()
        self._unreported: list[Dependency] = []

    def take(self) -> tuple[Dependency, ...]:
        taken, self._unreported = self._unreported, []
        return tuple(taken)

    def add(self, kind: Any, name: str, state: str) -> None:
        if (kind, name) not in self._seen:
            self._seen.add((kind, name))
            self._unreported.append(Dependency(kind, name, state))

    def variable(self, name: str, value: str | None = None) -> None:
        """What a task has set for itself is no input."""
        inherited = name == ALL_VARIABLES or value == self._environment.get(name)
        if ("variable", name) not in self._seen and inherited and _asker() == "user":
            self.add("variable", name, state_of_variable(name, self._environment))

    def path(self, kind: str, given: Any, writing: bool = False) -> None:
        if not isinstance(given, str | bytes | os.PathLike) or (asker := _asker()) == "mapfold":
            return
        name = os.fsdecode(given)
        path = os.path.abspath(name)
        if writing:
            self._written.add(path)
        if path in self._written or path.startswith(self._scratch) or _NOT_DATA.match(path):
            return
        if asker == "import":
            if kind == "folder":
                return
            name = path = _source_of(path)
        if os.path.relpath(path, self._folder) != os.path.normpath(name):  # else a rerun may start elsewhere
            name = path
        if (kind, name) not in self._seen and origins.is_users_file(os.path.dirname(path) + os.sep, ""):
            self.add(kind, name, state_of_file(path) if kind == "file" else state_of_folder(path))


def _source_of(path: str) -> str:
    folder, name = os.path.split(path)
    cached = os.path.basename(folder) == "__pycache__"
    return os.path.join(os.path.dirname(folder), f"{name.partition('.')[0]}.py") if cached else path


def _asker() -> Literal["user", "mapfold", "import", "library"]:
    """On whose behalf this thread is reading. It is "library" in a thread that a library has started."""
    frame: FrameType | None = sys._getframe(2)
    while (
        frame and frame.f_globals is globals() and frame.f_code.co_name not in ("state_of_folder", "__init__")
    ):
        frame = frame.f_back
    while frame:
        module, path = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if module in _CALL_THE_USER:
            return "user"
        if module in _SHOW_SOURCE or module.startswith("mapfold."):
            return "mapfold"
        if path.startswith("<frozen importlib"):
            return "import"
        if not path.startswith("<frozen") and origins.is_users_file(path, module):
            return "user"
        frame = frame.f_back
    return "library"


_recorders: dict[registry.Registry | None, Recorder] = {}
_changing = Lock()


def depend_on_file(path: str) -> None:
    """For a file that mapfold reads on behalf of the user's code."""
    if recorder := _recorders.get(registry.current()):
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


_HANDLERS: dict[str, Any] = {
    "open": _on_open,
    "os.listdir": lambda recorder, path: recorder.path("folder", path or os.curdir),
    "os.scandir": lambda recorder, path: recorder.path("folder", path or os.curdir),
    "os.mkdir": lambda recorder, path, *_: (
        os.path.exists(path) or recorder.path("folder", path, writing=True)
    ),
    "sqlite3.connect": _on_database,
    "subprocess.Popen": _on_program,
    "os.system": lambda recorder, command: _on_program(recorder, None, command, None),
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS and (recorder := _recorders.get(registry.current())):
        _HANDLERS[event](recorder, *arguments)


_Environment: Any = type(os.environ)


class _WatchedEnvironment(_Environment):  # type: ignore[misc]
    """Reading a variable raises no audit event, but every way to do so in Python comes through here."""

    def __getitem__(self, name: str) -> Any:
        value = None
        try:
            return (value := super().__getitem__(name))
        finally:
            if recorder := _recorders.get(registry.current()):
                recorder.variable(name, value)

    def __iter__(self) -> Any:
        if recorder := _recorders.get(registry.current()):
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
    try:
        yield
    finally:
        with _changing:
            del _recorders[job]
            if not _recorders and type(os.environ) is _WatchedEnvironment:
                os.environ.__class__ = _Environment
