"""What the top of a CSV file says: its separator and its columns. Nothing that is in doubt is guessed."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice, pairwise

from mapfold.formats.dialect import Dialect

SEPARATORS = ",\t;|"
_SAMPLE_ROWS = 50
TITLE_ADVICE = "pass over a title above the header with skip_lines="
_IF_IT_IS_THE_HEADER = "If it is the header, say so with skip_lines=0"
_COMMENT_MARKS = ("#", "//", "%")
_COMMENT = re.compile(r"(?:#|//|%)(?:[\s#]|\Z)")
_KINDS = re.compile(
    r"(?P<year>(?:19|20)\d\d)"
    r"|(?P<number>[-+]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][-+]?\d+)?)"
    r"|(?P<date>\d{1,4}(?:[-/.]\d{1,4}){2}(?:[ T]\d.*)?)"
)
_MISSING = {"na", "n/a", "nan", "inf", "infinity", "null", "none", "missing", "unknown"}

Rows = Sequence[Sequence[str]]


class Unclear(Exception):
    """The top of the file could be read in more than one way, or in none."""


def _filled_rows(sample: str, dialect: Dialect, most: int | None = _SAMPLE_ROWS) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # the sample may stop inside a field
        rows.extend(islice((row for row in dialect.each_row(sample) if "".join(row).strip()), most))
    return rows


def dialect_of(sample: str, delimiter: str, quoted: bool) -> Dialect:
    """A file is padded if most separators in its first row have a space after them."""
    first = re.search(rf'[^\s"{re.escape(delimiter)}][^\r\n]*', re.sub(r'"[^"]*"', "x", sample[:4096]))
    row = first[0] if first else ""
    return Dialect(
        delimiter, quoted, delimiter != " " and 2 * row.count(f"{delimiter} ") > row.count(delimiter)
    )


def find_separator(sample: str, quoted: bool) -> str:
    """The one separator that cuts the header, and as many of the next rows as any, into equal widths."""
    dialects = [dialect_of(sample, separator, quoted) for separator in SEPARATORS if separator in sample]
    widths = {dialect.delimiter: list(map(len, _filled_rows(sample, dialect))) for dialect in dialects}
    fit = {separator: found.count(found[0]) for separator, found in widths.items() if found and found[0] > 1}
    best = [separator for separator, count in fit.items() if count == max(fit.values())]
    # One marked line may be a header, such as "#,name". Several may outnumber the sample of rows.
    comments = all(line.startswith(_COMMENT_MARKS) for line in sample.lstrip().splitlines()[:2] if line)
    if not best or 2 * fit[best[0]] <= len(widths[best[0]]) or comments:
        for dialect in dialects:
            if dialect.delimiter not in fit:
                _refuse_table_below(
                    _filled_rows(sample, dialect, None), dialect.delimiter, max(fit.values(), default=0)
                )
    if len(best) > 1:
        raise Unclear(f"the separator could be {' or '.join(map(repr, best))}: say which with delimiter=")
    return best[0] if best else ","


def _refuse_table_below(rows: Rows, separator: str, best_fit: int) -> None:
    """Rows that this separator cuts evenly, under a first row that lacks it, are not a single column."""
    widths = [len(row) for row in rows if not row or not row[0].startswith(_COMMENT_MARKS)]
    for width, count in Counter(width for width in widths if width > 1).most_common(1):
        start = widths.index(width) if count > 1 else 0  # one stray separator makes no table
        if count >= best_fit and 2 * count >= len(widths) - start:
            raise Unclear(
                f"it has no {separator!r}, but the rows below have: {TITLE_ADVICE}, "
                "or name the separator with delimiter="
            )


def refuse_false_header(sample: str, dialect: Dialect) -> None:
    """A comment, a title or a row of data may have as many cells as a header would."""
    if not (rows := _filled_rows(sample, dialect)):
        return
    if len(rows) > 1 and _is_comment(rows[0], rows[1]):
        raise Unclear(f"it looks like a comment: {TITLE_ADVICE}. {_IF_IT_IS_THE_HEADER}")
    if len(rows) > 2 and _is_title(rows, _filled_rows(sample, Dialect(dialect.delimiter, dialect.quoted), 2)):
        raise Unclear(f"the row after it looks like the header: {TITLE_ADVICE}. {_IF_IT_IS_THE_HEADER}")
    if _is_data(rows):
        raise Unclear(
            f"it looks like a row of data: name the columns with names=[...]. {_IF_IT_IS_THE_HEADER}"
        )


def _kind(cell: str) -> str | None:
    """Whether it is a "year", another "number" or a "date"."""
    return found.lastgroup if (found := _KINDS.fullmatch(cell.strip())) else None


def _kinds_in(rows: Rows, column: int) -> set[str]:
    """The kinds of a column that holds only numbers or dates, and none for any other column."""
    kinds = set()
    for cell in (row[column] for row in rows if column < len(row) and row[column]):
        if (kind := _kind(cell)) is None:
            return set()
        kinds.add(kind)
    return kinds


def _is_comment(first: Sequence[str], second: Sequence[str]) -> bool:
    """NumPy marks its header as a comment, but numbers follow it. Values may start with "#" too."""
    if not first[0].startswith(_COMMENT_MARKS):
        return False
    if second[0].startswith(_COMMENT_MARKS):
        return len(first) != len(second) or len(first) == 1 or bool(_COMMENT.match(second[0]))
    return first[0].startswith(("# ", "// ", "##")) and not any(map(_kind, second))


def _is_title(rows: Rows, as_typed: Rows) -> bool:
    """Words above columns of numbers. One alone may be a missing value, unless the title is spaced."""
    labels = [
        cell
        for column, cell in enumerate(rows[1])
        if cell[:1].isalpha() and cell.lower() not in _MISSING and _kinds_in(rows[2:], column)
    ]
    spaced = [len(row) > 1 and row[1].startswith(" ") for row in as_typed] == [True, False]
    return len(set(labels)) >= (1 if spaced else 2) and not any(map(_kind, rows[1]))


def _counts_up(row: Sequence[str]) -> bool:
    """Whether it has three numbers or more, and they rise in equal steps."""
    numbers = [Decimal(cell) for cell in row if re.fullmatch(r"[0-9]+(\.[0-9]+)?", cell)]
    steps = {after - before for before, after in pairwise(numbers)}
    return len(numbers) > 2 and len(steps) == 1 and min(steps) > 0


def _is_data(rows: Rows) -> bool:
    """Numbers above all the columns of numbers. Years may be names, and so may a count such as 1, 2, 3."""
    first, kinds = rows[0], list(map(_kind, rows[0]))
    if not any(kinds) or list(first) == ["", *map(str, range(len(first) - 1))]:
        return False
    if _counts_up(first) and not any(map(_counts_up, rows[1:])):
        return False
    if len(rows) == 1:
        return "number" in kinds
    alike = [
        below == {"year"} if kind == "year" else kind in below
        for column, kind in enumerate(kinds)
        if first[column] and (below := _kinds_in(rows[1:], column))
    ]
    return bool(alike) and all(alike)


def check_names(header: Sequence[str], text: str) -> tuple[str, ...]:
    """The header's names, without spaces outside quotes, or the empty ones that a spreadsheet adds."""
    names = [name if '"' + name.replace('"', '""') + '"' in text else name.strip() for name in header]
    while len(names) > 1 and not names[-1].strip():
        names.pop()
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        fault = (
            f"the header has {count} columns named {name!r:.80}" if name else f"{count} columns have no name"
        )
        raise Unclear(f"{fault}: replace the header with skip_lines=1, names=[...], or {TITLE_ADVICE}")
    return tuple(names)
