"""Starts worker processes, and keeps idle ones warm between jobs.

The command imports this before anything else, so it uses only modules that are built in or already loaded.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import atexit
import os
import sys

_BOOT = "import sys; sys.path += sys.argv[3:]; from mapfold.backends.keeper import main; main()"
# Libraries start a thread for each core, and the workers would compete for them.
THREAD_LIMITS = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "NUMBA")]
THREAD_LIMITS += ["VECLIB_MAXIMUM_THREADS", "POLARS_MAX_THREADS"]
_SEND_BUFFER = 2 << 20  # a batch of another node's output reaches the worker in one go
DESCRIPTORS_PER_WORKER = 3


def worker_environment(threads: int = 1) -> dict[str, str]:
    """`threads` is how many cores each worker has. Most libraries would follow the user's OMP_NUM_THREADS."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    environment = dict.fromkeys(THREAD_LIMITS, limit if limit.isdigit() else str(threads)) | os.environ
    if not environment.get("PYTHONHASHSEED", "").isdigit():
        environment["PYTHONHASHSEED"] = "0"
    return environment


def _start_conditions(environment: dict[str, str]) -> dict[str, str]:
    """What a process may have read as it started: a warm worker is replaced once this changes."""
    return environment | {"PYTEST_CURRENT_TEST": ""}  # or every test of a user's job would start cold


def _interpreter() -> list[str]:
    flags = ["-P", *["-O"] * sys.flags.optimize, *[f"-W{option}" for option in sys.warnoptions]]
    flags += ["-B"] * sys.dont_write_bytecode + ["-s"] * sys.flags.no_user_site
    return [sys.executable, *flags, f"-Xutf8={sys.flags.utf8_mode}"]


class Process:
    """A worker under its keeper, in a session of their own, where a terminal's Ctrl-C does not reach."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.conditions = _start_conditions(environment)
        self.used = False
        self.inbox = bytearray()  # the start of a message that has not all arrived
        self.channel, their_channel = _socket.socketpair()  # to the worker
        self.lifeline, their_lifeline = _socket.socketpair()  # to the keeper
        self.output, their_output = os.pipe()
        os.set_blocking(self.output, False)
        self.channel.setblocking(False)
        self.channel.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, _SEND_BUFFER)
        self.lifeline.setblocking(True)
        _running.add(self)
        free = max(2, their_channel.fileno(), their_lifeline.fileno(), their_output) + 1
        try:
            self.pid = os.posix_spawn(
                sys.executable,
                [*_interpreter(), "-c", _BOOT, str(free), str(free + 1), *map(str, filter(None, sys.path))],
                environment,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, their_channel.fileno(), free),
                    (os.POSIX_SPAWN_DUP2, their_lifeline.fileno(), free + 1),
                    (os.POSIX_SPAWN_DUP2, their_output, 1),
                    (os.POSIX_SPAWN_DUP2, their_output, 2),
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                ],
                setsigmask=(),
                setsigdef=(_signal.SIGCHLD,),
            )
        except OSError:
            self.disconnect()
            raise
        finally:
            their_channel.close()
            their_lifeline.close()
            os.close(their_output)

    def disconnect(self) -> None:
        """The keeper takes this for the driver's death, and ends the worker."""
        if self in _running:
            _running.remove(self)
            self.lifeline.close()
            self.channel.close()
            os.close(self.output)

    def wait(self) -> int:
        """The keeper's exit code. It is the last to go."""
        try:
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        except ChildProcessError:  # the user's program reaps every child
            return 0


_running: set[Process] = set()
_idle: list[Process] = []


def prestart(threads: int = 1) -> None:
    """Start a worker unless one is waiting, so that its imports overlap with the caller's."""
    if not _idle:
        try:  # noqa: SIM105 (contextlib is slow to import)
            _idle.append(Process(worker_environment(threads)))
        except OSError:
            pass  # the job tries again, and reports it


def acquire(environment: dict[str, str]) -> Process:
    conditions = _start_conditions(environment)
    while process := _take_idle():
        if process.conditions == conditions:
            return process
        stop([process])
    return Process(environment)


def release(process: Process) -> None:
    _idle.append(process)


def trim(count: int) -> None:
    """Keep at most `count` idle workers."""
    while len(_idle) > count and (process := _take_idle()):
        stop([process])


def _take_idle() -> Process | None:
    try:
        return _idle.pop(0)  # one step, so two threads never get the same worker
    except IndexError:
        return None


def stop(processes: list[Process]) -> None:
    """End workers and their descendants, and wait until they are gone."""
    for process in processes:
        process.disconnect()
    for process in processes:
        process.wait()


def _dismiss_all() -> None:
    """A worker may still be letting go of the last job's objects, such as files with unwritten data."""
    finishing = [process for process in _idle if process.used]
    try:
        for process in finishing:
            process.channel.close()
        for process in finishing:
            process.lifeline.settimeout(1)
            process.lifeline.recv(1)
    except OSError:
        pass
    finally:
        stop(_idle)


def _forget_after_fork() -> None:
    _idle.clear()
    for process in list(_running):
        process.disconnect()


os.register_at_fork(after_in_child=_forget_after_fork)
atexit.register(_dismiss_all)
