"""Measurements as plain data that is saved as JSON, and as Markdown."""

from collections.abc import Callable, Iterator
from statistics import geometric_mean, median

from msgspec import Struct


class Outcome(Struct):
    """All the runs of one program."""

    seconds: list[float] = []
    memory: int = 0  # the highest peak, in bytes; 0 where it was not measured
    fault: str = ""  # "failed" or "wrong answer"
    checked: bool = False  # its answer equals a known one, or another program's

    @property
    def median(self) -> float | None:
        return median(self.seconds) if self.seconds and not self.fault else None


Row = dict[str, Outcome]


class Table(Struct):
    """A row for each case and a column for each program. Ratios are to the first column."""

    title: str
    note: str = ""
    rows: dict[str, Row] = {}

    def columns(self) -> list[str]:
        fullest_first = sorted(self.rows.values(), key=len, reverse=True)
        return list(dict.fromkeys(name for row in fullest_first for name in row))


class Report(Struct):
    command: str
    machine: str
    tables: list[Table] = []

    def faults(self) -> list[str]:
        return [
            f"{table.title}: {case}: {name}: {outcome.fault}"
            for table in self.tables
            for case, row in table.rows.items()
            for name, outcome in row.items()
            if outcome.fault
        ]


def _ratio(row: Row, name: str, first: str) -> float | None:
    top, bottom = (row.get(column, Outcome()).median for column in (name, first))
    return top / bottom if top and bottom and name != first else None


def _time_cell(row: Row, name: str, first: str) -> str:
    seconds = row[name].median
    if seconds is None:
        return f"**{row[name].fault}**"
    ratio = _ratio(row, name, first)
    return f"{seconds:.{3 if seconds < 1 else 2}f}" + (f" ({ratio:.2f}x)" if ratio else "")


def _memory_cell(row: Row, name: str, first: str) -> str:
    return f"{row[name].memory / 2**20:.0f}" if row[name].memory else ""


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _grid(table: Table, corner: str, cell: Callable[[Row, str, str], str]) -> Iterator[str]:
    columns = table.columns()
    yield _line(corner, *columns)
    yield _line("---", *["---:"] * len(columns))
    for case, row in table.rows.items():
        yield _line(case, *(cell(row, name, columns[0]) if name in row else "" for name in columns))


def _mean_cell(table: Table, name: str, first: str) -> str:
    ratios = [ratio for row in table.rows.values() if (ratio := _ratio(row, name, first))]
    return f"{geometric_mean(ratios):.2f}x" if ratios else ""


def _table_lines(table: Table) -> Iterator[str]:
    columns = table.columns()
    yield f"### {table.title}\n"
    if table.note:
        yield f"{table.note}\n"
    yield from _grid(table, "Seconds", _time_cell)
    if len(table.rows) > 1 and len(columns) > 1:
        yield _line("geometric mean", *(_mean_cell(table, name, columns[0]) for name in columns))
    if any(outcome.memory for row in table.rows.values() for outcome in row.values()):
        yield ""
        yield from _grid(table, "Peak MB", _memory_cell)
    if unchecked := [case for case, row in table.rows.items() if not any(o.checked for o in row.values())]:
        yield f"\nNo answer was confirmed for: {', '.join(unchecked)}."
    yield ""


def markdown(report: Report) -> str:
    tables = (line for table in report.tables if table.rows for line in _table_lines(table))
    return "\n".join([f"`{report.command}`\n", f"{report.machine}\n", *tables])
