"""Makes a worker process's import system agree with the job's shipments."""

import io
import linecache
import marshal
import pickle
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from mapfold.shipping import cargo, origins
from mapfold.shipping.shipment import ModuleCode, Shipped


class Host:
    """Imports the modules whose code was shipped, and lists copied ones in `sys.modules`.

    Libraries look a class up there by its module's name, as `pickle` and `typing` do.
    """

    def __init__(self, shipments: Sequence[Shipped]) -> None:
        self._code = {module.name: module for shipped in shipments for module in shipped.modules}
        self._before = sys.modules.copy()
        self._listed: dict[str, ModuleType] = {}
        for path, text in (entry for shipped in shipments for entry in shipped.texts):
            linecache.cache[path] = (len(text), None, io.StringIO(text).readlines(), path)
        sys.meta_path.insert(0, self)
        cargo.watchers.append(self._list_copies)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not (module := self._code.get(name)):
            return None
        spec = ModuleSpec(name, _Loader(module), origin=module.path)  # type: ignore[arg-type]
        spec.has_location = module.path is not None
        spec.submodule_search_locations = None if module.search is None else list(module.search)
        return spec

    def _list_copies(self, unpacked: cargo.Unpacked) -> None:
        for copy in unpacked.modules:
            if listed := self._listing(copy.__name__, unpacked):
                vars(listed).update({name: value for name, value in vars(copy).items() if name[:2] != "__"})
        for cls in unpacked.findable:
            if "." not in cls.__qualname__ and (listed := self._listing(cls.__module__, unpacked)):
                setattr(listed, cls.__name__, cls)

    def _listing(self, name: str, unpacked: cargo.Unpacked) -> ModuleType | None:
        if (
            name not in self._listed
            and name not in self._code
            and (name == "__main__" or name not in sys.modules)
        ):
            self._listed[name] = sys.modules[name] = (ModuleType if name in unpacked.scripts else _Listing)(
                name
            )
            parent, _, child = name.rpartition(".")
            if parent and (package := self._listing(parent, unpacked)):
                setattr(package, child, self._listed[name])
        return self._listed.get(name)

    def leave(self) -> bool:
        """Undo it all. Returns False if that is not enough: the user's modules were really imported."""
        sys.meta_path.remove(self)
        cargo.watchers.remove(self._list_copies)
        cargo.begin_job(())
        linecache.clearcache()
        while self._listed:
            name, listed = self._listed.popitem()
            if sys.modules.get(name) is listed:
                del sys.modules[name]
        sys.modules["__main__"] = self._before["__main__"]
        added = sys.modules.keys() - self._before.keys()
        return not any(origins.is_users_module(name, sys.modules[name]) for name in added)


class _Loader:
    def __init__(self, module: ModuleCode) -> None:
        self._module = module

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(marshal.loads(self._module.code), vars(module))
        vars(module).update(pickle.loads(self._module.constants))


class _Listing(ModuleType):
    """The parts of a module that were copied. Asked for any other part, it imports the real one."""

    def __getattr__(self, attribute: str) -> Any:
        name = self.__name__
        special = attribute.startswith("__") and attribute not in ("__path__", "__all__")
        if special or not origins.find_spec(name):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        if sys.modules.get(name) is self:
            del sys.modules[name]
        real = import_module(name)
        vars(self).update(vars(real) | vars(self))
        return getattr(real, attribute)
