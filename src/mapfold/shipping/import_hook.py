"""Makes `import` and `sys.modules` lead a task to the job's copies of the user's modules."""

import io
import linecache
import marshal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType

from mapfold.shipping import origins
from mapfold.shipping.registry import Registry, current
from mapfold.shipping.shipment import ModuleCode, Payload


class _Loader(SourceFileLoader):
    def __init__(self, module: ModuleCode) -> None:
        super().__init__(module.name, module.path or "")
        self._code = module.code

    def get_code(self, fullname: str) -> CodeType:
        return marshal.loads(self._code)  # type: ignore[no-any-return]


class Finder:
    """Imports the modules whose code came with the job."""

    def __init__(self, registry: Registry) -> None:
        self.code: dict[str, ModuleCode] = {}
        self.asked_for: set[str] = set()
        self._registry = registry

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if current() is not self._registry:
            return None
        self.asked_for.add(name)
        if not (module := self.code.get(name)):
            return None
        spec = ModuleSpec(name, _Loader(module), origin=module.path)
        spec.has_location = module.path is not None
        spec.submodule_search_locations = None if module.search is None else list(module.search)
        return spec

    def imported(self) -> list[str]:
        """The user's modules that tasks have really imported."""
        return [name for name in self.asked_for if origins.is_users_module(name, sys.modules.get(name))]


@contextmanager
def finding(registry: Registry) -> Iterator[Finder]:
    sys.meta_path.insert(0, finder := Finder(registry))
    try:
        yield finder
    finally:
        sys.meta_path.remove(finder)


@contextmanager
def in_worker(registry: Registry) -> Iterator[list[str]]:
    """Gives a list that ends up with the user's modules that were really imported, which cannot be undone."""
    listed = {name: copy for name, copy in registry.modules.items() if name not in sys.modules}
    listed["__main__"], main = registry.modules["__main__"], sys.modules["__main__"]
    sys.modules.update(listed)
    imported: list[str] = []
    with finding(registry) as finder:

        def take_in(payload: Payload) -> None:
            finder.code |= {module.name: module for module in payload.modules}
            for path, text in payload.texts:
                linecache.cache[path] = (len(text), None, io.StringIO(text).readlines(), path)

        registry.on_payload = take_in
        yield imported
        imported += finder.imported()
    for name in listed:
        sys.modules.pop(name, None)
    sys.modules["__main__"] = main
    linecache.clearcache()
