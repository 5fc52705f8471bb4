"""A power cut cannot be staged, so these check the order of the calls that guard against one."""

import errno
import os

import pytest
from outputs import finish, lines, opened

import mapfold as mf
from mapfold.driver.commit import local
from mapfold.errors import JobFailed
from mapfold.formats import durable
from mapfold.formats.sinks import open_part


@pytest.fixture
def calls(monkeypatch):
    """("sync", inode, size or names), ("move", target) and ("delete", inode), as they happen."""
    seen = []

    def spy(owner, name, describe):
        real = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *args, **kw: seen.append(describe(*args)) or real(*args, **kw)
        )

    spy(os, "fsync", lambda descriptor: ("sync", *state(descriptor)))
    spy(os, "rename", lambda _, target: ("move", str(target)))
    spy(local, "_exchange", lambda _, target: ("move", str(target)))
    spy(os, "unlink", lambda path: ("delete", os.path.lexists(path) and os.lstat(path).st_ino))
    return seen


def state(path):
    status = os.stat(path)
    return status.st_ino, sorted(os.listdir(path)) if os.path.isdir(path) else status.st_size


@pytest.mark.parametrize("swaps", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"compression": "gzip"}, {"format": "parquet", "schema": {"n": int}}]
)
def test_the_new_output_is_on_the_disk_before_the_old_goes(tmp_path, calls, monkeypatch, swaps, options):
    finish(opened(out := tmp_path / "place/out"), "old")
    old = (out / "part-r-00000").stat().st_ino
    if not swaps:
        monkeypatch.setattr(local, "_exchange", lambda *_: False)
    calls.clear()
    mf.items([(1,), (2,), (3,)]).sort(reducers=2).write(out, overwrite=True, workers=0, **options)
    published, deleted = calls.index(("move", str(out))), calls.index(("delete", old))
    assert len(os.listdir(out)) == 3
    for path in (out, *out.iterdir()):
        assert ("sync", *state(path)) in calls[:published]
    assert ("sync", out.parent.stat().st_ino) in [call[:2] for call in calls[published:deleted]]


def test_new_folders_above_the_output_are_synced(tmp_path, calls):
    finish(opened(out := tmp_path / "a/b/out"), "new")
    assert all(("sync", *state(folder)) in calls for folder in (tmp_path, tmp_path / "a"))
    after = calls[calls.index(("move", str(out))) :]
    assert ("sync", out.parent.stat().st_ino) in [call[:2] for call in after]


def test_write_back_starts_while_a_part_grows(tmp_path, calls, monkeypatch):
    start = durable._sync_file_range()
    monkeypatch.setattr(durable, "_sync_file_range", lambda: lambda *args: calls.append(start(*args)))
    with open_part(str(tmp_path / "part"), None) as file:
        for _ in range(3):
            file.write(bytes(durable.WRITE_BACK_EVERY))
        file.close()  # as a sink may
    assert calls == [0, 0, 0, ("sync", *state(tmp_path / "part"))]


def test_a_sync_that_fails_keeps_the_old_output(tmp_path, monkeypatch):
    def failing(_):
        raise OSError(errno.EIO, "Input/output error")

    finish(opened(out := tmp_path / "out"), "old")
    monkeypatch.setattr(os, "fsync", failing)
    with pytest.raises(JobFailed, match="Input/output error"):
        mf.items(["new"]).write(out, overwrite=True, workers=0, attempts=1)
    assert lines(out) == ["old"]
