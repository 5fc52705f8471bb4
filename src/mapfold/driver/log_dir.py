"""The folder that the `log_dir` setting names: a log for each run, the oldest removed to make room.

A log is called START-JOB.jsonl, so a listing alone gives the runs in order, and the latest run of a job.
JOB is the name of the job's scratch folder.
"""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO

from mapfold.formats.paths import is_url, pin
from mapfold.settings import MB

LARGEST_LOG = 32 * MB
LARGEST_FOLDER = 256 * MB
MOST_LOGS = 1000

_LOG_NAME = re.compile(r"[0-9]{8}T[0-9]{6}\.[0-9]{6}Z-[0-9a-f]{16}\.jsonl")


class LogDir(ABC):
    """Files with other names are the user's own, and are left alone."""

    def __init__(self, path: str) -> None:
        self.path = path

    def latest(self, job: str) -> str | None:
        """The path of the log of this job's last run."""
        names = [name for name in self._sizes() if name.endswith(f"-{job}.jsonl")]
        return f"{self.path}/{max(names)}" if names else None

    def new_log(self, job: str) -> AbstractContextManager[IO[bytes]]:
        seconds, microseconds = divmod(time.time_ns() // 1000, 10**6)
        start = time.strftime("%Y%m%dT%H%M%S", time.gmtime(seconds))
        return self._create(f"{self.path}/{start}.{microseconds:06}Z-{job}.jsonl")

    def _make_room(self) -> None:
        """For one more log of the largest size."""
        total = LARGEST_LOG
        for count, (name, size) in enumerate(sorted(self._sizes().items(), reverse=True), 1):
            total += size
            if count >= MOST_LOGS or total > LARGEST_FOLDER:
                with suppress(OSError):  # another job got there first
                    self._remove(f"{self.path}/{name}")

    @abstractmethod
    def _sizes(self) -> dict[str, int]:
        """Of each log, by name."""

    @abstractmethod
    def _create(self, path: str) -> AbstractContextManager[IO[bytes]]: ...

    @abstractmethod
    def _remove(self, path: str) -> None: ...


class _LocalLogDir(LogDir):
    def _sizes(self) -> dict[str, int]:
        sizes = {}
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.path) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if _LOG_NAME.fullmatch(entry.name):
                        sizes[entry.name] = entry.stat().st_size
        return sizes

    def _create(self, path: str) -> IO[bytes]:
        os.makedirs(self.path, 0o700, exist_ok=True)
        self._make_room()
        return open(path, "xb", opener=private)

    def _remove(self, path: str) -> None:
        os.remove(path)


class _RemoteLogDir(LogDir):
    """A store cannot be appended to, so a log waits in `scratch` until its job ends."""

    def __init__(self, path: str, scratch: str) -> None:
        from mapfold.formats.store import Store

        super().__init__(path)
        self._store, self._scratch = Store(path), scratch

    def _sizes(self) -> dict[str, int]:
        entries = self._store.children(self.path)
        return {entry.name: entry.file.size for entry in entries if _LOG_NAME.fullmatch(entry.name)}

    @contextmanager
    def _create(self, path: str) -> Iterator[IO[bytes]]:
        from tempfile import TemporaryFile

        with TemporaryFile(dir=self._scratch) as file:
            yield file
            self._make_room()
            file.seek(0)
            self._store.write(path, file)

    def _remove(self, path: str) -> None:
        self._store.remove_file(path)


def open_log_dir(log_dir: str, scratch: str) -> LogDir:
    path = pin(log_dir, "log_dir")
    return _RemoteLogDir(path.rstrip("/"), scratch) if is_url(path) else _LocalLogDir(path)


def private(path: str, flags: int) -> int:
    """An `opener` for `open`: a file that it creates is for its owner alone."""
    return os.open(path, flags, 0o600)
