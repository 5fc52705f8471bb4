"""A bar for each phase, drawn to suit a terminal, a plain stream or a notebook."""

import os
from abc import ABC, abstractmethod
from typing import TextIO

from mapfold.report import summary
from mapfold.report.tally import Phase, Tally
from mapfold.report.wording import duration, roughly, visible


def status(phase: Phase, tally: Tally) -> str:
    """What follows a phase's bar: tasks, rate and time."""
    now = tally.now
    parts = [f"{len(phase.outputs):,}/{phase.shape.tasks:,} tasks"]
    if rate := phase.rate(now):
        parts.append(f"{roughly(rate)} records/s")
    if phase.done and phase.began is not None:
        parts.append(f"took {duration(phase.seconds(now))}")
    elif phase.done:
        parts.append("reused" if phase.restored else "empty")
    elif tally.ended:
        parts.append("stopped")
    elif phase.began is None:
        parts.append("waiting")
    elif (left := phase.seconds_left(now)) is not None:
        parts.append(f"{duration(left)} left")
    return ", ".join(parts)


def percent(phase: Phase) -> str:
    return f"{int(phase.fraction() * 100):3}%"


class Display(ABC):
    interval: float  # seconds between draws

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    @abstractmethod
    def draw(self, tally: Tally) -> None:
        """Show how far each phase is."""

    def say(self, lines: str) -> None:
        """Write whole lines that stay."""
        self.stream.write(lines)
        self.stream.flush()

    def finish(self, tally: Tally) -> None:
        """Leave the last word. The driver reports a failure itself."""
        if tally.ended and tally.ended.outcome == "succeeded":
            facts = (
                f"  {label:9}{text}".replace("\n", "\n" + " " * 11) for label, text in summary.facts(tally)
            )
            self.say(visible("\n".join([summary.headline(tally), *facts])) + "\n")


class Lines(Display):
    """For a file or a pipe: a line for each phase that moves, more seldom as the job goes on."""

    interval = 1.0

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self._due = 0.0
        self._finished: set[Phase] = set()

    def draw(self, tally: Tally) -> None:
        due = tally.now >= self._due
        if due:
            self._due = tally.now + min(max(2.0, tally.now / 4), 60.0)
        for phase in tally.phases:
            if (phase not in self._finished) if phase.done else (due and phase.began is not None):
                self.say(f"{visible(phase.shape.name)} {percent(phase)}  {status(phase, tally)}\n")
        self._finished = {phase for phase in tally.phases if phase.done}

    def finish(self, tally: Tally) -> None:
        if self._due:  # a job too short for any progress line gets the summary alone
            self.draw(tally)
        super().finish(tally)


class Bars(Display):
    """For a terminal. The cursor rests above the bars, so that a redraw never erases what others write."""

    interval = 0.2
    _ERASE_BELOW = "\r\x1b[J"

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self._frame = ""
        self._colour = not os.environ.get("NO_COLOR")

    def draw(self, tally: Tally) -> None:
        rows = self._rows(tally)
        self._frame = "".join(rows) + f"\x1b[{len(rows)}A"
        self.say("")

    def say(self, lines: str) -> None:
        super().say(self._ERASE_BELOW + lines + self._frame if self._frame else lines)

    def finish(self, tally: Tally) -> None:
        if self._frame:
            self._frame = ""
            self.say(self._ERASE_BELOW + "".join(self._rows(tally)))
        super().finish(tally)

    def _rows(self, tally: Tally) -> list[str]:
        columns, lines = os.get_terminal_size(self.stream.fileno())
        columns, room = (columns or 80) - 1, max((lines or 24) - 2, 1)
        unfinished = next((i for i, phase in enumerate(tally.phases) if not phase.done), len(tally.phases))
        first = max(0, min(unfinished, len(tally.phases) - room))
        name_width = max(len(phase.shape.name) for phase in tally.phases)
        bar_width = max(5, min(40, columns - name_width - 57))
        rows = []
        for phase in tally.phases[first : first + room]:
            filled = int(phase.fraction() * bar_width)
            bar = "━" * filled + "─" * (bar_width - filled)
            row = f"{phase.shape.name:{name_width}} {bar} {percent(phase)}  {status(phase, tally)}"
            if self._colour:
                painted = f"\x1b[{32 if phase.done else 36}m{bar[:filled]}\x1b[0;2m{bar[filled:]}\x1b[0m"
                rows.append(row[:columns].replace(bar, painted) + "\n")
            else:
                rows.append(row[:columns] + "\n")
        return rows
