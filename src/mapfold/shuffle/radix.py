"""Stable sorts of integers and of byte strings, built on NumPy's vectorised sort of 64-bit numbers.

That sort is six times faster than `argsort`, and fifty times faster than comparing strings. So each row's
digits and its index are packed into one number. `runs`, where given, ascend, and rows stay within their run.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mapfold.shuffle.strings import FEW, Ints, Strings

# The rows in order, and for each place in that order whether its row differs from the one before.
Sorted = tuple[Ints, NDArray[np.bool_]]

_ROUNDS = 10  # after these, comparing the strings that still tie is cheaper


def _sort_packed(packed: NDArray[np.uint64], index_bits: int) -> Ints:
    """Sorts `packed` in place, and gives where each number came from."""
    packed <<= np.uint64(index_bits)
    packed |= np.arange(len(packed), dtype=np.uint64)
    packed.sort()
    moves = (packed & np.uint64((1 << index_bits) - 1)).view(np.int64)
    packed >>= np.uint64(index_bits)
    return moves


def _changes(numbers: Ints) -> NDArray[np.bool_]:
    changes = np.ones(len(numbers), np.bool_)
    np.not_equal(numbers[1:], numbers[:-1], out=changes[1:])
    return changes


def tied_places(new_key: NDArray[np.bool_]) -> NDArray[np.bool_]:
    tied = ~new_key
    tied[:-1] |= ~new_key[1:]
    return tied


def stable_order(numbers: Ints) -> Ints:
    """For integers from 0 to 2**32."""
    return _sort_packed(numbers.astype(np.uint64), 32)


def sort_integers(numbers: Ints, runs: Ints | None = None) -> Sorted:
    """For integers from 0 to 2**32."""
    packed = numbers.astype(np.uint64)
    index_bits, bits = len(packed).bit_length(), int(packed.max(initial=0)).bit_length()
    if runs is not None:
        packed |= runs.astype(np.uint64, copy=False) << np.uint64(bits)
        if index_bits + bits + int(runs[-1]).bit_length() > 64:
            order = stable_order(numbers)
            order = order.take(stable_order(runs.take(order)))
            return order, _changes(packed.take(order))
    return _sort_packed(packed, index_bits), _changes(packed)


def sort_strings(strings: Strings, runs: Ints | None = None) -> Sorted:
    """From the front, a few bytes a round. Each round keeps only the rows that still tie."""
    count = len(strings)
    order = slots = np.arange(count)
    new_key = np.zeros(count, np.bool_)
    runs = np.zeros(count, np.uint64) if runs is None else runs.astype(np.uint64, copy=False)
    at, left = strings.offsets[:-1], strings.lengths()
    for _ in range(_ROUNDS):
        if len(slots) <= FEW:
            break
        index_bits = (len(slots) - 1).bit_length()
        room = (60 - index_bits - int(runs[-1]).bit_length()) // 8
        if room < 1:
            break
        packed, width, at, left = _next_digits(strings, at, left, runs, room)
        moves = _sort_packed(packed, index_bits)
        differs = _changes(packed)
        if order is slots:
            order, new_key = moves, differs
        else:
            order[slots], new_key[slots] = order.take(slots.take(moves)), differs
        tied = np.flatnonzero(tied_places(differs) & (packed & np.uint64(15) > width))
        moves = moves.take(tied)
        slots, at, left = slots.take(tied), at.take(moves) + width, left.take(moves) - width
        runs = np.cumsum(differs.take(tied), dtype=np.uint64)
    if len(slots):
        rows = order.take(slots)
        moves, new_key[slots] = sort_integers(_ranks_by_comparing(strings, rows), runs)
        order[slots.copy()] = rows.take(moves)
    return order, new_key


def _next_digits(
    strings: Strings, at: Ints, left: Ints, runs: Ints, room: int
) -> tuple[Any, int, Ints, Ints]:
    """Pack each row's run, up to `room` bytes that tell rows apart, and in 4 bits how many it has left.

    Bytes on which the rows of every run agree are passed over. Also gives how many bytes were used, and
    where they start.
    """
    several_runs = runs[0] != runs[-1]
    while True:
        words = strings.words(at, left)
        changes = words[1:] ^ words[:-1]
        if several_runs:
            changes *= runs[1:] == runs[:-1]
        agreed = (64 - int(np.bitwise_or.reduce(changes)).bit_length()) // 8
        passed = min(agreed, int(left.min()))
        if passed <= 8 - room:
            break
        at, left = at + passed, left - passed
    width = min(agreed + room, 8)
    digit_bits = 8 * (width - agreed)
    words >>= np.uint64(64 - 8 * width)
    words &= np.uint64((1 << digit_bits) - 1)
    if several_runs:
        words |= runs << np.uint64(digit_bits)
    words <<= np.uint64(4)
    words |= np.minimum(left, width + 1).view(np.uint64)
    return words, width, at, left


def ranks_of(order: Ints) -> Ints:
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return ranks


def _ranks_by_comparing(strings: Strings, rows: Ints) -> Ints:
    if len(rows) <= FEW:  # they may be very long, so each is copied just once
        items = [strings[row] for row in rows.tolist()]
        ranks = {item: rank for rank, item in enumerate(sorted(set(items)))}
        return np.array([ranks[item] for item in items])
    distinct, places = strings.take(rows).distinct()
    return ranks_of(distinct.sorted_order()).take(places)
