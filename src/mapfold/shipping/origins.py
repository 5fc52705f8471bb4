"""Tells the user's own modules from installed ones."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from types import ModuleType, WrapperDescriptorType
from typing import Any

from msgspec import structs

from mapfold.errors import UsageError
from mapfold.shipping.shipment import ModuleOutline

MODULE_MACHINERY = frozenset(
    {
        "__builtins__",
        "__cached__",
        "__file__",
        "__loader__",
        "__name__",
        "__package__",
        "__path__",
        "__spec__",
    }
    | {"__doc__", "__warningregistry__", "__annotate__", "__conditional_annotations__"}
)
_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep
_HEAP_TYPE, _BASE_TYPE = 1 << 9, 1 << 10  # flags that every class written in Python has
_imported_in_workers: set[str] = set()


def import_in_workers(*modules: str | ModuleType) -> None:
    """Have each worker import these modules or packages of yours, rather than get a copy of them.

    Their top level then runs once in each worker, and what your program has since changed in them is lost.
    It holds for the steps that are declared after the call.
    """
    for module in modules:
        name = module.__name__ if isinstance(module, ModuleType) else module
        if not isinstance(name, str) or not (
            is_importable(name) or (name not in sys.modules and find_spec(name))
        ):
            raise UsageError(
                f"import_in_workers takes modules that can be imported, and {name!r} cannot. "
                "A script, job file or notebook is always copied: move the code to a module"
            )
        _imported_in_workers.add(name)


def is_imported_in_workers(name: str) -> bool:
    return any(f"{name}.".startswith(f"{asked}.") for asked in _imported_in_workers)


def imported_variables(value: object) -> Iterator[tuple[ModuleType, str]]:
    """Where the modules that workers import have this very object."""
    for name, module in sys.modules.copy().items() if _imported_in_workers else ():
        if is_imported_in_workers(name):
            yield from ((module, variable) for variable, held in vars(module).items() if held is value)


@cache
def is_users_file(path: str, module: str) -> bool:
    if path.startswith((_OWN_FOLDER, _STANDARD_FOLDER)):
        return False
    folders = os.path.dirname(path).split(os.sep)
    if "site-packages" in folders or "dist-packages" in folders:
        return False
    top = module.partition(".")[0]
    if top in folders:
        del folders[len(folders) - 1 - folders[::-1].index(top) :]
    return top not in _installed_in(os.sep.join(folders))


@cache
def _installed_in(folder: str) -> set[str]:
    """The top-level modules that `pip install --target` has put there, beside any of the user's own."""
    names = set()
    with suppress(OSError):
        for entry in os.listdir(folder):
            if entry.endswith(".dist-info") and os.path.exists(path := os.path.join(folder, entry, "RECORD")):
                with open(path, errors="replace") as record:
                    names |= {line.partition("/")[0].partition(".")[0] for line in record}
    return names


def is_users_module(name: str, module: object) -> bool:
    """Whether it came from the user's files. Looks only in `vars`, as lazy modules act on any attribute."""
    names = vars(module) if isinstance(module, ModuleType) else {}
    if isinstance(path := names.get("__file__"), str):
        return is_users_file(path, name)
    spec = names.get("__spec__")
    return isinstance(spec, ModuleSpec) and is_users_spec(spec)


def is_users_spec(spec: ModuleSpec) -> bool:
    if spec.has_location and spec.origin:
        return is_users_file(spec.origin, spec.name)
    folders = spec.submodule_search_locations or ()
    return any(is_users_file(os.path.join(folder, ""), spec.name) for folder in folders)


def is_library(name: str) -> bool:
    """Whether workers can be left to import this loaded module from their own installation."""
    module = sys.modules.get(name)
    if name == "__main__" or module is None:
        return False
    if is_users_module(name, module):
        return str(vars(module).get("__file__")).endswith(tuple(EXTENSION_SUFFIXES))
    # One with neither a file nor an installed parent was made up at run time.
    top = name.partition(".")[0]
    home = getattr(sys.modules.get(top), "__dict__", {})
    return bool(home.get("__spec__") or home.get("__file__")) and not is_users_module(
        top, sys.modules.get(top)
    )


def copied_modules() -> tuple[ModuleOutline, ...]:
    """The loaded modules that workers know only as copies."""
    names: dict[ModuleType, list[str]] = {}
    for name, module in sys.modules.copy().items():
        if (
            (name == "__main__" or is_users_module(name, module))
            and not is_library(name)
            and not is_imported_in_workers(name)
        ):
            names.setdefault(module, []).append(name)
    return tuple(
        structs.replace(
            outline(vars(module)),
            variables=tuple(vars(module).keys() - MODULE_MACHINERY),
            listed_as=tuple(listed),
        )
        for module, listed in names.items()
        if vars(module).get("__name__") in listed or "__main__" in listed
    )


def outline(namespace: dict[str, Any]) -> ModuleOutline:
    path, search = namespace.get("__file__"), namespace.get("__path__")
    return ModuleOutline(
        str(namespace.get("__name__")),
        namespace.get("__package__"),
        path and str(path),
        None if search is None else tuple(map(str, search)),
        namespace.get("__doc__"),
        namespace.get("__name__") != "__main__" and bool(namespace.get("__spec__")),
    )


def find_spec(name: str) -> ModuleSpec | None:
    """Where an import would find a module, without running it or its parents."""
    parent, search = name.rpartition(".")[0], None
    if parent:
        package = find_spec(parent)
        if not package or package.submodule_search_locations is None:
            return None
        search = list(package.submodule_search_locations)
    for finder in sys.meta_path:
        try:
            if spec := finder.find_spec(name, search):
                return spec
        except (KeyError, ModuleNotFoundError):  # a namespace package inside a package that is not loaded
            folders = [os.path.join(folder, name.rpartition(".")[2]) for folder in search or ()]
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = folders
            return spec
    return None


def is_importable(name: str) -> bool:
    """Whether importing `name` runs the file that the loaded module came from. Scripts never count."""
    loaded = getattr(sys.modules.get(name), "__dict__", {}).get("__spec__")
    found = find_spec(name) if loaded and name != "__main__" else None
    return bool(loaded and found and found.origin == loaded.origin)


def is_findable(obj: object) -> bool:
    """Whether a function or class is what its own module and name lead to."""
    module = sys.modules.get(getattr(obj, "__module__", None) or "")
    outer, *inner = getattr(obj, "__qualname__", "").split(".")
    found = getattr(module, "__dict__", {}).get(outer)
    if found is None and is_library(getattr(module, "__name__", "")):  # it may load its parts lazily
        found = getattr(module, outer, None)
    for part in inner:
        found = getattr(found, part, None)
    return found is obj


def home_of(kind: type) -> str:
    """A class's module. The type of Cython's functions has a descriptor in its place."""
    return home if isinstance(home := kind.__module__, str) else "builtins"


def is_compiled(kind: type) -> bool:
    """Whether C code defines the class. Its module may be one that Cython or pybind11 has made up."""
    if kind.__flags__ & (_HEAP_TYPE | _BASE_TYPE) != _HEAP_TYPE | _BASE_TYPE:
        return True
    return any(
        type(member) is WrapperDescriptorType and member.__objclass__ is kind
        for member in vars(kind).values()
    )


def is_library_class(kind: type) -> bool:
    return is_library(home_of(kind)) or is_compiled(kind)


def is_third_party(name: str) -> bool:
    top = name.partition(".")[0]
    return top != "mapfold" and top not in sys.stdlib_module_names


def stamp(library: str) -> str:
    """Changes when an installed module is upgraded or edited."""
    path = getattr(sys.modules.get(library), "__dict__", {}).get("__file__")
    if not path and (spec := find_spec(library)):
        path = spec.origin
    try:
        status = os.stat(path or "")
    except OSError:
        return library
    return f"{library} {status.st_size} {status.st_mtime_ns}"
