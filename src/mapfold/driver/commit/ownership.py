"""Tells the files that a job left in its output from the user's own, which `overwrite` must not delete."""

import re
from collections import Counter
from collections.abc import Sequence

from mapfold.formats.hidden import PART, SUCCESS

# Besides parts: Hadoop's checksums, what a file browser adds, and the log that mapfold 0.2.0 kept there.
_NOT_THE_USERS = (
    rf"{SUCCESS}|\.({SUCCESS}|{PART.pattern})\.crc|\.DS_Store|\.mapfold/(events\.jsonl|\.DS_Store)?"
)
_NO_PARTS = "none"


def label_for(names: Sequence[str]) -> str:
    """What a job notes on its `_SUCCESS`: its last part's name, which tells what the others are called."""
    return max(names, default=_NO_PARTS)


def _series(part: re.Match[str]) -> tuple[str, int, str]:
    """What the parts of one job have in common. Spark numbers the files of one task c000, c001, ..."""
    return part["prefix"], len(part["number"]), re.sub(r"[-.]c[0-9]{3}\b", "", part["suffix"])


def _last_part(parts: list[re.Match[str]]) -> re.Match[str] | None:
    """For an output with no label, going by names alone."""
    if not parts:
        return None
    [(commonest, _)] = Counter(map(_series, parts)).most_common(1)
    series = [part for part in parts if _series(part) == commonest]
    if series[0]["prefix"] == "part-":  # Streaming and Spark may leave out empty parts
        return series[-1]
    unbroken = [part for number, part in enumerate(series) if int(part["number"]) == number]
    return unbroken[-1] if unbroken else None


def users_own(names: Sequence[str], label: str | None) -> list[str]:
    """Those of an output's names that its job did not make, in order."""
    others = sorted(name for name in names if not re.fullmatch(_NOT_THE_USERS, name))
    parts = list(filter(None, map(PART.fullmatch, others)))
    last = PART.fullmatch(label) if label else _last_part(parts)
    made = {
        part[0]
        for part in parts
        if last and _series(part) == _series(last) and part["number"] <= last["number"]
    }
    return [name for name in others if name not in made]
