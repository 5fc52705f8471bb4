"""What the fault tests share. Faults are set off by files, so that the job's code stays the same."""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from mapfold.driver.log_dir import open_log_dir
from mapfold.driver.scratch import output_id
from mapfold.eventlog import LOG_FILE, read_entries
from mapfold.settings import default_log_dir

MAPFOLD = [sys.executable, "-m", "mapfold"]


def first_time(marker):
    """True once, whichever process asks."""
    try:
        os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


def sigkill():
    os.kill(os.getpid(), signal.SIGKILL)


def segfault():
    ctypes.string_at(0)


def exit_0():
    os._exit(0)


def loop_forever():
    while True:
        pass


def stick_in_c():
    re.match("(a+)+b", "a" * 99)


def log_of(output):
    return Path(open_log_dir(default_log_dir(), "").latest(output_id(output)))


def entries(folder, kind=object):
    """The entries of one kind in an output's latest log, or in the journal in a job's scratch folder."""
    path = Path(folder, LOG_FILE)
    with open(path if path.exists() else log_of(folder)) as log:
        return [entry for _, entry in read_entries(log, "the log") if isinstance(entry, kind)]


def parts(output):
    return {path.name: path.read_bytes() for path in sorted(Path(output).glob("part-*"))}


def lines(output):
    return b"".join(parts(output).values()).decode().splitlines()


def exact(counters):
    """The counters that no fault and no setting may change."""
    varying = ("combine_", "spilled_", "shuffle_", "reduce_input_records", "data_local_")
    return {name: count for name, count in counters.items() if not name.startswith(varying)}


def job_folders(scratch):
    return sorted(Path(scratch).glob("mapfold-*/*"))


def run_files(scratch, stage, task="*"):
    return sorted(Path(scratch).glob(f"mapfold-*/*/????????-{stage}-{task}-*.run"))


def spoil(path):
    """Change the first byte, and nothing else that can be seen from outside."""
    status, data = path.stat(), path.read_bytes()
    path.write_bytes(bytes([data[0] ^ 1]) + data[1:])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


def command(*arguments, **options):
    return subprocess.run([*MAPFOLD, *map(str, arguments)], capture_output=True, text=True, **options)


@contextlib.contextmanager
def started(*arguments, **options):
    """A process in a group of its own, which is killed if the test leaves it running."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        list(map(str, arguments)), text=True, process_group=0, **pipes, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
