"""Sources that look at the start of each file, to decompress it or to refuse a format that is not theirs."""

import io
from collections.abc import Iterator
from typing import IO

from mapfold.errors import DataError
from mapfold.formats.base import BLOCK_SIZE, BadRecord, Block
from mapfold.formats.compression import Decompressed, codec_of
from mapfold.formats.filesource import ParsedFiles, Piece, Split, open_stored
from mapfold.formats.signatures import HEAD_SIZE, READ_CODECS, format_of, how_to_read


def peek_format(data: IO[bytes], path: str) -> str | None:
    """`format_of` a file that has just been opened."""
    head = data.read(HEAD_SIZE)
    data.seek(0)
    return format_of(head, path)


class DetectingFiles(ParsedFiles):
    """A refusal is never a bad record, so no encoding and no `skip_bad_records` turns a file into rubbish."""

    own_format: str | None = None  # a name that `format_of` gives
    _uncompressed: frozenset[str] = frozenset()  # files of the present split that were looked at already

    def blocks(self, split: Split) -> Iterator[Block | BadRecord]:
        """The driver opens no file, so it may have cut a compressed one: its first piece reads it all."""
        pieces: list[Piece] = []
        self._uncompressed = frozenset()
        for piece in split:
            if piece.size == piece.file.size:
                pieces.append(piece)
                continue
            with open_stored(piece.file, HEAD_SIZE) as stored:
                codec = self._codec(stored, piece.file.path)
            if not codec:
                self._uncompressed |= {piece.file.path}
                pieces.append(piece)
            elif piece.start == 0 < piece.size:
                pieces.append(Piece(piece.file))
        return super().blocks(tuple(pieces))

    def unpacked(self, stored: IO[bytes], path: str) -> IO[bytes]:
        if path in self._uncompressed or not (codec := self._codec(stored, path)):
            return stored
        data = io.BufferedReader(Decompressed(stored, codec, path), BLOCK_SIZE)
        if (inner := peek_format(data, "")) and inner != self.own_format:
            raise DataError(f"{path}, inside its {codec} compression, {how_to_read(inner)}")
        return data

    def _codec(self, stored: IO[bytes], path: str) -> str | None:
        """The contents count for more than the name: pandas's `df.parquet.gzip` is plain Parquet."""
        found = peek_format(stored, path)
        if found is None:
            return codec_of(path)
        if found in READ_CODECS:
            return found
        if found != self.own_format:
            raise DataError(f"{path} {how_to_read(found)}")
        return None
