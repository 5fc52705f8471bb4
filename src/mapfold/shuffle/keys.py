"""Columns of keys, and their forms: the same bytes that `keyform.form_of` gives for each key."""

import pickle
from typing import Any

import numpy as np

from mapfold.errors import DataError
from mapfold.shipping import dump_value
from mapfold.shuffle.columnize import columnize
from mapfold.shuffle.columns import Blobs, Column, Mixed, Numbers, Tuples
from mapfold.shuffle.keyform import (
    AWARE_TAG,
    DATE_TAG,
    END,
    INVERTED,
    NAIVE_TAG,
    NO_REMAINDER,
    NONE_TAG,
    NUMBER_TAG,
    SIGN,
    TUPLE_TAG,
    form_of,
)
from mapfold.shuffle.strings import Strings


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
    key = column.item(row)
    return (form_of(key, 1) + END).translate(INVERTED) if reverse else form_of(key)


def forms_of(column: Column, reverse: bool = False) -> Strings:
    """With `reverse`, forms that sort the other way round."""
    if not reverse:
        return _joined(column, nested=False)
    forms = _joined(column, nested=True, ending=END)  # so that no form is a prefix of another
    return Strings(forms.offsets - forms.offsets[0], ~forms.used())


def _joined(column: Column, nested: bool, ending: bytes = b"") -> Strings:
    pieces: list[Strings | bytes] = []
    for piece in _pieces(column, nested) + [ending] * bool(ending):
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
        return [TUPLE_TAG, *[piece for field in column.fields for piece in _pieces(field, True)], END]
    if isinstance(column, Numbers):
        return [_time_forms(column) if column.array.dtype.kind == "M" else _number_forms(column.array)]
    if isinstance(column, Mixed):
        return [Strings.concat([_joined(member, nested) for member in column.members]).take(column.places)]
    if not isinstance(column, Blobs):
        return [NONE_TAG]
    if column.kind == "pickle":
        pickles, places = column.strings.distinct()
        return [Strings.of([form_of(pickle.loads(item), nested) for item in pickles.tolist()]).take(places)]
    return [_escaped(column.strings), END] if nested else [column.strings]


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
        DATE_TAG if column.array.dtype == "M8[D]" else NAIVE_TAG if column.style == "python" else AWARE_TAG
    )
    rows["count"] = column.array.view(np.uint64) ^ np.uint64(SIGN)
    return Strings.of_rows(rows)


def _number_forms(numbers: Any) -> Strings:
    rows = np.empty(len(numbers), [("tag", "u1"), ("nearest", ">u8"), ("remainder", ">u2")])
    with np.errstate(invalid="ignore"):  # a signalling NaN
        nearest = numbers.astype(np.float64) + 0.0
    bits = nearest.view(np.int64)
    sortable = bits ^ (bits >> 63 | np.int64(-SIGN))
    remainder: Any = 0
    if numbers.dtype.kind == "f":
        sortable[np.isnan(nearest)] = -1
    elif numbers.itemsize == 8:
        # Each half is exact as a float, and so is each step of this sum.
        remainder = ((numbers >> 32).astype(np.float64) * 2.0**32 - nearest) + (numbers & 0xFFFFFFFF)
    rows["tag"], rows["nearest"], rows["remainder"] = (
        ord(NUMBER_TAG),
        sortable.view(np.uint64),
        remainder + NO_REMAINDER,
    )
    return Strings.of_rows(rows)
