"""The hash of a key form. It decides which part file a key is in, so it is the same on every machine."""

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from mapfold.shuffle.columns import Column
from mapfold.shuffle.keys import forms_of
from mapfold.shuffle.strings import Ints, Strings

_LONG_KEY = 256
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_KEYS_AT_ONCE = 16_384  # their working arrays stay in the processor's cache


def hashes(forms: Strings) -> NDArray[np.uint64]:
    """32 bits for each form."""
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


def hash_partitions(keys: Column, reducers: int) -> Ints:
    partitions = np.empty(len(keys), np.int32)
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        stop = min(start + _KEYS_AT_ONCE, len(keys))
        partitions[start:stop] = hashes(forms_of(keys.slice(start, stop))) * np.uint64(reducers) >> np.uint64(
            32
        )
    return partitions
