"""Records the files and environment variables that user code reads, so that no stale work is reused."""

import os
import re
import sys
from collections.abc import Mapping
from hashlib import blake2b
from types import FrameType
from typing import Any, Literal

from mapfold.backends.launcher import THREAD_LIMITS
from mapfold.protocol import Dependency
from mapfold.shipping import origins

ALL_VARIABLES = "="  # no variable can have this name: it stands for the list of them
_NOT_DATA = re.compile(r"/proc/|/sys/|/dev/(?!shm/)")
# mapfold's modules that call the user's functions, which may be a library's, such as `Path.read_text`.
_CALL_THE_USER = {"mapfold.tasks.loops", "mapfold.shuffle.values"}
_CALL_THE_USER |= {"mapfold.shipping.per_worker", "mapfold.shipping.versions"}
_SHOW_SOURCE = ("inspect", "traceback", "warnings")  # a job does not depend on its own comments
_HOOKS = "mapfold.backends.read_hooks"
_PATH_MODULES = ("genericpath", "glob", "pathlib", "posixpath")


def digest(value: object) -> str:
    """The journal must not hold the values of variables, which may be secret."""
    return blake2b(repr(value).encode(errors="backslashreplace"), digest_size=16).hexdigest()


def state_of_file(path: str) -> str:
    """The time of the last change counts too: `cp -p` and `rsync` set that of modification."""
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


def state_of_entry(path: str) -> str:
    """What a test such as `exists` can tell. A folder's times change with all that is put in it."""
    target = os.readlink(path) if os.path.islink(path) else ""
    return digest((target, "folder" if os.path.isdir(path) else state_of_file(path)))


STATE_OF_PATH = {"file": state_of_file, "folder": state_of_folder, "entry": state_of_entry}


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
        try:
            path = os.path.abspath(name)
        except OSError:  # the working folder has been deleted
            return
        if writing:
            self._written.add(path)
        if path in self._written or path.startswith(self._scratch) or _NOT_DATA.match(path):
            return
        if asker == "import":
            if kind == "folder":
                return
            name = path = _source_of(path)
        if os.path.isabs(name) or os.getcwd() != self._folder:  # else a rerun may start elsewhere
            name = path
        if (kind, name) not in self._seen and origins.is_users_file(os.path.dirname(path) + os.sep, ""):
            self.add(kind, name, STATE_OF_PATH[kind](path))


def _source_of(path: str) -> str:
    folder, name = os.path.split(path)
    cached = os.path.basename(folder) == "__pycache__"
    return os.path.join(os.path.dirname(folder), f"{name.partition('.')[0]}.py") if cached else path


def _asker() -> Literal["user", "mapfold", "import", "library"]:
    """On whose behalf this thread is reading. It is "library" in a thread that a library has started."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_globals.get("__name__") == _HOOKS:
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


def is_asked_directly(frame: FrameType | None) -> bool:
    """Whether the user's own code is testing a path. Libraries test many, for reasons of their own."""
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _PATH_MODULES:
        frame = frame.f_back
    return bool(frame and is_users_frame(frame))


def is_users_frame(frame: FrameType) -> bool:
    module, path = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
    return module in _CALL_THE_USER or (
        not path.startswith("<frozen") and origins.is_users_file(path, module)
    )
