"""Finds the program that a command names, and says why it cannot start: before the job, or in a task."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress

from mapfold.compat.luggage import Item
from mapfold.errors import UsageError

NOT_EXECUTABLE = "it is not executable, so `chmod +x` it or ship it with the job"
NO_INTERPRETER = "the interpreter on its #! line does not exist"
CRLF = "its #! line ends in CRLF, so save it with Unix line endings"
_HOW_TO_SHIP = "A script must be among the shipped files, and is then known by its base name"
# For each interpreter, what may stand between its name and that of its script.
_BEFORE_SCRIPT = {
    r"(python|pypy)[0-9.]*": ([], ["-u"]),
    r"(ba|da|z)?sh|perl|ruby|node|php|Rscript": ([],),
    r"[gm]?awk|sed": (["-f"],),
}


def describe(role: str, words: Sequence[str]) -> str:
    return f"the {role} `{shlex.join(words):.300}`"


def not_found(name: str) -> str:
    return f"{name} is neither on PATH nor in the task's folder. {_HOW_TO_SHIP}"


def find(name: str, folder: str | None, search_path: str | None) -> str | None:
    """In the working folder first, then on PATH. With no folder, it is taken to be empty."""
    here = os.path.join(folder or "", name)
    is_here = bool(folder or os.path.isabs(name)) and os.path.isfile(here)
    if is_here and ("/" in name or os.access(here, os.X_OK)):
        return here
    if "/" not in name and (found := shutil.which(name, path=search_path)):
        return os.path.abspath(found)
    return here if is_here else None


def first_line(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.readline(1024)
    return b""


def ends_in_crlf(line: bytes) -> bool:
    return line.startswith(b"#!") and line.endswith(b"\r\n")


def check(
    role: str, words: Sequence[str], folder: str | None, shipped: Sequence[Item], search_path: str | None
) -> None:
    """Refuse a command that no task on this machine could start. Tasks run in `folder`, or with `shipped`."""
    reason = _fault_of_program(words[0], folder, shipped, search_path)
    if not reason and (script := _script_of(words)):
        is_here = (folder or os.path.isabs(script)) and os.path.exists(os.path.join(folder or "", script))
        if not (is_here or any(item.provides(script) for item in shipped) or find(script, None, search_path)):
            reason = f"{script} is not in the task's folder. {_HOW_TO_SHIP}"
    if reason:
        raise UsageError(f"{describe(role, words)} cannot start: {reason}")


def _fault_of_program(
    name: str, folder: str | None, shipped: Sequence[Item], search_path: str | None
) -> str | None:
    for item in shipped:  # all that is shipped becomes executable
        if item.name == os.path.normpath(name) and not item.is_archive:
            return _fault_of_interpreter(item.first_line(), search_path)
        if "/" in name and item.provides(name):
            return None
    if not (path := find(name, folder, search_path)):
        return not_found(name)
    if not os.access(path, os.X_OK):
        return NOT_EXECUTABLE
    return _fault_of_interpreter(first_line(path), search_path)


def _fault_of_interpreter(line: bytes, search_path: str | None) -> str | None:
    """A relative path, here or on PATH, may lead into a shipped archive: that is left to the task."""
    words = re.findall(r"[^ \t\n]+", os.fsdecode(line[2:]))  # as for the kernel, CR is part of a word
    if not line.startswith(b"#!") or not words or not os.path.isabs(words[0]):
        return None
    exists = os.path.isfile(words[0])
    is_plain_env = len(words) == 2 and os.path.basename(words[0]) == "env" and not words[1].startswith("-")
    if exists and is_plain_env and all(map(os.path.isabs, (search_path or os.defpath).split(os.pathsep))):
        exists = "/" in words[1] or bool(shutil.which(words[1], path=search_path))
    return None if exists else CRLF if ends_in_crlf(line) else NO_INTERPRETER


def _script_of(words: Sequence[str]) -> str | None:
    """The script in a command such as `python3 reducer.py`."""
    for interpreter, choices in _BEFORE_SCRIPT.items():
        for options in choices if re.fullmatch(interpreter, os.path.basename(words[0])) else ():
            at = 1 + len(options)
            if len(words) > at and list(words[1:at]) == options and not words[at].startswith(("-", "+")):
                return words[at]
    return None
