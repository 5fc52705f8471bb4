"""Progress in Jupyter: one output that is updated in place, with no widgets or scripts."""

from html import escape
from importlib import import_module
from typing import Any, TextIO

from mapfold.report import summary
from mapfold.report.progress import Display, percent, status
from mapfold.report.tally import Tally
from mapfold.report.wording import visible

_CELL = '<td style="text-align:left;white-space:pre-line;padding:2px 12px 2px 0">'


def _table(rows: list[tuple[str, ...]]) -> str:
    cells = ("".join(f"{_CELL}{cell}</td>" for cell in row) for row in rows)
    # The classes keep MathJax from reading dollar signs in a key as a formula.
    opening = '<table class="tex2jax_ignore mathjax_ignore">'
    return opening + "".join(f'<tr style="background:none">{row}</tr>' for row in cells) + "</table>"


class Notebook(Display):
    interval = 0.5

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self._handle: Any = None

    def draw(self, tally: Tally) -> None:
        self._show(tally, [])

    def finish(self, tally: Tally) -> None:
        succeeded = tally.ended and tally.ended.outcome == "succeeded"
        self._show(tally, [("", summary.headline(tally)), *(summary.facts(tally) if succeeded else ())])

    def _show(self, tally: Tally, facts: list[tuple[str, str]]) -> None:
        rows = [(p.shape.name, p.fraction(), f"{percent(p)}  {status(p, tally)}") for p in tally.phases]
        facts = [(label, visible(text)) for label, text in facts]
        bars = _table(
            [(escape(name), f'<progress value="{at:.3f}"></progress>', text) for name, at, text in rows]
        )
        bundle = {
            "text/plain": "\n".join(f"{line[0]:8} {line[-1]}" for line in (*rows, *facts)),
            "text/html": bars + (_table([(label, escape(text)) for label, text in facts]) if facts else ""),
        }
        if self._handle is None:
            self._handle = import_module("IPython.display").display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)
