"""CSV with a header: each row is a dict of strings."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import IO

from msgspec import Struct

from mapfold.errors import DataError, UsageError
from mapfold.formats.base import MAX_RECORD, BadRecord, Block
from mapfold.formats.detection import DetectingFiles
from mapfold.formats.dialect import Dialect
from mapfold.formats.filesource import TO_THE_END, Piece
from mapfold.formats.header import (
    TITLE_ADVICE,
    Unclear,
    check_names,
    dialect_of,
    find_separator,
    refuse_false_header,
)
from mapfold.formats.lines import BOM, LineReader, LineSource, count_lines
from mapfold.formats.paths import InputFile, Paths, is_url
from mapfold.formats.quoting import Quoting, RowTooLong, quoting_of
from mapfold.formats.rows import column_names, dict_maker
from mapfold.settings import switch, whole_number

# A task may have to look back this far for a quote, which over a network must be less than `MAX_RECORD`.
REMOTE_ROW_LIMIT = 8 << 20
_EXCEL_HINT = re.compile(rb"sep=([ -!#-~\t])(?:\r\n?|\n)")
_QUOTING_ADVICE = "if quotes in this file are plain text, pass quoting=False (--no-quoting)"


class Layout(Struct, frozen=True):
    dialect: Dialect
    quoting: Quoting
    names: tuple[str, ...]
    header: list[str]  # as it is written, with any spaces, and empty names at its end
    body: int  # where the first row starts


class CsvSource(DetectingFiles, LineSource):
    _decodes = True

    def __init__(
        self,
        paths: Paths,
        delimiter: str | None = None,
        encoding: str = "utf-8",
        split: bool = True,
        *,
        skip_lines: int | None = None,
        names: Sequence[str] | None = None,
        quoting: bool | None = None,
    ) -> None:
        super().__init__(paths, encoding, split)
        if delimiter is not None and not (
            isinstance(delimiter, str) and len(delimiter) == 1 and delimiter not in '"\r\n'
        ):
            raise UsageError(f"delimiter must be one character, not a quote or a line break: {delimiter!r}")
        if delimiter and not delimiter.encode(self._encoding, "ignore"):
            raise UsageError(f"the delimiter {delimiter!r} does not exist in the encoding {encoding}")
        self._delimiter = delimiter
        self._skip_lines = None if skip_lines is None else whole_number("skip_lines", skip_lines)
        self._quoting = None if quoting is None else switch("quoting", quoting)
        self._names = column_names("names", names)
        self._row_start: tuple[InputFile, int] | None = None  # the last one reached; it ends a look back

    def can_cut(self, file: InputFile) -> bool:
        return (self._delimiter or ",").isascii() and super().can_cut(file)

    def parse(self, piece: Piece, data: IO[bytes]) -> Iterator[Block | BadRecord]:
        file, path = piece.file, piece.file.path
        limit = REMOTE_ROW_LIMIT if piece.size < file.size and is_url(path) else MAX_RECORD
        reader = LineReader(self.bytewise(data, path), path)
        try:
            if (layout := self._layout(reader, path)) is None:
                return
            if piece.start > layout.body:
                reader = self._first_row(piece, data, layout, limit)
            for offset, rows in layout.quoting.chunks(reader, piece.end, limit):
                yield from self._blocks(path, layout, offset, rows)
                self._row_start = file, offset + len(rows)
        except RowTooLong as error:
            advice = "a quote is never closed" + (", or it needs split=False" if limit < MAX_RECORD else "")
            why = f"the row is over the limit of {limit >> 20} MB: perhaps {advice}; {_QUOTING_ADVICE}"
            raise self._fault(path, error.args[0], why) from None

    def _fault(self, path: str, position: int, why: str) -> DataError:
        return DataError(f"{path}, {self.locate(path, position)}: {why}")

    def _layout(self, reader: LineReader, path: str) -> Layout | None:
        """Read through the header, if there is one. None if the file has no rows at all."""
        first = reader.take(1)
        self.refuse_utf16(first, path)
        reader.give_back(first)
        for _ in range(self._skip_lines or 0):
            if not reader.take(reader.offset + 1):
                return None
        delimiter = self._delimiter
        while (top := reader.take(TO_THE_END)) and not top.removeprefix(BOM).strip():
            pass
        top = top.removeprefix(BOM)
        if hint := _EXCEL_HINT.match(top):
            delimiter, top = delimiter or hint[1].decode(), top[hint.end() :]
        reader.give_back(top)
        position = reader.offset + len(top) - len(top.lstrip(b"\r\n"))
        try:
            sample, quoted = top.decode(self._encoding, "replace"), self._quoting is not False
            delimiter = delimiter or find_separator(sample, quoted)
            dialect = Dialect(delimiter, quoted) if self._names else dialect_of(sample, delimiter, quoted)
            rules = quoting_of(dialect, self._encoding)
            if self._names:
                return Layout(dialect, rules, self._names, list(self._names), reader.offset)
            if self._skip_lines is None:
                refuse_false_header(sample, dialect)
            for offset, rows in rules.chunks(reader, TO_THE_END, MAX_RECORD):
                for position, raw in rules.split(rows, offset):
                    text = raw.decode(self._encoding)
                    header = self._cells(text, dialect, path, position)
                    if not dialect.is_blank(text) and (len(header) == 1 or any(header)):
                        body = position + len(raw)
                        reader.give_back(rows[body - offset :])
                        layout = Layout(dialect, rules, check_names(header, text), header, body)
                        self._refuse_swallowed_rows(path, layout, position, raw)
                        return layout
        except UnicodeDecodeError as error:
            raise self._fault(path, position, self.undecodable(error)) from None
        except Unclear as error:
            raise self._fault(path, position, str(error)) from None
        return None

    def _first_row(self, piece: Piece, data: IO[bytes], layout: Layout, limit: int) -> LineReader:
        """A reader at the first row that starts in the piece, or past the piece if none does."""

        def read(start: int, end: int) -> bytes:
            data.seek(start)
            return data.read(end - start)

        reader = LineReader.of_piece(piece, data)
        if reader.offset >= piece.end:
            return reader
        floor, resume = layout.body, data.tell()
        if self._row_start and self._row_start[0] == piece.file and self._row_start[1] <= reader.offset:
            floor = self._row_start[1]
        inside = layout.quoting.inside(read, floor, reader.offset, limit)
        data.seek(resume)
        while inside and (lines := reader.take(piece.end)):
            if (cut := layout.quoting.rest_of_row(lines)) is not None:
                reader.give_back(lines[cut:])
                break
        return reader

    def _blocks(self, path: str, layout: Layout, offset: int, raw: bytes) -> Iterator[Block | BadRecord]:
        filled = partial(self._filled_rows, layout, offset, raw)
        try:
            text = raw.decode(self._encoding)
            rows = layout.dialect.rows(text)
        except (UnicodeDecodeError, csv.Error):
            yield from self.one_by_one(path, filled(), partial(self._record, path, layout))
            return
        quotes = layout.dialect.has_quotes(text)
        if quotes and self._doubts_quotes(layout) and len(rows) < count_lines(raw.rstrip(b"\r\n")) + 1:
            for position, row in filled():
                self._refuse_swallowed_rows(path, layout, position, row)
        if not (all(rows) and all(map(str.strip, map(itemgetter(0), rows)))):
            rows = _without_blanks(rows, layout, raw, self._encoding)
        if len(layout.header) > len(layout.names):
            rows = [_trimmed(row, layout) for row in rows]
        try:
            records = dict_maker(layout.names)(rows)
            self._refuse_header(rows, layout)
        except ValueError:
            yield from self.one_by_one(path, filled(), partial(self._record, path, layout))
            return
        if records:
            yield Block(records, path, lambda: [position for position, _ in filled()])

    def _filled_rows(self, layout: Layout, offset: int, raw: bytes) -> Iterator[tuple[int, bytes]]:
        for position, row in layout.quoting.split(raw, offset):
            if not layout.dialect.is_blank(row.decode(self._encoding, "replace")):
                yield position, row

    def _cells(self, row: str, dialect: Dialect, path: str, position: int) -> list[str]:
        """Broken quoting is never a record to skip: nobody can tell how many rows it has swallowed."""
        try:
            return dialect.rows(row)[0]
        except csv.Error as error:
            why = f"a quote in this row is never closed, or has text after its end ({error})"
            advice = f'inside quotes, a quote is written as ""; {_QUOTING_ADVICE}'
            raise self._fault(path, position, f"{why}: {advice}") from None

    def _doubts_quotes(self, layout: Layout) -> bool:
        """With commas, RFC 4180 settles it. Files with other separators are often written with no quoting."""
        return self._quoting is None and layout.dialect.delimiter != ","

    def _refuse_swallowed_rows(self, path: str, layout: Layout, position: int, row: bytes) -> None:
        """Two stray quotes make one field of all the rows between them, and the result may be valid CSV."""
        lines = list(filter(bytes.strip, row.splitlines()))
        if len(lines) > 1 and self._doubts_quotes(layout):
            separator = layout.dialect.delimiter.encode(self._encoding)
            like_rows = [line.count(separator) >= len(layout.names) - 1 for line in lines]
            if like_rows[0] and like_rows[-1] and 2 * sum(like_rows) > len(lines):
                why = f"quotes make one row of {len(lines)} lines that look like rows themselves"
                advice = f"{_QUOTING_ADVICE}; if they enclose fields, pass quoting=True (--quoting)"
                raise self._fault(path, position, f"{why}: {advice}")

    def _record(self, path: str, layout: Layout, raw: bytes, position: int) -> dict[str, str]:
        cells = self._cells(raw.decode(self._encoding, "replace"), layout.dialect, path, position)
        self._refuse_swallowed_rows(path, layout, position, raw)
        raw.decode(self._encoding)  # only now, since this error may be skipped and those above may not
        row = _trimmed(cells, layout)
        if len(row) != len(layout.names):
            header = "names=" if self._names else "the header"
            quotes = f"; {_QUOTING_ADVICE}" if b'"' in raw and layout.dialect.quoted else ""
            raise ValueError(
                f"the row has {len(row)} fields and {header} has {len(layout.names)}, "
                f"cut at {layout.dialect.delimiter!r}: mend the row or drop it with skip_bad_records=, "
                f"name another separator with delimiter=, or {TITLE_ADVICE}{quotes}"
            )
        self._refuse_header([row], layout)
        return dict(zip(layout.names, row, strict=True))

    def _refuse_header(self, rows: list[list[str]], layout: Layout) -> None:
        """In a single column, such as a list of words, the header's text is likely to be data."""
        first, *others = layout.header[: len(layout.names)]
        if others and not self._names and others[-1] in map(itemgetter(-1), rows):
            spellings = (first, f"\ufeff{first}", f'\ufeff"{first}"')
            if any(row[1:] == others and row[0] in spellings for row in rows):
                raise ValueError(
                    "the row repeats the header, as where files were joined: read the files themselves, "
                    "drop such rows with skip_bad_records=, or keep them with skip_lines=1, names=[...]"
                )


def _without_blanks(rows: list[list[str]], layout: Layout, raw: bytes, encoding: str) -> list[list[str]]:
    dialect = layout.dialect
    filled = [
        row for row in rows if row and (row[0].strip() or not dialect.is_blank(dialect.delimiter.join(row)))
    ]
    if len(filled) == len(rows) - rows.count([]) or b'"' not in raw:
        return filled
    # The cells do not show whether they were in quotes.
    written = (row.decode(encoding) for _, row in layout.quoting.split(raw, 0))
    return [cells for cells, row in zip(rows, written, strict=True) if not dialect.is_blank(row)]


def _trimmed(row: list[str], layout: Layout) -> list[str]:
    """The row without the empty cells that lie beyond the last named column."""
    named = len(layout.names)
    return row if "".join(row[named:]).strip() else row[:named]
