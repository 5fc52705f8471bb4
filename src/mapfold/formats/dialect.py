"""How a CSV file's text is cut into cells."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from mapfold.formats.lines import split_lines


class Dialect(Struct, frozen=True):
    delimiter: str
    quoted: bool = True  # else a quote is text like any other
    padded: bool = False  # spaces around a cell are layout, as in `city, date, units`

    def rows(self, text: str) -> list[list[str]]:
        """The cells of each row, and none for an empty line. Raises `csv.Error` for broken quoting."""
        if self.has_quotes(text):
            with _fields_up_to(len(text)):
                return list(self.each_row(text))
        rows = [line.split(self.delimiter) if line else [] for line in split_lines(text)]
        return [[cell.strip(" ") for cell in row] for row in rows] if self.padded else rows

    def each_row(self, text: str) -> Iterator[list[str]]:
        """Like `rows`, for a sample of which few rows are wanted."""
        return csv.reader(
            io.StringIO(self._without_padding(text) if self.padded else text, newline=""),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            strict=True,
        )

    def has_quotes(self, text: str) -> bool:
        return self.quoted and '"' in text

    def is_blank(self, row: str) -> bool:
        """An empty line, or the bare separators of a spreadsheet's empty row. `""` is a value."""
        filler = " \t" if self.padded or self.delimiter not in row else ""
        return not row.strip(f"{self.delimiter}{filler}\r\n")

    def _without_padding(self, text: str) -> str:
        other = rf"[^{re.escape(self.delimiter)}\r\n]"
        in_quotes = r'("[^"]*+(?:""[^"]*+)*+")' if self.quoted else "()"
        return re.sub(rf"(?<!{other})(?: *+{in_quotes}| ++)|(?<! ) ++(?!{other})", r"\1", text)


@contextmanager
def _fields_up_to(length: int) -> Iterator[None]:
    """The `csv` module's limit is the whole process's, and the user's code may count on it."""
    before = csv.field_size_limit(max(csv.field_size_limit(), length))
    try:
        yield
    finally:
        csv.field_size_limit(before)
