"""Amounts, names and users' text, as people read them."""

from collections.abc import Sequence

from mapfold.formats.paths import input_name
from mapfold.protocol import Place, StageShape, Task

# Control characters, and those that reorder or break a line. Tab and line feed stay.
_CONTROLS = (*range(9), *range(11, 32), *range(127, 160), *range(0x2028, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _CONTROLS}


def visible(text: str) -> str:
    r"""Spell out what a terminal would obey, and lone surrogates: ESC becomes the four characters `\x1b`."""
    return text.translate(_ESCAPES).encode(errors="backslashreplace").decode()


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _scaled(amount: float, base: int, units: Sequence[str]) -> str:
    step = 0
    while amount >= 999.5 and step < len(units) - 1:
        amount /= base
        step += 1
    return f"{amount:.{int(step > 0 and amount < 99.95)}f}{units[step]}"


def roughly(number: float) -> str:
    return _scaled(number, 1000, ("", "k", "M", "G"))


def size(byte_count: float) -> str:
    """In powers of 1024, as settings are."""
    return _scaled(byte_count, 1024, (" B", " KB", " MB", " GB", " TB"))


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.{1 + (seconds < 0.995)}f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def task_name(stages: Sequence[StageShape], task: Task) -> str:
    return f"{stages[task.stage].name} #{task.index}"


def whereabouts(place: Place | None) -> str:
    """The record or key that a failure or a skip was at; empty where it is not known."""
    if place is None:
        return ""
    if place.key is not None:
        return f"key {place.key}"
    near = "" if place.exact else "at or after "
    if place.position is not None:
        spot = f"{near}position {place.position:,}"
    else:
        spot = "" if place.ordinal is None else f"{near}record {place.ordinal:,} of the task"
    return ", ".join(filter(None, [input_name(place.path or ""), spot]))
