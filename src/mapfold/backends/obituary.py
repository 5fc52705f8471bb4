"""Turns a keeper's account of a worker's death into an event."""

import linecache
import marshal
import os
import pickle
import re
import signal
from contextlib import suppress

from mapfold.backends.keeper import DUMP_AND_DIE
from mapfold.backends.launcher import Process
from mapfold.protocol import Place, WorkerLost

_OWN_FILES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "<mapfold>")
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


def bury(worker: str, process: Process) -> WorkerLost:
    """Call it once the lifeline is readable."""
    account = b""
    with suppress(ConnectionError):
        while chunk := process.lifeline.recv(1 << 17):
            account += chunk
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)  # in case the keeper was killed first
    code, note, stack = process.wait(), b"", b""
    with suppress(EOFError, ValueError):
        code, note, stack = marshal.loads(account)
    name = _signal_name(-code) if code < 0 else ""
    reason = f"was killed by {name}" if name else f"exited with status {code}"
    return WorkerLost(worker, reason, _user_frames(stack.decode(errors="replace")), _place(note), name)


def _signal_name(number: int) -> str:
    names = {known.value: known.name for known in signal.Signals} | {DUMP_AND_DIE: "SIGKILL"}
    return names.get(number, f"signal {number}")


def _place(note: bytes) -> Place | None:
    try:
        return Place(*pickle.loads(note))
    except Exception:  # there is none, or the worker died while writing it
        return None


def _user_frames(dump: str) -> str:
    """faulthandler's dump as a traceback would show it, less the frames that lead to the user's code."""
    frames = _FRAME.findall(dump)[::-1]
    own = [index for index, (path, _, _) in enumerate(frames) if path.startswith(_OWN_FILES)]
    lines = []
    for path, line, function in frames[own[0] if own else 0 :]:
        if not path.startswith(_OWN_FILES):
            lines.append(f'  File "{path}", line {line}, in {function}\n')
            if source := linecache.getline(path, int(line)).strip():
                lines.append(f"    {source}\n")
    return "".join(lines)
