"""Writes the loop that takes records through a chain of user functions, with no layer between them."""

import builtins
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from inspect import isgeneratorfunction
from types import AsyncGeneratorType, CellType, CodeType, CoroutineType, FunctionType, GeneratorType
from typing import Any, NamedTuple

from mapfold.errors import DataError
from mapfold.excerpt import beginning
from mapfold.shuffle.views import VIEWS
from mapfold.tasks.inlining import inline
from mapfold.tasks.outlet import PREFIX, Outlet

GENERATED = "<mapfold>"
_GLOBALS = {"__builtins__": builtins, "__name__": __name__}  # C functions import through their caller's
_LAZY = frozenset({GeneratorType, CoroutineType, AsyncGeneratorType})

Loop = Callable[[Iterable[Any]], Any]


class Call(NamedTuple):
    """`kind` is a step's name. "reduce" takes a key and values; "key" pairs a record with its key."""

    kind: str
    function: Callable[..., Any]


def yielded(result: Any, reducing: bool = False) -> Iterable[Any]:
    """What a function that may yield has returned, as records."""
    if result is None:
        return ()
    whole = isinstance(result, tuple | str | bytes | bytearray | dict) and type(result) not in VIEWS
    if whole or not hasattr(result, "__iter__"):
        remedy = "as in `yield key, sum(values)`" if reducing else "or `map` for exactly one record from each"
        raise DataError(
            f"a function returned the {type(result).__name__} {beginning(result)} where it should give zero "
            f"or more records: use `yield`, {remedy}"
        )
    return _to_its_real_end(result) if type(result) in (map, filter) else result


def _to_its_real_end(records: Iterator[Any]) -> Iterator[Any]:
    """`map` and `filter` pass on their function's StopIteration, which a loop would take for the end."""
    try:
        while True:
            yield next(records)
    except StopIteration as stop:
        if stop.__traceback__ and stop.__traceback__.tb_next:
            raise


def _refuse_lazy(step: str, result: Any) -> None:
    if type(result) is GeneratorType:
        raise DataError(
            f"the function given to `{step}` returned a generator: use `flat_map` for one that yields"
        )
    raise DataError(f"the function given to `{step}` must be a plain function, not an async one")


def fits_one_loop(calls: Sequence[Call]) -> bool:
    """Python allows 20 nested loops, and 100 levels of indentation."""
    kinds = [call.kind for call in calls]
    return kinds.count("flat_map") <= 15 and len(kinds) - kinds.count("map") <= 80


def _one_record(kind: str, called: str) -> list[str]:
    """The statements for a call that gives one record or none. What follows a filter goes inside it."""
    if kind == "key":
        return [f"_mf_record = {called}, _mf_record"]
    if kind == "map":
        return [
            f"_mf_record = {called}",
            "if type(_mf_record) in _mf_lazy: _mf_refuse_lazy('map', _mf_record)",
        ]
    return [
        f"if kept := {called}:",
        " if kept is not True and type(kept) in _mf_lazy: _mf_refuse_lazy('filter', kept)",
    ]


@lru_cache(64)
def _compiled(body: str, names: tuple[str, ...]) -> CodeType:
    module = compile(f"def outer({', '.join(names)}):\n def loop(records):\n{body}", GENERATED, "exec")
    outer = next(constant for constant in module.co_consts if isinstance(constant, CodeType))
    return next(constant for constant in outer.co_consts if isinstance(constant, CodeType))


class LoopWriter:
    """`names` are what the generated code may use. `cells` are those that change while it runs."""

    def __init__(self, names: dict[str, Any], may_inline: bool) -> None:
        own = {
            "yielded": yielded,
            "refuse_lazy": _refuse_lazy,
            "lazy": _LAZY,
            "generator": GeneratorType,
            "reduced": 0,
        }
        self.cells = {PREFIX + name: CellType(value) for name, value in (own | names).items()}
        self._may_inline = may_inline

    @property
    def reduced(self) -> int:
        """How many records the reducer has yielded, where more calls follow it."""
        return self.cells[f"{PREFIX}reduced"].cell_contents  # type: ignore[no-any-return]

    def write(self, calls: Sequence[Call], outlet: Outlet | None, marks: bool = False) -> Loop:
        """A function of records that feeds the outlet, or else is a generator.

        With `marks` it calls `mark` after each input record, with the number of records waiting in the
        outlet.
        """
        cells = dict(self.cells)
        reduces = bool(calls) and calls[0].kind == "reduce"
        lines = ["nonlocal _mf_reduced", f"for {'key, values' if reduces else '_mf_record'} in records:"]
        closing = [" _mf_mark(_mf_len(_mf_lane0))"] if marks else []
        indent, ended = " ", False
        if not marks and not reduces:
            lines.append(" _mf_activity.moved = True")
        for number, call in enumerate(calls):
            name, last = f"function{number}", outlet is not None and number == len(calls) - 1
            arguments = "key, values" if call.kind == "reduce" else "_mf_record"
            function, called = call.function, f"{name}({arguments})"
            if call.kind in ("map", "key", "filter"):
                lines += [indent + line for line in _one_record(call.kind, called)]
                indent += " " * (call.kind == "filter")
            elif (
                last
                and outlet
                and self._may_inline
                and (inlined := inline(function, outlet, lambda: self.cells_for(outlet)))
            ):
                lines.append(indent + called)
                function, ended = inlined, True
            else:
                lines += [indent + line for line in _iterate(called, call)]
                indent += " "
                if not last:
                    lines.append(f"{indent}_mf_activity.moved = True")
                if call.kind == "reduce" and not last:
                    lines.append(f"{indent}_mf_reduced += 1; _mf_activity.counters = _mf_later_counters")
                    closing.insert(0, f"{indent}_mf_activity.counters = _mf_reducer_counters")
            cells[name] = CellType(function)
        if outlet is None:
            lines.append(f"{indent}yield _mf_record")
        elif not ended:
            lines += [indent + line for line in outlet.code("_mf_record")]
        cells |= self.cells_for(outlet) if outlet else {}
        code = _compiled("\n".join(f"  {line}" for line in [*lines, *closing]), tuple(cells))
        return FunctionType(code, _GLOBALS, closure=tuple(cells[name] for name in code.co_freevars))

    def cells_for(self, outlet: Outlet) -> dict[str, CellType]:
        names = outlet.names | {f"lane{number}": lane for number, lane in enumerate(outlet.lanes)}
        return (
            self.cells
            | {PREFIX + name: CellType(value) for name, value in names.items()}
            | {"_mf_limit": outlet.limit}
        )


def _iterate(called: str, call: Call) -> list[str]:
    # An explicit loop: `chain` and `map` would take a StopIteration in user code for the end of the data.
    if type(call.function) is FunctionType and isgeneratorfunction(call.function):
        return [f"for _mf_record in {called}:"]
    checked = f"_mf_yielded(result, {call.kind == 'reduce'})"
    ready = "type(result) is list or type(result) is _mf_generator"
    return [f"result = {called}", f"for _mf_record in result if {ready} else {checked}:"]
