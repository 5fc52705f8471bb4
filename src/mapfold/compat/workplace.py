"""What a task's program finds around it, as under Hadoop: a working folder, variables, and a reporter."""

import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from time import monotonic

from mapfold.compat.luggage import Item
from mapfold.compat.properties import as_environment
from mapfold.errors import DataError
from mapfold.formats.filesource import Piece
from mapfold.formats.paths import is_url
from mapfold.shipping import load
from mapfold.tasks.blocks import BlockTask

_STATUS_EVERY = 10.0
_MOST_SHOWN = 1 << 20
_TAIL_SIZE, _TAIL_LINES = 1400, 20


def piece_of(task: BlockTask) -> Piece | None:
    return load(task.spec.split)[0] if task.spec.split else None


def task_variables(task: BlockTask, is_map: bool, local_scheme: str) -> dict[str, str]:
    attempt = task.activity.attempt
    job = f"{int(task.job.run, 16)}_{task.step + 1:04}"
    name = f"{job}_{'m' if is_map else 'r'}_{attempt.task.index:06}"
    properties = {
        "mapreduce.job.id": f"job_{job}",
        "mapreduce.task.id": f"task_{name}",
        "mapreduce.task.attempt.id": f"attempt_{name}_{attempt.number}",
        "mapreduce.task.partition": str(attempt.task.index),
        "mapreduce.task.ismap": str(is_map).lower(),
    }
    if piece := piece_of(task):
        path = piece.file.path
        properties["mapreduce.map.input.file"] = path if is_url(path) else local_scheme + path
        properties["mapreduce.map.input.start"] = str(piece.start)
        properties["mapreduce.map.input.length"] = str(piece.size)
    return as_environment(properties)


@contextmanager
def working_folder(task: BlockTask, luggage: tuple[Item, ...]) -> Iterator[str]:
    """A new folder with a link to each shipped file. A node unpacks them once for each run."""
    unpacked = os.path.join(task.site.folder, f"{task.job.run}-files")
    if luggage and not os.path.isdir(unpacked):
        with tempfile.TemporaryDirectory(dir=task.site.folder) as drafts:
            draft, was = os.path.join(drafts, "files"), task.activity.switch(in_engine=True)
            for item in luggage:
                item.unpack(draft)
            task.activity.switch(was)
            with suppress(OSError):  # another worker got there first
                os.rename(draft, unpacked)
    folder = tempfile.mkdtemp(prefix="task-", dir=task.site.folder)
    try:
        for name in os.listdir(unpacked) if luggage else ():
            os.symlink(os.path.join(unpacked, name), os.path.join(folder, name))
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def refusing_side_files(task: BlockTask) -> Iterator[dict[str, str]]:
    """Gives the variables that name Hadoop's folder for extra output files. None is committed here."""
    with tempfile.TemporaryDirectory(prefix="side-", dir=task.site.folder) as folder:
        yield as_environment({"mapreduce.task.output.dir": folder})
        if written := [name for _, _, names in os.walk(folder) for name in names]:
            raise DataError(
                f"the task wrote {min(written)} to mapreduce_task_output_dir, and mapfold would lose it: "
                "put that data in the task's own output, or write it to a folder of yours"
            )


def environment(*layers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for layer in (os.environ, *layers) for name, value in layer.items()}


class Reporter:
    """Takes a program's counters and status out of its stderr. The rest is shown, and its end kept."""

    def __init__(
        self, task: BlockTask, prefix: bytes = b"reporter:", counts: bool = True, label: str = ""
    ) -> None:
        self._task, self._counts, self._label = task, counts, label
        self._stderr = sys.stderr  # an mrjob task gets another while its code runs
        start = b"^" + re.escape(prefix)
        self._counter = re.compile(
            start + rb"counter:[ \t]*([^,\n]*,[^,\n]*),([-+]?[0-9]{1,19})[ \t]*\n", re.M
        )
        self._status = re.compile(start + rb"status:(.*)\n", re.M)
        self._unfinished = self._tail = b""
        self._shown = 0
        self._status_due = 0.0

    def hear(self, data: bytes) -> None:
        """An empty string is the end."""
        self._task.activity.moved = True
        text = (self._unfinished + data).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        cut = text.rfind(b"\n") + 1 if data and len(text) < _MOST_SHOWN else len(text)
        text, self._unfinished = text[:cut], text[cut:]
        if text and not text.endswith(b"\n"):
            text += b"\n"
        for (name, amount), times in Counter(self._counter.findall(text) if self._counts else ()).items():
            self._task.count(self._label + name.decode(errors="replace"), int(amount) * times)
        for status in self._status.findall(text)[-1:]:
            self.set_status(status.decode(errors="replace").strip())
        text = self._status.sub(b"", self._counter.sub(b"", text))
        self._tail = (self._tail + text)[-_TAIL_SIZE:]
        if self._shown < _MOST_SHOWN:
            self._shown += len(text)
            enough = "(no more of this program's stderr is shown)\n" * (self._shown >= _MOST_SHOWN)
            self._stderr.write(text.decode(errors="backslashreplace") + enough)

    def set_status(self, status: str) -> None:
        self._task.activity.moved = True
        if (now := monotonic()) >= self._status_due:
            self._status_due = now + _STATUS_EVERY
            print(f"status: {status}", file=self._stderr)

    def tail(self) -> list[str]:
        return self._tail.decode(errors="replace").splitlines()[-_TAIL_LINES:]
