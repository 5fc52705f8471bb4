"""The key form: bytes that are equal where keys are, and that sort as keys do.

A form is a type tag and a body. A number's body is its nearest float, made sortable, then what is left over.
Inside a tuple a str or bytes is escaped and ended by 0x00, which also ends the tuple. `form_of` is the
definition; `forms_of` gives the same bytes for a whole column.
"""

import pickle
import struct
import sys
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

from mapfold.errors import DataError
from mapfold.shipping import dump_value
from mapfold.shuffle.columnize import columnize
from mapfold.shuffle.columns import BYTES_TAG, STR_TAG, UTC_EPOCH, Blobs, Column, Mixed, Numbers, Tuples
from mapfold.shuffle.strings import Strings

_END, _NONE, _NUMBER, _DATE, _NAIVE, _AWARE, _TUPLE = (
    b"\x00",
    b"\x02",
    b"\x03",
    b"\x07",
    b"\x08",
    b"\x09",
    b"\x0a",
)
_SIGN = 1 << 63
_NAN = (1 << 64) - 1  # after infinity
_NO_REMAINDER = 0x8000
_NAIVE_EPOCH = UTC_EPOCH.replace(tzinfo=None)
_MICROSECOND = timedelta(microseconds=1)
_INVERTED = bytes(range(255, -1, -1))
DEEPEST_KEY = 100

_REMEDIES = {
    list: "use tuple(key)",
    set: "use tuple(sorted(key))",
    frozenset: "use tuple(sorted(key))",
    dict: "use tuple(sorted(key.items()))",
    bytearray: "use bytes(key)",
    np.ndarray: "use tuple(key.tolist())",
}


def form_of(key: Any, depth: int = 0) -> bytes:
    """`depth` counts the tuples around `key`."""
    kind = type(key)
    if kind is str or kind is bytes:
        form: bytes = STR_TAG + key.encode("utf-8", "surrogatepass") if kind is str else BYTES_TAG + key
        return form.replace(b"\x01", b"\x01\x02").replace(b"\x00", b"\x01\x01") + _END if depth else form
    if kind is int or kind is bool or kind is float:
        return _number_form(key)
    if key is None:
        return _NONE
    if (
        kind is tuple
        or (isinstance(key, tuple) and hasattr(key, "_fields"))
        or hasattr(kind, "stands_for_tuple")
    ):
        if depth >= DEEPEST_KEY:
            raise DataError(f"a key has tuples nested more than {DEEPEST_KEY} deep")
        return b"".join([_TUPLE, *[form_of(field, depth + 1) for field in key], _END])
    if kind is date:
        return _time_form(_DATE, (key - UTC_EPOCH.date()).days)
    if kind is datetime:
        offset = key.utcoffset()
        elapsed = key.replace(tzinfo=None) - _NAIVE_EPOCH - (offset or timedelta())
        return _time_form(_NAIVE if offset is None else _AWARE, elapsed // _MICROSECOND)
    if isinstance(key, np.generic) and (twin := _plain_twin(key)) is not key:
        return form_of(twin, depth)
    raise DataError(
        f"a key cannot {'hold' if depth else 'be'} a value of type {kind.__name__}: {_remedy(key)}. "
        "Keys are None, bool, int, float, str, bytes, date, datetime, and tuples of these"
    )


def _plain_twin(key: Any) -> Any:
    if isinstance(key, np.datetime64):
        twin = key.item()
        if type(twin) is int and (coarser := key.astype("M8[us]")) == key:  # nanoseconds come as an int
            twin = coarser.item()
        return key if type(twin) is int else twin
    return key.item() if key.dtype.kind in "biufSU" and not isinstance(key, np.longdouble) else key


def _remedy(key: Any) -> str:
    if hasattr(key, "__dataclass_fields__"):
        return "use dataclasses.astuple(key), or a named tuple"
    if hasattr(type(key), "__members__"):
        return "use the enum's .value or .name"
    return _REMEDIES.get(type(key), "use str(key), or a tuple of its parts")


def _time_form(tag: bytes, count: int) -> bytes:
    return tag + (count + _SIGN).to_bytes(8)


def _number_form(number: int | float) -> bytes:
    try:
        nearest = float(number) + 0.0  # turns -0.0 into 0.0
    except OverflowError:
        nearest = sys.float_info.max if number > 0 else -sys.float_info.max
    bits = int.from_bytes(struct.pack(">d", nearest))
    sortable = _NAN if nearest != nearest else bits ^ (_NAN if bits & _SIGN else _SIGN)
    remainder = 0 if type(number) is float else int(number) - int(nearest)
    if abs(remainder) < _NO_REMAINDER - 1:
        tail = (_NO_REMAINDER + remainder).to_bytes(2)
    else:
        size = (abs(remainder).bit_length() + 7) // 8
        tail = b"\xff\xff" + size.to_bytes(4) + abs(remainder).to_bytes(size)
        if remainder < 0:
            tail = tail.translate(_INVERTED)
    return _NUMBER + sortable.to_bytes(8) + tail


def _checked_pickle(key: Any) -> bytes:
    form_of(key)
    return dump_value(key)


def key_column(keys: list[Any]) -> Column:
    """Raises `DataError` with the index of the first that cannot be a key."""
    try:
        return columnize(keys, _checked_pickle)
    except DataError:
        for index, key in enumerate(keys):
            try:
                form_of(key)
            except DataError as error:
                raise DataError(str(error), index) from None
        raise


def form_at(column: Column, row: int, reverse: bool = False) -> bytes:
    """One row of `forms_of`, for a binary search."""
    if isinstance(column, Blobs) and column.kind != "pickle" and not reverse:
        return column.strings[row]
    return form_of(column.item(row), 1).translate(_INVERTED) if reverse else form_of(column.item(row))


def forms_of(column: Column, reverse: bool = False) -> Strings:
    """With `reverse`, forms that sort the other way round."""
    if not reverse:
        return _joined(column, nested=False)
    forms = _joined(column, nested=True)  # no nested form is a prefix of another
    return Strings(forms.offsets - forms.offsets[0], ~forms.used())


def _joined(column: Column, nested: bool) -> Strings:
    pieces: list[Strings | bytes] = []
    for piece in _pieces(column, nested):
        if pieces and isinstance(piece, bytes) and isinstance(pieces[-1], bytes):
            pieces[-1] += piece
        else:
            pieces.append(piece)
    return (
        pieces[0]
        if len(pieces) == 1 and isinstance(pieces[0], Strings)
        else Strings.join(pieces, len(column))
    )


def _pieces(column: Column, nested: bool) -> list[Strings | bytes]:
    if isinstance(column, Tuples):
        return [_TUPLE, *[piece for field in column.fields for piece in _pieces(field, True)], _END]
    if isinstance(column, Numbers):
        return [_time_forms(column) if column.array.dtype.kind == "M" else _number_forms(column.array)]
    if isinstance(column, Mixed):
        return [Strings.concat([_joined(member, nested) for member in column.members]).take(column.places)]
    if not isinstance(column, Blobs):
        return [_NONE]
    if column.kind == "pickle":
        pickles, places = column.strings.distinct()
        return [Strings.of([form_of(pickle.loads(item), nested) for item in pickles.tolist()]).take(places)]
    return [_escaped(column.strings), _END] if nested else [column.strings]


def _escaped(strings: Strings) -> Strings:
    data = strings.used()
    if data.min(initial=2) > 1:
        return strings
    special = np.flatnonzero(data <= 1)
    offsets = strings.offsets - strings.offsets[0]
    return Strings(offsets + np.searchsorted(special, offsets), np.insert(data + (data <= 1), special, 1))


def _time_forms(column: Numbers) -> Strings:
    rows = np.empty(len(column), [("tag", "u1"), ("count", ">u8")])
    rows["tag"] = ord(
        _DATE if column.array.dtype == "M8[D]" else _NAIVE if column.style == "python" else _AWARE
    )
    rows["count"] = column.array.view(np.uint64) ^ np.uint64(_SIGN)
    return Strings.of_rows(rows)


def _number_forms(numbers: Any) -> Strings:
    rows = np.empty(len(numbers), [("tag", "u1"), ("nearest", ">u8"), ("remainder", ">u2")])
    with np.errstate(invalid="ignore"):  # a signalling NaN
        nearest = numbers.astype(np.float64) + 0.0
    bits = nearest.view(np.int64)
    sortable = bits ^ (bits >> 63 | np.int64(-_SIGN))
    remainder: Any = 0
    if numbers.dtype.kind == "f":
        sortable[np.isnan(nearest)] = -1
    elif numbers.itemsize == 8:
        # Each half is exact as a float, and so is each step of this sum.
        remainder = ((numbers >> 32).astype(np.float64) * 2.0**32 - nearest) + (numbers & 0xFFFFFFFF)
    rows["tag"], rows["nearest"], rows["remainder"] = (
        ord(_NUMBER),
        sortable.view(np.uint64),
        remainder + _NO_REMAINDER,
    )
    return Strings.of_rows(rows)
