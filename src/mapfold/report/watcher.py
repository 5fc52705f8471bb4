"""What a person sees of a running job. Most small jobs show nothing, so the rest is imported on demand."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

from mapfold.eventlog import Entry, JobStarted, Noted
from mapfold.protocol import Printed, StageShape
from mapfold.report.wording import task_name, visible
from mapfold.settings import Settings

if TYPE_CHECKING:
    from mapfold.report.live import LivePage
    from mapfold.report.progress import Display
    from mapfold.report.tally import Tally

MOMENT = 0.5  # seconds before progress first shows, and before half a printed line does
_LONGEST_HALF_LINE = 1 << 16


def watch(settings: Settings) -> "Watcher":
    return Watcher(settings)


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def _is_terminal(stream: TextIO | None) -> bool:
    with suppress(AttributeError, ValueError):  # stderr may be absent, closed or a stand-in
        return stream is not None and stream.isatty()
    return False


def _open_display(settings: Settings, stream: TextIO) -> "Display":
    if _in_notebook():
        from mapfold.report.notebook import Notebook

        return Notebook(stream)
    from mapfold.report.progress import Bars, Lines

    # With workers=0, user code shares the terminal, and may be at a debugger's prompt.
    redraws = _is_terminal(stream) and os.environ.get("TERM") != "dumb" and settings.workers != 0
    return Bars(stream) if redraws else Lines(stream)


class _Prints:
    """Turns what workers write, in pieces of any size, into whole lines labelled by task."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.stages: Sequence[StageShape] = ()
        self.half_lines: dict[str, tuple[float, str, str]] = {}  # worker -> since when, label, text
        self._say = say

    def add(self, at: float, printed: Printed) -> None:
        worker, attempt = printed.worker, printed.attempt
        label = task_name(self.stages, attempt.task) if attempt else worker
        if attempt and attempt.number:
            label += f", attempt {attempt.number}"
        since, earlier_label, earlier = self.half_lines.pop(worker, (at, label, ""))
        if earlier_label != label:
            self._write(earlier_label, [earlier])
            earlier = ""
        *lines, rest = (earlier + printed.text).split("\n")
        if len(rest) > _LONGEST_HALF_LINE:
            lines.append(rest)
        elif rest:
            self.half_lines[worker] = (since if earlier and not lines else at, label, rest)
        self._write(label, lines)

    def flush(self, before: float) -> None:
        for worker, (since, label, text) in list(self.half_lines.items()):
            if since < before:
                del self.half_lines[worker]
                self._write(label, [text])

    def _write(self, label: str, lines: list[str]) -> None:
        if lines:
            self._say("\n".join(f"[{label}] " + line.removesuffix("\r") for line in lines))


class Watcher:
    """Give it each entry as it is logged, then close it. A broken stderr never fails a job."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._stream = sys.stderr
        self._prints = _Prints(self.say)
        watched = settings.progress is None and (_is_terminal(self._stream) or _in_notebook())
        self._wanted = self._stream is not None and (settings.progress or watched)
        self._backlog: list[tuple[float, Entry]] = []  # entries since the last draw
        self._next_draw = MOMENT
        self._tally: Tally | None = None
        self._display: Display | None = None
        self._live: LivePage | None = None
        if settings.ui:
            from mapfold.report import live

            self._live = live.LivePage(0 if settings.ui is True else settings.ui)

    def show(self, at: float, entry: Entry) -> None:
        if self._live:
            self._live.add(at, entry)
        if isinstance(entry, Printed):
            self._prints.add(at, entry)
        elif isinstance(entry, JobStarted):
            self._prints.stages = entry.stages
            if self._live:
                self.say(f"Watch the job at {self._live.address}")
        elif isinstance(entry, Noted) and self._settings.progress is not False:
            self.say(entry.text)
        if self._prints.half_lines:
            self._prints.flush(before=at - MOMENT)
        if self._wanted:
            self._backlog.append((at, entry))
            if at >= self._next_draw:
                self._draw(last=False)

    def close(self) -> None:
        self._prints.flush(before=float("inf"))
        if self._wanted and (self._display or self._settings.progress):
            self._draw(last=True)
        self._wanted = False
        if self._live:
            self._live.close()

    def _draw(self, last: bool) -> None:
        from mapfold.report.tally import Tally

        backlog, self._backlog = self._backlog, []
        for at, entry in backlog:
            if self._tally:
                self._tally.add(at, entry)
            elif isinstance(entry, JobStarted):
                self._tally = Tally(entry)
        if self._tally:
            self._display = self._display or _open_display(self._settings, self._stream)
            self._next_draw = self._tally.now + self._display.interval
            with suppress(OSError, ValueError):
                (self._display.finish if last else self._display.draw)(self._tally)

    def say(self, text: str) -> None:
        with suppress(OSError, ValueError):
            if self._display:
                self._display.say(visible(text) + "\n")
            elif self._stream is not None:
                print(visible(text), file=self._stream, flush=True)
