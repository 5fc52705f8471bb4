"""The usual way for steps to differ is a loop's variable, which only their own functions read.

Each such function can have globals and cells of its own, and then nothing need be swapped as it runs.
"""

import gc
from collections.abc import Collection, Sequence
from functools import update_wrapper
from types import CellType, FunctionType, ModuleType
from typing import Any

from mapfold.shipping import attributes, bytecode
from mapfold.shipping.registry import Assignments


def can_pin(
    variables: Collection[tuple[Any, str]],
    steps: Collection[Any],
    objects: Collection[Any],
    assigned: Sequence[Assignments],
) -> bool:
    """`variables` are those that differ, `steps` the job's functions, and `objects` all that it has."""
    if not all(isinstance(holder, ModuleType | CellType) for holder, _ in variables):
        return False
    functions = [obj for obj in objects if type(obj) is FunctionType]
    if any(bytecode.sees_all_globals(function.__code__) for function in functions):
        return False
    reassigned = {name for function in functions for name in bytecode.names_assigned(function.__code__)}
    readers = set()
    for function in functions:
        for holder in (holder for holder, name in variables if _reads(function, holder, name)):
            # A copy of the globals would neither see nor pass on what a task assigns to them.
            shared = reassigned & _globals_of(function) or bytecode.globals_assigned(function.__code__)
            if shared or not _can_hold(function, holder):
                return False
            readers.add(function)
    # A function that other code may call must not have two forms.
    held = [value for found in assigned for _, values in found.values() for value in values.values()]
    held += [step for step in steps if type(step) is not FunctionType]
    return {id(step) for step in steps} >= set(map(id, readers)) and not _leads_to(held, readers)


def _globals_of(function: FunctionType) -> set[str]:
    return {*bytecode.variables_used(function.__code__)[0], *bytecode.names_in_queries(function.__code__)}


def _reads(function: FunctionType, holder: Any, name: str) -> bool:
    if type(holder) is CellType:
        return any(cell is holder for cell in function.__closure__ or ())
    return name in bytecode.names_in(function.__code__) or name in _globals_of(function)


def _can_hold(function: FunctionType, holder: Any) -> bool:
    return type(holder) is CellType or function.__globals__ is attributes.namespace_of(holder)


def _leads_to(level: list[Any], functions: set[FunctionType]) -> bool:
    """Whether one of the functions is among these values, or inside one, as in a table or a `partial`."""
    seen: set[int] = set()
    while level:
        new = {id(obj): obj for obj in filter(gc.is_tracked, level) if id(obj) not in seen}
        if any(id(function) in new for function in functions):
            return True
        seen.update(new)
        code = (type, FunctionType, ModuleType)  # what these hold is among the first values
        level = gc.get_referents(*(obj for obj in new.values() if not issubclass(type(obj), code)))
    return False


def pinned(function: Any, values: Sequence[tuple[Any, str, Any]]) -> Any:
    """A copy of the function that sees these values of module variables and cells."""
    if type(function) is not FunctionType or not any(_reads(function, *value[:2]) for value in values):
        return function
    namespace = function.__globals__ | {
        name: value
        for holder, name, value in values
        if type(holder) is not CellType and _can_hold(function, holder)
    }
    cells = {id(holder): CellType(value) for holder, _, value in values if type(holder) is CellType}
    closure = tuple(cells.get(id(cell), cell) for cell in function.__closure__ or ())
    copy = FunctionType(function.__code__, namespace, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return update_wrapper(copy, function)
