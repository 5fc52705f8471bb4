"""What a piece of compiled code refers to, and what it is apart from its place in a file."""

import dis
import marshal
import re
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import resolve_name
from types import CodeType

Path = tuple[str, ...]  # the attributes taken from a variable, one after another

# Names that show what code may depend on, besides its variables.
THREADS = frozenset({"threading", "concurrent", "ThreadPool", "asyncio"})
ARGUMENTS = frozenset({"argv", "parse_args", "parse_known_args", "parse_intermixed_args"})
FOLDER = frozenset({"getcwd", "cwd", "abspath", "realpath", "absolute", "resolve"})
NOTABLE = THREADS | ARGUMENTS | FOLDER | {"hash", "mimetypes", "random", "urllib"}

_GLOBAL_USES = {"LOAD_GLOBAL", "LOAD_NAME", "DELETE_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELL_USES = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_ATTRIBUTE_USES = {"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"}


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _instructions(code: CodeType, having: str | None = None) -> Iterator[list[dis.Instruction]]:
    """A list for each function in `code`, or only for those `having` some operation."""
    for part in codes_in(code):
        if having is None or dis.opmap[having] in part.co_code[::2]:
            yield [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]


@lru_cache(4096)
def variables_used(code: CodeType) -> tuple[dict[str, list[Path]], dict[str, list[Path]]]:
    """The globals and the closure variables that it reads, each with the ways in which it is used."""
    in_globals: dict[str, list[Path]] = {}
    in_cells: dict[str, list[Path]] = {}
    for steps in _instructions(code):
        paths = None
        for step in steps:
            if step.opname in _GLOBAL_USES or step.opname in _CELL_USES:
                paths = (in_globals if step.opname in _GLOBAL_USES else in_cells).setdefault(step.argval, [])
                paths.append(())
            elif paths and step.opname in _ATTRIBUTE_USES and not step.is_jump_target:
                paths[-1] += (step.argval,)
            else:
                paths = None
    return in_globals, in_cells


def names_in(code: CodeType) -> set[str]:
    """The globals, attributes and modules that it names."""
    return {part for nested in codes_in(code) for name in nested.co_names for part in name.split(".")}


def sees_all_globals(code: CodeType) -> bool:
    return bool(
        {"globals", "eval", "exec"} & variables_used(code)[0].keys()
        or {"f_globals", "__globals__"} & names_in(code)
    )


def globals_assigned(code: CodeType) -> set[str]:
    """The names that it declares `global` and assigns."""
    functions = _instructions(code, "STORE_GLOBAL")
    return {step.argval for steps in functions for step in steps if step.opname == "STORE_GLOBAL"}


def names_assigned(code: CodeType) -> set[str]:
    """Those, and the attributes that it assigns, which may be a module's."""
    functions = _instructions(code, "STORE_ATTR")
    stored = {step.argval for steps in functions for step in steps if step.opname == "STORE_ATTR"}
    return stored | globals_assigned(code)


def names_in_queries(code: CodeType) -> list[str]:
    """pandas takes `@name` from its caller's variables."""
    return (
        sorted(re.findall(r"@(\w+)", " ".join(texts_in(code)))) if {"query", "eval"} & names_in(code) else []
    )


def texts_in(code: CodeType) -> set[str]:
    return {
        constant for nested in codes_in(code) for constant in nested.co_consts if isinstance(constant, str)
    }


@lru_cache(4096)
def imports(code: CodeType, package: str | None) -> list[tuple[str, tuple[str, ...]]]:
    """Each import statement's absolute module, and the names that it takes from it."""
    found = []
    for steps in _instructions(code, "IMPORT_NAME"):
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                try:
                    found.append(
                        (resolve_name("." * level.argval + step.argval, package), names.argval or ())
                    )
                except ImportError:
                    continue  # the statement will say so itself
    return found


def essence(constant: object) -> bytes:
    """Code or a constant, without file names or line numbers, and whatever the hash seed."""
    if isinstance(constant, CodeType):
        code = constant
        shape = (
            code.co_name,
            code.co_flags,
            code.co_argcount,
            code.co_posonlyargcount,
            code.co_kwonlyargcount,
        )
        names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
        constant = [shape, names, code.co_code, code.co_exceptiontable, essence(code.co_consts)]
    elif isinstance(constant, frozenset):
        constant = [sorted(map(essence, constant))]
    elif isinstance(constant, tuple):
        constant = tuple(map(essence, constant))
    elif isinstance(constant, slice):
        constant = [repr(constant)]
    return marshal.dumps(constant, 2)  # type: ignore[arg-type]  # later versions record what is shared
