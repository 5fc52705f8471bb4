"""Reads a Parquet row group in batches of bounded bytes. Arrow counts a batch in rows."""

import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

from mapfold.formats.base import BLOCK_SIZE

_MOST_ROWS = 2048
_BATCH_BYTES = 16 << 20
_WIDEST = 1000  # a batch keeps to its bytes even if its rows are this many times as wide as the mean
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


def batch_rows(data: IO[bytes], group: Any, columns: Iterable[tuple[int, Any]]) -> int:
    """How many rows to decode at once. `columns` gives the index and schema of each leaf that is read."""
    row = widest = 1.0
    for index, column in columns:
        chunk = group.column(index)
        size, entries = _dictionary(data, chunk)
        value = max(8, column.length, size / max(1, entries))
        mean = max(chunk.total_uncompressed_size, chunk.num_values * value) / group.num_rows
        varies = chunk.physical_type == "BYTE_ARRAY" or column.max_repetition_level
        if varies and chunk.total_uncompressed_size + chunk.num_values * max(value, size) > _BATCH_BYTES:
            widest = max(widest, _WIDEST * mean)
        row += mean
    return max(1, int(min(_MOST_ROWS, 8 * BLOCK_SIZE / row, _BATCH_BYTES / widest)))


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
