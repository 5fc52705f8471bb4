"""The user's modules that workers import: the driver never loaded them, or the user asked for it."""

import marshal
import sys
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType

from mapfold.shipping import bytecode, origins
from mapfold.shipping.shipment import ModuleCode


class Sources:
    """The code of some modules, and of all such modules that they import in turn."""

    def __init__(self, names: Iterable[str]) -> None:
        self.modules: dict[str, ModuleCode] = {}
        self.libraries: set[str] = set()
        self.essences: dict[str, bytes] = {}  # for the fingerprint
        self.names: set[str] = set()  # that their code uses
        waiting, seen = sorted(names), {"", "__main__"}
        while waiting:
            if (name := waiting.pop()) not in seen:
                seen.add(name)
                waiting += self._read(name)

    def _read(self, name: str) -> list[str]:
        """Take in one module, and return those that it may import."""
        top = name.partition(".")[0]
        home = origins.find_spec(top)
        if not home or not origins.is_users_spec(home):
            self.libraries.add(top)
            return []
        copied = name in sys.modules and not origins.is_imported_in_workers(name)
        if copied or not (spec := origins.find_spec(name)):
            return []
        try:
            path = spec.origin if spec.has_location else None
            source = spec.loader.get_data(path) if path else b""  # type: ignore[union-attr]
            code = _compile(source, path or name)
        except (OSError, SyntaxError, ValueError, AttributeError):  # workers find out for themselves
            self.libraries.add(name)
            return []
        search = spec.submodule_search_locations
        self.modules[name] = ModuleCode(
            name, path, None if search is None else tuple(search), marshal.dumps(code)
        )
        self.essences[name] = bytecode.essence(code)
        self.names |= bytecode.names_in(code)
        wanted = [name.rpartition(".")[0]]
        for module, names in bytecode.imports(code, spec.parent):
            wanted += [module, *(f"{module}.{part}" for part in names)]
        return wanted


@lru_cache(1024)
def _compile(source: bytes, path: str) -> CodeType:
    # Not the cached bytecode, which misses an edit made within a second of the last.
    return compile(source, path, "exec", dont_inherit=True)
