"""A worker's copy of one of the user's modules. It starts empty, and its top level never runs."""

import builtins
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from mapfold.shipping import origins
from mapfold.shipping.attributes import namespace_of
from mapfold.shipping.shipment import Lookup, ModuleOutline

WHOLE, NAMES = "*", "?"  # as a `Lookup`'s name: all of a module's variables, or just which there are


class CopiedModule(ModuleType):
    """It has the variables that the job's code names, and has `fetch` get any other from the driver."""

    __slots__ = ("__fetch", "__variables")

    def __init__(self, outline: ModuleOutline, fetch: Callable[[Lookup], object]) -> None:
        self.__fetch, self.__variables = fetch, frozenset(outline.variables)
        namespace = namespace_of(self)
        namespace.update(__name__=outline.name, __package__=outline.package, __builtins__=vars(builtins))
        spec = loader = None
        if outline.path:
            namespace["__file__"], loader = outline.path, SourceFileLoader(outline.name, outline.path)
        if outline.search is not None:
            namespace["__path__"] = list(outline.search)
        if outline.imported:
            spec = ModuleSpec(outline.name, loader, origin=outline.path)
            spec.has_location, spec.submodule_search_locations = bool(loader), namespace.get("__path__")
        namespace.update(__spec__=spec, __loader__=loader, __doc__=outline.doc)

    def __getattr__(self, name: str) -> Any:
        namespace = namespace_of(self)
        module = namespace["__name__"]
        if name in self.__variables:
            self.__fetch(Lookup(module, name))
        elif self.__variables and not name.startswith("__"):
            self.__fetch(Lookup(module, WHOLE if "__getattr__" in self.__variables else NAMES))
        return ModuleType.__getattribute__(self, name)

    def __dir__(self) -> list[str]:
        self.__fetch_all()
        return list(ModuleType.__dir__(self))

    def __fetch_all(self) -> None:
        if self.__variables:
            self.__fetch(Lookup(namespace_of(self)["__name__"], WHOLE))

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """Libraries look here only for the names in annotations, which a class brings with it."""
        if not _is_installed(_caller()):
            self.__fetch_all()
        return namespace_of(self)


def _is_installed(namespace: dict[str, Any]) -> bool:
    path, name = namespace.get("__file__"), str(namespace.get("__name__"))
    return name in sys.stdlib_module_names or (
        isinstance(path, str) and not origins.is_users_file(path, name)
    )


def _caller() -> dict[str, Any]:
    """The globals of the code that asked for an attribute."""
    frame: Any = sys._getframe(2)
    while frame.f_code.co_name == "__getattribute__":
        frame = frame.f_back
    return frame.f_globals  # type: ignore[no-any-return]
