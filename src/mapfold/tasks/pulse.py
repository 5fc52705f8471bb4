"""A thread that watches an attempt, so that the loops which call user code need not report anything.

It speaks only when the attempt has moved. Stuck code, or code that starves this thread, is therefore silent,
and the scheduler's timeout ends it from outside.
"""

import gc
import math
import os
import sys
import threading
from collections.abc import Callable
from operator import length_hint
from time import monotonic, process_time
from typing import Self

from mapfold.protocol import Progressed
from mapfold.settings import MB
from mapfold.shuffle.heap import release_freed_memory
from mapfold.tasks.activity import Activity
from mapfold.tasks.loops import GENERATED
from mapfold.tasks.outlet import Outlet
from mapfold.tasks.site import Site

_LOOK_EVERY = 0.02
_REPORT_EVERY = 0.25
_ITERATORS: tuple[type, ...] = (type(iter(())), type(iter([])), reversed)


def _resident() -> int:
    """Mapped files do not count."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            _, pages, of_files = file.read(128).split()[:3]
            return (int(pages) - int(of_files)) * os.sysconf("SC_PAGE_SIZE")
    except OSError:  # not Linux
        return 0


def _place_in_values(thread: int) -> object:
    """How far a reducer or combiner has read its `values`. Finding their iterators means walking the heap."""
    frame = sys._current_frames().get(thread)
    while frame and not (frame.f_code.co_filename == GENERATED and "values" in frame.f_code.co_varnames):
        frame = frame.f_back
    if not frame or (values := frame.f_locals.get("values")) is None:
        return None
    piece = getattr(values, "piece_being_read", values)
    return [length_hint(holder) for holder in gc.get_referrers(piece) if type(holder) in _ITERATORS]


class Pulse:
    def __init__(self, activity: Activity, site: Site, timeout: float | None) -> None:
        self.outlet: Outlet | None = None
        self._activity = activity
        self._report: Callable[[Progressed], None] = site.report
        self._interval = min(_REPORT_EVERY, (timeout or 1) / 5)
        self._swell = min(max(site.memory // 16, 8 * MB), 128 * MB)
        self._high_water = site.memory * 3 // 4
        self._after_release = 0
        self._attempts_thread = threading.get_ident()
        self._patience = (timeout or math.inf) / 5  # how long a silence goes before a closer look
        self._looked = 0.0
        self._place: object = None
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
            outlet, resident = self.outlet, self._trimmed_resident()
            # The outlet holds a number of records that suits their size so far. This catches a sudden change.
            if outlet and (activity.in_engine or outlet.count != drained):
                drained, baseline = outlet.count, resident
            elif outlet and resident > baseline + self._swell:
                outlet.relieve()
                drained = -1
            if monotonic() - reported < self._interval:
                continue
            cursor = activity.cursor
            state = id(cursor.batch), cursor.ordinal(), outlet and outlet.total()
            computing = activity.in_engine and process_time() - worked > self._interval / 20
            if activity.moved or computing or state != seen or self._reads_values():
                activity.moved, self._looked = False, monotonic()
                self._report(Progressed(activity.attempt, activity.fraction, activity.records))
            seen, reported, worked = state, monotonic(), process_time()

    def _trimmed_resident(self) -> int:
        """Freed memory is kept for reuse, but gaps in the heap must not take a worker past its share."""
        if (resident := _resident()) > max(self._high_water, self._after_release + self._swell):
            release_freed_memory()
            self._after_release = resident = _resident()
        return resident

    def _reads_values(self) -> bool:
        if monotonic() - self._looked < self._patience:
            return False
        before, self._place = self._place, _place_in_values(self._attempts_thread)
        self._looked = monotonic()
        return self._place != before
