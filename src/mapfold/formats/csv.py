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
from mapfold.formats.filesource import TO_THE_END, Piece
from mapfold.formats.header import TITLE_ADVICE, Unclear, check_names, find_separator, is_blank, read_rows
from mapfold.formats.lines import BOM, LineReader, LineSource, split_lines
from mapfold.formats.paths import InputFile, Paths, is_url
from mapfold.formats.quoting import Quoting, RowTooLong, quoting
from mapfold.formats.rows import column_names, dict_maker
from mapfold.settings import whole_number

# A task may have to look back this far for a quote, which over a network must be less than `MAX_RECORD`.
REMOTE_ROW_LIMIT = 8 << 20
_EXCEL_HINT = re.compile(rb"sep=([ -!#-~\t])(?:\r\n?|\n)")


class Layout(Struct, frozen=True):
    delimiter: str
    quoting: Quoting
    names: tuple[str, ...]
    width: int  # of the header, with any empty names at its end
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
        skip_lines: int = 0,
        names: Sequence[str] | None = None,
    ) -> None:
        super().__init__(paths, encoding, split)
        if delimiter is not None and not (
            isinstance(delimiter, str) and len(delimiter) == 1 and delimiter not in '"\r\n'
        ):
            raise UsageError(f"delimiter must be one character, not a quote or a line break: {delimiter!r}")
        if delimiter and not delimiter.encode(self._encoding, "ignore"):
            raise UsageError(f"the delimiter {delimiter!r} does not exist in the encoding {encoding}")
        self._delimiter = delimiter
        self._skip_lines = whole_number("skip_lines", skip_lines)
        self._names = column_names("names", names)
        self._row_start: tuple[InputFile, int] | None = None  # the last one reached; it ends a look back

    def can_cut(self, file: InputFile) -> bool:
        return (self._delimiter or ",").isascii() and super().can_cut(file)

    def parse(self, piece: Piece, data: IO[bytes]) -> Iterator[Block | BadRecord]:
        file, path = piece.file, piece.file.path
        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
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
            why = f"the row is over the limit of {limit >> 20} MB: perhaps {advice}"
            raise self._fault(path, error.args[0], why) from None

    def _fault(self, path: str, position: int, why: str) -> DataError:
        return DataError(f"{path}, {self.locate(path, position)}: {why}")

    def _layout(self, reader: LineReader, path: str) -> Layout | None:
        """Read through the header, if there is one. None if the file has no rows at all."""
        first = reader.take(1)
        self.refuse_utf16(first, path)
        reader.give_back(first)
        for _ in range(self._skip_lines):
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
            delimiter = delimiter or find_separator(top.decode(self._encoding, "replace"))
            rules = quoting(delimiter.encode(self._encoding))
            if self._names:
                return Layout(delimiter, rules, self._names, len(self._names), reader.offset)
            for offset, rows in rules.chunks(reader, TO_THE_END, MAX_RECORD):
                for position, raw in rules.split(rows, offset):
                    header = self._cells(raw, delimiter, path, position)
                    if not is_blank(header):
                        body = position + len(raw)
                        reader.give_back(rows[body - offset :])
                        return Layout(delimiter, rules, check_names(header), len(header), body)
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
        filled = partial(self._filled_rows, path, layout, offset, raw)
        try:
            text = raw.decode(self._encoding)
            if '"' in text:
                rows = list(filter(None, read_rows(text, layout.delimiter)))
            else:
                rows = [line.split(layout.delimiter) for line in split_lines(text) if line]
            if not all(map(str.strip, map(itemgetter(0), rows))):
                rows = [row for row in rows if not is_blank(row)]
            if layout.width > len(layout.names):
                rows = [_trimmed(row, layout) for row in rows]
            records = dict_maker(layout.names)(rows)
            self._refuse_header(rows, layout)
        except (ValueError, csv.Error):
            yield from self.one_by_one(path, filled(), partial(self._record, path, layout))
            return
        if records:
            yield Block(records, path, lambda: [position for position, _ in filled()])

    def _filled_rows(self, path: str, layout: Layout, offset: int, raw: bytes) -> Iterator[tuple[int, bytes]]:
        for position, row in layout.quoting.split(raw, offset):
            if not is_blank(self._cells(row, layout.delimiter, path, position, "replace")):
                yield position, row

    def _cells(
        self, raw: bytes, delimiter: str, path: str, position: int, errors: str = "strict"
    ) -> list[str]:
        """Broken quoting is never a record to skip: nobody can tell how many rows it has swallowed."""
        try:
            return next(read_rows(raw.decode(self._encoding, errors), delimiter), [])
        except csv.Error as error:
            why = f"a quote in this row is never closed, or has text after its end ({error})"
            raise self._fault(path, position, f'{why}: inside quotes, a quote is written as ""') from None

    def _record(self, path: str, layout: Layout, raw: bytes, position: int) -> dict[str, str]:
        row = _trimmed(self._cells(raw, layout.delimiter, path, position), layout)
        if len(row) != len(layout.names):
            header = "names=" if self._names else "the header"
            raise ValueError(
                f"the row has {len(row)} fields and {header} has {len(layout.names)}, "
                f"cut at {layout.delimiter!r}: mend the row or drop it with skip_bad_records=, "
                f"name another separator with delimiter=, or {TITLE_ADVICE}"
            )
        self._refuse_header([row], layout)
        return dict(zip(layout.names, row, strict=True))

    def _refuse_header(self, rows: list[list[str]], layout: Layout) -> None:
        """In a single column, such as a list of words, the header's text is likely to be data."""
        first, *others = layout.names
        if others and not self._names and others[-1] in map(itemgetter(-1), rows):
            spellings = (first, f"\ufeff{first}", f'\ufeff"{first}"')
            if any(row[1:] == others and row[0] in spellings for row in rows):
                raise ValueError(
                    "the row repeats the header, as where files were joined: read the files themselves, "
                    "drop such rows with skip_bad_records=, or keep them with skip_lines=1, names=[...]"
                )


def _trimmed(row: list[str], layout: Layout) -> list[str]:
    """The row without the empty cells that lie beyond the last named column."""
    named = len(layout.names)
    return row if "".join(row[named:]).strip() else row[:named]
