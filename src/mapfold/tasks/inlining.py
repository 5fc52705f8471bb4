"""Compiles a generator function again with each `yield` replaced by the outlet's own code.

That saves making a generator for each record, and a tuple for each pair. It must be invisible, so it is done
only where the source on disk compiles to exactly the function's code, and where nothing in the function could
tell: every `yield` is a statement, none is inside `try` or `with`, and the function does not look at its own
variables. Line numbers are kept, so tracebacks are the same. Anything else runs as the generator that it is.
"""

import __future__

import ast
import copy
import linecache
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from inspect import isgeneratorfunction
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from mapfold.shipping.bytecode import codes_in
from mapfold.tasks.outlet import PREFIX, Outlet, Shape, is_literal, leaves

_INTROSPECTION = {
    "locals",
    "vars",
    "dir",
    "eval",
    "exec",
    "super",
    "breakpoint",
    "set_trace",
    "_getframe",
    "currentframe",
    "f_locals",
}
_LARGEST_SOURCE = 1 << 18
_DEEPEST_SHAPE = 3
_ITEMS = f"{PREFIX}items"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)

Lines = tuple[str, ...]


def inline(function: Any, outlet: Outlet, cells: Callable[[], dict[str, CellType]]) -> Any:
    """`cells` gives the variables that the outlet's code uses, once that code is written."""
    if type(function) is MethodType and (inlined := inline(function.__func__, outlet, cells)):
        return MethodType(inlined, function.__self__)
    if type(function) is not FunctionType or not isgeneratorfunction(function):
        return None
    original = function.__code__
    definition = definition_of(original, original.co_filename)
    if definition is None:
        return None
    shape = _shape([statement.value.value for statement in _yields(definition)], iter(range(1 << 30)))
    lines = tuple(outlet.code(shape))
    bulk = tuple((leaf, tuple(outlet.bulk_code(shape, leaf, _ITEMS) or ())) for leaf in leaves(shape))
    closure = dict(zip(original.co_freevars, function.__closure__ or (), strict=True)) | cells()
    closure["_mf_collections"] = CellType(frozenset({list, set, tuple}))
    code = _compile(definition, original, shape, lines, bulk, tuple(closure))
    inlined = FunctionType(
        code,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        tuple(closure[name] for name in code.co_freevars),
    )
    inlined.__kwdefaults__, inlined.__qualname__ = function.__kwdefaults__, function.__qualname__
    return inlined


@lru_cache(64)
def definition_of(original: CodeType, path: str) -> ast.FunctionDef | None:
    """The function's source, if it certainly is that and the function does not look at its own variables."""
    names = {
        name
        for code in codes_in(original)
        for name in code.co_names + code.co_varnames + code.co_freevars + code.co_cellvars
    }
    # A double underscore may be a private name, which only compiles the same way inside its class.
    if names & _INTROSPECTION or any(name.startswith(PREFIX) or "__" in name for name in names):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse("".join(linecache.getlines(path))[:_LARGEST_SOURCE])
            if original not in codes_in(compile(tree, path, "exec", dont_inherit=True)):
                return None
    except (SyntaxError, ValueError, RecursionError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == original.co_name:
            first_line = (node.decorator_list[0] if node.decorator_list else node).lineno
            if first_line == original.co_firstlineno and _only_plain_yields(node):
                return node
    return None


def _within(node: ast.AST, stop: tuple[type, ...]) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, stop):
            yield child
            yield from _within(child, stop)


def _is_yield(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Yield) and node.value.value is not None


def _yields(definition: ast.FunctionDef) -> list[Any]:
    """The `yield x` statements that no handler could see an exception from."""
    return list(filter(_is_yield, _within(definition, (*_SCOPES, ast.Try, ast.TryStar, ast.With))))


def _only_plain_yields(definition: ast.FunctionDef) -> bool:
    everywhere = sum(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(definition))
    return everywhere == len(_yields(definition)) and not getattr(definition, "type_params", None)


def _shape(expressions: list[ast.expr], numbers: Iterator[int], depth: int = 0) -> Shape:
    """What all the yields have in common."""
    displays = [
        node.elts
        for node in expressions
        if isinstance(node, ast.Tuple) and ast.Starred not in map(type, node.elts)
    ]
    if (
        len(displays) == len(expressions)
        and len(set(map(len, displays))) == 1
        and displays[0]
        and depth < _DEEPEST_SHAPE
    ):
        return tuple(_shape(list(field), numbers, depth + 1) for field in zip(*displays, strict=True))
    literals = [
        repr(node.value)
        for node in expressions
        if isinstance(node, ast.Constant) and isinstance(node.value, int | str | None)
    ]
    if len(literals) == len(expressions) and len(set(literals)) == 1:
        return literals[0]
    return f"{PREFIX}field{next(numbers)}"


def _fields(shape: Shape, expression: Any) -> Iterator[tuple[str, ast.expr]]:
    """Each variable of the shape with its expression, in the order of evaluation."""
    if isinstance(shape, tuple):
        for field, element in zip(shape, expression.elts, strict=True):
            yield from _fields(field, element)
    elif not is_literal(shape):
        yield shape, expression


def _parse(lines: Sequence[str], at: ast.AST) -> list[Any]:
    module = ast.parse("\n".join(lines))
    for node in ast.walk(module):
        ast.copy_location(node, at)
    return module.body


def _assign(name: str, expression: ast.expr) -> ast.stmt:
    (statement,) = _parse([f"{name} = 0"], expression)
    statement.value = expression
    return statement  # type: ignore[no-any-return]


class _Rewriter(ast.NodeTransformer):
    def __init__(
        self, definition: ast.FunctionDef, shape: Shape, lines: Lines, bulk: dict[str, Lines]
    ) -> None:
        self._shape, self._lines, self._bulk_lines = shape, lines, bulk
        self._uses = [node.id for node in ast.walk(definition) if isinstance(node, ast.Name)]
        declared = [node for node in ast.walk(definition) if isinstance(node, ast.Global | ast.Nonlocal)]
        self._shared = {name for node in declared for name in node.names}

    def visit_Expr(self, node: Any) -> Any:
        if not _is_yield(node):
            return node
        assignments = [_assign(*field) for field in _fields(self._shape, node.value.value)]
        return [*assignments, *_parse(self._lines, node)]

    def visit_For(self, node: Any) -> Any:
        """`for x in items: yield x, same` takes a list, set or tuple of items in one step."""
        bulk = self._bulk(node)
        self.generic_visit(node)
        if bulk is None:
            return node
        (choice,) = _parse([f"if _mf_type({_ITEMS}) in _mf_collections and {_ITEMS}: pass"], node)
        choice.body, choice.orelse = bulk, [node]
        source, node.iter = node.iter, _parse([_ITEMS], node.iter)[0].value
        return [_assign(_ITEMS, source), choice]

    def _bulk(self, node: Any) -> list[ast.stmt] | None:
        if (
            node.orelse
            or len(node.body) != 1
            or not _is_yield(node.body[0])
            or not isinstance(node.target, ast.Name)
        ):
            return None
        fields = list(_fields(self._shape, node.body[0].value.value))
        variable = node.target.id
        if not all(isinstance(value, ast.Name | ast.Constant) for _, value in fields):
            return None
        varying = [name for name, value in fields if getattr(value, "id", None) == variable]
        if len(varying) != 1 or self._uses.count(variable) != 2 or variable in self._shared:
            return None
        if not (lines := self._bulk_lines[varying[0]]):
            return None
        return [
            *[_assign(name, value) for name, value in fields if name != varying[0]],
            *_parse(lines, node.body[0]),
        ]


@lru_cache(64)
def _compile(
    definition: ast.FunctionDef,
    original: CodeType,
    shape: Shape,
    lines: Lines,
    bulk: tuple[tuple[str, Lines], ...],
    free: Lines,
) -> CodeType:
    definition = copy.deepcopy(definition)
    _Rewriter(definition, shape, lines, dict(bulk)).generic_visit(definition)
    definition.decorator_list = []
    # The function's own name must go on meaning what it did: the generator, which may call itself.
    scope = "nonlocal" if definition.name in free else "global"
    module: Any = ast.parse(f"def outer({', '.join(free)}):\n def inner():\n  {scope} {definition.name}")
    module.body[0].body[0].body.append(definition)
    flags = original.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        compiled = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    inner = list(codes_in(compiled))[2]
    found = [
        code for code in inner.co_consts if isinstance(code, CodeType) and code.co_name == definition.name
    ]
    return found[-1].replace(co_qualname=original.co_qualname)
