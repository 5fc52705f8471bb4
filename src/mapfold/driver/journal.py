"""Stamps each entry with the time, writes it to the job's log, and shows it to whoever is watching."""

from contextlib import suppress
from time import monotonic

from mapfold.eventlog import Entry, write_entry
from mapfold.protocol import Printed, Progressed, Tick
from mapfold.report import Watcher


class Journal:
    def __init__(self, path: str, watcher: Watcher) -> None:
        self.path = path
        self._watcher = watcher
        # Each line goes out at once: it is what a killed driver leaves for `resume`.
        self._file = open(path, "w", encoding="ascii", buffering=1)  # noqa: SIM115
        self._start = monotonic()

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
