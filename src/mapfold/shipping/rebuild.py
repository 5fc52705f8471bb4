"""The functions that a payload calls as it is unpickled."""

import marshal
import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property, partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NoReturn

from mapfold.shipping import attributes, caches, instances, tokens
from mapfold.shipping.modules import CopiedModule
from mapfold.shipping.per_worker import PerWorker
from mapfold.shipping.registry import current, known, loading
from mapfold.shipping.shipment import ModuleOutline


def call(function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return function(*arguments, **options)


def first(value: Any, *_: Any) -> Any:
    return value


def nothing(*_: Any) -> None:
    """For state whose parts did their work as they were unpickled."""


def aside(index: int) -> Any:
    return loading.get().asides[index]


def code(data: bytes) -> Any:
    return marshal.loads(data)


def once(token: str | None, make: Callable[..., Any], *arguments: Any) -> Any:
    """The one object of this token: the first payload to name it makes it, and fills it in."""
    state, registry = loading.get(), current()
    found = known(token) if token else None
    if token and not state.lasting and not tokens.is_numbered(token):
        # A task may make a class for each record, and the job must not keep them all.
        found, registry = tokens.find(token) if found is None else found, None
    if found is None:
        found = make(*arguments)
        state.made[id(found)] = found
        if token:
            (registry or tokens).remember(token, found)
    return found


def member(enumeration: Any, key: str | int, arguments: tuple[Any, ...]) -> Any:
    """`key` is a name, or the value of a flag, which may combine several members."""
    found = (
        vars(enumeration).get("_member_map_" if isinstance(key, str) else "_value2member_map_", {}).get(key)
    )
    return once(None, enumeration._member_type_.__new__, enumeration, *arguments) if found is None else found


def separate(token: str, make: Callable[..., Any], *arguments: Any) -> Any:
    """For an instance that restores its own state, and so cannot share a copy with an earlier payload."""
    return make(*arguments) if known(token) is not None else once(token, make, *arguments)


def assign(holder: Any, name: str, value: Any, *_: Any) -> None:
    state = loading.get()
    if state.assignments is not None:
        state.assignments.setdefault(id(holder), (holder, {}))[1][name] = value
    # A module or cell is filled in bit by bit, by each payload that uses it.
    partly_filled = (
        type(holder) in (CopiedModule, CellType) and attributes.read(holder, name) is attributes.ABSENT
    )
    if id(holder) in state.made or (partly_filled and current()):
        attributes.write(holder, name, value)


def fill_plain(obj: object, held: dict[str, Any]) -> None:
    state = loading.get()
    if state.assignments is not None:
        state.assignments[id(obj)] = obj, held
    if id(obj) in state.made:
        vars(obj).update(held)


def fill_instance(obj: object, state: instances.State) -> None:
    if (assignments := loading.get().assignments) is not None:
        assignments[id(obj)] = obj, state[2]
    if id(obj) in loading.get().made:
        instances.fill(obj, state)


def module(name: str, outline: ModuleOutline) -> ModuleType:
    """One of those in `sys.modules`."""
    if not (registry := current()):
        return sys.modules.get(name) or once(None, unlisted_module, outline)
    if name not in registry.modules:  # it has no file, so the driver did not list it
        registry.modules[name] = CopiedModule(outline, registry.fetch)
    return registry.modules[name]


def unlisted_module(outline: ModuleOutline) -> ModuleType:
    """It stands for any other dict of globals, such as `exec` was given."""
    return CopiedModule(outline, nothing)


def function(body: CodeType, home: ModuleType, cells: tuple[CellType, ...]) -> FunctionType:
    return FunctionType(body, attributes.namespace_of(home), None, None, cells)


def cell() -> CellType:
    return CellType()


def fill_cache(cached: Any, state: tuple[Any, ...]) -> None:
    relay, wrapped, held, may_draw, _, entries, _ = state
    vars(cached).update(held)
    if may_draw and (registry := current()):
        wrapped = partial(_as_set_up, registry.generators, next(registry.loaders), wrapped)
    caches.fill(cached, relay, wrapped, entries)


def _as_set_up(generators: Any, number: int, function: Any, /, *arguments: Any, **options: Any) -> Any:
    with generators.setting_up((number, arguments, options) if arguments or options else number):
        return function(*arguments, **options)


def per_worker() -> PerWorker[Any]:
    made = PerWorker(nothing)
    if registry := current():
        made.around = partial(registry.generators.setting_up, next(registry.loaders))
    return made


def generator(make: Callable[..., Any], arguments: tuple[Any, ...], state: Any) -> Any:
    made = make(*arguments)
    made.__setstate__(state)
    if registry := current():
        registry.generators.copies.add(made)
    return made


def cached_attribute(getter: Any, name: str | None) -> Any:
    made = cached_property(getter)
    made.attrname = name
    return made


def memory_view(held: bytes, layout: Any, shape: tuple[int, ...]) -> Any:
    return memoryview(held).cast(layout, shape) if held else memoryview(held).cast(layout)


def context_variable(name: str, options: dict[str, Any], values: list[Any]) -> ContextVar[Any]:
    made: ContextVar[Any] = ContextVar(name, **options)
    for value in values:
        made.set(value)
    return made


def type_alias(name: str, parameters: tuple[Any, ...], box: list[Any]) -> Any:
    """Only the `type` statement makes an alias whose value can come later."""
    namespace: dict[str, Any] = {"box": box}
    names = ", ".join(parameter.__name__ for parameter in parameters)
    exec(f"type {name}[{names}] = box[0][{names}]" if names else f"type {name} = box[0]", namespace)
    return namespace[name]


def fill_box(_: object, state: tuple[list[Any], list[Any]]) -> None:
    state[0].extend(state[1])


def register_virtual(cls: Any, subclasses: list[type]) -> None:
    for subclass in subclasses:
        cls.register(subclass)


def fixture(home: ModuleType, name: str, kind: type) -> Any:
    if not isinstance(found := getattr(home, name, None), kind):
        raise LookupError(
            f"the program has set {home.__name__}.{name}: set it in `setup`, and use it by that name"
        )
    return found


def standard_stream(name: str) -> Any:
    return getattr(sys, name)


class Uncopied:
    """Stands for a variable that cannot be copied, where code may or may not come to use it."""

    def __init__(self, refusal: str) -> None:
        self.__refusal = refusal

    def __reduce__(self) -> tuple[Any, ...]:
        return Uncopied, (self.__refusal,)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self.__refuse()

    def __refuse(self, *_: Any, **__: Any) -> NoReturn:
        registry = current()
        assert registry
        registry.refuse(self.__refusal)

    __bool__ = __call__ = __enter__ = __exit__ = __getitem__ = __iter__ = __len__ = __next__ = __str__ = (
        __refuse
    )
