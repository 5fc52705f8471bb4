"""Stamps each entry with the time, writes it to the job's log, and shows it to whoever is watching."""

import os
from contextlib import suppress
from time import monotonic

from mapfold.eventlog import Entry, write_entry
from mapfold.protocol import Printed, Progressed, Tick
from mapfold.report import Watcher


class Journal:
    """It starts under another name, so that an earlier run's log stands until `take_over`."""

    def __init__(self, path: str, watcher: Watcher) -> None:
        self.path = path
        self._watcher = watcher
        # Each line goes out at once: it is what a killed driver leaves for `resume`.
        self._file = open(f"{path}.new", "w", encoding="ascii", buffering=1)  # noqa: SIM115
        self._start = monotonic()
        self.in_place = False

    def take_over(self) -> None:
        os.rename(self._file.name, self.path)
        self.in_place = True

    def add(self, entry: Entry) -> float:
        at = monotonic() - self._start
        self.write(entry, at)
        self.show(entry, at)
        return at

    def write(self, entry: Entry, at: float | None = None) -> None:
        if not isinstance(entry, Tick | Progressed | Printed):
            write_entry(self._file, monotonic() - self._start if at is None else at, entry)

    def show(self, entry: Entry, at: float | None = None) -> None:
        self._watcher.show(monotonic() - self._start if at is None else at, entry)

    def close(self) -> None:
        with suppress(OSError):  # a full disk has been reported already
            self._file.close()
