"""What the top of a CSV file says: its separator and its columns. Nothing that is in doubt is guessed."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

SEPARATORS = ",\t;|"
_SAMPLE_ROWS = 50
TITLE_ADVICE = "pass over a title above the header with skip_lines="


class Unclear(Exception):
    """The top of the file could be read in more than one way, or in none."""


def read_rows(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)


def is_blank(row: list[str]) -> bool:
    """An empty line, or the bare separators that a spreadsheet saves for an empty row. `""` is a value."""
    return bool(row[0]) and not row[0].strip(" \t") if len(row) == 1 else not any(row)


def _widths(sample: str, delimiter: str) -> list[int]:
    widths: list[int] = []
    with suppress(csv.Error):  # the sample may stop inside a field
        filled = (row for row in read_rows(sample, delimiter) if not is_blank(row))
        widths.extend(map(len, islice(filled, _SAMPLE_ROWS)))
    return widths


def find_separator(sample: str) -> str:
    """The one separator that cuts the header, and as many of the next rows as any, into equal widths."""
    widths = {separator: _widths(sample, separator) for separator in SEPARATORS if separator in sample}
    fit = {separator: found.count(found[0]) for separator, found in widths.items() if found and found[0] > 1}
    best = [separator for separator, count in fit.items() if count == max(fit.values())]
    if len(best) > 1:
        raise Unclear(f"the separator could be {' or '.join(map(repr, best))}: say which with delimiter=")
    if best and (fit[best[0]] > 1 or len(widths[best[0]]) == 1):
        return best[0]
    for separator, found in widths.items():  # no row agrees with the first
        if len(found) > 1 and found[0] == 1 and found[-1] > 1 and 2 * found.count(found[-1]) >= len(found):
            raise Unclear(
                f"it has no {separator!r}, but the rows below have: {TITLE_ADVICE}, "
                "or name the separator with delimiter="
            )
    return best[0] if best else ","


def check_names(header: list[str]) -> tuple[str, ...]:
    """The header's names, less the empty ones that a spreadsheet leaves at its end."""
    names = list(header)
    while len(names) > 1 and not names[-1].strip():
        names.pop()
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        fault = (
            f"the header has {count} columns named {name!r:.80}" if name else f"{count} columns have no name"
        )
        raise Unclear(f"{fault}: replace the header with skip_lines=1, names=[...], or {TITLE_ADVICE}")
    return tuple(names)
