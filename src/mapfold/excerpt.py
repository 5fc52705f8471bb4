"""Shows a user's value in a message, however large or odd it is."""

import reprlib
from typing import Any

_LENGTH = 120
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = _SHORT.maxlong = _LENGTH


def beginning(value: Any) -> str:
    try:
        text = repr(value[: _LENGTH + 1]) if type(value) in (str, bytes) else _SHORT.repr(value)
    except Exception:  # as for an int of more digits than Python will print
        return f"<a {type(value).__name__}>"
    return text if len(text) <= _LENGTH else f"{text[:_LENGTH]}..."
