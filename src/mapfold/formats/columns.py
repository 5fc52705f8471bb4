"""Text lines straight from Arrow columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow._compute import CastOptions, call_function  # `pyarrow.compute` is slow to import

_TAB, _LF, _CR = b"\t\n\r"
_AS_TEXT = CastOptions.safe(pa.large_string())
# Made from buffers, since `pa.scalar` imports pandas where it is installed.
_NOTHING, _SEPARATOR, _ENDING = pa.Array.from_buffers(
    pa.large_binary(), 3, [None, pa.py_buffer(np.array([0, 0, 1, 2], np.int64)), pa.py_buffer(b"\t\n")]
)


def _bytes_of(array: Any) -> Any:
    _, offsets, data = array.buffers()
    edges = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
    return np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]]


def join_fields(fields: Sequence[Any]) -> memoryview | None:
    """A tab-separated line a row; None if a field holds a line break, or a tab where it may not."""
    if not fields or not (rows := len(fields[0])):
        return None
    texts = [
        call_function("cast", [field], _AS_TEXT) if field.type == pa.int64() else field for field in fields
    ]
    texts = [text.view(pa.large_binary()) for text in texts]
    pieces = [piece for text in texts for piece in (_SEPARATOR, text)]
    lines = _bytes_of(call_function("binary_join_element_wise", [*pieces[1:], _ENDING, _NOTHING]))
    if np.count_nonzero(lines <= _CR) != rows * len(fields):
        tabs = np.count_nonzero(lines == _TAB) - np.count_nonzero(_bytes_of(texts[-1]) == _TAB)
        if tabs != rows * (len(fields) - 1) or np.count_nonzero((lines == _LF) | (lines == _CR)) != rows:
            return None
    return memoryview(lines)
