"""Gives tasks what a script has set on a job's class, or in its modules, before it calls `make_runner()`.

mrjob's default runner runs tasks in the script's own process, so they see all of that. Here a task runs only
the script's top level, and then takes each variable that the job's code uses and that came out differently.
"""

import copyreg
import inspect
import io
import os
import pickle
import random
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from enum import EnumType
from functools import reduce
from hashlib import sha256
from importlib import import_module
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from mapfold.compat.mrjob.script import UNGUARDED
from mapfold.compat.mrjob.station import Variable
from mapfold.errors import DataError
from mapfold.shipping.bytecode import codes_in

_ABSENT = object()
_SAME_IN_EVERY_COPY = (type(None), int, float, str, bytes, tuple, frozenset, ModuleType)
_WRAPPED = ("__wrapped__", "fget", "func")


def capture(job_class: type, users_modules: Collection[str]) -> tuple[Variable, ...]:
    """The attributes of the job's class, and the variables that its methods reach."""
    modules = {"__main__", *users_modules}
    modules |= {
        kind.__module__ for kind in job_class.__mro__[:-1] if not kind.__module__.startswith("mapfold.")
    }
    found: dict[tuple[str, str, str], tuple[Any, bytes]] = {}
    reached: list[Any] = [job_class]
    seen: set[int] = set()
    for code in reached:
        if id(code) in seen or code.__module__ not in modules:
            continue
        seen.add(id(code))
        reached += code.__bases__ if isinstance(code, type) else ()
        for module, owner, name, value in _variables_of(code, modules):
            if (module, owner, name) not in found:
                found[module, owner, name] = value, _digest(value, reached)
    in_order = [(place, *found[place]) for place in sorted(found)]
    identities = {id(value): number for number, (_, value, _) in enumerate(in_order)}
    links = {id(value): identities[id(value)] for value, _ in found.values() if _has_identity(value)}
    variables = []
    for place, value, digest in in_order:
        others = {key: number for key, number in links.items() if key != id(value)}
        pickled, obstacle = _pickled(value, [], lambda part: others.get(id(part)))  # noqa: B023
        variables.append(
            Variable(*place, b"" if obstacle else pickled, digest, obstacle, identities[id(value)])
        )
    return tuple(variables)


def _has_identity(value: Any) -> bool:
    """Whether a second copy of it, inside another variable, could be told from the first."""
    return not isinstance(value, _SAME_IN_EVERY_COPY) and not callable(value)


def restore(variables: tuple[Variable, ...]) -> None:
    """In a task, once the script's top level has run."""
    objects: dict[int, Any] = {}
    differing = []
    for variable in variables:
        try:
            owner = _find(variable.module, variable.owner)
        except AttributeError:  # a class that only the driver has
            continue
        value = inspect.getattr_static(owner, variable.name, _ABSENT)
        if value is not _ABSENT and _is_as_in_the_driver(value, variable):
            objects.setdefault(variable.identity, value)
        else:
            differing.append((owner, variable, value))
    for owner, variable, value in differing:
        try:
            setattr(owner, variable.name, _load(variable.identity, variables, objects))
        except Exception as error:
            if value is not _ABSENT:  # with no value, a task that uses it fails by itself
                raise DataError(
                    f"{variable.owner or variable.module}.{variable.name} is not what the script's top level "
                    f"makes it, and cannot be copied to a task: {error}. Make it in mapper_init or "
                    "reducer_init, or use -r local, where tasks see only what the top level sets"
                ) from None


def _load(
    number: int, variables: tuple[Variable, ...], objects: dict[int, Any], inside: tuple[int, ...] = ()
) -> Any:
    """The object of a variable. Where it holds another variable's, its pickle has that one's number."""
    if number not in objects:
        if variables[number].obstacle or number in inside:
            raise pickle.UnpicklingError(
                variables[number].obstacle or "it and another variable hold each other"
            )
        unpickler: Any = _Unpickler(io.BytesIO(variables[number].pickled))
        unpickler.persistent_load = lambda other: _load(other, variables, objects, (*inside, number))
        objects[number] = unpickler.load()
    return objects[number]


def _is_as_in_the_driver(value: Any, variable: Variable) -> bool:
    """Comparing pickles is quicker, and usually enough."""
    return _pickled(value, []) == (variable.pickled, "") or _digest(value, []) == variable.digest


def _variables_of(code: Any, modules: set[str]) -> Iterator[tuple[str, str, str, Any]]:
    """The module, class, name and value of each variable of a class, or each that a function may use."""
    if isinstance(code, type):
        for name, value in vars(code).items():
            is_data = not name.startswith("__") and not isinstance(code, EnumType)
            if is_data or isinstance(value, FunctionType):
                yield code.__module__, code.__qualname__, name, value
        return
    names = {name for part in codes_in(code.__code__) for name in part.co_names}
    scopes = [code.__globals__.get("__name__"), *(name for name in names if name in sys.modules)]
    for module in scopes:  # its own, those that it imports, and those that it reaches through them
        for name, value in vars(sys.modules[module]).items() if module in modules else ():
            if name in names and not name.startswith("__"):
                yield module, "", name, value
                if isinstance(value, ModuleType) and value.__name__ not in scopes:
                    scopes.append(value.__name__)


def _find(module: str, qualified_name: str) -> Any:
    return reduce(getattr, filter(None, qualified_name.split(".")), import_module(module))


def _digest(value: Any, reached: list[Any]) -> bytes:
    return sha256(_pickled(value, reached, _in_order)[0]).digest()


def _in_order(value: Any) -> Any:
    """Only for comparing: each process has its own order for the items of a set."""
    return (type(value), sorted(value, key=repr)) if type(value) in (set, frozenset) else None


def _pickled(
    value: Any, reached: list[Any], replace: Callable[[Any], Any] | None = None
) -> tuple[bytes, str]:
    """A pickle, and why it cannot be copied, if so. Adds the code that it meets to `reached`."""
    pickler = _Pickler(buffer := io.BytesIO(), reached)
    if replace:
        pickler.persistent_id = replace  # type: ignore[method-assign]
    try:
        pickler.dump(value)
    except Exception as error:
        pickler.obstacle = str(error)
    return buffer.getvalue(), pickler.obstacle


class _Pickler(pickle.Pickler):
    """What cannot be copied is described instead, so that the rest can still be compared."""

    def __init__(self, file: io.BytesIO, reached: list[Any]) -> None:
        super().__init__(file, 4)
        self._reached = reached
        self.obstacle = ""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            self._reached.append(value)
            return self._code(value)
        if isinstance(value, ModuleType):
            return import_module, (value.__name__,)
        if value is os.environ:
            return _find, ("os", "environ")
        if isinstance(value, staticmethod | classmethod):
            return type(value), (value.__func__,)
        if isinstance(value, BuiltinFunctionType) or type(value) in copyreg.dispatch_table:
            return NotImplemented
        # A decorator's object, such as a property or a cache, leads to a function.
        wrapped = [inspect.getattr_static(value, name, None) and getattr(value, name) for name in _WRAPPED]
        self._reached += (each for each in wrapped if isinstance(each, FunctionType))
        # Copies of one generator would give each task the same numbers.
        if not isinstance(value, random.Random) and not type(value).__module__.startswith("numpy.random"):
            with suppress(Exception):
                return value.__reduce_ex__(4)
        return self._described(type(value).__name__, *wrapped)

    def _described(self, what: str, *parts: Any) -> Any:
        self.obstacle = f"it holds a {what}"
        return tuple, ([what, *parts],)

    def _code(self, code: Any) -> Any:
        if "<" in code.__qualname__:  # a lambda, or made inside a function
            cells = [cell.cell_contents for cell in getattr(code, "__closure__", None) or ()]
            line = code.__code__.co_firstlineno if isinstance(code, FunctionType) else 0
            return self._described(code.__qualname__, line, *cells)
        if code.__module__ in ("__main__", UNGUARDED):  # the script has another name in a task
            return _find, ("__main__", code.__qualname__)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    """Only a subclass's instances can be given a `persistent_load` in every version of Python."""
