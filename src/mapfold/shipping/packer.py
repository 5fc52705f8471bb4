"""The pickler that copies user code by value: it chooses how each function, class and instance travels."""

import functools
import marshal
import sys
import types
from collections.abc import Collection, Iterator
from enum import Enum, Flag
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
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
from mapfold.shipping.bindings import Binding, Call, Hook
from mapfold.shipping.generators import is_generator_type
from mapfold.shipping.per_worker import PerWorker
from mapfold.shipping.reducers import Reducer, Reduction
from mapfold.shipping.registry import current
from mapfold.shipping.variables import Global, VariablePickler

_UNNAMED_TYPES = {kind: name for name, kind in vars(types).items() if type(kind) is type}
INTROSPECTION = {"__subclasses__", "get_type_hints"}  # these find what no variable leads to
_WITHOUT_FIXTURES = ("builtins", "urllib.request")  # the opener that the latter holds is the user's


class Packer(VariablePickler):
    """Good for one `dump`. `introspection` has those of `INTROSPECTION` that the code is known to use."""

    def __init__(self, file: Any, introspection: Collection[str] = ()) -> None:
        super().__init__(file)
        self.files: set[str] = set()  # that the copied code is from
        self.names: set[str] = set()  # that it uses
        self.has_derived = False  # some class has `classes.derived_members`
        self.for_fingerprint = False
        self._introspection = introspection
        self._reducers: dict[type, Reducer | None] = {}

    def _token(self, obj: object, numbered: bool) -> Any:
        """Stored values may name classes and instances, so their tokens are numbered, and fingerprinted."""
        if registry := current():  # its numbers would clash with those of the job that this code runs in
            self.objects.append(obj)
            token = registry.tokens.get(id(obj)) or tokens.token_for(obj, False, self.objects)
        else:
            token = tokens.token_for(obj, numbered, self.objects)
        return token if numbered else self._aside(token)

    # Choosing how to pickle

    def reducer_override(self, obj: Any) -> Reduction:
        try:
            reducer = self._reducers[type(obj)]
        except KeyError:
            reducer = self._reducers[type(obj)] = self._reducer_for(type(obj))
        return reducer(obj) if reducer else NotImplemented

    def _reducer_for(self, kind: type) -> Reducer | None:
        own: dict[type, Reducer] = {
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
            reducer = reducer or careful or (_wrapper if instances.may_reduce_to_a_name(kind) else None)
            if not (fixtures := self._fixtures(kind)):
                return reducer
            return lambda obj: fixtures.get(id(obj)) or (reducer(obj) if reducer else NotImplemented)
        if reducer:
            return reducer
        if issubclass(kind, Enum):
            return self._member
        if kind.__eq__ is object.__eq__:
            return functools.partial(self._singular, instances.pickling_of(kind))
        return careful

    def _fixtures(self, kind: type) -> dict[int, Reduction]:
        """The instances that a worker has its own of: `os.environ`, `dataclasses.MISSING`, `sys.stdout`."""
        found: dict[int, Reduction] = {}
        if origins.home_of(kind) not in _WITHOUT_FIXTURES and origins.is_library(origins.home_of(kind)):
            home = sys.modules[origins.home_of(kind)]
            variables = vars(home).copy().items()
            found = {
                id(value): (rebuild.fixture, (home, name, kind))
                for name, value in variables
                if type(value) is kind
            }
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
            cells.append(self._cell(cell))
            if (value := attributes.read(cell, "cell_contents")) is not attributes.ABSENT:
                paths, label = in_cells.get(name, [()]), f"the variable {name!r}"
                self._bind_variable(cells[-1], "cell_contents", value, paths, label, module)
        if not self._is_imported(namespace):
            for name, paths in in_globals.items():
                self._bind_global(namespace, name, paths)
            if bytecode.sees_all_globals(code):
                self._bind_all(namespace)
            for name in bytecode.names_in_queries(code):
                self._bind_global(namespace, name, [()])
            if "get_type_hints" in self._introspection:
                self._bind_annotated(namespace, classes.annotations_of(function).values())
            self._bind_imports(code, namespace.get("__package__"))
        for name, value in _attributes_of(function):
            kind = "a default argument" if "defaults" in name else "an attribute"
            self._bind(function, name, value, f"{kind} of {function.__name__}", module)
        token, home = self._token(function, numbered=False), self._namespace(namespace)
        return self._then_bind(rebuild.once, token, rebuild.function, code, home, tuple(cells))

    def _cached_function(self, cached: Any) -> Reduction:
        if self._refers(cached):
            return NotImplemented
        wrapped, relay = cached.__wrapped__, Call(functools.partial, len)
        held = {name: value for name, value in vars(cached).items() if name != "cache_parameters"}
        entries = caches.entries_of(cached)
        blame = Binding(cached, "", entries, f"what {cached.__name__} has cached", cached.__module__)
        enter, leave = Hook(lambda: self.trail.append(blame)), Hook(self._leave_binding)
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
        if "__subclasses__" in self._introspection and (subclasses := classes.own_subclasses(cls)):
            self._code_to_bind.append(Call(classes.put_in_order, subclasses))
        if self._refers(cls):
            return NotImplemented
        shell, module = classes.shell_of(cls), origins.home_of(cls)
        members = classes.members_of(cls)
        if "__dataclass_fields__" in members:  # its made-up docstring may hold an address
            members["__doc__"] = self._aside(cls.__doc__)
        derived = classes.derived_members(members)
        self.has_derived |= bool(derived)
        for name, value in members.items():
            if self.for_fingerprint and name in derived:
                continue
            self._bind(cls, name, value, f"the attribute {cls.__name__}.{name}", module)
        if virtual := classes.virtual_subclasses(cls):
            self._code_to_bind.append(Call(rebuild.register_virtual, cls, virtual))
        # Libraries look in a class's module for the class itself, as well as for what its annotations name.
        annotations = [*members.get("__annotations__", {}).values()]
        if origins.is_findable(cls):
            annotations.append(cls.__name__)
        self._bind_annotated(getattr(sys.modules.get(module), "__dict__", {}), annotations)
        return self._then_bind(rebuild.once, self._token(cls, numbered=True), classes.build_shell, *shell)

    def _sentinel(self, sentinel: object) -> Reduction:
        return rebuild.once, (self._token(sentinel, numbered=True), object)

    def _member(self, member: Any) -> Reduction:
        arguments = (
            type(member),
            member._value_ if isinstance(member, Flag) else member._name_,
            instances.arguments_of_member(member),
        )
        return rebuild.member, arguments, instances.plain_state(member), None, None, rebuild.fill_instance

    def _singular(self, pickling: instances.Pickling, obj: object) -> Reduction:
        """An instance that is equal only to itself, so that a second copy would be another value."""
        token = self._token(obj, True)
        if pickling == "plain":  # a table may hold a million of these
            return rebuild.once, (token, object.__new__, type(obj)), vars(obj), None, None, rebuild.fill_plain
        if pickling == "own" and not isinstance(reduction := instances.own_reduction(obj), str):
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


def _wrapper(obj: Any) -> Reduction:
    """What a library's decorator returns may pickle as the name of the user's function."""
    reduction, home = instances.own_reduction(obj), str(obj.__module__)
    is_name = isinstance(reduction, str) or any(
        isinstance(argument, str) and argument.startswith(home) for argument in reduction[1]
    )
    if is_name and not origins.is_library(home):
        return object.__new__, (type(obj),), instances.plain_state(obj), None, None, instances.fill
    return reduction


def _may_draw(function: Any) -> bool:
    """Whether it, or a function that it calls, names a random generator or a module that has one."""
    functions = [function] if isinstance(function, FunctionType) else []
    for found in functions:
        names = bytecode.names_in(found.__code__)
        values = [found.__globals__.get(name) for name in names]
        owners = [value.__self__ if type(value) is MethodType else value for value in values]
        makes_its_own = names & {"Random", "RandomState", "default_rng"}
        if ("random" in names and not makes_its_own) or any(
            "random" in origins.home_of(type(owner)) for owner in owners
        ):
            return True
        helpers = {value for value in values if type(value) is FunctionType} - set(functions)
        functions += [helper for helper in helpers if not origins.is_library(str(helper.__module__))]
    return False
