"""Writes a run's log in `log_dir`: the entries that reports use, up to a limit on its size."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from msgspec.structs import replace

from mapfold.driver.log_dir import LARGEST_LOG, open_log_dir
from mapfold.errors import MapfoldError
from mapfold.eventlog import Bounded, Entry, JobEnded, Noted, Planned, Truncated, line_of
from mapfold.protocol import Accept, Discard, Output, Release, Restored, Succeeded

_ROOM_FOR_THE_END = 256 << 10  # a failure's report is far shorter


class ReportLog:
    """It never fails a job. `trouble` says why the log could not be written, if it could not."""

    def __init__(self, log_dir: str, scratch: str, job: str) -> None:
        self.trouble = ""
        self._file: IO[bytes] | None = None
        self._closing = ExitStack()
        self._size = 0
        self._lists_skips = True
        self._truncated = False
        with self._giving_up_on_error():
            self._file = self._closing.enter_context(open_log_dir(log_dir, scratch).new_log(job))

    def write(self, at: float, entry: Entry) -> None:
        if isinstance(entry, JobEnded):
            self._append(line_of(at, entry))
        elif self._file and not self._truncated and not isinstance(entry, Planned | Bounded | Release):
            line = self._shortened(at, entry)
            self._truncated = self._size + len(line) > LARGEST_LOG - _ROOM_FOR_THE_END
            self._append(line_of(at, Truncated()) if self._truncated else line)

    def close(self) -> None:
        with self._giving_up_on_error():
            self._closing.close()
        self._file = None

    def _shortened(self, at: float, entry: Entry) -> str:
        """Without what only `resume` reads, such as samples of the keys."""
        if isinstance(entry, Succeeded | Discard):  # the winner's output follows, in `Accept`
            return line_of(at, replace(entry, output=Output()))
        if not isinstance(entry, Accept | Restored):
            return line_of(at, entry)
        output = replace(entry.output, samples=(), dependencies=())
        if self._lists_skips:
            line = line_of(at, replace(entry, output=output))
            if not output.skipped or self._size + len(line) < LARGEST_LOG // 2:
                return line
            self._lists_skips = False  # which leaves room for the other tasks, and so for true totals
            self.write(
                at, Noted("From here on, skipped records are counted but not listed: there are too many.")
            )
        return line_of(at, replace(entry, output=replace(output, skipped=())))

    def _append(self, line: str) -> None:
        if self._file:
            with self._giving_up_on_error():
                self._size += self._file.write(line.encode())
                self._file.flush()  # so that a job which is running, or was killed, has a report

    @contextmanager
    def _giving_up_on_error(self) -> Iterator[None]:
        try:
            yield
        except (OSError, MapfoldError) as error:
            self._file, self.trouble = None, self.trouble or str(error)
