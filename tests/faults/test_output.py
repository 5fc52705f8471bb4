"""Whole jobs against an output that is already there: readers see the old one or all of the new."""

import errno
import os
import signal
import subprocess
import sys
import threading

import pytest
from faults.props import job_folders, lines, parts
from outputs import opened

import mapfold as mf
from mapfold.driver.commit import local


def numbers(count, reducers):
    return mf.items(range(count)).sort(reducers=reducers)


def test_a_reader_never_sees_a_failed_or_half_written_output(out):
    numbers(80, reducers=8).write(out)
    old, seen, stop = frozenset(os.listdir(out)), set(), threading.Event()

    def poll():
        while not stop.wait(0.0005):
            seen.add(frozenset(os.listdir(out)))

    (reader := threading.Thread(target=poll)).start()
    try:
        with pytest.raises(mf.JobFailed, match="ZeroDivisionError"):
            numbers(20, reducers=2).map(lambda n: 1 / (n - 19)).write(out, overwrite=True)
        assert (seen, len(lines(out))) == ({old}, 80)
        numbers(20, reducers=2).write(out, overwrite=True)
    finally:
        stop.set()
        reader.join()
    assert seen <= {old, frozenset(os.listdir(out))}
    assert (len(parts(out)), len(lines(out))) == (2, 20)


def test_an_output_that_holds_the_input_is_refused_before_any_change(out, tmp_path):
    numbers(5, reducers=1).write(out)
    (tmp_path / "link").symlink_to(out)
    for source, target in [(out, out), (out / "part-r-00000", out), (out, tmp_path / "link")]:
        with pytest.raises(mf.MapfoldError, match="overlaps the input"):
            mf.text(source).write(target, overwrite=True)
    assert (len(lines(out)), sorted(os.listdir(tmp_path))) == (5, ["link", "out"])


@pytest.mark.parametrize("overwrite", [False, True])
def test_parts_are_kept_when_the_last_rename_fails(out, monkeypatch, overwrite):
    rename, ran = os.rename, out.with_name("ran")

    def failing(path, target):
        if str(path).endswith("/new"):
            raise OSError(errno.EIO, "Input/output error")
        rename(path, target)

    def noted(number):
        ran.touch()
        return number

    job = numbers(30, reducers=3).map(noted)
    if overwrite:
        numbers(5, reducers=1).write(out)
    with monkeypatch.context() as patch, pytest.raises(mf.JobFailed, match="Input/output error"):
        patch.setattr(os, "rename", failing)
        patch.setattr(local, "_exchange", lambda *_: False)
        job.write(out, overwrite=overwrite)
    assert len(lines(out)) == 5 if overwrite else not out.exists()
    ran.unlink()
    job.write(out, overwrite=overwrite, resume=True)
    assert (lines(out), ran.exists()) == ([str(n) for n in range(30)], False)


def test_an_input_that_is_swapped_mid_job_gives_no_output(out, tmp_path):
    path, other = tmp_path / "in.txt", tmp_path / "other.txt"
    for each, line in ((path, "1\n"), (other, "2\n")):
        each.write_text(line * 1000)
        os.utime(each, (1, 1))

    def swap_once(line):
        if other.exists():
            other.rename(path)
        return line

    job = mf.text(path).map(swap_once)
    with pytest.raises(mf.JobFailed, match=r"in\.txt has changed"):
        job.write(out, split_size=500, workers=0)
    assert not out.exists()
    job.write(out, split_size=500, workers=0, resume=True)
    assert lines(out) == ["2"] * 1000


DIES_IN_COMMIT = """
import os, sys, mapfold as mf
def die(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(sys.argv[1]):
        os.kill(os.getpid(), 9)
sys.addaudithook(die)
mf.items(range(30)).sort(reducers=3).write("out", overwrite=True, resume=True, workers=0, scratch="scratch")
"""


def test_a_driver_killed_in_its_commit_is_resumed(out, scratch, tmp_path):
    def run(fatal_name):
        return subprocess.run([sys.executable, "-c", DIES_IN_COMMIT, fatal_name], cwd=tmp_path).returncode

    numbers(5, reducers=1).write(out)
    assert (run("part-r-00001"), len(lines(out))) == (-signal.SIGKILL, 5)
    opened(out, overwrite=True, resume=True).abandon(keep=True)
    assert len(list(tmp_path.glob(".out.*/parts/*"))) == 3
    assert (run("never"), lines(out)) == (0, [str(n) for n in range(30)])
    assert (job_folders(scratch), sorted(os.listdir(tmp_path))) == ([], ["out", "scratch"])
