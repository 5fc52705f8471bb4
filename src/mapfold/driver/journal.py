"""Stamps each entry with the time, and gives it to the journal for `resume`, the log and the watcher."""

import os
from contextlib import suppress
from time import monotonic

from mapfold.driver.report_log import ReportLog
from mapfold.eventlog import Entry, JobEnded, write_entry
from mapfold.protocol import Printed, Progressed, Tick
from mapfold.report import Watcher


class Journal:
    """It starts under another name, so that an earlier run's journal stands until `take_over`."""

    def __init__(self, path: str, watcher: Watcher, log: ReportLog | None) -> None:
        self._path, self._watcher, self._log = path, watcher, log
        # Each line goes out at once: it is what a killed driver leaves for `resume`.
        self._file = open(f"{path}.new", "w", encoding="ascii", buffering=1)  # noqa: SIM115
        self._start = monotonic()
        self.in_place = False

    def take_over(self) -> None:
        os.rename(self._file.name, self._path)
        self.in_place = True

    def add(self, entry: Entry) -> float:
        at = monotonic() - self._start
        if not isinstance(entry, Tick | Progressed | Printed):
            self._write(at, entry)
        self._watcher.show(at, entry)
        return at

    def end(self, ended: JobEnded) -> None:
        at = monotonic() - self._start
        with suppress(OSError):  # a full disk must not change how the job ended
            self._write(at, ended)
        self._watcher.show(at, ended)

    def _write(self, at: float, entry: Entry) -> None:
        if self._log:
            self._log.write(at, entry)
        write_entry(self._file, at, entry)

    def close(self) -> None:
        with suppress(OSError):  # a full disk has been reported already
            self._file.close()
