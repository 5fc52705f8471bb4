"""Hadoop's partitioners and key comparator, for a whole column of keys at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mapfold.compat.fields import Bytes, find_all, first_from, nth_from, ranges
from mapfold.compat.streaming.keyspec import KeySpec
from mapfold.shuffle.groups import cut
from mapfold.shuffle.keys import forms_of
from mapfold.shuffle.strings import Ints, Strings
from mapfold.tasks.blocks import raw

_HASHED_AT_ONCE = 1 << 16
_INVERSE_OF_31 = pow(31, -1, 1 << 32)
_LENGTH_SIZE = 4


def _flat(keys: Strings) -> tuple[Bytes, Ints, Ints]:
    offsets = keys.offsets - keys.offsets[0]
    return keys.used(), offsets[:-1], offsets[1:]


def _powers(base: int, count: int) -> Ints:
    powers = np.full(count + 1, base, np.uint32)
    powers[0] = 1
    return np.multiply.accumulate(powers, dtype=np.uint32)


def _hash_on(hashes: Ints, units: Any, starts: Ints, ends: Ints) -> None:
    """Carry Java's `hash = 31 * hash + unit` on over each range of `units`, in 32 bits.

    31 has an inverse, so a running sum of `unit / 31**place` gives every range's hash with one subtraction.
    """
    edges = np.append(starts, ends[-1])
    batches = list(cut(edges, _HASHED_AT_ONCE))
    longest = max(int(edges[stop] - edges[start]) for start, stop in batches)
    powers, inverses = _powers(31, longest), _powers(_INVERSE_OF_31, longest)
    for start, stop in batches:
        batch = units[edges[start] : edges[stop]].astype(np.uint32)
        sums = np.zeros(len(batch) + 1, np.uint32)
        np.cumsum(batch * inverses[1 : len(batch) + 1], out=sums[1:])
        low, high = starts[start:stop] - edges[start], ends[start:stop] - edges[start]
        hashes[start:stop] *= powers.take(high - low)
        hashes[start:stop] += (sums.take(high) - sums.take(low)) * powers.take(high)


def _part(hashes: Ints, reducers: int) -> Ints:
    return ((hashes & 0x7FFFFFFF) % reducers).astype(np.int32)


def hash_partitions(keys: Strings, reducers: int) -> Ints:
    data, starts, ends = _flat(keys)
    hashes = np.ones(len(keys), np.uint32)
    _hash_on(hashes, data.view(np.int8), starts, ends)
    return _part(hashes, reducers)


def field_partitions(keys: Strings, specs: Sequence[KeySpec], separator: bytes, reducers: int) -> Ints:
    hashes = np.zeros(len(keys), np.uint32)
    is_ascii = keys.used().max(initial=0) < 128
    if not is_ascii:
        # Hadoop takes the key through a Java string. No key holds a line feed, so one can keep them apart.
        text = Strings.join([keys, b"\n"], len(keys)).used().tobytes().decode(errors="replace")
        if not specs:
            units = np.frombuffer(text.encode("utf-16-le"), "<u2")
        else:
            units = np.frombuffer(text.encode(), np.uint8)
        ends = np.flatnonzero(units == ord("\n"))
        starts = np.concatenate([[0], ends[:-1] + 1])
    else:
        units, starts, ends = _flat(keys)
    if not specs:
        _hash_on(hashes, units, starts, ends)
    for spec in specs:
        low, high, _ = _select(units, starts, ends, spec, separator)
        _hash_on(hashes, units.view(np.int8), low, high)
    return _part(hashes, reducers)


def _select(
    data: Bytes, starts: Ints, ends: Ints, spec: KeySpec, separator: bytes
) -> tuple[Ints, Ints, Ints]:
    """The range that a spec picks out of each key, and whether the key has it at all."""
    marks, extra = find_all(data, separator), len(separator) - 1
    last = np.maximum(ends - extra, starts)  # a separator that starts from here on is not all in the key

    def end_of(field: int) -> Ints:
        found = nth_from(marks, starts, last, field, 1)
        # Hadoop counts a long separator's later bytes twice.
        return np.where(found < last, found + (field - 1) * extra, ends)

    def start_of(field: int) -> Ints:
        return starts if field == 1 else end_of(field - 1) + len(separator)

    low = start_of(spec.field) + (spec.byte - 1)
    high = ends
    if spec.end_field:
        high = start_of(spec.end_field) + spec.end_byte if spec.end_byte else end_of(spec.end_field)
    present = low < ends
    low = np.minimum(low, ends)
    return low, np.clip(high, low, ends), present


def sort_forms(keys: Strings, specs: Sequence[KeySpec], separator: bytes) -> Strings:
    """Bytes that sort as the comparator sorts these keys. Each ends with its key, which settles ties."""
    data, starts, ends = _flat(keys)
    pieces: list[Strings] = []
    for spec in specs:
        low, high, present = _select(data, starts, ends, spec, separator)
        backwards = np.full(len(keys), spec.reverse)
        pieces.append(Strings.of_rows((present ^ backwards).view(np.uint8)))
        if spec.numeric:
            negative, magnitudes = _numbers(data, low, high)
            pieces.append(Strings.of_rows((negative == backwards).view(np.uint8)))
            pieces.append(_inverted(magnitudes, negative ^ backwards))
        else:
            pieces.append(_inverted(forms_of(raw(ranges(data, low, high)), reverse=True), ~backwards))
    return Strings.join([*pieces, keys, Strings.of_rows(keys.lengths().astype(">u4"))], len(keys))


def keys_in(forms: Strings) -> Strings:
    ends = forms.offsets[1:] - _LENGTH_SIZE
    lengths = forms.data.take(ends[:, None] + np.arange(_LENGTH_SIZE)).view(">u4").ravel()
    return ranges(forms.data, ends - lengths, ends)


def _inverted(strings: Strings, rows: Ints) -> Strings:
    masks = (rows.view(np.uint8) * np.uint8(255)).repeat(strings.lengths())
    return Strings(strings.offsets - strings.offsets[0], strings.used() ^ masks)


def _numbers(data: Bytes, low: Ints, high: Ints) -> tuple[Ints, Strings]:
    """Whether each range starts with a number below zero, and a form of its size. Other text is zero."""
    data = np.append(data, np.uint8(0))
    not_digits = np.flatnonzero((data < ord("0")) | (data > ord("9")))
    not_zeros = np.flatnonzero(data != ord("0"))
    minus = (data.take(low) == ord("-")) & (low < high)
    start = first_from(not_zeros, low + minus, high)
    point = first_from(not_digits, start, high)
    fraction = point + ((data.take(point) == ord(".")) & (point < high))
    end = first_from(not_digits, fraction, high)
    last_not_zero = np.concatenate([[-1], not_zeros]).take(not_zeros.searchsorted(end))
    end = np.maximum(last_not_zero + 1, fraction)
    digits = Strings.of_rows((point - start).astype(">u4"))
    pieces = [digits, ranges(data, start, point), ranges(data, fraction, end)]
    return minus & ((point > start) | (end > fraction)), Strings.join([*pieces, b"\0"], len(low))
