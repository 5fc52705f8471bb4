"""The small parent process of each worker.

It runs no user code, so it can act while the worker is stuck in a C call. When the driver asks or dies, it
kills the worker. When the worker ends, it kills what the worker left running, and tells the driver how
it ended. It forks the worker before either has imported anything.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import fcntl
import marshal
import mmap
import os
import sys
import time

NOTE_SIZE = 1 << 15
DUMP_AND_DIE: int = _signal.SIGVTALRM  # the worker answers by writing its stack; it leaves no core file
_STACK_SIZE = 1 << 16
_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    os.setsid()  # not every build of Python can ask `posix_spawn` for this
    channel, lifeline = int(sys.argv[1]), int(sys.argv[2])
    _close_inherited(channel, lifeline)
    note = mmap.mmap(-1, NOTE_SIZE)
    stack_in, stack_out = os.pipe()
    tether_in, tether_out = os.pipe()
    if (worker := os.fork()) == 0:
        for descriptor in (lifeline, stack_in, tether_out):
            os.close(descriptor)
        _die_with_keeper(tether_in)
        import gc

        gc.disable()  # imports make no garbage; `serve` turns it on again
        from mapfold.backends.worker import serve

        serve(channel, note, stack_out)
    try:
        os.close(channel)
        os.close(stack_out)
        _thread.start_new_thread(_await_order, (lifeline, worker))
        _adopt_orphans()
        while (ended := os.wait())[0] != worker:
            pass
        _kill_orphans()
        obituary = (os.waitstatus_to_exitcode(ended[1]), note[:], _read_stack(stack_in))
        with open(lifeline, "wb", closefd=False) as driver:
            driver.write(marshal.dumps(obituary))
    finally:
        os.killpg(0, _signal.SIGKILL)


def _close_inherited(*kept: int) -> None:
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor in kept:
            os.set_inheritable(descriptor, False)
            os.set_blocking(descriptor, True)
        elif descriptor > 2:
            os.closerange(descriptor, descriptor + 1)  # unlike close, it accepts the listing's own


def _die_with_keeper(tether: int) -> None:
    """Have the kernel kill this process group when the keeper's end of the pipe closes."""
    if sys.platform == "linux":
        fcntl.fcntl(tether, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(tether, fcntl.F_SETSIG, _signal.SIGKILL)
        fcntl.fcntl(tether, fcntl.F_SETFL, os.O_ASYNC)


def _await_order(lifeline: int, worker: int) -> None:
    """A byte asks for the worker's stack and death; the end of the stream, for its death alone."""
    try:
        if os.read(lifeline, 1):
            os.kill(worker, DUMP_AND_DIE)
            time.sleep(0.1)
    finally:
        os.kill(worker, _signal.SIGKILL)


def _adopt_orphans() -> None:
    """Become the parent of descendants that lose theirs, even of those that left the process group."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _kill_orphans() -> None:
    """Each one's death hands us its children, until there are none."""
    try:
        while True:
            os.waitpid(-1, os.WNOHANG)
            orphans = [int(name) for name in os.listdir("/proc") if name.isdigit() and _is_child(name)]
            for orphan in orphans:
                os.kill(orphan, _signal.SIGKILL)
            for orphan in orphans:
                os.waitpid(orphan, 0)
    except (ChildProcessError, PermissionError):
        return


def _is_child(pid: str) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb") as status:
            return int(status.read().rpartition(b")")[2].split()[1]) == os.getpid()
    except (OSError, IndexError):
        return False


def _read_stack(stack: int) -> bytes:
    os.set_blocking(stack, False)
    try:
        return os.read(stack, _STACK_SIZE)
    except BlockingIOError:
        return b""
