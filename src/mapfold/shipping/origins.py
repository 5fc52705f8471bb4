"""Tells the user's own modules from installed ones."""

import os
import sys
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from types import ModuleType

_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep


def is_users_file(path: str, module: str) -> bool:
    if path.startswith((_OWN_FOLDER, _STANDARD_FOLDER)):
        return False
    folders = os.path.dirname(path).split(os.sep)
    if "site-packages" in folders or "dist-packages" in folders:
        return False
    top = module.partition(".")[0]
    if top in folders:
        del folders[len(folders) - 1 - folders[::-1].index(top) :]
    return not _holds_installs(os.sep.join(folders))


@cache
def _holds_installs(folder: str) -> bool:
    """As the target of `pip install --target` does."""
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:
        return False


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
    top = name.partition(".")[0]
    if is_users_module(name, module):
        return _has_extension(top)
    # One with neither a file nor an installed parent was made up at run time.
    home = getattr(sys.modules.get(top), "__dict__", {})
    if top != name and is_users_module(top, sys.modules.get(top)):
        return _has_extension(top)
    return bool(home.get("__spec__") or home.get("__file__"))


def _has_extension(package: str) -> bool:
    suffixes = tuple(EXTENSION_SUFFIXES)
    return any(
        str(getattr(module, "__dict__", {}).get("__file__")).endswith(suffixes)
        for name, module in sys.modules.copy().items()
        if name.startswith(package) and name.partition(".")[0] == package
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
    names = getattr(module, "__dict__", {})
    found = getattr(module, outer, None) if names.get("__spec__") else names.get(outer)
    for part in inner:
        found = getattr(found, part, None)
    return found is obj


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
