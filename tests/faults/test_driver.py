"""The command under signals, with a rival, and with what `mapfold clean` finds afterwards."""

import os
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest
from faults.props import MAPFOLD, command, entries, is_running, job_folders, lines, started, wait_for

import mapfold as mf
from mapfold.driver.job import job_name
from mapfold.eventlog import JobEnded, JobStarted

JOB = """
import os, subprocess, time, mapfold as mf
def mapper(line):
    while line == "3" and os.path.exists("hold"):
        if not os.path.exists("held"):
            subprocess.Popen(["sleep", "60"])
            open("held", "w").close()
        time.sleep(0.01)
    if line == "3" and os.path.exists("fail"):
        raise ValueError("three")
    with open("mapped", "a") as mapped:
        mapped.write(line)
    yield int(line) % 2, int(line)
def reducer(key, values):
    yield key, sum(values)
"""
INPUT, ANSWER = "0\n1\n2\n3\n4\n5\n", ["0\t6", "1\t9"]
FLAGS = ["--split-size", "2", "--workers", "1", "--scratch", "scratch"]
RUN = ["run", "job.py", "in.txt", "-o", "out", *FLAGS]


@pytest.fixture(autouse=True)
def _job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.py").write_text(JOB)
    (tmp_path / "in.txt").write_text(INPUT)


@pytest.fixture
def held(tmp_path):
    """The command, with 3 of its 6 maps done and the fourth waiting."""
    (tmp_path / "hold").touch()
    with started(*MAPFOLD, *RUN) as driver:
        wait_for((tmp_path / "held").exists)
        yield driver


def mapped():
    with open("mapped") as file:
        os.remove("mapped")
        return "".join(sorted(file.read()))


def clean(*arguments):
    done = command("clean", *arguments, "--scratch", "scratch")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def leftovers(tmp_path):
    return [*job_folders(tmp_path / "scratch"), *tmp_path.glob(".out*")]


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_a_signal_leaves_no_process_and_no_output_and_the_job_resumes(number, status, held, tmp_path, out):
    descendants = psutil.Process(held.pid).children(recursive=True)
    assert "sleep" in [process.name() for process in descendants]
    os.killpg(held.pid, number)
    wait_for(lambda: held.poll() is not None and not any(map(is_running, descendants)), 3)
    said = held.communicate()[1]
    assert (held.returncode, out.exists(), mapped()) == (status, False, "012")
    assert "Traceback" not in said
    if number != signal.SIGKILL:
        assert "mapfold: interrupted\nKept 3 finished tasks: " in said
        assert entries(*job_folders(tmp_path / "scratch"), JobEnded)[0].outcome == "interrupted"
    (tmp_path / "hold").unlink()
    resumed = command(
        "run", "job.py", "in.txt", "-o", "out", "--workers", 2, "--scratch", "scratch", "--resume"
    )
    assert "Resuming: 3 of 7 tasks reused." in resumed.stderr
    assert (lines(out), mapped(), leftovers(tmp_path)) == (ANSWER, "345", [])
    assert entries(out, JobStarted)[0].name == "job.py"


@pytest.mark.parametrize(
    ("edit", "maps", "note"),
    [
        (("sum(values)", "0 + sum(values)"), "345", "Resuming: 3 of 7"),
        (("import os", "# A comment moves every line.\nimport os"), "345", "Resuming: 3 of 7"),
        (("% 2", "& 1"), "012345", "Redoing 3 finished tasks of map: the function mapper has changed."),
    ],
    ids=["reducer", "comment", "mapper"],
)
def test_an_edit_after_kill_9(edit, maps, note, held, tmp_path, out):
    descendants = psutil.Process(held.pid).children(recursive=True)
    held.kill()
    held.wait()
    wait_for(lambda: not any(map(is_running, descendants)), 3)
    assert mapped() == "012"
    (tmp_path / "job.py").write_text(JOB.replace(*edit))
    (tmp_path / "hold").unlink()
    assert note in command(*RUN, "--resume").stderr
    assert (lines(out), mapped()) == (ANSWER, maps)


def test_a_running_job_keeps_out_rivals_and_the_cleaner(held, tmp_path, out):
    for rival in ([*RUN, "--resume"], [*RUN, "--overwrite", "--scratch", "other"], ["clean", "./out/"]):
        refused = command(*rival)
        assert (refused.returncode, "another job is writing to" in refused.stderr) == (2, True)
    assert clean().startswith("In use: ")
    (tmp_path / "hold").unlink()
    assert held.wait() == 0
    assert (lines(out), mapped(), leftovers(tmp_path)) == (ANSWER, "012345", [])


@pytest.mark.parametrize("to", [[], ["-o", "out"]], ids=["stdout", "folder"])
def test_standard_input_is_resumed_only_if_it_is_the_same(to, tmp_path, out):
    def run(text):
        return command("run", "job.py", *to, *FLAGS, "--resume", input=text)

    (tmp_path / "fail").touch()
    assert "at: standard input, line 4" in run(INPUT.replace("0", "8")).stderr
    assert mapped() == "128"
    assert run(INPUT).returncode == 1
    assert mapped() == "012"
    (tmp_path / "fail").unlink()
    assert (run(INPUT).stdout.splitlines() or lines(out), mapped()) == (ANSWER, "345")


def failing_write(path, scratch):
    with pytest.raises(mf.JobFailed, match="Kept 1 finished task"):
        mf.items([1, 0]).map(lambda n: 1 / n).write(path, workers=0, scratch=scratch)


def test_clean_removes_one_job_or_all(tmp_path, scratch, out):
    failing_write(out, scratch)
    failing_write(tmp_path / "out2", scratch)
    assert len(leftovers(tmp_path)) == 4
    assert clean("out").endswith(f" KB: {out}\n")
    assert len(leftovers(tmp_path)) == 2
    assert clean().endswith(f", for {out}2\n")
    assert not leftovers(tmp_path)
    assert clean("out") == clean() == f"Nothing to remove in {scratch}\n"


ORPHANS = """
import os, sys, mapfold as mf
from mapfold.driver.scratch import spooled
kept = mf.items(range(5)).materialize(workers=0, scratch="scratch")
with spooled(sys.stdin.buffer, os.path.abspath("scratch")):
    os.kill(os.getpid(), 9)
"""


def test_clean_finds_what_a_killed_driver_left_and_spares_live_data(scratch):
    live = mf.items(range(9)).materialize(scratch=scratch)
    assert subprocess.run([sys.executable, "-c", ORPHANS], input=b"text").returncode == -9
    assert sorted(line.split()[0] for line in clean().splitlines()) == ["In", "Removed", "Removed"]
    assert len(job_folders(scratch)) == 1
    assert live.collect() == list(range(9))


def test_a_job_that_finished_nothing_keeps_nothing(scratch, out, tmp_path):
    job = mf.items([0]).map(lambda n: 1 / n)
    for run in job.collect, partial(job.write, out):
        with pytest.raises(mf.JobFailed) as failure:
            run(scratch=scratch)
        assert ("Kept" in str(failure.value), leftovers(tmp_path)) == (False, [])
    assert entries(out, JobEnded)[0].outcome == "failed"


def test_ctrl_c_in_a_program_that_goes_on(scratch, out, tmp_path):
    driver = os.getpid()

    def interrupting(number):
        if number and os.path.exists("hold"):
            os.kill(driver, signal.SIGINT)
            signal.pause()
        return number

    job = mf.items([0, 1]).map(interrupting)
    (tmp_path / "hold").touch()
    with pytest.raises(KeyboardInterrupt) as interrupt:
        job.write(out, workers=1, scratch=scratch)
    assert interrupt.value.__notes__[0].startswith("Kept 1 finished task")
    (tmp_path / "hold").unlink()
    job.write(out, scratch=scratch, resume=True)
    assert lines(out) == ["0", "1"]


@pytest.mark.parametrize(
    ("argument", "name"),
    [
        ("a/count.py", "count.py"),
        ("a/tool/__main__.py", "tool"),
        ("-c", "job"),
        ("a/ipykernel_launcher.py", "job"),
    ],
)
def test_the_jobs_name(argument, name, monkeypatch):
    monkeypatch.setattr(sys, "argv", [argument])
    assert job_name() == name
