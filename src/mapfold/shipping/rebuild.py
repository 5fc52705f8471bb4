"""The functions that a payload calls as it is unpickled."""

import builtins
import marshal
import sys
from functools import cached_property, lru_cache, reduce
from importlib import import_module
from importlib.util import resolve_name
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from mapfold.shipping import cargo, tokens


def call(function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return function(*arguments, **options)


def first(value: Any, *_: Any) -> Any:
    return value


def aside(index: int) -> Any:
    unpacked = cargo.unpacking.get()
    assert unpacked
    return unpacked.asides[index]


def code(data: bytes) -> Any:
    return marshal.loads(data)


def cell() -> CellType:
    return CellType()


def module(name: str, package: str | None, path: str | None, script: bool) -> ModuleType:
    made = ModuleType(name)
    made.__package__ = package
    vars(made)["__builtins__"] = vars(builtins)
    if path:
        made.__file__ = path
    if unpacked := cargo.unpacking.get():
        unpacked.modules.append(made)
        if script:
            unpacked.scripts.add(name)
    return made


def function(body: CodeType, home: ModuleType, cells: tuple[CellType, ...], imports: bool) -> FunctionType:
    """One that `imports` the user's modules gets the shipment's copies of them."""
    namespace = vars(home)
    if not imports or not (unpacked := cargo.unpacking.get()):
        return FunctionType(body, namespace, None, None, cells)
    # A function keeps the builtins that its globals name as it is made, and so do those that it makes.
    if namespace["__builtins__"] is vars(builtins):
        namespace["__builtins__"] = vars(builtins) | {"__import__": _Importer(unpacked.importable)}
    return FunctionType(body, namespace, None, None, cells)


class _Importer:
    def __init__(self, copies: dict[str, ModuleType]) -> None:
        self._copies = copies

    def __call__(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        absolute = resolve_name("." * level + name, globals["__package__"]) if level else name
        # C code passes a list, and then looks in sys.modules itself.
        if absolute not in self._copies or isinstance(fromlist, list):
            return builtins.__import__(name, globals, locals, fromlist, level)
        return self._copies[absolute if fromlist else absolute.partition(".")[0]]


def offer(name: str, copy: ModuleType) -> None:
    if unpacked := cargo.unpacking.get():
        unpacked.importable[name] = copy


def set_attributes(obj: object, state: tuple[dict[str, Any], Any]) -> None:
    for name, value in state[0].items():
        setattr(obj, name, value)


def nothing(*_: Any) -> None:
    """For state whose parts did their work as they were unpickled."""


def cached(wrapped: Any, maxsize: int | None, typed: bool) -> Any:
    return lru_cache(maxsize, typed)(wrapped)


def cached_attribute(getter: Any, name: str | None) -> Any:
    made = cached_property(getter)
    made.attrname = name
    return made


def per_worker(token: str) -> Any:
    """Steps that share one in the driver share one here. `load` is set afterwards."""
    return cargo.current().per_worker.setdefault(token, cargo.PerWorker(nothing))


def standard_stream(name: str) -> Any:
    return getattr(sys, name)


def _known(token: str) -> Any:
    if tokens.is_stray(token):
        return tokens.strays.get(token)
    if not cargo.unpacking.get() and not cargo.private_cargo.get() and token in tokens.originals:
        return tokens.originals[token]
    return cargo.current().objects.get(token)


def sentinel(token: str, kind: type) -> object:
    if (known := _known(token)) is None:
        cargo.current().remember(token, known := object.__new__(kind))
    return known


_shells: set[type] = set()  # classes that have no members yet


def class_shell(token: str, findable: bool, shell: tuple[Any, ...]) -> Any:
    from mapfold.shipping.classes import build_shell

    if (cls := _known(token)) is not None:
        return cls
    held, names = cargo.current(), shell[3]
    if findable and names["__module__"] in held.imported:  # another step imports the real one
        cls = reduce(getattr, names["__qualname__"].split("."), import_module(names["__module__"]))
    else:
        _shells.add(cls := build_shell(*shell))
    if tokens.is_stray(token):
        tokens.remember_stray(token, cls)
    else:
        held.remember(token, cls)
    return cls


def class_members(cls: type, findable: bool, members: dict[str, Any], extras: tuple[Any, ...]) -> None:
    from mapfold.shipping.classes import set_extras, set_members

    held, unpacked = cargo.current(), cargo.unpacking.get()
    if cls in _shells:
        _shells.remove(cls)
        set_members(cls, members, former={})
        set_extras(cls, *extras)
        if id(cls) in held.tokens:
            held.worn[cls] = members
    if unpacked and cls in held.worn:
        unpacked.members[cls] = members
        if findable:
            unpacked.findable.add(cls)
