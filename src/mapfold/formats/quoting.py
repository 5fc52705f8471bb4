"""Where CSV rows end, when quoted fields may hold line breaks.

Whether a byte is inside quotes is found by looking back from it. Doubled quotes change nothing. A lone
quote that follows ordinary text closes a field or is itself text, so what comes after it is outside. One
that follows a separator and precedes ordinary text opens a field. Any other could do either, and flips the
answer of the quote before it. So a task can start anywhere, and nobody reads the whole file first.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from mapfold.formats.base import BLOCK_SIZE
from mapfold.formats.dialect import Dialect
from mapfold.formats.filesource import TO_THE_END
from mapfold.formats.lines import LineReader, line_starts

_FIRST_LOOK = 1 << 10


class Quoting:
    def __init__(self, delimiter: bytes, padded: bool) -> None:
        self._delimiter = delimiter
        self._padding = b" " if padded else b""
        # A field starts after a separator and any padding; a quote anywhere else is text.
        starts = rb"(?:(?<![^\r\n])|(?<=%s))" % re.escape(delimiter)
        opening, stray = starts + (b' *+"' if padded else b'"'), b'(?!%s)"' % starts
        bare = rb'(?:(?!%s)[^"\r\n])*+' % opening if padded else rb'[^"\r\n]*+'
        fields = rb'%s(?:(?:%s[^"]*+(?:""[^"]*+)*+"|%s)%s)*+' % (bare, opening, stray, bare)
        row = fields + rb"(?:\r\n?|\n|\Z)"
        self._row = re.compile(row)
        self._rows = re.compile(b"(?:%s)*+" % row)
        ordinary = rb"[^\r\n%s]" % re.escape(delimiter[-1:])
        self._telling = re.compile(b'"(?:(%s)|(?<=%s"))' % (ordinary, ordinary))  # for reversed text

    def inside(self, read: Callable[[int, int], bytes], floor: int, offset: int, reach: int) -> bool:
        """Whether the line at `offset` starts in quotes. A row starts at `floor`; none exceeds `reach`."""
        flips, look, last_quote, after = 0, _FIRST_LOOK, offset, b"\n"
        while offset > floor and last_quote - offset <= reach:
            start = max(floor, offset - look)
            text = read(start, offset)
            if start > floor:  # leave whole runs of quotes, and the byte before each
                text = text.lstrip(b'"' + self._padding)
                if len(text) < 2:
                    look *= 2
                    continue
            if b'"' in text:
                backwards = (text.translate(None, self._padding).replace(b'""', b"") + after)[::-1]
                if found := self._telling.search(backwards):
                    flips += backwards.count(b'"', 0, found.start())
                    return bool(flips % 2) == bool(found[1])
                flips += backwards.count(b'"')
                last_quote = start
            offset, after = offset - len(text) if start > floor else floor, text[:1]
            look = min(2 * look, 2 * BLOCK_SIZE)
        return bool(flips % 2)

    def rest_of_row(self, lines: bytes) -> int | None:
        """Where a row ends, in lines that start inside quotes."""
        if b'"' in lines and (row := self._row.match(b'"' + lines)):
            return row.end() - 1
        return None

    def split(self, rows: bytes, offset: int) -> Iterator[tuple[int, bytes]]:
        """Each row and its position. One with a quote that never closes runs to the end."""
        at = 0
        while at < len(rows):
            end = row.end() if (row := self._row.match(rows, at)) else len(rows)
            yield offset + at, rows[at:end]
            at = end

    def chunks(self, reader: LineReader, end: int, limit: int) -> Iterator[tuple[int, bytes]]:
        """The rows that start before `end`, a block at a time. The reader must be at the start of one."""
        while lines := reader.take(end):
            offset = reader.offset - len(lines)
            if self._ends_inside(lines) and (whole := self._rows.match(lines)) and whole.end() < len(lines):
                if whole.end():
                    reader.give_back(lines[whole.end() :])
                lines = lines[: whole.end()] or self._finish_row(reader, lines, limit)
            yield offset, lines

    def _ends_inside(self, lines: bytes) -> bool:
        if b'"' not in lines:
            return False
        # Looking back tells nothing for a separator of several bytes, so the slower way forward decides.
        return len(self._delimiter) > 1 or self.inside(lambda a, b: lines[a:b], 0, len(lines), TO_THE_END)

    def _finish_row(self, reader: LineReader, begun: bytes, limit: int) -> bytes:
        row = bytearray(begun)
        while lines := reader.take(TO_THE_END):
            if (cut := self.rest_of_row(lines)) is not None:
                reader.give_back(lines[cut:])
            row += lines[:cut]
            if len(row) > limit:
                raise RowTooLong(reader.offset - len(row))
            if cut is not None:
                break
        return bytes(row)


class NoQuoting(Quoting):
    """Every line is a row."""

    def inside(self, read: Callable[[int, int], bytes], floor: int, offset: int, reach: int) -> bool:
        return False

    def split(self, rows: bytes, offset: int) -> Iterator[tuple[int, bytes]]:
        return zip(line_starts(rows, offset), rows.splitlines(keepends=True), strict=True)

    def _ends_inside(self, lines: bytes) -> bool:
        return False


class RowTooLong(Exception):
    """A quoted field runs on past the limit. Its argument is the position of the row."""


@lru_cache(8)
def quoting_of(dialect: Dialect, encoding: str) -> Quoting:
    return (Quoting if dialect.quoted else NoQuoting)(dialect.delimiter.encode(encoding), dialect.padded)
