"""Encodes many JSON values in one call, which is several times faster than a call for each."""

from collections.abc import Callable
from typing import Any

import msgspec

_MARK = "\0\1"  # stands between the values, and then becomes the line ending


def json_lines(values: list[Any], encode: Callable[[Any], str]) -> bytes | None:
    """What `encode` gives for each value, a line each. None if a value holds the mark."""
    if type(values[0]) is int and set(map(type, values)) == {int}:
        return msgspec.json.Encoder().encode_lines(values)
    marked = [_MARK] * (2 * len(values) - 1)
    marked[::2] = values
    text, mark = encode(marked)[1:-1], encode(_MARK)
    if text.count(mark) != len(values) - 1:
        return None
    return text.replace(f", {mark}, ", "\n").encode() + b"\n"
