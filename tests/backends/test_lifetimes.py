"""No process outlives its driver, whatever happens to the driver."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

STUCK = """
import os, re, subprocess, time, mapfold as mf
def mapper(_):
    subprocess.Popen("sleep 60 & sleep 60", shell=True)
    subprocess.run("sleep 60 &", shell=True, start_new_session=True)
    open("started", "w").close()
    re.match("(a+)+b", "a" * 99)
mf.items([0]).map(str).collect(workers=1)
if os.fork() == 0:  # a child of the user's, which has a copy of every descriptor
    os.setsid(); os.closerange(0, 3); open("child", "w").write(str(os.getpid())); time.sleep(60); os._exit(0)
mf.items([0]).map(mapper).collect(workers=1, scratch=".")
"""


def running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name
)
def test_all_descendants_end_with_the_driver(number, tmp_path):
    driver = psutil.Popen(
        [sys.executable, "-c", STUCK], cwd=tmp_path, stderr=subprocess.PIPE, process_group=0
    )
    try:
        wait_for(lambda: (tmp_path / "started").exists() and (tmp_path / "child").read_text(), 30)
        users_child = psutil.Process(int((tmp_path / "child").read_text()))
        descendants = [child for child in driver.children(recursive=True) if child != users_child]
    finally:
        os.killpg(driver.pid, number)  # to the whole group, as a terminal does
    try:
        assert len(descendants) >= 5
        wait_for(lambda: not any(map(running, [driver, *descendants])), 3)
        assert driver.communicate()[1].count(b"KeyboardInterrupt") == (number == signal.SIGINT)
    finally:
        users_child.kill()


def run(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert not done.stderr
    return done.stdout


def test_a_forked_child_gets_workers_of_its_own_and_spares_its_parent_s():
    script = """if True:
        import os, sys, mapfold as mf
        worker = lambda: mf.items([0]).map(lambda _: os.getpid()).collect(workers=1)[0]
        first = worker()
        if os.fork() == 0:
            sys.exit(worker() == first)
        print(os.wait()[1], worker() == first, first)
    """
    status, same, pid = run(script).split()
    assert (status, same, psutil.pid_exists(int(pid))) == ("0", "True", False)


def test_many_workers_asked_for_with_few_descriptors():
    script = """if True:
        import resource, mapfold as mf
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        print(sum(mf.items(range(40)).collect(workers=40, memory="64GB", split_size=1)))
    """
    assert run(script) == "780\n"


def test_a_worker_closes_the_job_s_files_before_the_program_ends(tmp_path):
    script = f"""if True:
        import time, mapfold as mf
        class Log:
            def __del__(self):
                time.sleep(0.2)
                open({str(tmp_path / "closed")!r}, "w").close()
        log = mf.per_worker(Log)
        mf.items([0]).map(lambda _: bool(log())).collect(workers=1)
    """
    run(script)
    assert (tmp_path / "closed").exists()
