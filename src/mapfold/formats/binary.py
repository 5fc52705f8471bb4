"""Records of a fixed number of bytes."""

import struct
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

from mapfold.errors import DataError, UsageError
from mapfold.excerpt import beginning
from mapfold.formats.base import BLOCK_SIZE, MAX_RECORD, BadRecord, Block, LineSink, encode_each
from mapfold.formats.compression import codec_of
from mapfold.formats.detection import peek_format
from mapfold.formats.filesource import ParsedFiles, Piece
from mapfold.formats.paths import Paths
from mapfold.formats.signatures import COMPRESSED, how_to_read, is_plain_part
from mapfold.settings import whole_number

_MOST_RECORDS = 8192


class BinarySource(ParsedFiles):
    def __init__(self, paths: Paths, record_size: int, split: bool = True) -> None:
        super().__init__(paths, split)
        self._record_size = whole_number("record_size", record_size, least=1)
        if self._record_size > MAX_RECORD:
            raise UsageError(f"record_size is over the limit of {MAX_RECORD >> 20} MB: {record_size}")

    def parse(self, piece: Piece, data: IO[bytes]) -> Iterator[Block | BadRecord]:
        path, size = piece.file.path, self._record_size
        # A record may start with any bytes, so a file is not decompressed on their word alone.
        unnamed = not (piece.start or codec_of(path) or is_plain_part(path))
        if unnamed and (found := peek_format(data, path)) in COMPRESSED:
            raise DataError(f"{path} {how_to_read(found)}")
        offset, end = (-(-edge // size) * size for edge in (piece.start, piece.end))
        step = size * max(1, min(_MOST_RECORDS, BLOCK_SIZE // size))
        data.seek(offset)
        while offset < end and (raw := data.read(min(step, end - offset))):
            count, extra = divmod(len(raw), size)
            start, offset = offset, offset + count * size
            if count:
                records = list(struct.unpack_from(f"{size}s" * count, raw))
                yield Block(records, path, partial(range, start, offset, size))
            if extra:
                why = f"the last record has {extra} bytes, not {size}: truncated, or a wrong record_size"
                yield BadRecord(why, path, offset, beginning(raw[-extra:][:80]))


def _raw(record: Any) -> bytes:
    if not isinstance(record, bytes | bytearray | memoryview):
        raise DataError(f'format="binary" writes bytes, not {type(record).__name__}: {beginning(record)}')
    return bytes(record)


class BinarySink(LineSink):
    def encode(self, records: list[Any]) -> bytes:
        return b"".join(records) if set(map(type, records)) == {bytes} else encode_each(records, _raw)
