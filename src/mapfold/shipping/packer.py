"""The pickler that copies user code by value.

A function or class is pickled as an empty shell, then each of its attributes and variables as a `Binding`.
All the code that it leads to comes before any of the data, since loading data may call that code: putting an
instance into a set calls its `__hash__`.
"""

import builtins
import functools
import gc
import marshal
import pickle
import re
import sys
import types
import typing
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, Flag
from importlib import import_module
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from mapfold.shipping import (
    attributes,
    bytecode,
    caches,
    classes,
    instances,
    origins,
    rebuild,
    reducers,
    tokens,
)
from mapfold.shipping.generators import is_generator_type
from mapfold.shipping.per_worker import PerWorker
from mapfold.shipping.reducers import Reducer, Reduction
from mapfold.shipping.registry import current
from mapfold.shipping.shipment import Payload

_UNNAMED_TYPES = {kind: name for name, kind in vars(types).items() if type(kind) is type}
_ATOMS = (type(None), bool, int, float, str, bytes)
_PLAIN = {*_ATOMS, tuple, list, dict, set, frozenset}
_CODE = (FunctionType, type, ModuleType, classmethod, staticmethod, property, functools.cached_property)
_SEES_ALL_GLOBALS = {"globals", "eval", "exec"}
_HOMES_OF_BUILTINS = {"builtins", "io", "_io", "_sitebuiltins"}


class Call:
    """Pickles as a call of `function`."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduction = (function, arguments)

    def __reduce__(self) -> Reduction:
        return self._reduction


class Binding:
    """Pickles as giving `holder` an attribute. `label` and `module` say what to blame if that fails."""

    def __init__(self, holder: Any, name: str, value: Any, label: str, module: str | None) -> None:
        self.holder, self.name, self.value, self.label, self.module = holder, name, value, label, module

    def urgency(self) -> tuple[bool, bool, bool]:
        """Loading an instance may need any plain table, and its class's special attributes."""
        return not _looks_plain(self.value), not self.name.startswith("__"), not isinstance(self.holder, type)


def _looks_plain(value: object) -> bool:
    """Whether a sample of it has only built-in containers and atoms."""
    level = [value]
    for _ in range(4):
        if not _PLAIN.issuperset(map(type, level)):
            return False
        level = gc.get_referents(*level)[:100]
    return True


class Global:
    """Pickles as binding one variable of a module."""

    def __init__(self, module: ModuleType, name: str) -> None:
        self.module, self.name = module, name


class _Hook:
    """Acts when the pickler gets to it, and pickles as what `act` returns."""

    def __init__(self, act: Callable[[], Any]) -> None:
        self.act = act


class _Stream:
    """Pickles as a list of what an iterator gives, with no recursion however long it goes on."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._items = items

    def __reduce__(self) -> Reduction:
        return list, (), None, self._items


class Packer(pickle.Pickler):
    """Good for one `dump`. With `subclasses`, each class brings those that the user has derived from it."""

    def __init__(self, file: Any, subclasses: bool = False) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.trail: list[Binding] = []  # those that lead to the object being pickled
        self.data: list[Binding] = []  # all so far whose values are not code
        self.objects: list[Any] = []  # those given tokens
        self.asides: list[Any] = []
        self.essences: list[bytes] = []  # what matters of the asides
        self.files: set[str] = set()  # that the copied code is from
        self.names: set[str] = set()  # that it uses
        self.texts: set[str] = set()  # its constants and variables that could be paths
        self.referred: set[str] = set()  # the modules that unpickling imports
        self.imported_later: set[str] = set()  # and those that its functions import as they run
        self._subclasses = subclasses
        self._probing = False
        self._by_name = functools.cache(self._goes_by_name)
        self._reducers: dict[type, Reducer | None] = {}
        self._stand_ins: dict[int, tuple[Any, Call]] = {}  # for namespaces and cells, which start empty
        self._bound: set[tuple[int, str]] = set()
        self._code_to_bind: list[Any] = []
        self._data_to_bind: list[Binding] = []
        self._binding_code = False

    def payload(self, pickled: bytes) -> Payload:
        return Payload(pickled, tuple(self.asides))

    def _goes_by_name(self, module: str) -> bool:
        return origins.is_library(module) or origins.is_imported_in_workers(module)

    def _aside(self, value: Any, essence: bytes = b"") -> Call:
        """Pickle `value`, of which only `essence` can change what the code does."""
        self.asides.append(value)
        self.essences.append(essence)
        return Call(rebuild.aside, len(self.asides) - 1)

    def _token(self, obj: object, numbered: bool) -> Any:
        """Stored values may name classes and instances, so their tokens are numbered, and fingerprinted."""
        self.objects.append(obj)
        if registry := current():  # its numbers would clash with those of the job that this code runs in
            token = registry.tokens.get(id(obj)) or tokens.token_for(obj, numbered=False)
        else:
            token = tokens.token_for(obj, numbered)
        return token if numbered else self._aside(token)

    def _address(self, obj: object) -> Any:
        """A token for what no value can name. It is unique while `objects` is kept."""
        self.objects.append(obj)
        return self._aside(f"@{id(obj)}")

    # Choosing how to pickle

    def reducer_override(self, obj: Any) -> Reduction:
        try:
            reducer = self._reducers[type(obj)]
        except KeyError:
            reducer = self._reducers[type(obj)] = self._reducer_for(type(obj))
        return reducer(obj) if reducer else NotImplemented

    def _reducer_for(self, kind: type) -> Reducer | None:
        own: dict[type, Reducer] = {
            _Hook: lambda hook: (rebuild.first, (hook.act(),)),
            Binding: self._binding,
            Global: self._requested,
            FunctionType: self._function,
            BuiltinFunctionType: self._builtin,
            CodeType: self._code,
            PerWorker: self._per_worker,
            caches.CachedFunction: self._cached_function,
            object: self._sentinel,
        }
        if kind in own:
            return own[kind]
        if issubclass(kind, type):
            return self._class
        if issubclass(kind, ModuleType):
            return self._module
        reducer = reducers.reducer_for(kind) or (self._generator if is_generator_type(kind) else None)
        careful = instances.reduce_if_needed if instances.needs_care(kind) else None
        if self._by_name(origins.home_of(kind)) or origins.is_compiled(kind):
            reducer = reducer or careful
            if not (fixtures := self._fixtures(kind)):
                return reducer
            return lambda obj: fixtures.get(id(obj)) or (reducer(obj) if reducer else NotImplemented)
        if reducer:
            return reducer
        if issubclass(kind, Enum):
            return self._member
        if kind.__eq__ is object.__eq__:
            return functools.partial(self._singular, instances.pickles_itself(kind))
        return careful

    def _fixtures(self, kind: type) -> dict[int, Reduction]:
        """The instances that a worker has its own of: `os.environ`, `dataclasses.MISSING`, `sys.stdout`."""
        found: dict[int, Reduction] = {}
        if origins.home_of(kind) != "builtins" and origins.is_library(origins.home_of(kind)):
            home = sys.modules[origins.home_of(kind)]
            variables = vars(home).copy().items()
            found = {id(value): (getattr, (home, name)) for name, value in variables if type(value) is kind}
        for name in ("stdout", "stderr"):
            if type(stream := getattr(sys, name)) is kind:
                found[id(stream)] = (rebuild.standard_stream, (name,))
        return found

    def _refers(self, obj: Any) -> bool:
        """Whether a function or class goes by name."""
        if isinstance(obj.__module__, str) and self._by_name(obj.__module__) and origins.is_findable(obj):
            self.referred.add(obj.__module__)
            return True
        return False

    # Bindings

    def _then_bind(self, make: Callable[..., Any], *arguments: Any) -> Reduction:
        return make, arguments, _Hook(self._start_binding), None, None, rebuild.nothing

    def _start_binding(self) -> Any:
        if self._binding_code:  # an outer function or class will get to it
            return None
        self._binding_code = True
        return _Stream(self._all_code()), _Hook(self._all_data)

    def _all_code(self) -> Iterator[Any]:
        """Pickling one function may add others. The pickler reads ahead, so wait until it has caught up."""
        while self._code_to_bind:
            batch, self._code_to_bind, done = self._code_to_bind, [], list[bool]()
            yield from (*batch, _Hook(functools.partial(done.append, True)))
            while not done:
                yield None

    def _all_data(self) -> list[Binding]:
        data, self._data_to_bind, self._binding_code = self._data_to_bind, [], False
        return sorted(data, key=Binding.urgency)

    def _bind(self, holder: Any, name: str, value: Any, label: str, module: str | None = None) -> None:
        if type(value) is str or origins.home_of(type(value)).startswith("pathlib"):
            self.texts.add(str(value))
        if type(value) in _ATOMS or issubclass(type(value), (Call, *_CODE)):
            self._code_to_bind.append(Binding(holder, name, value, label, module))
        else:
            self._data_to_bind.append(Binding(holder, name, value, label, module))
            self.data.append(self._data_to_bind[-1])

    def _binding(self, binding: Binding) -> Reduction:
        if (key := (id(binding.holder), binding.name)) in self._bound:
            return rebuild.nothing, ()
        self._bound.add(key)
        self.trail.append(binding)
        return rebuild.assign, (binding.holder, binding.name, binding.value, _Hook(self._leave_binding))

    def _leave_binding(self) -> None:
        self.trail.pop()

    # Modules and their variables

    def _listed(self, namespace: dict[str, Any]) -> str | None:
        """The name under which `sys.modules` has this namespace."""
        name = namespace.get("__name__")
        module = sys.modules.get(name) if isinstance(name, str) else None
        return name if getattr(module, "__dict__", None) is namespace else None

    def _is_imported(self, namespace: dict[str, Any]) -> bool:
        return bool((name := self._listed(namespace)) and self._by_name(name))

    def _namespace(self, namespace: dict[str, Any]) -> Any:
        """The module that stands for a dict of globals."""
        if self._is_imported(namespace):
            return sys.modules[namespace["__name__"]]
        if id(namespace) not in self._stand_ins:
            outline = self._aside(origins.outline(namespace), str(namespace.get("__name__")).encode())
            if name := self._listed(namespace):
                made = Call(rebuild.module, name, outline)
            else:
                made = Call(rebuild.once, self._address(namespace), rebuild.unlisted_module, outline)
            self._stand_ins[id(namespace)] = (namespace, made)
        return self._stand_ins[id(namespace)][1]

    def _module(self, module: ModuleType) -> Reduction:
        if self._is_imported(vars(module)):
            self.referred.add(module.__name__)
            return import_module, (module.__name__,)
        if not self._by_name(origins.home_of(type(module))):
            raise pickle.PicklingError(f"the module {module.__name__} has a class of its own")
        self._bind_all(vars(module))
        return self._then_bind(rebuild.first, self._namespace(vars(module)))

    def _requested(self, variable: Global) -> Reduction:
        self._bind_global(vars(variable.module), variable.name, [()])
        return self._then_bind(list)

    def _bind_all(self, namespace: dict[str, Any]) -> None:
        """For code that may use any variable. One that cannot be copied is refused only if it is used."""
        if self._probing or (id(namespace), "") in self._bound:
            return
        self._bound.add((id(namespace), ""))
        for name in [name for name in namespace if name not in origins.MODULE_MACHINERY]:
            value, module = namespace[name], self._listed(namespace)
            if (reason := why_uncopyable(value)) is None or self._exported(value):
                self._bind_global(namespace, name, [()])
            else:
                refusal = refusal_of("the job", _variable_label(name, module), reason, module)
                self._bind(
                    self._namespace(namespace), name, Call(rebuild.Uncopied, self._aside(refusal)), name
                )

    def _bind_global(self, namespace: dict[str, Any], name: str, paths: list[bytecode.Path]) -> None:
        if name in origins.MODULE_MACHINERY:
            self.essences.append(repr(namespace.get(name)).encode() * (name == "__doc__"))
            return
        value = namespace.get(name, attributes.ABSENT)
        if value is attributes.ABSENT:  # the program may have added it to the builtins, as gettext does
            value = vars(builtins).get(name, int)
            if getattr(value, "__module__", None) in _HOMES_OF_BUILTINS or name.startswith("__"):
                return
        module = self._listed(namespace)
        self._bind_variable(
            self._namespace(namespace), name, value, paths, _variable_label(name, module), module
        )

    def _bind_variable(
        self, holder: Call, name: str, value: Any, paths: list[bytecode.Path], label: str, module: str | None
    ) -> None:
        """Of a module that the variable holds, only the parts that `paths` lead to go."""
        if issubclass(type(value), ModuleType):
            namespace = vars(value)
            if self._is_imported(namespace):
                self._code_to_bind += _submodules(value, paths)
            elif all(path and path[0] != "__dict__" for path in paths) and self._by_name(
                origins.home_of(type(value))
            ):
                for attribute, *rest in paths:
                    if attribute in namespace:
                        self._bind_global(namespace, attribute, [tuple(rest)])
                    elif "__getattr__" in namespace:
                        self._bind_all(namespace)
                value = self._namespace(namespace)
            else:  # even if the variable is bound already, to a part of it
                self._code_to_bind.append(value)
        self._bind(holder, name, self._exported(value) or value, label, module)

    def _exported(self, value: Any) -> Call | None:
        """What cannot be copied may be in a module that workers import, as after `from db import pool`."""
        for module, name in origins.imported_variables(value):
            if not self._probing and why_uncopyable(value):
                return Call(getattr, module, name)
        return None

    # Functions

    def _code(self, code: CodeType) -> Reduction:
        self.files.add(code.co_filename)
        self.names |= bytecode.names_in(code)
        self.texts |= bytecode.texts_in(code)
        return rebuild.code, (self._aside(marshal.dumps(code), bytecode.essence(code)),)

    def _builtin(self, function: Any) -> Reduction:
        self.referred.add(function.__module__ or "builtins")
        self.names.add(function.__name__)
        return NotImplemented

    def _function(self, function: FunctionType) -> Reduction:
        if self._refers(function):
            return NotImplemented
        code, namespace = function.__code__, function.__globals__
        module = self._listed(namespace)
        in_globals, in_cells = bytecode.variables_used(code)
        cells = []
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self._stand_ins:
                self._stand_ins[id(cell)] = cell, Call(rebuild.once, self._address(cell), rebuild.cell)
            cells.append(self._stand_ins[id(cell)][1])
            if (value := attributes.read(cell, "cell_contents")) is not attributes.ABSENT:
                paths, label = in_cells.get(name, [()]), f"the variable {name!r}"
                self._bind_variable(cells[-1], "cell_contents", value, paths, label, module)
        if not self._is_imported(namespace):
            for name, paths in in_globals.items():
                self._bind_global(namespace, name, paths)
            if _SEES_ALL_GLOBALS & in_globals.keys():
                self._bind_all(namespace)
            self._bind_imports(code, namespace.get("__package__"))
        for name, value in _attributes_of(function):
            kind = "a default argument" if "defaults" in name else "an attribute"
            self._bind(function, name, value, f"{kind} of {function.__name__}", module)
        token, home = self._token(function, numbered=False), self._namespace(namespace)
        return self._then_bind(rebuild.once, token, rebuild.function, code, home, tuple(cells))

    def _bind_imports(self, code: CodeType, package: str | None) -> None:
        """An import statement inside a function finds a module as the driver has it, like any global."""
        for name, taken in bytecode.imports(code, package):
            module = sys.modules.get(name)
            if module is None or self._by_name(name):
                self.imported_later.update([name, *(f"{name}.{part}" for part in taken)])
            elif not taken:
                self._code_to_bind.append(module)
            else:
                for part in taken:
                    if part in vars(module):
                        self._bind_global(vars(module), part, [()])
                    else:
                        self.imported_later.add(f"{name}.{part}")

    def _cached_function(self, cached: Any) -> Reduction:
        if self._refers(cached):
            return NotImplemented
        wrapped, relay = cached.__wrapped__, Call(functools.partial, len)
        held = {name: value for name, value in vars(cached).items() if name != "cache_parameters"}
        entries = caches.entries_of(cached)
        blame = Binding(cached, "", entries, f"what {cached.__name__} has cached", cached.__module__)
        enter, leave = _Hook(lambda: self.trail.append(blame)), _Hook(self._leave_binding)
        state = (relay, wrapped, held, _may_draw(wrapped), enter, entries, leave)
        arguments = (relay, *cached.cache_parameters().values())
        return caches.empty_copy, arguments, state, None, None, rebuild.fill_cache

    def _per_worker(self, shared: PerWorker[Any]) -> Reduction:
        self._bind(shared, "load", shared.load, "the function given to per_worker")
        return self._then_bind(rebuild.once, self._token(shared, numbered=False), rebuild.per_worker)

    # Classes and their instances

    def _class(self, cls: type) -> Reduction:
        if type(cls) is type and cls in _UNNAMED_TYPES and not origins.is_findable(cls):
            return getattr, (types, _UNNAMED_TYPES[cls])
        if origins.is_compiled(cls):
            self._refers(cls)
            return NotImplemented
        if self._subclasses and (subclasses := classes.own_subclasses(cls)):
            self._code_to_bind.append(Call(classes.put_in_order, subclasses))
        if self._refers(cls):
            return NotImplemented
        shell, module = classes.shell_of(cls), origins.home_of(cls)
        members = classes.members_of(cls)
        if "__dataclass_fields__" in members:  # its made-up docstring may hold an address
            members["__doc__"] = self._aside(cls.__doc__)
        for name, value in members.items():
            self._bind(cls, name, value, f"the attribute {cls.__name__}.{name}", module)
        if virtual := classes.virtual_subclasses(cls):
            self._code_to_bind.append(Call(rebuild.register_virtual, cls, virtual))
        self._bind_annotated(cls, members.get("__annotations__", {}).values())
        return self._then_bind(rebuild.once, self._token(cls, numbered=True), classes.build_shell, *shell)

    def _bind_annotated(self, cls: type, annotations: Iterable[Any]) -> None:
        """Libraries look in a class's module for the class, and for the names in quoted annotations."""
        namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
        if not namespace or self._is_imported(namespace):
            return
        dotted = re.findall(r"[\w.]+", " ".join(_quoted_in(annotations)))
        for name, *path in (
            text.split(".") for text in [*dotted, *[cls.__name__] * origins.is_findable(cls)]
        ):
            value = namespace.get(name)
            if callable(value) or isinstance(value, (*_ATOMS[1:], ModuleType, types.UnionType)):
                self._bind_global(namespace, name, [tuple(path)])

    def _sentinel(self, sentinel: object) -> Reduction:
        return rebuild.once, (self._token(sentinel, numbered=True), object)

    def _member(self, member: Any) -> Reduction:
        arguments = (
            type(member),
            member._value_ if isinstance(member, Flag) else member._name_,
            instances.arguments_of_member(member),
        )
        return rebuild.member, arguments, instances.plain_state(member), None, None, rebuild.fill_instance

    def _singular(self, pickles_itself: bool, obj: object) -> Reduction:
        """An instance that is equal only to itself, so that a second copy would be another value."""
        token = self._token(obj, numbered=True)
        if pickles_itself and not isinstance(reduction := instances.own_reduction(obj), str):
            return rebuild.separate, (token, reduction[0], *reduction[1]), *reduction[2:]
        make, arguments, state = instances.take_apart(obj)
        return rebuild.once, (token, make, *arguments), state, None, None, rebuild.fill_instance

    def _generator(self, generator: Any) -> Reduction:
        make, arguments, state = generator.__reduce__()[:3]
        return rebuild.generator, (make, arguments, state)


def _attributes_of(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name in ("__name__", "__qualname__", "__module__", "__doc__"):
        yield name, getattr(function, name)
    optional = {"__defaults__": function.__defaults__, "__kwdefaults__": function.__kwdefaults__}
    optional["__annotations__"] = classes.annotations_of(function)
    yield from ((name, value) for name, value in optional.items() if value)
    yield from vars(function).items()


def _may_draw(function: Any) -> bool:
    """Whether it names a random generator, or a module that has one."""
    names = bytecode.names_in(function.__code__) if isinstance(function, FunctionType) else set()
    kinds = (type(function.__globals__.get(name)) for name in names)
    return "random" in names or any("random" in origins.home_of(kind) for kind in kinds)


def _submodules(package: ModuleType, paths: list[bytecode.Path]) -> list[ModuleType]:
    """`import xml.dom` binds only `xml`, so the worker must be told to import the rest."""
    names = [".".join([package.__name__, *path[:end]]) for path in paths for end in range(1, len(path) + 1)]
    return [
        module for name in dict.fromkeys(names) if isinstance(module := sys.modules.get(name), ModuleType)
    ]


def _quoted_in(annotations: Iterable[Any]) -> Iterator[str]:
    """As in `"Row"` and `list["Row"]`. TypedDict, NamedTuple and Optional wrap theirs in a ForwardRef."""
    for annotation in annotations:
        if isinstance(annotation, str):
            yield annotation
        elif isinstance(annotation, typing.ForwardRef):
            yield annotation.__forward_arg__
        elif typing.get_origin(annotation) is not typing.Literal:
            yield from _quoted_in(typing.get_args(annotation))


def _variable_label(name: str, module: str | None) -> str:
    return f"the variable {name!r}" + f" of the module {module}" * bool(
        module and not module.startswith("__")
    )


def why_uncopyable(value: object) -> str | None:
    if type(value) in _ATOMS:
        return None
    packer = Packer(SimpleNamespace(write=id))
    packer._probing = True
    try:
        packer.dump(value)
    except Exception as error:
        return str(error)
    return None


def refusal_of(what: str, culprit: str, reason: str, module: str | None) -> str:
    remedy = "Make that object inside the function, or once in each worker with mf.per_worker"
    if module and origins.is_importable(module) and not origins.is_library(module):
        remedy += f", or have each worker import its module with mf.import_in_workers({module!r})"
    return f"{what} cannot be copied to the workers because of {culprit}: {reason}. {remedy}"
