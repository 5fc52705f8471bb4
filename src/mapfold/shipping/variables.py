"""Pickles the modules, globals and closure variables that code names, and no others."""

import builtins
import functools
import pickle
import re
import sys
import types
import typing
from collections.abc import Iterable, Iterator
from importlib import import_module
from types import CellType, CodeType, ModuleType, SimpleNamespace
from typing import Any

from mapfold.shipping import (
    attributes,
    bytecode,
    origins,
    rebuild,
)
from mapfold.shipping.bindings import ATOMS, BindingPickler, Call
from mapfold.shipping.reducers import Reduction

_HOMES_OF_BUILTINS = {"builtins", "io", "_io", "_sitebuiltins"}


class Global:
    """Pickles as binding one variable of a module."""

    def __init__(self, module: ModuleType, name: str) -> None:
        self.module, self.name = module, name


class VariablePickler(BindingPickler):
    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.referred: set[str] = set()  # the modules that unpickling imports
        self.imported_later: set[str] = set()  # and those that its functions import as they run
        self._probing = False
        self._by_name = functools.cache(self._goes_by_name)
        self._stand_ins: dict[int, tuple[Any, Call]] = {}  # for namespaces and cells, which start empty

    @classmethod
    def why_uncopyable(cls, value: object) -> str | None:
        if type(value) in ATOMS:
            return None
        probe = cls(SimpleNamespace(write=id))
        probe._probing = True
        try:
            probe.dump(value)
        except Exception as error:
            return str(error)
        return None

    def _goes_by_name(self, module: str) -> bool:
        return origins.is_library(module) or origins.is_imported_in_workers(module)

    def _cell(self, cell: CellType) -> Call:
        if id(cell) not in self._stand_ins:
            self._stand_ins[id(cell)] = cell, Call(rebuild.once, self._address(cell), rebuild.cell)
        return self._stand_ins[id(cell)][1]

    def _listed(self, namespace: dict[str, Any]) -> str | None:
        """The name under which `sys.modules` has this namespace."""
        name = namespace.get("__name__")
        module = sys.modules.get(name) if isinstance(name, str) else None
        return name if getattr(module, "__dict__", None) is namespace else None

    def _is_imported(self, namespace: dict[str, Any]) -> bool:
        return bool((name := self._listed(namespace)) and self._by_name(name))

    def _namespace(self, namespace: dict[str, Any]) -> Any:
        """The module that stands for a dict of globals."""
        if self._is_imported(namespace):
            return sys.modules[namespace["__name__"]]
        if id(namespace) not in self._stand_ins:
            outline = self._aside(origins.outline(namespace), str(namespace.get("__name__")).encode())
            if name := self._listed(namespace):
                made = Call(rebuild.module, name, outline)
            else:
                made = Call(rebuild.once, self._address(namespace), rebuild.unlisted_module, outline)
            self._stand_ins[id(namespace)] = (namespace, made)
        return self._stand_ins[id(namespace)][1]

    def _module(self, module: ModuleType) -> Reduction:
        if self._is_imported(vars(module)):
            self.referred.add(module.__name__)
            return import_module, (module.__name__,)
        if not self._by_name(origins.home_of(type(module))):
            raise pickle.PicklingError(f"the module {module.__name__} has a class of its own")
        self._bind_all(vars(module))
        return self._then_bind(rebuild.first, self._namespace(vars(module)))

    def _requested(self, variable: Global) -> Reduction:
        self._bind_global(vars(variable.module), variable.name, [()])
        return self._then_bind(list)

    def _bind_all(self, namespace: dict[str, Any]) -> None:
        """For code that may use any variable. One that cannot be copied is refused only if it is used."""
        if self._probing or (id(namespace), "") in self._bound:
            return
        self._bound.add((id(namespace), ""))
        for name in [name for name in namespace if name not in origins.MODULE_MACHINERY]:
            value, module = namespace[name], self._listed(namespace)
            if (reason := self.why_uncopyable(value)) is None or self._exported(value):
                self._bind_global(namespace, name, [()])
            else:
                refusal = refusal_of("the job", _variable_label(name, module), reason, module)
                self._bind(
                    self._namespace(namespace), name, Call(rebuild.Uncopied, self._aside(refusal)), name
                )

    def _bind_global(self, namespace: dict[str, Any], name: str, paths: list[bytecode.Path]) -> None:
        if name in origins.MODULE_MACHINERY:
            if name == "__doc__":  # it travels in the outline, which the fingerprint leaves out
                self.essences.append(ascii(namespace.get(name)).encode())
            return
        value = namespace.get(name, attributes.ABSENT)
        if value is attributes.ABSENT:  # the program may have added it to the builtins, as gettext does
            value = vars(builtins).get(name, int)
            if getattr(value, "__module__", None) in _HOMES_OF_BUILTINS or name.startswith("__"):
                return
        if type(value) is getattr(types, "LazyImportType", None):  # from Python 3.15
            value = value.resolve()
        module = self._listed(namespace)
        self._bind_variable(
            self._namespace(namespace), name, value, paths, _variable_label(name, module), module
        )

    def _bind_variable(
        self, holder: Call, name: str, value: Any, paths: list[bytecode.Path], label: str, module: str | None
    ) -> None:
        """Of a module that the variable holds, only the parts that `paths` lead to go."""
        if issubclass(type(value), ModuleType):
            namespace = vars(value)
            is_plain = self._by_name(origins.home_of(type(value)))
            if self._is_imported(namespace):
                self._code_to_bind += _submodules(value, paths)
            elif is_plain and all(path and path[0] != "__dict__" for path in paths):
                for attribute, *rest in paths:
                    if attribute in namespace:
                        self._bind_global(namespace, attribute, [tuple(rest)])
                    elif "__getattr__" in namespace:
                        self._bind_all(namespace)
                value = self._namespace(namespace)
            else:  # even if the variable is bound already, to a part of it
                self._code_to_bind.append(value)
        self._bind(holder, name, self._exported(value) or value, label, module)

    def _exported(self, value: Any) -> Call | None:
        """What cannot be copied may be in a module that workers import, as after `from db import pool`."""
        for module, name in origins.imported_variables(value):
            if not self._probing and self.why_uncopyable(value):
                return Call(getattr, module, name)
        return None

    def _bind_imports(self, code: CodeType, package: str | None) -> None:
        """An import statement inside a function finds a module as the driver has it, like any global."""
        for name, taken in bytecode.imports(code, package):
            module = sys.modules.get(name)
            if not isinstance(module, ModuleType | None) and not origins.is_library_class(type(module)):
                if not origins.is_imported_in_workers(name):
                    raise pickle.PicklingError(
                        f"the module {name} has put an object in its place: import it at the top"
                    )
                module = None
            if module is None or self._by_name(name):
                self.imported_later.update([name, *(f"{name}.{part}" for part in taken)])
            elif not taken:  # a task fetches any variable that it reaches in another way
                for part in sorted(bytecode.names_in(code) & vars(module).keys()):
                    self._bind_global(vars(module), part, [()])
            else:
                for part in taken:
                    if part in vars(module):
                        self._bind_global(vars(module), part, [()])
                    else:
                        self.imported_later.add(f"{name}.{part}")

    def _bind_annotated(self, namespace: dict[str, Any], annotations: Iterable[Any]) -> None:
        """The names in quoted annotations."""
        if not namespace or self._is_imported(namespace):
            return
        dotted = re.findall(r"[\w.]+", " ".join(_quoted_in(annotations)))
        for name, *path in (text.split(".") for text in dotted):
            value = namespace.get(name)
            if callable(value) or isinstance(value, (*ATOMS[1:], ModuleType, types.UnionType)):
                self._bind_global(namespace, name, [tuple(path)])


def _submodules(package: ModuleType, paths: list[bytecode.Path]) -> list[ModuleType]:
    """`import xml.dom` binds only `xml`, so the worker must be told to import the rest."""
    names = [".".join([package.__name__, *path[:end]]) for path in paths for end in range(1, len(path) + 1)]
    return [
        module for name in dict.fromkeys(names) if isinstance(module := sys.modules.get(name), ModuleType)
    ]


def _quoted_in(annotations: Iterable[Any]) -> Iterator[str]:
    """As in `"Row"` and `list["Row"]`. TypedDict, NamedTuple and Optional wrap theirs in a ForwardRef."""
    for annotation in annotations:
        if isinstance(annotation, str):
            yield annotation
        elif isinstance(annotation, typing.ForwardRef):
            yield annotation.__forward_arg__
        elif typing.get_origin(annotation) is not typing.Literal:
            yield from _quoted_in(typing.get_args(annotation))


def _variable_label(name: str, module: str | None) -> str:
    in_script = not module or module.startswith("__")
    return f"the variable {name!r}" if in_script else f"the variable {name!r} of the module {module}"


def refusal_of(what: str, culprit: str, reason: str, module: str | None) -> str:
    remedy = "Make that object inside the function, or once in each worker with mf.per_worker"
    if module and origins.is_importable(module) and not origins.is_library(module):
        remedy += f", or have each worker import its module with mf.import_in_workers({module!r})"
    return f"{what} cannot be copied to the workers because of {culprit}: {reason}. {remedy}"
