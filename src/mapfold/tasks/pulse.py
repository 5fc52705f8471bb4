"""A thread that watches an attempt, so that the loops which call user code need not report anything.

It speaks only when the attempt has moved. Stuck code, or code that starves this thread, is therefore silent,
and the scheduler's timeout ends it from outside.
"""

import os
import threading
from collections.abc import Callable
from time import monotonic, process_time
from typing import Self

from mapfold.protocol import Progressed
from mapfold.settings import MB
from mapfold.tasks.activity import Activity
from mapfold.tasks.outlet import Outlet
from mapfold.tasks.site import Site

_LOOK_EVERY = 0.02
_REPORT_EVERY = 0.25


def _resident() -> int:
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            return int(file.read(128).split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:  # not Linux
        return 0


class Pulse:
    def __init__(self, activity: Activity, site: Site, timeout: float | None) -> None:
        self.outlet: Outlet | None = None
        self._activity = activity
        self._report: Callable[[Progressed], None] = site.report
        self._interval = min(_REPORT_EVERY, (timeout or 1) / 5)
        self._swell = min(max(site.memory // 16, 8 * MB), 128 * MB)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="mapfold pulse", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.join()

    def _watch(self) -> None:
        activity = self._activity
        seen: object = None
        reported, worked = monotonic(), process_time()
        drained, baseline = -1, 0
        while not self._stop.wait(_LOOK_EVERY):
            outlet = self.outlet
            # The outlet holds a number of records that suits their size so far. This catches a sudden change.
            if outlet and (activity.in_engine or outlet.count != drained):
                drained, baseline = outlet.count, _resident()
            elif outlet and _resident() > baseline + self._swell:
                outlet.relieve()
                drained = -1
            if monotonic() - reported < self._interval:
                continue
            cursor = activity.cursor
            state = id(cursor.batch), cursor.ordinal(), outlet and outlet.total()
            computing = activity.in_engine and process_time() - worked > self._interval / 20
            if activity.moved or computing or state != seen:
                activity.moved = False
                self._report(Progressed(activity.attempt, activity.fraction, activity.records))
            seen, reported, worked = state, monotonic(), process_time()
