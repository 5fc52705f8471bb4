"""Cuts blocks of lines into keys and values, and joins them again, with no Python for each line."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from mapfold.formats.base import BLOCK_SIZE
from mapfold.shuffle.groups import Groups, cut
from mapfold.shuffle.strings import Ints, Strings, offsets_of
from mapfold.tasks.blocks import strings_of

Bytes = NDArray[np.uint8]
_LF, _CR = b"\n\r"


def find_all(data: Bytes, separator: bytes) -> Ints:
    found = np.flatnonzero(data[: max(len(data) - len(separator) + 1, 0)] == separator[0])
    for at in range(1, len(separator)):
        found = found[data.take(found + at) == separator[at]]
    return found


def first_from(marks: Ints, starts: Ints, ends: Ints) -> Ints:
    """The first of the ascending `marks` in each range, or else the range's end."""
    if len(marks) == len(starts) and (marks >= starts).all() and (marks < ends).all():
        return marks
    if not len(marks):
        return ends
    places = marks.searchsorted(starts)
    return np.where(places < len(marks), np.minimum(marks.take(places, mode="clip"), ends), ends)


def nth_from(marks: Ints, starts: Ints, ends: Ints, n: int, width: int) -> Ints:
    """Like `first_from`, for the nth mark that lies `width` or more after the one before it."""
    found = first_from(marks, starts, ends)
    for _ in range(n - 1):
        if (found == ends).all():
            break
        found = first_from(marks, found + width, ends)
    return found


def ranges(data: Bytes, starts: Ints, ends: Ints) -> Strings:
    """A copy of each range. They ascend, and do not overlap."""
    if np.array_equal(starts, ends):
        return Strings(np.zeros(len(starts) + 1, np.int64), np.zeros(0, np.uint8))
    edges = np.empty(2 * len(starts), np.int64)
    edges[0::2], edges[1::2] = starts, ends
    return Strings(edges, data).take(np.arange(0, len(edges), 2))


class Split:
    """Each line of a block, cut at its nth separator. A line that has too few is all key."""

    def __init__(self, lines: bytes, separator: bytes = b"\t", n: int = 1) -> None:
        self._lines, self._separator = lines, separator
        self._data = np.frombuffer(lines, np.uint8)
        self._ends = np.flatnonzero(self._data == _LF)
        self._starts = np.concatenate([[0], self._ends[:-1] + 1])
        marks = find_all(self._data, separator)
        self._cuts = nth_from(marks, self._starts, self._ends, n, len(separator))

    def keys(self) -> Strings:
        return ranges(self._data, self._starts, self._cuts)

    def values(self) -> Strings:
        return ranges(self._data, np.minimum(self._cuts + len(self._separator), self._ends), self._ends)

    def rests(self) -> Strings:
        """What follows each key, with the separator if there is one."""
        return ranges(self._data, self._cuts, self._ends)

    def wholes(self) -> Strings:
        return ranges(self._data, self._starts, self._ends)

    def rejoined(self, separator: bytes) -> bytes:
        """Each key, this separator, and its value."""
        if separator == self._separator and (self._cuts < self._ends).all():
            return self._lines
        return lines_of([self.keys(), separator, self.values()], len(self._ends))


def lines_of(pieces: Sequence[Strings | bytes], count: int) -> bytes:
    return Strings.join([*pieces, b"\n"], count).used().tobytes()


def rows_of(groups: Groups) -> Iterator[tuple[Strings, Strings]]:
    """Raw groups as a key for each value, a small block at a time: a long key may have many values."""
    keys, values = strings_of(groups.keys), strings_of(groups.values)
    weights = offsets_of((keys.lengths() + 8).repeat(groups.sizes()) + values.lengths())
    for start, stop in cut(weights, 4 * BLOCK_SIZE):
        part = groups.slice_values(start, stop)
        keys = strings_of(part.keys)
        if part.starts is not None:
            keys = keys.take(np.arange(len(part)).repeat(part.sizes()))
        yield keys, strings_of(part.values)


def numbered(block: bytes, stored: bytes, offset: int) -> bytes:
    """Each line of `block` after its offset and a tab. `stored` is the same lines as the file has them."""
    data = np.frombuffer(stored, np.uint8)
    breaks = (data[:-1] == _LF) | ((data[:-1] == _CR) & (data[1:] != _LF))
    texts = (np.concatenate([[0], np.flatnonzero(breaks) + 1]) + offset).astype("S20")
    digits = texts.view(np.uint8)
    numbers = Strings(offsets_of(np.strings.str_len(texts)), digits[digits > 0])
    return lines_of([numbers, b"\t", Split(block).wholes()], len(numbers))
