"""Sorts, groups and hashes key forms. Nothing here knows what the bytes mean."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from mapfold.shuffle.strings import FEW, Ints, Strings, offsets_of

_RADIX_ROUNDS = 10  # after these, comparing the strings that still tie is cheaper
_LONG_KEY = 256
_SAMPLE = 4096
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def hashes(forms: Strings) -> NDArray[np.uint64]:
    """32 bits for each form, the same on every machine. They decide which part file a key is in."""
    lengths = forms.lengths()
    result = lengths.astype(np.uint64)
    long = np.flatnonzero(lengths > _LONG_KEY)
    result[long] = [crc32(forms[row]) for row in long.tolist()]
    rows = np.flatnonzero(lengths <= _LONG_KEY)
    at, left, state = forms.offsets.take(rows), lengths.take(rows), result.take(rows)
    while len(rows):
        state ^= forms.words(at, left)
        state *= _MIXER
        state ^= state >> np.uint64(32)
        at += 8
        left -= 8
        if left.min() <= 0:
            result[rows] = state
            going = np.flatnonzero(left > 0)
            rows, at, left, state = rows.take(going), at.take(going), left.take(going), state.take(going)
    return (result * _MIXER) >> np.uint64(32)


def stable_order(numbers: Ints) -> Ints:
    """`argsort` for integers from 0 to 2**32: sorting each with its index is six times faster."""
    tagged = numbers.astype(np.uint64)
    tagged <<= np.uint64(32)
    tagged |= np.arange(len(numbers), dtype=np.uint64)
    tagged.sort()
    tagged &= np.uint64(0xFFFFFFFF)
    return tagged.view(np.int64)


def sort_forms(forms: Strings, partitions: Ints | None = None) -> tuple[Ints, NDArray[np.bool_]]:
    """The stable order of the rows, by partition first, and for each place in it whether a new key starts
    there.

    A radix sort from the front. Each round packs a row's run of ties, its next few bytes, how many of them
    it has, and its index into one 64-bit number, sorts those, and keeps only the rows that still tie.
    """
    count = len(forms)
    order = slots = np.arange(count)
    new_key = np.zeros(count, np.bool_)
    runs = np.zeros(count, np.uint64) if partitions is None else partitions.astype(np.uint64)
    at, left = forms.offsets[:-1], forms.lengths()
    for _ in range(_RADIX_ROUNDS):
        if len(slots) <= FEW:
            break
        index_bits = (len(slots) - 1).bit_length()
        room = (60 - index_bits - int(runs.max()).bit_length()) // 8
        if room < 1:
            break
        packed, width, at, left = _next_digits(forms, at, left, runs, room, in_runs=order is not slots)
        packed <<= np.uint64(index_bits)
        packed |= np.arange(len(slots), dtype=np.uint64)
        packed.sort()
        moves = (packed & np.uint64((1 << index_bits) - 1)).view(np.int64)
        packed >>= np.uint64(index_bits)
        differs = np.ones(len(slots) + 1, np.bool_)
        np.not_equal(packed[1:], packed[:-1], out=differs[1:-1])
        if order is slots:
            order, new_key = moves, differs[:-1].copy()
        else:
            order[slots], new_key[slots] = order.take(slots.take(moves)), differs[:-1]
        tied = np.flatnonzero(~(differs[:-1] & differs[1:]) & (packed & np.uint64(15) > width))
        moves = moves.take(tied)
        slots, at, left = slots.take(tied), at.take(moves) + width, left.take(moves) - width
        runs = np.cumsum(differs.take(tied), dtype=np.uint64)
    if len(slots):
        rows = order.take(slots)
        moves, new_key[slots] = _compare(forms.take(rows), runs)
        order[slots.copy()] = rows.take(moves)
    return order, new_key


def _next_digits(
    forms: Strings, at: Ints, left: Ints, runs: Ints, room: int, in_runs: bool
) -> tuple[Ints, int, Ints, Ints]:
    """Pack each row's run, up to `room` bytes that tell rows apart, and a 4-bit length. Bytes that every run
    agrees on are passed over. Also gives the number of bytes used, and where they start."""
    while True:
        words = forms.words(at, left)
        changes = words[1:] ^ words[:-1]
        if in_runs:
            changes *= runs[1:] == runs[:-1]
        agreed = (64 - int(np.bitwise_or.reduce(changes)).bit_length()) // 8
        passed = min(agreed, int(left.min()))
        if (passed <= 8 - room and agreed < 8) or not passed:
            break
        at, left = at + passed, left - passed
    width = min(agreed + room, 8)
    digit_bits = 8 * (width - agreed)
    words >>= np.uint64(64 - 8 * width)
    words &= np.uint64((1 << digit_bits) - 1)
    words |= runs << np.uint64(digit_bits)
    words <<= np.uint64(4)
    words |= np.minimum(left, width + 1).view(np.uint64)
    return words, width, at, left


def _compare(forms: Strings, runs: Ints) -> tuple[Ints, Any]:
    if len(forms) <= FEW:
        keyed = sorted(zip(runs.tolist(), forms.tolist(), range(len(forms)), strict=True))
        new_key = [not place or row[1] != keyed[place - 1][1] for place, row in enumerate(keyed)]
        moves = np.array([row[2] for row in keyed])
        return moves, new_key | (np.diff(runs.take(moves), prepend=runs[:1]) != 0)
    import pyarrow.compute as pc

    distinct, places = forms.distinct()
    ranks = np.empty(len(distinct), np.int64)
    ranks[np.frombuffer(pc.sort_indices(distinct.to_arrow()).buffers()[1], np.int64, len(distinct))] = (
        np.arange(len(distinct))
    )
    keyed_rows = runs.astype(np.int64) * len(distinct) + ranks.take(places)
    moves = np.argsort(keyed_rows, kind="stable")
    return moves, np.diff(keyed_rows.take(moves), prepend=-1) != 0


# Gives the partition of each form; `rows` says which rows of the column they are, or is None for all.
Partitioner = Callable[[Strings, Ints | None], Ints]


class Grouping:
    """Which rows share a key. Groups are numbered by partition, then by key.

    Where keys repeat a lot they are found by hashing, and only the distinct ones are sorted.
    """

    firsts: Ints  # each group's first row
    partitions: Ints | None  # each group's partition

    def __init__(
        self, forms: Strings, partitioner: Partitioner | None = None, hash_first: bool = False
    ) -> None:
        if hash_first or _repeat_often(forms):
            distinct, places = forms.distinct()
            seen = np.maximum.accumulate(places)
            firsts = np.flatnonzero(np.concatenate([[True], seen[1:] != seen[:-1]]))
            partitions = partitioner(distinct, firsts) if partitioner else None
            chosen, _ = sort_forms(distinct, partitions)
            ranks = np.empty(len(chosen), np.int32)
            ranks[chosen] = np.arange(len(chosen))
            self.firsts, self.groups = firsts.take(chosen), ranks.take(places)
        else:
            partitions = partitioner(forms, None) if partitioner else None
            self.order, new_key = sort_forms(forms, partitions)
            self.starts = np.append(np.flatnonzero(new_key), len(forms))
            self.firsts = chosen = self.order.take(self.starts[:-1])
        self.partitions = None if partitions is None else partitions.take(chosen)

    # Each route above gives some of the next three, and the others are worked out when asked for.

    @cached_property
    def groups(self) -> Ints:
        """Each row's group."""
        groups = np.empty(len(self.order), np.int32)
        groups[self.order] = np.arange(len(self.firsts), dtype=np.int32).repeat(np.diff(self.starts))
        return groups

    @cached_property
    def order(self) -> Ints:
        """The rows, group by group, in input order within each."""
        return stable_order(self.groups)

    @cached_property
    def starts(self) -> Ints:
        """Where each group starts in `order`, then the end."""
        return offsets_of(np.bincount(self.groups))


def _repeat_often(forms: Strings) -> bool:
    if len(forms) < 4 * _SAMPLE:
        return False
    sample = np.arange(_SAMPLE) * (len(forms) // _SAMPLE)
    sample = sample[forms.offsets.take(sample + 1) - forms.offsets.take(sample) <= _LONG_KEY]
    return len(forms.take(sample).distinct()[0]) < 0.8 * len(sample)
