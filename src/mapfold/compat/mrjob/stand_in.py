"""Makes `import mrjob` lead to this package, and for whatever it lacks, to an installed mrjob."""

import sys
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

from mapfold.compat.mrjob.renamed import missing_from

_MODULES = {"job": "job", "step": "step", "protocol": "protocol"}
_MODULES |= dict.fromkeys(("cat", "compat", "conf", "parse", "py2", "util"), "conveniences")


def stand_in_for_mrjob() -> None:
    """For this process only. An installed mrjob is not changed, and runs only if a job asks for more."""
    if getattr(sys.modules.get("mrjob"), "__doc__", None) is __doc__:
        return
    installed = find_spec("mrjob")
    package = sys.modules["mrjob"] = ModuleType("mrjob", __doc__)
    vars(package).update(
        __path__=list((installed and installed.submodule_search_locations) or ()),
        __spec__=ModuleSpec("mrjob", None, is_package=True),
        __version__="0.7.4",
    )
    for name, ours in _MODULES.items():
        module = _standing_for(f"mrjob.{name}", import_module(f"{__package__}.{ours}"))
        sys.modules[module.__name__] = module
        setattr(package, name, module)


def _standing_for(name: str, ours: ModuleType) -> ModuleType:
    def look_up(attribute: str) -> Any:
        if attribute == "__all__":  # for `import *`
            return getattr(ours, attribute, [known for known in vars(ours) if not known.startswith("_")])
        if not attribute.startswith("__"):
            if hasattr(ours, attribute):
                return getattr(ours, attribute)
            if hasattr(installed := _installed(name), attribute):
                return getattr(installed, attribute)
        raise AttributeError(missing_from(name, attribute))

    module = ModuleType(name, ours.__doc__)
    vars(module).update(__getattr__=look_up, __spec__=ModuleSpec(name, None))
    return module


@cache
def _installed(name: str) -> ModuleType | None:
    """The real module of this name. It stays out of `sys.modules`, where ours has its place."""
    spec = PathFinder.find_spec(name, sys.modules["mrjob"].__path__)
    if not spec or not spec.loader:
        return None
    module = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except ModuleNotFoundError as error:
        error.add_note(f"mapfold's own {name} lacks what was asked for, and mrjob's cannot run here")
        raise
    return module
