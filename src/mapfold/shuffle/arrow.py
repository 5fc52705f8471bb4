"""The shuffle's Arrow kernels. Arrow takes as long to load as a tiny job, so only large data does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

# `pyarrow.compute` has the same names, but takes as long again to import, making wrappers for every kernel.
from pyarrow._compute import CastOptions, ReplaceSliceOptions, call_function

from mapfold.shuffle.strings import Ints, Strings

# NumPy's allocator too, so that what one library frees the other can use.
_POOL = pa.system_memory_pool()


def _kernel(name: str, *arguments: Any, options: Any = None) -> Any:
    return call_function(name, arguments, options, _POOL)


# Arrays are made from buffers and back: `pa.array` and `to_numpy` import pandas where it is installed.


def _array(strings: Strings) -> Any:
    buffers = [None, pa.py_buffer(strings.offsets), pa.py_buffer(strings.data)]
    return pa.Array.from_buffers(pa.large_binary(), len(strings), buffers)


def _strings(array: Any) -> Strings:
    _, offsets, data = array.buffers()
    return Strings(
        np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8), np.frombuffer(data, np.uint8)
    )


def integers(numbers: Ints) -> Any:
    return pa.Array.from_buffers(
        pa.int64(), len(numbers), [None, pa.py_buffer(np.ascontiguousarray(numbers, np.int64))]
    )


def untagged(strings: Strings, as_text: bool) -> Any | None:
    """The strings less their first byte. None for text with lone surrogates, which Arrow has no type for."""
    array = _kernel("binary_replace_slice", _array(strings), options=ReplaceSliceOptions(0, 1, b""))
    if not as_text:
        return array
    if strings.used().max() < 128:
        return array.view(pa.large_string())
    try:
        return _kernel("cast", array, options=CastOptions.safe(pa.large_string()))
    except pa.ArrowInvalid:
        return None


def take(strings: Strings, rows: Ints) -> Strings:
    return _strings(_kernel("take", _array(strings), integers(rows)))


def join(pieces: Sequence[Strings | bytes]) -> Strings:
    arguments = [
        _array(Strings.of([piece]))[0] if isinstance(piece, bytes) else _array(piece)
        for piece in (*pieces, b"")
    ]
    return _strings(_kernel("binary_join_element_wise", *arguments))


def distinct(strings: Strings) -> tuple[Strings, Ints]:
    encoded = _kernel("dictionary_encode", _array(strings))
    return _strings(encoded.dictionary), np.frombuffer(encoded.indices.buffers()[1], np.int32, len(strings))


def sorted_order(strings: Strings) -> Ints:
    return np.frombuffer(_kernel("sort_indices", _array(strings)).buffers()[1], np.int64, len(strings))
