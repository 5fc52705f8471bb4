"""The state of the driver's process that user code can notice, which a worker takes on for each job."""

import importlib
import os
import sys
import time
from contextlib import suppress
from typing import Any

from msgspec import Struct

from mapfold.backends.launcher import worker_environment
from mapfold.variables import INHERITED

_SET_BY_RAY = ("RAY_", "PYTHONBREAKPOINT")


class Surroundings(Struct, frozen=True):
    folder: str
    path: list[str]
    argv: list[str]
    environment: dict[str, str]
    umask: int
    recursion_limit: int
    loggers: Any = None  # from `log_forwarding.capture`


def capture(threads: int = 1) -> Surroundings:
    """`threads` is how many cores each worker has."""
    os.umask(umask := os.umask(0o077))
    folder, loggers = "/", None
    with suppress(FileNotFoundError):
        folder = os.getcwd()
    if "logging" in sys.modules:
        from mapfold.backends import log_forwarding

        loggers = log_forwarding.capture()
    return Surroundings(
        folder,
        list(sys.path),
        list(sys.argv),
        worker_environment(threads),
        umask,
        sys.getrecursionlimit(),
        loggers,
    )


def variables_set_by_program() -> dict[str, str]:
    """What a cluster's workers get of this environment. The rest is this machine's, or secret."""
    changed = {name: value for name, value in os.environ.items() if INHERITED.get(name) != value}
    return {name: value for name, value in changed.items() if not name.startswith(_SET_BY_RAY)}


def adopt(surroundings: Surroundings) -> None:
    with suppress(OSError):  # another node may lack it
        os.chdir(surroundings.folder)
    sys.path[:] = surroundings.path
    sys.argv[:] = surroundings.argv
    importlib.invalidate_caches()
    if os.environ != surroundings.environment:
        os.environ.clear()
        os.environ.update(surroundings.environment)
    time.tzset()
    os.umask(surroundings.umask)
    sys.setrecursionlimit(surroundings.recursion_limit)
