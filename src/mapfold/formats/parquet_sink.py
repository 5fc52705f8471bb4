"""Writing Parquet, under a schema that the user gives. Arrow converts values freely, so they are checked."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from operator import call, length_hint
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from mapfold.errors import DataError, UsageError
from mapfold.excerpt import beginning
from mapfold.formats.base import Sink
from mapfold.formats.rows import plain_numpy

CODECS = ("snappy", "gzip", "zstd", "brotli", "lz4")
_BATCH_BYTES = 1 << 20
_CELL_BYTES = 32  # what a value takes as an object, apart from any text
_GROUP_BYTES = 16 << 20
_PYTHON_TYPES = {str: "string", int: "int64", float: "float64", bool: "bool", bytes: "binary"}
_PYTHON_TYPES |= {date: "date32", datetime: "timestamp[us]"}
_PYTHON_TIMES = (datetime, time, timedelta)
_ACCEPTS: list[tuple[Callable[[Any], bool], tuple[type, ...]]] = [
    (types.is_boolean, (bool,)),
    (types.is_integer, (int,)),
    (types.is_floating, (float, int)),
    (types.is_decimal, (Decimal, int)),
    (lambda kind: kind in (pa.string(), pa.large_string(), pa.string_view()), (str,)),
    (lambda kind: "binary" in str(kind).partition("<")[0], (bytes,)),
    (types.is_timestamp, (datetime,)),
    (types.is_date, (date,)),
    (types.is_time, (time,)),
    (types.is_duration, (timedelta,)),
]

Copier = Callable[[Any], Any]


class _Meter:
    """The bytes of the values that wait to become a batch. Copiers add to it as they go."""

    __slots__ = ("size",)

    def __init__(self) -> None:
        self.size = 0


def _misfit(value: Any, field: Any) -> DataError:
    return DataError(
        f"{beginning(value)} does not fit the column {field.name!r} ({field.type}) of the schema"
    )


def _whole_time(value: Any, field: Any, kind: Any) -> Any:
    """Arrow would take a time with no zone for UTC, drop the zone of one that has, and drop nanoseconds."""
    if (getattr(value, "tzinfo", None) is None) != (getattr(kind, "tz", None) is None):
        raise _misfit(value, field)
    if (
        type(value) not in _PYTHON_TIMES
        and kind.unit == "us"
        and (getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0))
    ):
        raise DataError(f"{_misfit(value, field)}: it has parts of a microsecond")
    return value


def _within(largest: float, value: Any, field: Any) -> Any:
    """Arrow would write infinity."""
    if largest < abs(value) < math.inf:
        raise _misfit(value, field)
    return value


def _pairs(value: Any, field: Any) -> Any:
    if isinstance(value, dict):
        return value.items()
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in value):
        raise _misfit(value, field)
    return value


def _copier(field: Any, meter: _Meter) -> Copier:
    """A function that checks a value for this field, and copies it if the user's code could change it."""
    kind = field.type.value_type if types.is_dictionary(field.type) else field.type
    accepted: tuple[type, ...] = next((classes for test, classes in _ACCEPTS if test(kind)), (object,))
    convert: Copier | None = None
    if types.is_struct(kind):
        accepted, convert = (dict, tuple, list), _row_copier(list(kind), meter)
    elif types.is_map(kind):
        key, item = _copier(kind.key_field, meter), _copier(kind.item_field, meter)
        accepted = (dict, list)
        convert = lambda pairs: [(key(k), item(v)) for k, v in _pairs(pairs, field)]  # noqa: E731
    elif types.is_timestamp(kind) or types.is_time(kind) or types.is_duration(kind):
        convert = partial(_whole_time, field=field, kind=kind)
    elif kind in (pa.float16(), pa.float32()):
        convert = partial(_within, float(np.finfo(f"float{kind.bit_width}").max), field=field)
    elif hasattr(kind, "value_field"):
        element = _copier(kind.value_field.with_name(field.name), meter)
        accepted, convert = (list, tuple), lambda items: list(map(element, items))
    as_they_are = set(() if convert else accepted) | ({type(None)} if field.nullable else set())
    texts = as_they_are & {str, bytes}
    as_they_are -= texts

    def copy(value: Any) -> Any:
        if type(value) in as_they_are:
            return value
        if type(value) in texts:
            meter.size += len(value)
            return value
        if isinstance(value, np.generic | np.ndarray):
            try:
                value = plain_numpy(value)
            except ValueError as error:
                raise DataError(f"{_misfit(value, field)}: {error}") from None
        elif isinstance(value, bytearray | memoryview):
            value = bytes(value)
        narrowed = isinstance(value, bool | datetime) and not {bool, datetime, object} & set(accepted)
        if value is None or narrowed or not isinstance(value, accepted):
            raise _misfit(value, field)
        meter.size += length_hint(value) * (1 if isinstance(value, str | bytes) else _CELL_BYTES)
        return convert(value) if convert else value

    return copy


def _row_copier(fields: list[Any], meter: _Meter) -> Callable[[Any], tuple[Any, ...]]:
    names = [field.name for field in fields]
    known, copiers = set(names), [_copier(field, meter) for field in fields]

    def copy(row: Any) -> tuple[Any, ...]:
        if isinstance(row, dict):
            if not known.issuperset(row):
                extra = next(key for key in row if key not in known)
                raise DataError(f"{beginning(row)} has the key {extra!r}, which the schema lacks")
            row = map(row.get, names)
        elif not isinstance(row, tuple | list) or len(row) != len(names):
            raise DataError(
                f"a Parquet row is a dict, or a tuple of {len(names)} values, not {beginning(row)}"
            )
        return tuple(map(call, copiers, row))

    return copy


def _column(values: tuple[Any, ...], field: Any) -> Any:
    try:
        return pa.array(values, field.type)
    except (ValueError, TypeError, OverflowError, pa.ArrowNotImplementedError) as error:
        if len(values) > 1:
            for value in values:
                _column((value,), field)
        raise DataError(f"{_misfit(values[0], field)}: {error}") from None


class ParquetSink(Sink):
    suffix = ".parquet"

    def __init__(self, schema: Any, compression: object) -> None:
        try:
            if isinstance(schema, Mapping):
                schema = {name: _PYTHON_TYPES.get(kind, kind) for name, kind in schema.items()}
            self._schema = pa.schema(schema)
            if not 0 < len(self._schema) == len(set(self._schema.names)):
                raise ValueError("each column needs a name of its own")
            pq.ParquetWriter(pa.BufferOutputStream(), self._schema).close()
        except (TypeError, ValueError, pa.ArrowException) as error:
            raise UsageError(
                'format="parquet" needs schema=: a pyarrow.Schema, or a dict such as {"word": str, "n": int}'
                + ("" if schema is None else f" ({error})")
            ) from None
        if compression is not None and compression not in CODECS:
            raise UsageError(f"Parquet's compression is one of {', '.join(CODECS)}, not {compression!r}")
        self._compression = compression or CODECS[0]

    def write(self, records: Iterable[Any], file: IO[bytes]) -> None:
        with pq.ParquetWriter(
            file, self._schema, compression=self._compression, write_page_checksum=True
        ) as writer:
            group: list[Any] = []
            size = 0
            for batch in self._batches(records):
                group.append(batch)
                size += batch.nbytes
                if size >= _GROUP_BYTES:
                    writer.write_table(pa.concat_tables(group))
                    group, size = [], 0
                    pa.default_memory_pool().release_unused()  # or it holds two groups more
            if group:
                writer.write_table(pa.concat_tables(group))

    def _batches(self, records: Iterable[Any]) -> Iterator[Any]:
        meter, row_bytes = _Meter(), _CELL_BYTES * len(self._schema)
        copy, rows = _row_copier(list(self._schema), meter), []
        for record in records:
            rows.append(copy(record))
            meter.size += row_bytes
            if meter.size >= _BATCH_BYTES:
                yield self._table(rows)
                rows, meter.size = [], 0
        if rows:
            yield self._table(rows)

    def _table(self, rows: list[tuple[Any, ...]]) -> Any:
        columns = list(map(_column, zip(*rows, strict=True), self._schema))
        return pa.Table.from_arrays(columns, schema=self._schema)
