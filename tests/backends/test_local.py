"""Worker processes, seen through the events of the local backend."""

import ctypes
import decimal
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mapfold as mf
from mapfold.backends import launcher
from mapfold.backends.local import LocalBackend, workers_that_fit
from mapfold.protocol import Printed, Succeeded, WorkerJoined, WorkerLost
from mapfold.settings import MB


@pytest.fixture
def events(monkeypatch):
    seen, poll = [], LocalBackend.poll

    def recording(self, timeout):
        seen.extend(happened := poll(self, timeout))
        return happened

    monkeypatch.setattr(LocalBackend, "poll", recording)
    return lambda *kinds: [event for event in seen if isinstance(event, kinds)]


def in_worker(function, **settings):
    (result,) = mf.items([0]).map(lambda _: function()).collect(workers=1, **settings)
    return result


def crash():
    ctypes.string_at(0)


@pytest.mark.parametrize(
    ("die", "reason"),
    [
        (crash, "was killed by SIGSEGV"),
        (lambda: os._exit(0), "exited with status 0"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "was killed by SIGKILL"),
        (lambda: (os.kill(os.getppid(), signal.SIGKILL), threading.Event().wait()), "was killed by SIGKILL"),
    ],
    ids=["segfault", "exit", "kill", "keeper"],
)
def test_a_dead_worker_is_reported_and_replaced(die, reason, events):
    assert in_worker(lambda: mf.context().attempt or (print("last words"), die())) == 1
    (lost,) = events(WorkerLost)
    assert lost.reason == reason
    assert [event.text for event in events(Printed)] == ["last words\n"]
    assert len({event.worker for event in events(WorkerJoined)}) == 2


def test_a_crash_comes_with_the_user_s_stack_and_record(events):
    with pytest.raises(mf.JobFailed):
        mf.items("abc").map(lambda letter: letter == "b" and crash()).collect(workers=1, attempts=2)
    lost = events(WorkerLost)[-1]
    assert re.findall(r" in (\S+)", lost.stack) == ["<lambda>", "crash", "string_at"]
    assert (lost.place.position, lost.place.exact) == (1, True)


def test_a_worker_stuck_in_c_is_killed_and_shows_where(events):
    def backtrack():
        return mf.context().attempt or re.match("(a+)+b", "a" * 99)

    assert in_worker(backtrack, timeout=0.5) >= 1
    assert "in backtrack" in events(WorkerLost)[0].stack


def test_all_output_arrives_before_the_attempt_ends(events):
    def shout():
        subprocess.run("head -c 3000000 /dev/zero | tr '\\0' x >/dev/stderr; cat", shell=True, check=True)
        print("é" * 100_000, end="")

    in_worker(shout)
    *printed, ending = events(Printed, Succeeded)
    assert "".join(event.text for event in printed) == "x" * 3_000_000 + "é" * 100_000
    assert max(len(event.text) for event in printed) < 2 * MB
    assert {event.attempt for event in printed} == {ending.attempt}


def test_a_worker_stays_warm_and_follows_the_driver(tmp_path, monkeypatch):
    def observe():
        return os.getpid(), os.getcwd(), sys.path[0], decimal.Decimal(1) / 3, os.environ.get("SPOILT")

    pid = in_worker(
        lambda: (os.environ.update(SPOILT="yes"), os.chdir("/"), sys.stdout.close(), os.getpid())[-1]
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with decimal.localcontext(prec=3):
        assert in_worker(lambda: print() or observe()) == (pid, *observe()[1:])


def test_a_changed_environment_gets_a_new_worker(monkeypatch):
    before = in_worker(os.getpid)
    monkeypatch.setenv("TZ", "XYZ-3")
    pid, zone = in_worker(lambda: (os.getpid(), __import__("time").tzname[0]))
    assert (pid != before, zone) == (True, "XYZ")


def test_hashes_are_the_same_in_every_worker():
    first = in_worker(lambda: hash("a"))
    launcher.trim(0)
    assert in_worker(lambda: hash("a")) == first


def test_a_worker_that_died_while_idle_costs_no_attempt():
    os.kill(in_worker(os.getpid), signal.SIGKILL)
    assert in_worker(lambda: mf.context().attempt) == 0


def test_a_narrow_job_starts_few_workers(events):
    mf.items([0]).map(str).collect(workers=8, memory="4GB")
    assert len(events(WorkerJoined)) == 1


def test_large_side_data_is_loaded_once():
    table = bytearray(20 * MB)
    sizes = mf.items(range(20)).map(lambda n: table.append(n) or len(table))
    assert sizes.collect(workers=1, split_size=1) == [20 * MB + n + 1 for n in range(20)]


@pytest.mark.parametrize("workers", [0, 1])
def test_threads_run_jobs_at_once(workers):
    def total(factor):
        return sum(mf.items(range(20)).map(lambda n: n * factor).collect(workers=workers, split_size=64))

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(total, range(8))) == [190 * factor for factor in range(8)]


def test_a_worker_that_cannot_start_gives_one_error(monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os.write(2, b'broken install'); os._exit(3)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(mf.JobFailed, match="could not start: it exited with status 3\nbroken install"):
        in_worker(int)


@pytest.mark.parametrize(("memory", "workers"), [(4096 * MB, 8), (256 * MB, 2), (150 * MB, 1), (64 << 10, 8)])
def test_workers_fit_the_budget_unless_none_could(memory, workers):
    assert workers_that_fit(8, memory) == workers
