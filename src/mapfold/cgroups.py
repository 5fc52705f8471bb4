"""The limits that Linux control groups, v1 or v2, put on this process. A group's ancestors limit it too."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

_USUAL_MOUNT = "/sys/fs/cgroup"


def cpu_quotas() -> Iterator[float]:
    """In cores."""
    for folder in _folders("cpu"):
        v1 = f"{_read(f'{folder}/cpu.cfs_quota_us')} {_read(f'{folder}/cpu.cfs_period_us')}"
        match (_read(f"{folder}/cpu.max") or v1).split():
            case [quota, period] if quota.isdigit():  # else "max" or -1
                yield int(quota) / int(period)


def memory_limits() -> Iterator[int]:
    """In bytes. Past `memory.high` a process is not killed, but it is slowed to a crawl."""
    for folder in _folders("memory"):
        names = "memory.max", "memory.high", "memory.limit_in_bytes"
        limits = [_read(f"{folder}/{name}").strip() for name in names]
        # Only v1 tells of the limits on ancestors that a container cannot see.
        limits += re.findall(r"^hierarchical_memory_limit (\d+)", _read(f"{folder}/memory.stat"), re.M)
        yield from (int(limit) for limit in limits if limit.isdigit())


def _folders(controller: str) -> set[str]:
    """Those of this process's group for the controller, and of the ancestors that are mounted."""
    folders = set()
    for line in _read("/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):  # v2's line names none
            continue
        for root, mount in _mounts(controllers):
            # A container mounts only its own part of the tree. A group outside its namespace starts "/..".
            levels = os.path.relpath(group, root).split("/")
            if ".." not in levels and ".." not in group.split("/"):
                folders |= {os.path.join(mount, *levels[:depth]) for depth in range(len(levels) + 1)}
    return {os.path.normpath(folder) for folder in folders}


def _mounts(controllers: str) -> Iterator[tuple[str, str]]:
    """(group, folder) for each place where a hierarchy may be mounted."""
    yield "/", os.path.join(_USUAL_MOUNT, controllers)  # a sandbox may leave it out of the list of mounts
    for line in _read("/proc/self/mountinfo").splitlines():
        if " - cgroup" in line:
            _, _, _, root, mount, *_, kind, _, options = line.split(" ")
            if set(controllers.split(",")) <= set(options.split(",")) if controllers else kind == "cgroup2":
                yield _unescaped(root), _unescaped(mount)


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)


def _read(path: str) -> str:
    with suppress(OSError), open(path, errors="surrogateescape") as file:
        return file.read()
    return ""
