"""Spares a reducer the cost of `Values` where its source shows that it could not tell them from a tuple."""

import ast
import sys
from collections.abc import Callable, Iterable, Sequence, Set
from functools import partial
from types import FunctionType
from typing import Any

from mapfold.shipping.bytecode import codes_in
from mapfold.shuffle.views import Values
from mapfold.tasks.inlining import definition_of

_READERS = frozenset({"all", "any", "dict", "len", "list", "max", "min", "set", "sorted", "sum", "tuple"})
# From 3.15 a loop over a plain tuple has no iterator, by which a slow reducer is seen to move.
_LOOPS = (ast.For, ast.comprehension) if sys.version_info < (3, 15) else ()

Groups = Iterable[Sequence[Any]]


def values_for(reducer: Any) -> Callable[[Groups], Groups]:
    """Turns each group into what this reducer or combiner is given."""
    return iter if _only_reads(reducer) else partial(map, Values)


def _only_reads(reducer: Any) -> bool:
    """Whether each use of its second parameter is a loop, a fixed index, or a call like `sum(values)`."""
    if type(reducer) is not FunctionType or (code := reducer.__code__).co_argcount < 2:
        return False
    if (definition := definition_of(code, code.co_filename)) is None:
        return False
    variables = {name for each in codes_in(code) for name in each.co_varnames + each.co_cellvars}
    built_in = _READERS - {*variables, *code.co_freevars, *reducer.__globals__}
    nodes = list(ast.walk(definition))
    read = [_read_by(node, built_in) for node in nodes]
    return all(
        node in read for node in nodes if isinstance(node, ast.Name) and node.id == code.co_varnames[1]
    )


def _read_by(node: ast.AST, built_in: Set[str]) -> ast.expr | None:
    """The sequence of which this node only takes items."""
    match node:
        case ast.Call(ast.Name(name), [argument]) if name in built_in:
            return argument
        case ast.Call(ast.Attribute(ast.Constant(), "join"), [argument]):
            return argument
        case ast.Subscript(sequence, ast.Constant() | ast.UnaryOp(operand=ast.Constant()), ast.Load()):
            return sequence
    return node.iter if isinstance(node, _LOOPS) else None
