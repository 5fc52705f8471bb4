"""Runs a job's script, in the driver and afresh in each task, with `import mrjob` leading to this package."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from msgspec import Struct

_MODULES = {"job": "job", "step": "step", "protocol": "protocol"}
_MODULES |= dict.fromkeys(("compat", "util", "py2"), "conveniences")


class Script(Struct, frozen=True):
    path: str
    source: bytes
    module: str = "__main__"
    job_class: str | None = None  # None: the class on which the script calls `run()`


class Launched(BaseException):
    """Stops a script, in a task, where it calls `run()`."""


class Session:
    """What `MRJob` does when it is run. The command sets these; a task leaves them."""

    # Takes mapfold's own flags out of the arguments, given the flags that the job defines.
    without_settings: Callable[[list[str], set[str]], list[str]] | None = None
    make_runner: Callable[[Any], Any] | None = None


def stand_in_for_mrjob() -> None:
    """For this process only. An installed mrjob is neither imported nor changed."""
    if getattr(sys.modules.get("mrjob"), "__doc__", None) is __doc__:
        return
    package = sys.modules["mrjob"] = ModuleType("mrjob", __doc__)
    vars(package).update(__path__=[], __version__="0.7.4")
    for name, ours in _MODULES.items():
        module = sys.modules[f"mrjob.{name}"] = import_module(f"{__package__}.{ours}")
        setattr(package, name, module)


def new_module(script: Script) -> ModuleType:
    module = ModuleType(script.module)
    module.__file__ = script.path
    return module


@contextmanager
def listed(module: ModuleType) -> Iterator[None]:
    """Have the module found by its name, as `pickle` needs."""
    before = sys.modules.get(name := module.__name__)
    sys.modules[name] = module
    try:
        yield
    finally:
        if before:
            sys.modules[name] = before
        else:
            del sys.modules[name]


def execute(script: Script, module: ModuleType) -> None:
    stand_in_for_mrjob()
    exec(compile(script.source, script.path, "exec", dont_inherit=True), vars(module))


def job_class_of(script: Script, module: ModuleType) -> Any:
    try:
        execute(script, module)
    except Launched as launched:
        return launched.args[0]
    if script.job_class not in vars(module):
        raise LookupError(f"in a task, {script.path} neither defines the job at its top level nor runs it")
    return vars(module)[script.job_class]
