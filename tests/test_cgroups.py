"""Default workers and memory follow the cgroup, however a host or a container lays it out."""

import os

import pytest

from mapfold import cgroups, settings

GB = 1 << 30
UNLIMITED = "9223372036854771712"
ROOT = "/sys/fs/cgroup"


def v1(folder, quota, limit):
    cpu, memory = (folder.format(name) for name in ("cpu,cpuacct", "memory"))
    return {
        f"{cpu}/cpu.cfs_quota_us": quota,
        f"{cpu}/cpu.cfs_period_us": 100_000,
        f"{memory}/memory.limit_in_bytes": limit,
    }


def in_v1(group, mounted="/", at=ROOT):
    names = "cpu,cpuacct", "memory", "cpuset"
    mounts = (f"1 0 0:1 {mounted} {at}/{name} ro shared:1 - cgroup cgroup rw,{name}" for name in names)
    return {
        "/proc/self/cgroup": "\n".join([*(f"1:{name}:{group}" for name in names), "0::/"]),
        "/proc/self/mountinfo": "\n".join(mounts),
    }


def v2(folder, quota, limit):
    return {f"{folder}/cpu.max": f"{quota} 100000", f"{folder}/memory.max": limit}


def in_v2(group, mounted="/", at=ROOT):
    mount = f"1 0 0:1 {mounted} {at} rw - cgroup2 cgroup2 rw,nsdelegate"
    return {"/proc/self/cgroup": f"0::{group}", "/proc/self/mountinfo": mount}


LIMITED = {
    "v1 on a host": in_v1("/jobs/7") | v1(ROOT + "/{}/jobs/7", 200_000, GB),
    "v1, on an ancestor": in_v1("/a/b")
    | v1(ROOT + "/{}/a", 150_000, GB)
    | v1(ROOT + "/{}/a/b", -1, UNLIMITED),
    "v1 in a container": in_v1("/docker/c", "/docker/c") | v1(ROOT + "/{}", 200_000, GB),
    "v1, nested in a container": in_v1("/docker/c/inner", "/docker/c")
    | v1(ROOT + "/{}", 800_000, 4 * GB)
    | v1(ROOT + "/{}/inner", 200_000, GB),
    "v1, on a hidden ancestor": in_v1("/task/c", "/task/c")
    | v1(ROOT + "/{}", 200_000, UNLIMITED)
    | {f"{ROOT}/memory/memory.stat": f"cache 5\nhierarchical_memory_limit {GB}\nhierarchical_memsw_limit 9"},
    "v1, mounted elsewhere": in_v1("/j", at="/cgroup") | v1("/cgroup/{}/j", 200_000, GB),
    "v1, with no list of mounts": {"/proc/self/cgroup": "2:cpu,cpuacct:/c\n1:memory:/c"}
    | v1(ROOT + "/{}", 200_000, GB),
    "v2 in a namespace": in_v2("/") | v2(ROOT, 200_000, GB),
    "v2, on an ancestor": in_v2("/a/b:c") | v2(f"{ROOT}/a", 200_000, GB) | v2(f"{ROOT}/a/b:c", "max", "max"),
    "v2, with an escaped name": in_v2(r"/a\x2db/c", r"/a\134x2db") | v2(f"{ROOT}/c", 200_000, GB),
    "v2, throttled": in_v2("/") | v2(ROOT, 200_000, 4 * GB) | {f"{ROOT}/memory.high": GB},
}
UNLIMITED_LAYOUTS = {
    "not Linux": {},
    "v1": in_v1("/a") | v1(ROOT + "/{}/a", -1, UNLIMITED),
    "v2": in_v2("/a") | v2(f"{ROOT}/a", "max", "max"),
    "a sibling's limit": in_v2("/a") | v2(f"{ROOT}/b", 200_000, GB),
    "outside the namespace": in_v2("/../a") | v2(ROOT, 200_000, GB),
}


def defaults_with(files, monkeypatch):
    """On a machine of 64 cores and 64 GB."""
    monkeypatch.setattr(cgroups, "_read", lambda path: f"{files[path]}\n" if path in files else "")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 64 * GB // 4096}.get)
    return settings.usable_cores(), settings.resolve({}).memory


@pytest.mark.parametrize("layout", LIMITED)
def test_a_limit_is_found(layout, monkeypatch):
    assert defaults_with(LIMITED[layout], monkeypatch) == (2, GB // 2)


@pytest.mark.parametrize("layout", UNLIMITED_LAYOUTS)
def test_no_limit_is_made_up(layout, monkeypatch):
    assert defaults_with(UNLIMITED_LAYOUTS[layout], monkeypatch) == (64, 32 * GB)
