"""A run's settings, the same as keywords and as flags, checked before any work."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import Struct

from mapfold import cgroups
from mapfold.errors import UsageError

MB = 1 << 20
DRIVER_MEMORY = 48 * MB
SMALLEST_WORKER = 96 * MB  # an idle worker with NumPy and Arrow loaded, and the smallest useful buffers
COMFORTABLE_WORKER = 192 * MB

_SIZE = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})\s*(?:([kmgt])i?)?b?\s*", re.I | re.A)


class Settings(Struct, frozen=True):
    workers: int  # 0: in the calling process. On a cluster: the most to use, or -1 for no limit
    memory: int
    scratch: str
    split_size: int | None = None
    attempts: int = 4
    timeout: float | None = 600.0
    speculate: bool = False
    skip_bad_records: int = 0
    resume: bool = False
    compress_runs: bool = False
    cluster: str | None = None
    setup: Callable[[], object] | None = None  # each worker calls it before its first task
    log_dir: str | None = None  # None: the user has no state folder
    progress: bool | None = None  # None: show it where a person is watching
    ui: bool | int = False  # True picks a free port
    given: frozenset[str] = (
        frozenset()
    )  # the names that the user set; other nodes work out their own defaults


def parse_size(name: str, value: object) -> int:
    """Bytes, from a number or from text such as "4GB". Units are powers of 1024."""
    size = 0
    if isinstance(value, str) and (match := _SIZE.fullmatch(value)):
        size = int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower()))
    elif isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 2**63:
        size = int(value)
    if size < 1:
        raise UsageError(
            f'{name} must be a number of bytes, or a size such as "512MB" or "4GB", not {value!r}'
        )
    return size


def whole_number(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise UsageError(f"{name} must be a whole number of {least} or more, not {value!r}")
    return int(value)


def _seconds(name: str, value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise UsageError(f"{name} must be a number of seconds, or 0 for none, not {value!r}")
    return float(value) if 0 < value < 1e12 else None


def switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be True or False, not {value!r}")
    return value


def _folder(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "://" in str(value):
        raise UsageError(f"{name} must be the path of a local folder, not {value!r}")
    return os.path.abspath(os.path.expanduser(value))


def _folder_or_url(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise UsageError(f"{name} must be the path or URL of a folder, not {value!r}")
    return os.fsdecode(value)


def _address(name: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise UsageError(f'{name} must be the address of a Ray cluster, or "auto", not {value!r}')
    return value


def _port(name: str, value: object) -> bool | int:
    if not isinstance(value, int) or not 0 <= value < 65536:
        raise UsageError(f"{name} must be True, False or a port number, not {value!r}")
    return value


def _function(name: str, value: object) -> object:
    if not callable(value):
        raise UsageError(f"{name} must be a function that takes no arguments, not {value!r}")
    return value


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "workers": whole_number,
    "memory": parse_size,
    "split_size": parse_size,
    "scratch": _folder,
    "attempts": lambda name, value: whole_number(name, value, least=1),
    "timeout": _seconds,
    "speculate": switch,
    "skip_bad_records": whole_number,
    "resume": switch,
    "compress_runs": switch,
    "cluster": _address,
    "setup": _function,
    "log_dir": _folder_or_url,
    "progress": switch,
    "ui": _port,
}


_defaults: dict[str, object] = {}


def _set(settings: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in settings.items() if value is not None}


@contextmanager
def defaults(settings: Mapping[str, object]) -> Iterator[None]:
    """Use these for every job that does not set its own: the command's flags."""
    _defaults.update(_set(settings))
    try:
        yield
    finally:
        _defaults.clear()


def resolve(given: Mapping[str, object]) -> Settings:
    """Check what the user set (`None` means the default) and fill in the rest for this machine."""
    for name in given.keys() - _CHECKS.keys():
        from difflib import get_close_matches

        close = get_close_matches(name, _CHECKS, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"the settings are {', '.join(_CHECKS)}"
        if name in ("reducers", "combiner", "partitioner", "ordered"):
            hint = "it is an option of `reduce`"
        raise UsageError(f"there is no setting {name!r}: {hint}")
    given = _defaults | _set(given)
    values = {name: _CHECKS[name](name, value) for name, value in given.items()}
    values["given"] = frozenset(values)
    if "cluster" in values and values.get("workers") == 0:
        raise UsageError("workers=0 runs in this process, so it cannot be used with a cluster")
    memory = values.setdefault("memory", default_memory())
    values.setdefault("workers", -1 if "cluster" in values else default_workers(memory))
    values.setdefault("scratch", default_scratch())
    values.setdefault("log_dir", default_log_dir())
    values.setdefault("speculate", "cluster" in values)
    return Settings(**values)


def default_workers(memory: int) -> int:
    return max(1, min(usable_cores(), (memory - DRIVER_MEMORY) // COMFORTABLE_WORKER))


def worker_memory(memory: int, workers: int) -> int:
    """One worker's share of a machine's budget."""
    return max(memory - DRIVER_MEMORY, memory // 2) // max(workers, 1)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min([cores, *cgroups.cpu_quotas()]))


def default_memory() -> int:
    """Half of what the machine or its cgroup has: the rest is for the user's objects and the page cache."""
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *cgroups.memory_limits()]) // 2


def default_log_dir() -> str | None:
    """In the user's state folder. As the XDG specification says, a relative path does not count."""
    folders = os.environ.get("XDG_STATE_HOME", ""), os.path.expanduser("~/.local/state")
    return next(
        (os.path.join(folder, "mapfold", "logs") for folder in folders if os.path.isabs(folder)), None
    )


def default_scratch() -> str:
    """The usual temporary folder, unless it is kept in RAM."""
    usual = os.environ.get("TMPDIR") or "/tmp"
    cache = os.path.expanduser("~/.cache")
    on_disk = (path for path in (usual, "/var/tmp", cache) if os.access(path, os.W_OK) and not _in_ram(path))
    return os.path.abspath(next(on_disk, usual))


def _in_ram(path: str) -> bool:
    device = os.stat(path).st_dev
    with suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        wanted = f"{os.major(device)}:{os.minor(device)}"
        return any(line.split()[2] == wanted and re.search(" - (tmpfs|ramfs) ", line) for line in mounts)
    return False
