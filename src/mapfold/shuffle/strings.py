"""Many byte strings in one buffer: the layout of key forms, and of str and bytes columns."""

from collections.abc import Sequence
from itertools import pairwise, repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[Any]

# Up to this many strings Python does the work, so that a tiny job never waits for Arrow to load.
FEW = 256
_LARGE = 4096

_FIRST_BYTES = np.array([(1 << 64) - (1 << (64 - 8 * count)) for count in range(9)], np.uint64)


def offsets_of(lengths: Ints) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:], dtype=np.int64)
    return offsets


def narrowed(numbers: Ints) -> Ints:
    """The same integers in the smallest signed type that holds them."""
    largest = max(int(numbers.max(initial=0)), -int(numbers.min(initial=0)) - 1)
    for size in (1, 2, 4):
        if largest < 1 << (8 * size - 1):
            return numbers.astype(f"i{size}", copy=False)
    return numbers


class Strings:
    """String `i` is `data[offsets[i]:offsets[i + 1]]`. A slice shares `data`, so offsets need not start at
    0."""

    __slots__ = ("data", "offsets")

    def __init__(self, offsets: Ints, data: NDArray[np.uint8]) -> None:
        self.offsets = offsets
        self.data = data

    @classmethod
    def of(cls, items: Sequence[bytes | bytearray | memoryview], lead: bytes = b"") -> Self:
        """Each item, after the byte `lead`."""
        lengths = np.fromiter(map(len, items), np.int64, len(items)) + len(lead)
        return cls(offsets_of(lengths), np.frombuffer(lead.join([b"", *items]), np.uint8))

    @classmethod
    def of_rows(cls, rows: NDArray[Any]) -> Self:
        """The bytes of each row of a contiguous array."""
        data = rows.reshape(-1).view(np.uint8)
        return cls(np.arange(len(rows) + 1) * (len(data) // max(len(rows), 1)), data)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> bytes:
        return self.data[self.offsets[row] : self.offsets[row + 1]].tobytes()

    def used(self) -> NDArray[np.uint8]:
        return self.data[self.offsets[0] : self.offsets[-1]]

    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    def tolist(self, skip: int = 0) -> list[bytes]:
        """Each string, less its first `skip` bytes."""
        if len(self.used()) > _LARGE * len(self):  # copy each just once
            return [self.data[start + skip : end].tobytes() for start, end in pairwise(self.offsets.tolist())]
        data, offsets = self.used().tobytes(), self.offsets - self.offsets[0]
        return [
            data[start:end]
            for start, end in zip((offsets[:-1] + skip).tolist(), offsets[1:].tolist(), strict=True)
        ]

    def slice(self, start: int, stop: int) -> "Strings":
        return Strings(self.offsets[start : stop + 1], self.data)

    def take(self, rows: Ints) -> "Strings":
        if len(rows) <= FEW:
            spans = zip(self.offsets.take(rows).tolist(), self.offsets.take(rows + 1).tolist(), strict=True)
            data = self.data.data
            return Strings.of([data[start:end] for start, end in spans])
        from mapfold.shuffle import arrow

        return arrow.take(self, rows)

    @staticmethod
    def concat(parts: Sequence["Strings"]) -> "Strings":
        offsets = np.zeros(sum(map(len, parts)) + 1, np.int64)
        row = 0
        for part in parts:
            end = row + len(part)
            np.add(part.offsets[1:], offsets[row] - part.offsets[0], out=offsets[row + 1 : end + 1])
            row = end
        return Strings(offsets, np.concatenate([part.used() for part in parts]))

    @staticmethod
    def join(pieces: Sequence["Strings | bytes"], count: int) -> "Strings":
        """Row by row, the pieces end to end. A `bytes` piece is the same in every row."""
        if count <= FEW:
            columns = [
                repeat(piece, count) if isinstance(piece, bytes) else piece.tolist() for piece in pieces
            ]
            return Strings.of(list(map(b"".join, zip(*columns, strict=True))))
        if all(isinstance(piece, bytes) for piece in pieces):
            whole = b"".join(pieces)  # type: ignore[arg-type]
            return Strings(np.arange(count + 1) * len(whole), np.frombuffer(whole * count, np.uint8))
        from mapfold.shuffle import arrow

        return arrow.join(pieces)

    def distinct(self) -> tuple["Strings", Ints]:
        """The different strings in the order first seen, and each row's place among them."""
        if len(self) <= FEW:
            seen: dict[bytes, int] = {}
            places = [seen.setdefault(item, len(seen)) for item in self.tolist()]
            return Strings.of(list(seen)), np.array(places, np.int64)
        from mapfold.shuffle import arrow

        return arrow.distinct(self)

    def sorted_order(self) -> Ints:
        if len(self) <= FEW:
            return np.array(sorted(range(len(self)), key=self.tolist().__getitem__), np.int64)
        from mapfold.shuffle import arrow

        return arrow.sorted_order(self)

    def words(self, at: Ints, left: Ints) -> NDArray[np.uint64]:
        """Eight bytes from each offset in `at`, as a big-endian number with zeros past the first `left`."""
        data = self.data if len(self.data) >= 8 else np.concatenate([self.data, np.zeros(8, np.uint8)])
        last = len(data) - 8
        words: NDArray[np.uint64] = np.ndarray(last + 1, "<u8", data, strides=(1,))[np.minimum(at, last)]
        words.byteswap(inplace=True)
        late = np.flatnonzero(at > last)
        words[late] <<= (8 * (at[late] - last)).astype(np.uint64)
        if left.min(initial=8) < 8:
            words &= _FIRST_BYTES.take(left, mode="clip")
        return words

    def pack(self) -> tuple[Any, ...]:
        lengths = narrowed(self.lengths())
        return lengths.dtype.char, lengths.data, self.used().data

    @classmethod
    def unpack(cls, dtype: str, lengths: bytes, data: bytes) -> Self:
        return cls(offsets_of(np.frombuffer(lengths, dtype)), np.frombuffer(data, np.uint8))
