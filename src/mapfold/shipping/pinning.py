"""The usual way for steps to differ is a loop's variable, which only their own functions read.

Each such function can have globals and cells of its own, and then nothing need be swapped as it runs.
"""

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
    held = {id(value) for found in assigned for _, values in found.values() for value in values.values()}
    own = {id(step) for step in steps} - held  # a function that another calls must not have two forms
    functions = [obj for obj in objects if type(obj) is FunctionType]
    names = {function: bytecode.names_in(function.__code__) for function in functions}
    assigned_globals = {
        name for function in functions for name in bytecode.globals_assigned(function.__code__)
    }
    for function in functions:
        if bytecode.sees_all_globals(function.__code__) or (
            id(function) in own and names[function] & assigned_globals
        ):
            return False
        for holder, name in variables:
            if type(holder) is CellType:
                uses, reachable = any(cell is holder for cell in function.__closure__ or ()), True
            else:
                uses = name in names[function]
                reachable = isinstance(
                    holder, ModuleType
                ) and function.__globals__ is attributes.namespace_of(holder)
            if uses and not (reachable and id(function) in own):
                return False
    return all(isinstance(holder, ModuleType | CellType) for holder, _ in variables)


def pinned(function: Any, values: Sequence[tuple[Any, str, Any]]) -> Any:
    """A copy of the function that sees these values of module variables and cells."""
    if type(function) is not FunctionType:
        return function
    namespace = function.__globals__ | {
        name: value
        for holder, name, value in values
        if isinstance(holder, ModuleType) and attributes.namespace_of(holder) is function.__globals__
    }
    cells = {id(holder): CellType(value) for holder, _, value in values if type(holder) is CellType}
    closure = tuple(cells.get(id(cell), cell) for cell in function.__closure__ or ())
    copy = FunctionType(function.__code__, namespace, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return update_wrapper(copy, function)
