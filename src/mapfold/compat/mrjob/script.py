"""Runs a job's script, in the driver and afresh in each task, with `import mrjob` leading to this package."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from msgspec import Struct

from mapfold.compat.mrjob.stand_in import stand_in_for_mrjob
from mapfold.shipping.origins import is_library, is_users_module

UNGUARDED = "__mrjob__"  # the main script's name where what it guards must not run
_MAIN_NAMES = ("__main__", UNGUARDED)


class Script(Struct, frozen=True):
    path: str
    source: bytes
    module: str = "__main__"
    job_class: str = ""


class Launched(BaseException):
    """Stops a script, in a task, where it calls `run()`."""


class Session:
    """What `MRJob` does when it is run. The command sets these; a task leaves them."""

    # Takes mapfold's own flags out of the arguments, given the flags that the job defines.
    without_settings: Callable[[list[str], set[str]], list[str]] | None = None
    make_runner: Callable[[Any], Any] | None = None


def users_modules(names: Iterable[str]) -> dict[str, ModuleType]:
    """Of these loaded modules, the user's own that can be run a second time."""
    loaded = {name: sys.modules[name] for name in names if name not in _MAIN_NAMES}
    return {
        name: module
        for name, module in loaded.items()
        if is_users_module(name, module) and not is_library(name)
    }


class Modules:
    """A script and the user's modules that it imports. No other task shares their state."""

    def __init__(self, script: Script, hidden: Iterable[str] = ()) -> None:
        self.main = ModuleType(script.module)
        self.main.__file__ = script.path
        self._own = dict.fromkeys(_MAIN_NAMES if script.module in _MAIN_NAMES else [script.module], self.main)
        self._hidden = set(hidden)

    @contextmanager
    def listed(self) -> Iterator[None]:
        """Have them found by name, as `import` and `pickle` need."""
        others = {
            name: sys.modules.pop(name) for name in self._hidden.union(self._own) if name in sys.modules
        }
        sys.modules.update(self._own)
        before = set(sys.modules)
        try:
            yield
        finally:
            self._own |= users_modules(sys.modules.keys() - before)
            for name in self._own:
                sys.modules.pop(name, None)
            sys.modules.update(others)


def execute(script: Script, module: ModuleType) -> None:
    stand_in_for_mrjob()
    exec(compile(script.source, script.path, "exec", dont_inherit=True), vars(module))


def job_class_of(script: Script, module: ModuleType, home: str) -> Any:
    """In a task's folder. `home` is the folder that the job started in."""
    while True:
        try:
            execute(script, module)
            break
        except Launched as launched:
            if launched.args[0].__name__ == script.job_class:
                return launched.args[0]
            break  # at an earlier job of the same script
        except FileNotFoundError as error:
            if not _fetch(error.filename, home):
                raise
    if script.job_class not in vars(module):
        raise LookupError(
            f"{script.path} must define {script.job_class} at its top level, before it runs any job"
        )
    return vars(module)[script.job_class]


def _fetch(missing: object, home: str) -> bool:
    """mrjob's default runner loads a script only at home, so its top level may read the files there.

    A task gets a copy, through which it cannot change the original.
    """
    import shutil

    from mapfold.backends.read_hooks import depend_on_file

    if not isinstance(missing, str) or os.path.lexists(missing):
        return False
    path = os.path.relpath(missing)
    if path.startswith(os.pardir + os.sep) or not os.path.isfile(original := os.path.join(home, path)):
        return False
    os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
    depend_on_file(original)
    shutil.copyfile(original, path)
    return os.path.exists(missing)
