"""What a task's failures mean: try again, skip a record, or give up."""

from typing import Literal

from msgspec import Struct

from mapfold.protocol import Launch, Place, Raised, Skipped

# `excused`: the failure was the price of finding a bad record, and is held against nobody.
Verdict = Literal["excused", "failed", "repeated"]


class History(Struct):
    """Made at a task's first mishap."""

    failures: int = 0
    losses: int = 0  # of its node or its output, which are no fault of the task's
    careful: bool = False
    shunned: set[str] = set()  # nodes to keep it from, while there are others
    skip: tuple[Skipped, ...] = ()
    suspect: int | None = None  # the record that the last attempt died on
    raised: set[tuple[str, Place]] = set()
    out_of_skips: bool = False  # a record would have been skipped, had the limit allowed

    def forget_records(self) -> None:
        """The input has changed, so the same ordinals now mean other records."""
        self.skip, self.suspect, self.raised = (), None, set()

    def judge_exception(self, launch: Launch, raised: Raised, budget: int) -> Verdict:
        place = raised.place
        if raised.cause != "user" or place is None or not place.exact:
            return "failed"
        if _can_skip(place, launch.skip):
            if not _can_skip(place, self.skip):  # a rival got there first
                return "excused"
            if max(len(self.skip), raised.skipped) < budget:
                self.skip += (Skipped(place, raised.error),)
                return "excused"
            self.out_of_skips = True
        if (raised.error, place) in self.raised:
            return "repeated"
        self.raised.add((raised.error, place))
        return "failed"

    def judge_death(self, launch: Launch, error: str, place: Place | None, budget: int) -> Verdict:
        """A record is skipped only after two deaths in a row on it: one could be anybody's doing."""
        self.careful = True
        if place is None or not _can_skip(place, launch.skip):
            return "excused" if len(launch.skip) < budget and not launch.careful else "failed"
        if not _can_skip(place, self.skip):  # a rival got there first
            return "excused"
        if len(self.skip) >= budget:
            self.out_of_skips = True
            return "failed"
        suspect, self.suspect = self.suspect, place.ordinal
        if suspect == place.ordinal:
            self.skip += (Skipped(place, error),)
            self.suspect = None
        return "excused" if suspect in (None, place.ordinal) else "failed"


def _can_skip(place: Place, already: tuple[Skipped, ...]) -> bool:
    known = (skipped.place.ordinal for skipped in already)
    return place.exact and place.ordinal is not None and place.ordinal not in known
