"""A thread that watches an attempt, so that the loops which call user code need not report anything.

It speaks only when the attempt has moved. Stuck code, or code that starves this thread, is therefore silent,
and the scheduler's timeout ends it from outside.
"""

import gc
import math
import sys
import threading
from collections.abc import Callable
from operator import length_hint
from time import monotonic, process_time
from typing import Self

from mapfold.protocol import Progressed
from mapfold.shuffle.budget import Budget
from mapfold.shuffle.heap import MemoryWatch, release_freed_memory
from mapfold.shuffle.views import being_read
from mapfold.tasks.activity import Activity
from mapfold.tasks.loops import GENERATED
from mapfold.tasks.outlet import Outlet
from mapfold.tasks.site import Site

_LOOK_EVERY = 0.02
_REPORT_EVERY = 0.25
_ITERATORS: tuple[type, ...] = (type(iter(())), type(iter([])), reversed)


def _place_in_values(thread: int) -> object:
    """How far a reducer or combiner has read its `values`. Finding their iterators means walking the heap."""
    frame = sys._current_frames().get(thread)
    while frame and not (frame.f_code.co_filename == GENERATED and "values" in frame.f_code.co_varnames):
        frame = frame.f_back
    if not frame or (values := frame.f_locals.get("values")) is None:
        return None
    piece = being_read(values)
    return [length_hint(holder) for holder in gc.get_referrers(piece) if type(holder) in _ITERATORS]


class Pulse:
    def __init__(self, activity: Activity, site: Site, memory: MemoryWatch, timeout: float | None) -> None:
        self.outlet: Outlet | None = None
        self._activity, self._memory = activity, memory
        self._report: Callable[[Progressed], None] = site.report
        self._interval = min(_REPORT_EVERY, (timeout or 1) / 5)
        self._swell = Budget(site.memory).swell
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
        while not self._stop.wait(_LOOK_EVERY):
            self._trim()
            # The outlet samples its records' size. This catches a few huge ones, and cyclic garbage.
            if (outlet := self.outlet) and not activity.in_engine and self._memory.has_grown():
                outlet.relieve()
            if monotonic() - reported < self._interval:
                continue
            cursor = activity.cursor
            state = id(cursor.batch), cursor.ordinal(), outlet and outlet.total()
            computing = activity.in_engine and process_time() - worked > self._interval / 20
            if activity.moved or computing or state != seen or self._reads_values():
                activity.moved, self._looked = False, monotonic()
                self._report(Progressed(activity.attempt, activity.fraction, activity.records))
            seen, reported, worked = state, monotonic(), process_time()

    def _trim(self) -> None:
        """Freed memory is kept for reuse, but gaps in the heap must not take a worker past its share."""
        if self._memory.resident() > max(self._high_water, self._after_release + self._swell):
            release_freed_memory()
            self._after_release = self._memory.resident()

    def _reads_values(self) -> bool:
        if monotonic() - self._looked < self._patience:
            return False
        before, self._place = self._place, _place_in_values(self._attempts_thread)
        self._looked = monotonic()
        return self._place != before
