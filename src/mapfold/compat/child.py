"""Runs lines through another program. One loop serves all three pipes, so none can fill and block it."""

import errno
import fcntl
import os
import selectors
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import IO, cast

from msgspec import Struct

from mapfold.compat import programs
from mapfold.compat.lines import HadoopLines
from mapfold.compat.workplace import Reporter
from mapfold.errors import DataError, MapfoldError
from mapfold.formats.filesource import TO_THE_END
from mapfold.tasks.blocks import BlockTask

_PIPE_SIZE = 1 << 19
_WORTH_WAKING = 1 << 14
_SHELL_WORDS = frozenset({"|", "||", "&&", ">", ">>", "<", "2>&1"})


class ProgramFailed(MapfoldError):
    """It ended badly. Another attempt may work."""


class Program(Struct, frozen=True):
    role: str  # "mapper", for messages
    words: Sequence[str]
    folder: str
    environment: dict[str, str]
    reporter: Reporter
    forgiven: range = range(1)  # the exit statuses that are no failure

    def __str__(self) -> str:
        return programs.describe(self.role, self.words)


def piped(
    program: Program, blocks: Iterable[bytes], task: BlockTask, lines: type[HadoopLines]
) -> Iterator[bytes]:
    """The program's output, in blocks of whole lines. It may end without reading all of its input."""
    # A worker's keeper ends all that the worker has started. With no worker, that falls to this function.
    own_group = task.job.debugging
    with _start(program, own_group) as process, selectors.DefaultSelector() as selector:
        try:
            pipes = _Pipes(process, selector, iter(blocks), program.reporter, task)
            reader = lines(cast(IO[bytes], pipes), f"the output of {program}")
            while block := reader.take(TO_THE_END):
                yield lines.with_lf(block)
            status = pipes.wait(program.forgiven)
        finally:
            process.kill()
            if own_group:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
    if status not in program.forgiven:
        ending = f"exited with status {status}" if status > 0 else f"was killed by {_signal_name(-status)}"
        tail = "".join(f"\n  {line}" for line in program.reporter.tail())
        hint = f": {programs.CRLF}" if status == 127 and _has_crlf(_find(program)) else ""
        if not hint and _SHELL_WORDS.intersection(program.words):
            hint = ": no shell reads the command, so for a pipe or a redirection write sh -c '...'"
        raise ProgramFailed(f"{program} {ending}{hint}" + (tail and f"\nThe end of its stderr:{tail}"))


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def _find(program: Program) -> str:
    name = program.words[0]
    if not (path := programs.find(name, program.folder, program.environment.get("PATH"))):
        raise DataError(f"{program} cannot start: {programs.not_found(name)}")
    return path


def _has_crlf(path: str) -> bool:
    return programs.ends_in_crlf(programs.first_line(path))


def _start(program: Program, own_group: bool) -> "subprocess.Popen[bytes]":
    def launch(*first: str) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [*first, *program.words[1:]],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=program.folder,
            env=program.environment,
            process_group=0 if own_group else None,
        )

    path = _find(program)
    try:
        return launch(path)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a script with no #! line, which Java too hands to the shell
            return launch("/bin/sh", path)
        reasons = {
            errno.ENOENT: programs.CRLF if _has_crlf(path) else programs.NO_INTERPRETER,
            errno.EACCES: programs.NOT_EXECUTABLE,
        }
        if error.errno in reasons:
            raise DataError(f"{program} cannot start: {reasons[error.errno]}") from None
        raise ProgramFailed(f"{program} cannot start: {error.strerror}") from None


class _Pipes:
    """Reads as the program's stdout does. While it waits, it feeds stdin and listens to stderr."""

    def __init__(
        self,
        process: "subprocess.Popen[bytes]",
        selector: selectors.BaseSelector,
        blocks: Iterator[bytes],
        reporter: Reporter,
        task: BlockTask,
    ) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._selector, self._blocks = process, selector, blocks
        self._reporter, self._activity = reporter, task.activity
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._unsent = memoryview(b"")
        self._small_reads = 0
        for pipe in (self._stdin, self._stdout, self._stderr):
            os.set_blocking(pipe.fileno(), False)
            selector.register(pipe, selectors.EVENT_WRITE if pipe is self._stdin else selectors.EVENT_READ)
        if sys.platform == "linux":
            with suppress(OSError):  # a user may have only so many large pipes
                fcntl.fcntl(self._stdin, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
                fcntl.fcntl(self._stdout, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)

    def read(self, size: int) -> bytes:
        while not self._stdout.closed:
            if self._stdout in self._serve(None):
                self._activity.moved = True
                if data := os.read(self._stdout.fileno(), size):
                    self._small_reads = self._small_reads + 1 if len(data) < _WORTH_WAKING else 0
                    if self._small_reads > 1:  # or a program that flushes each line wakes us for each
                        time.sleep(0.002)
                    return data
                self._close(self._stdout)
        return b""

    def wait(self, forgiven: range) -> int:
        """Something that the program left running may hold stderr open, so its end is not waited for."""
        while self._selector.get_map() and self._process.poll() is None:
            self._serve(0.05)
        status = self._process.wait()
        if not self._stdin.closed:
            self._close(self._stdin)
        self._serve(0)
        self._reporter.hear(b"")
        if status in forgiven:
            deque(self._blocks, 0)  # the steps before this one must still run to their end
        return status

    def _serve(self, timeout: float | None) -> list[object]:
        ready: list[object] = [key.fileobj for key, _ in self._selector.select(timeout)]
        if self._stderr in ready:
            if data := os.read(self._stderr.fileno(), 1 << 20):
                self._reporter.hear(data)
            else:
                self._close(self._stderr)
        if self._stdin in ready:
            self._feed()
        return ready

    def _feed(self) -> None:
        if not self._unsent:
            if (block := next(self._blocks, None)) is None:
                return self._close(self._stdin)
            self._unsent = memoryview(block)
        try:
            self._unsent = self._unsent[os.write(self._stdin.fileno(), self._unsent) :]
            self._activity.moved = True
        except BrokenPipeError:
            self._close(self._stdin)
        except BlockingIOError:
            pass
        return None

    def _close(self, pipe: IO[bytes]) -> None:
        self._selector.unregister(pipe)
        pipe.close()
