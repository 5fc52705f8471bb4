"""Mounts that lack calls which a local disk has, as Lustre and FUSE may."""

import errno
import fcntl
import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from outputs import finish, lines, opened, stage

import mapfold as mf
from mapfold.backends import locks
from mapfold.backends.folders import FolderBusy, JobFolder, private_root
from mapfold.driver.commit import local
from mapfold.errors import JobFailed, UsageError


@pytest.fixture(autouse=True, params=[errno.ENOSYS, errno.ENOTSUP])
def bare_mount(request, monkeypatch):
    def missing(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", missing)
    monkeypatch.setattr(local, "_exchange", lambda *_: False)
    for name in ("chmod", "chown", "fsync", "getxattr", "setxattr", "removexattr"):
        monkeypatch.setattr(os, name, missing)


def test_a_private_output_is_replaced_and_nothing_is_left(tmp_path):
    (out := tmp_path / "place/out").mkdir(0o700, parents=True)
    for text in ("old", "new"):
        finish(opened(out, overwrite=True), text)
    assert (lines(out), out.stat().st_mode & 0o777, os.listdir(out.parent)) == (["new"], 0o700, ["out"])


def test_jobs_run(tmp_path):
    job = mf.items("ba").sort()
    job.write(tmp_path / "out", workers=0)
    assert lines(tmp_path / "out") == job.collect(workers=0) == ["a", "b"]


def test_a_second_job_is_kept_out(tmp_path):
    first = opened(tmp_path / "out")
    with pytest.raises(UsageError, match="another job is writing"):
        opened(tmp_path / "out")
    finish(first, "a")
    assert (lines(tmp_path / "out"), os.listdir(tmp_path)) == (["a"], ["out"])


def test_of_many_that_start_together_one_gets_the_scratch_folder(tmp_path):
    def claim(_):
        with suppress(FolderBusy):
            return JobFolder(str(tmp_path), "job")

    with ThreadPoolExecutor(6) as pool:
        [folder] = filter(None, pool.map(claim, range(6)))
    folder.empty()
    assert claim(0) is None
    folder.remove()
    assert os.listdir(private_root(str(tmp_path))) == []


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_job_holds_nothing(tmp_path):
    def die():
        opened(tmp_path / "out")
        os.kill(os.getpid(), signal.SIGKILL)

    (process := multiprocessing.get_context("fork").Process(target=die)).start()
    process.join()
    assert len(list(tmp_path.glob(".out.*/lock-*"))) == 1
    finish(opened(tmp_path / "out"), "a")
    assert os.listdir(tmp_path) == ["out"]


def test_a_job_whose_lease_has_lapsed_leaves_its_rival_alone(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(locks, "LEASE_SECONDS", -1)
        patch.setattr(locks.Lease, "_keep_renewing", lambda _: None)
        sleeper = opened(tmp_path / "out")
    rival = opened(tmp_path / "out")
    staged = stage(rival, "rival", "rival")
    with pytest.raises(JobFailed, match="another has taken over"):
        finish(sleeper, "sleeper")
    sleeper.abandon(keep=False)
    rival.commit([(staged, "part-r-00000")])
    assert lines(tmp_path / "out") == ["rival"]
