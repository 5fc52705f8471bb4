"""The state of the driver's process that user code can notice, which a worker takes on for each job."""

import _locale
import decimal
import importlib
import os
import sys
from contextlib import suppress

from msgspec import Struct

from mapfold.backends.launcher import worker_environment

_SET_BY_RAY = ("RAY_", "PYTHONBREAKPOINT")


class Surroundings(Struct, frozen=True):
    folder: str
    path: list[str]
    argv: list[str]
    environment: dict[str, str]
    umask: int
    locale: str
    recursion_limit: int
    int_digits: int
    decimals: decimal.Context


def capture() -> Surroundings:
    os.umask(umask := os.umask(0o077))
    folder = "/"
    with suppress(FileNotFoundError):
        folder = os.getcwd()
    return Surroundings(
        folder,
        list(sys.path),
        list(sys.argv),
        worker_environment(),
        umask,
        _locale.setlocale(_locale.LC_ALL),
        sys.getrecursionlimit(),
        sys.get_int_max_str_digits(),
        decimal.getcontext(),
    )


def variables_set_by_program() -> dict[str, str]:
    """What a cluster's workers get of this environment. The rest is this machine's, or secret."""
    try:
        with open("/proc/self/environ", "rb") as file:
            inherited = set(os.fsdecode(file.read()).split("\0"))
    except OSError:  # not Linux
        return {}
    changed = {name: value for name, value in os.environ.items() if f"{name}={value}" not in inherited}
    return {name: value for name, value in changed.items() if not name.startswith(_SET_BY_RAY)}


def adopt(surroundings: Surroundings) -> None:
    # Another node may have neither the folder nor the locale.
    with suppress(OSError):
        os.chdir(surroundings.folder)
    with suppress(_locale.Error):  # type: ignore[attr-defined]
        _locale.setlocale(_locale.LC_ALL, surroundings.locale)
    sys.path[:] = surroundings.path
    sys.argv[:] = surroundings.argv
    importlib.invalidate_caches()
    if os.environ != surroundings.environment:
        os.environ.clear()
        os.environ.update(surroundings.environment)
    os.umask(surroundings.umask)
    sys.setrecursionlimit(surroundings.recursion_limit)
    sys.set_int_max_str_digits(surroundings.int_digits)
    decimal.setcontext(surroundings.decimals)
