"""Spares a reducer the cost of `Values` where its source shows that it could not tell them from a tuple."""

import ast
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

from mapfold.shuffle.views import Values
from mapfold.tasks.inlining import codes_in, definition_of

_READERS = frozenset({"len", "list", "max", "min", "set", "sorted", "sum"})
# From 3.15 a loop over a plain tuple has no iterator, by which a slow reducer is seen to move.
_LOOPS = (ast.For, ast.comprehension) if sys.version_info < (3, 15) else ()

Groups = Iterable[Sequence[Any]]


def values_for(reducer: Any) -> Callable[[Groups], Groups]:
    """Turns each group into what this reducer or combiner is given."""
    return iter if _only_reads(reducer) else partial(map, Values)


def _only_reads(reducer: Any) -> bool:
    """Whether each use of its second parameter is a loop over it, or a call such as `sum(values)`."""
    if type(reducer) is not FunctionType or (code := reducer.__code__).co_argcount < 2:
        return False
    if (definition := definition_of(code, code.co_filename)) is None:
        return False
    variables = {name for each in codes_in(code) for name in each.co_varnames + each.co_cellvars}
    built_in = _READERS - {*variables, *code.co_freevars, *reducer.__globals__}
    nodes = list(ast.walk(definition))
    read = [node.iter for node in nodes if isinstance(node, _LOOPS)]
    read += [
        node.args[0]
        for node in nodes
        if isinstance(node, ast.Call) and len(node.args) == 1 and getattr(node.func, "id", None) in built_in
    ]
    return all(
        node in read for node in nodes if isinstance(node, ast.Name) and node.id == code.co_varnames[1]
    )
