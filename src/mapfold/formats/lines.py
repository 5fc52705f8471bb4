"""Reading whole lines in bulk. A line ends at LF, CRLF or CR, and belongs to the piece that it starts in."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate
from typing import IO, Any

from mapfold.errors import DataError, MapfoldError, UsageError
from mapfold.formats.base import BLOCK_SIZE, MAX_RECORD, BadRecord, Block
from mapfold.formats.filesource import ParsedFiles, Piece, open_stored, too_large
from mapfold.formats.paths import WEB, InputFile, Paths, list_files
from mapfold.formats.signatures import is_plain_part

BOM = codecs.BOM_UTF8
# How UTF-16 starts: with its BOM, or else with a NUL beside each Latin letter.
_WIDE_STARTS = {
    "utf-16": re.compile(rb"\xff\xfe|\xfe\xff"),
    "utf-16-le": re.compile(rb"(?:[^\0]\0){8}|(?:[^\0]\0){2,}(?:[\r\n]\0|[\r\n]?\Z)"),
    "utf-16-be": re.compile(rb"(?:\0[^\0]){8}|(?:\0[^\0])+\0[\r\n]"),
}
# In these, a byte below 128 is always its ASCII character, so a file can be cut without decoding it.
_BYTEWISE = ("utf-8", "ascii", "iso8859-", "cp125", "cp437", "cp85", "koi8-", "mac-roman", "euc_jp")
_FARTHEST_COUNT = 1 << 30  # beyond this, counting lines would hold up the report of a failure


class LineReader:
    """Hands out a file's lines about a block at a time. `offset` is where the next line starts."""

    def __init__(self, data: IO[bytes], path: str, offset: int = 0) -> None:
        self._data, self._path = data, path
        self._buffer = bytearray()
        self._exhausted = False
        self.offset = offset

    @classmethod
    def of_piece(cls, piece: Piece, data: IO[bytes]) -> "LineReader":
        """A reader at the first line that starts in the piece, or past the piece if none does."""
        if not piece.start:
            return cls(data, piece.file.path)
        reader = cls(data, piece.file.path, data.seek(piece.start - 1))
        while (cut := reader._line_end(0)) is None and reader.offset < piece.end:
            reader._drop(max(0, len(reader._buffer) - 1))
            reader._fill()
        reader._drop(cut or 0)
        return reader

    def take(self, end: int) -> bytes:
        """The next lines, with their endings, that start before `end`. Empty when there are none."""
        last = min(BLOCK_SIZE, end - self.offset) - 1  # the line that holds this byte is the last
        if last < 0:
            return b""
        buffer, at = self._buffer, last
        while (cut := self._line_end(at)) is None and len(buffer) <= MAX_RECORD + BLOCK_SIZE:
            at = max(at, len(buffer) - 1)
            self._fill()
        if cut is None or cut > MAX_RECORD:
            start = max(buffer.rfind(b"\n", 0, last), buffer.rfind(b"\r", 0, last)) + 1
            if cut is None or cut - start > MAX_RECORD + len(b"\r\n"):
                raise too_large(self._path, self.offset + start)
        lines = bytes(memoryview(buffer)[:cut])
        self._drop(cut)
        return lines

    def give_back(self, lines: bytes) -> None:
        """Undo the taking of these last lines."""
        self._buffer[:0] = lines
        self.offset -= len(lines)

    def _line_end(self, at: int) -> int | None:
        """Just past the ending of the line that holds this byte of the buffer, or None to read more."""
        buffer = self._buffer
        lf = buffer.find(b"\n", at)
        cr = buffer.find(b"\r", at, lf - 1 if lf > 0 else len(buffer) - 1 if lf else 0)
        if cr >= 0 or lf >= 0:
            return (cr if cr >= 0 else lf) + 1
        return len(buffer) if self._exhausted else None

    def _fill(self) -> None:
        more = self._data.read(BLOCK_SIZE)
        self._buffer += more
        self._exhausted = not more

    def _drop(self, count: int) -> None:
        del self._buffer[:count]
        self.offset += count


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def line_starts(lines: bytes, offset: int) -> list[int]:
    return list(accumulate(map(len, lines.splitlines(keepends=True)), initial=offset))[:-1]


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, this cuts at LF, CRLF and CR alone."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


class _AsUtf8(io.RawIOBase):
    """A file in an encoding such as UTF-16, whose line endings cannot be found among its bytes."""

    def __init__(self, data: IO[bytes], encoding: str, path: str) -> None:
        self._data, self._encoding, self._path = data, encoding, path
        self._decoder = codecs.getincrementaldecoder(encoding)()
        self._offset = 0

    def read(self, size: int = -1) -> bytes:
        while True:
            raw = self._data.read(size)
            self._offset += len(raw)
            try:
                text = self._decoder.decode(raw, final=not raw).encode()
            except UnicodeError as error:
                at = self._offset - (len(error.object) - error.start if hasattr(error, "start") else len(raw))  # type: ignore[attr-defined]
                raise DataError(
                    f"{self._path}, byte {at}: not valid {self._encoding} "
                    f"({getattr(error, 'reason', error)}): set encoding= to the file's encoding"
                ) from None
            if text or not raw:
                return text


class LineSource(ParsedFiles):
    """A source of files that are made of lines."""

    encoding_advice = 'set encoding= to the file\'s encoding, such as "cp1252" or "utf-16"'
    _decodes = False  # a source of raw bytes passes any file through

    def __init__(self, paths: Paths, encoding: str, split: bool) -> None:
        super().__init__(paths, split)
        try:
            "".encode(encoding)
            name = codecs.lookup(encoding).name.removesuffix("-sig")
        except (LookupError, TypeError, ValueError):
            raise UsageError(f"encoding must be the name of a text encoding, not {encoding!r}") from None
        self._recoded_from = None if name.startswith(_BYTEWISE) else name
        self._encoding = "utf-8" if self._recoded_from else name  # of what `bytewise` gives

    def can_cut(self, file: InputFile) -> bool:
        return not self._recoded_from and super().can_cut(file)

    def bytewise(self, data: IO[bytes], path: str) -> IO[bytes]:
        return _AsUtf8(data, self._recoded_from, path) if self._recoded_from else data  # type: ignore[return-value]

    def chunks(self, piece: Piece, data: IO[bytes]) -> Iterator[tuple[int, bytes]]:
        """The piece's lines, a block at a time, and where each block starts."""
        reader = LineReader.of_piece(piece, self.bytewise(data, piece.file.path))
        while lines := reader.take(piece.end):
            if not (offset := reader.offset - len(lines)):
                self.refuse_utf16(lines, piece.file.path)
            yield offset, lines

    def refuse_utf16(self, top: bytes, path: str) -> None:
        """In a one-byte encoding it would decode without an error, into nonsense."""
        for name, start in _WIDE_STARTS.items() if self._decodes and not is_plain_part(path) else ():
            if start.match(top):
                advice = self.encoding_advice.replace('"utf-16"', f'"{name}"')
                raise DataError(f"{path}, line 1, is UTF-16 and not {self._encoding}: {advice}")

    def undecodable(self, error: UnicodeDecodeError) -> str:
        return f"byte 0x{error.object[error.start]:02X} is not valid {self._encoding}: {self.encoding_advice}"

    def one_by_one(
        self, path: str, records: Iterator[tuple[int, bytes]], parse: Callable[[bytes, int], Any]
    ) -> Iterator[Block | BadRecord]:
        """The slow way through a block that holds a bad record: one for which `parse` raises ValueError."""
        good: list[Any] = []
        positions: list[int] = []
        for position, raw in records:
            try:
                good.append(parse(raw, position))
                positions.append(position)
            except ValueError as error:
                if good:
                    yield Block(good, path, partial(list, positions))
                    good, positions = [], []
                why = self.undecodable(error) if isinstance(error, UnicodeDecodeError) else str(error)
                start = raw[:200].rstrip(b"\r\n").decode(self._encoding, "backslashreplace")
                yield BadRecord(why, path, position, start)
        if good:
            yield Block(good, path, partial(list, positions))

    @contextmanager
    def reopened(self, file: InputFile) -> Iterator[LineReader]:
        with open_stored(file) as stored:
            yield LineReader(self.bytewise(self.unpacked(stored, file.path), file.path), file.path)

    def locate(self, path: str, position: int) -> str:
        with suppress(MapfoldError, OSError, IndexError):
            if position <= _FARTHEST_COUNT and not path.startswith(WEB):  # that would download it again
                with self.reopened(list_files([path])[0]) as reader:
                    line = 1 + sum(map(count_lines, iter(partial(reader.take, position), b"")))
                return f"line {line}" if self._recoded_from else f"line {line} (byte {position})"
        return super().locate(path, position)
