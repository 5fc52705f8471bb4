"""The user's modules that workers must import: they cannot be copied, or the driver never loaded them."""

import marshal
import pickle
import sys
from functools import lru_cache
from types import CodeType, NoneType
from typing import Any

from mapfold.shipping import bytecode, origins
from mapfold.shipping.shipment import ModuleCode

_ATOMS = {NoneType, bool, int, float, complex, str, bytes}
_PLAIN_PACKAGES = {"datetime", "decimal", "fractions", "pathlib", "re"}


class Sources:
    """A set of modules, with all the user's modules that they import in turn."""

    def __init__(self) -> None:
        self.modules: dict[str, ModuleCode] = {}
        self.libraries: set[str] = set()
        self.behaviour: dict[str, tuple[bytes, dict[str, Any]]] = {}  # for the fingerprint
        self._seen: set[str] = set()

    def add(self, name: str) -> None:
        waiting = [name]
        while waiting:
            if (name := waiting.pop()) and name not in self._seen and name != "__main__":
                self._seen.add(name)
                waiting += self._read(name)

    def _read(self, name: str) -> list[str]:
        """Take in one module, and return those that it may import."""
        top = name.partition(".")[0]
        home = origins.find_spec(top)
        if not home or not origins.is_users_spec(home) or origins.is_library(top):
            self.libraries.add(top)
            return []
        if not (spec := origins.find_spec(name)):
            return []
        try:
            path = spec.origin if spec.has_location else None
            source = spec.loader.get_data(path) if path else b""  # type: ignore[union-attr]
            code = _compile(source, path or name)
        except (OSError, SyntaxError, ValueError, AttributeError):  # workers find out for themselves
            self.libraries.add(name)
            return []
        search = spec.submodule_search_locations
        constants = _constants(name, code)
        self.modules[name] = ModuleCode(
            name,
            path,
            None if search is None else tuple(search),
            marshal.dumps(code),
            pickle.dumps(constants),
        )
        self.behaviour[name] = (bytecode.essence(code), constants)
        wanted = [name.rpartition(".")[0]]
        for module, names in bytecode.imports(code, spec.parent):
            wanted += [module, *(f"{module}.{part}" for part in names)]
        return wanted


@lru_cache(1024)
def _compile(source: bytes, path: str) -> CodeType:
    # Not the cached bytecode, which misses an edit made within a second of the last.
    return compile(source, path, "exec", dont_inherit=True)


def _constants(name: str, code: CodeType) -> dict[str, Any]:
    """The variables that the user may have set since the import.

    A private one that the module's functions assign is their own record of state, such as "connected",
    and would be untrue in a worker.
    """
    assigned = bytecode.globals_assigned(code)
    return {
        variable: value
        for variable, value in getattr(sys.modules.get(name), "__dict__", {}).items()
        if not variable.startswith("__")
        and not (variable in assigned and not (variable.isupper() and variable[0] != "_"))
        and _is_plain(value, depth=8)
    }


def _is_plain(value: Any, depth: int) -> bool:
    kind = type(value)
    if kind in (tuple, list, set, frozenset, dict):
        parts = [*value, *value.values()] if kind is dict else value
        return depth > 0 and all(type(part) in _ATOMS or _is_plain(part, depth - 1) for part in parts)
    return kind in _ATOMS or (
        kind.__module__.partition(".")[0] in _PLAIN_PACKAGES and kind.__name__ != "Match"
    )
