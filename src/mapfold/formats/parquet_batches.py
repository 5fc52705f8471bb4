"""Reads a Parquet row group in batches of bounded bytes. Arrow counts a batch in rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

from mapfold.formats.base import BLOCK_SIZE

_MOST_ROWS = 2048
_BATCH_BYTES = 16 << 20
_WIDEST = 1000  # a batch keeps to its bytes even if its rows are this many times as wide as the mean
_NARROWER = 8
_NUMBER = rb"\x15([\x80-\xff]*[\0-\x7f])"
# A dictionary page's header in Thrift's compact form: its kind, size, stored size, any checksum, and entries.
_DICTIONARY_HEADER = re.compile(rb"\x15\x04%s%s(?:%s\x3c|\x4c)%s" % ((_NUMBER,) * 4))


def _number(zigzag: bytes) -> int:
    return sum((byte & 0x7F) << 7 * index for index, byte in enumerate(zigzag)) >> 1


def _dictionary(data: IO[bytes], chunk: Any) -> tuple[int, int]:
    """The bytes and entries of a chunk's dictionary. The footer does not show what repeated values weigh."""
    if chunk.physical_type == "BYTE_ARRAY" and any("DICTIONARY" in name for name in chunk.encodings):
        data.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
        if header := _DICTIONARY_HEADER.match(data.read(32)):
            return _number(header[1]), _number(header[4])
    return 0, 0


class RowBytes(NamedTuple):
    """What one row of a column weighs: on average, and at the worst that is planned for."""

    mean: float
    widest: float


def row_bytes(data: IO[bytes], group: Any, leaves: Iterable[tuple[int, Any]]) -> RowBytes:
    """`leaves` gives the index and schema of each leaf of the column."""
    row = widest = 1.0
    for index, leaf in leaves:
        chunk = group.column(index)
        size, entries = _dictionary(data, chunk)
        value = max(8, leaf.length, size / max(1, entries))
        mean = max(chunk.total_uncompressed_size, chunk.num_values * value) / group.num_rows
        varies = chunk.physical_type == "BYTE_ARRAY" or leaf.max_repetition_level
        if varies and chunk.total_uncompressed_size + chunk.num_values * max(value, size) > _BATCH_BYTES:
            widest = max(widest, _WIDEST * mean)
        row += mean
    return RowBytes(row, widest)


def batch_rows(columns: Sequence[RowBytes]) -> int:
    """How many rows of these columns to decode at once."""
    row = sum(column.mean for column in columns) or 1
    widest = max((column.widest for column in columns), default=1)
    return max(1, int(min(_MOST_ROWS, 8 * BLOCK_SIZE / row, _BATCH_BYTES / widest)))


def wide_and_narrow(columns: dict[str, RowBytes]) -> tuple[list[str], list[str]]:
    """Each column adds to the cost of a batch, so those that could have far longer ones are read apart."""
    least = _NARROWER * batch_rows(list(columns.values()))
    wide = [name for name, column in columns.items() if batch_rows([column]) < least] or list(columns)
    return wide, sorted(columns.keys() - wide)


def even_tables(batches: Iterable[Any]) -> Iterator[Any]:
    """The same rows in tables of about a block: small batches are joined, and large ones cut."""
    import pyarrow as pa

    waiting: list[Any] = []
    size = rows = 0
    for batch in batches:
        waiting.append(batch)
        size, rows = size + batch.get_total_buffer_size(), rows + len(batch)
        if size >= BLOCK_SIZE or rows >= _MOST_ROWS:
            table, step = pa.Table.from_batches(waiting), max(1, rows * 4 * BLOCK_SIZE // max(1, size))
            waiting, size, rows = [], 0, 0
            yield from (table.slice(start, step) for start in range(0, len(table), step))
    if waiting:
        yield pa.Table.from_batches(waiting)


def side_by_side(tables: Iterable[Any], others: Iterator[Any], prefix: str = "") -> Iterator[Any]:
    """The rows of `tables`, with the columns of `others`, which cuts the same rows at other places."""
    import pyarrow as pa

    other = next(others)
    prefixed = [prefix + name for name in other.column_names]
    for table in tables:
        while len(table):
            other = other if len(other) else next(others)
            rows = min(len(table), len(other))
            columns = table.slice(0, rows).columns + other.slice(0, rows).columns
            yield pa.Table.from_arrays(columns, table.column_names + prefixed)
            table, other = table.slice(rows), other.slice(rows)
