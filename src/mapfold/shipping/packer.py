"""The pickler that copies user code by value."""

import copyreg
import functools
import marshal
import pickle
import re
import struct
import sys
import typing
import weakref
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from operator import methodcaller
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from mapfold.shipping import bytecode, cargo, classes, origins, rebuild, tokens

Reduction = Any
_CACHED_FUNCTION = type(functools.cache(len))
_UNNAMED_TYPES = {kind: name for name, kind in vars(sys.modules["types"]).items() if type(kind) is type}
_MODULE_MACHINERY = {"__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__"}
_LEFT_TO_CLOUDPICKLE = {"builtins", "_io", "abc", "_weakrefset"}  # properties, dict views, open files...
_REDUCE = methodcaller("__reduce_ex__", pickle.HIGHEST_PROTOCOL)
_ATOMS = (int, float, str, bytes, ModuleType)
_IN_ANNOTATIONS = (*_ATOMS, type(int | str))


class Call:
    """Pickles as a call of `function`."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.reduction = (function, arguments)


class Variable:
    """Pickles as `value`, and says what to blame if that fails."""

    def __init__(self, label: str, value: Any, module: str | None) -> None:
        self.label = label
        self.value = value
        self.module = module  # importing this instead would make the copy needless


class _Hook:
    """Acts when the pickler gets to it, and pickles as what `act` returns."""

    def __init__(self, act: Callable[[], Any]) -> None:
        self.act = act


class MustImport(Exception):
    """A module's classes are better imported than copied."""


class Packer(pickle.Pickler):
    """Good for one `dump`. `imported` says which of the user's modules to refer to by name."""

    def __init__(self, file: Any, imported: Callable[[str], bool]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.trail: list[Variable] = []  # the variables that lead to the object being pickled
        self.values: list[Any] = []  # of all the variables so far
        self.files: set[str] = set()  # that the copied code is from
        self.referred: set[str] = set()  # the modules that unpickling imports
        self.imported_later: set[str] = set()  # and those that its functions import as they run
        self._by_name = functools.cache(lambda name: origins.is_library(name) or imported(name))
        self._reducers: dict[type, Callable[[Any], Reduction] | None] = {}
        self._stand_ins: dict[int, tuple[Any, Call]] = {}  # for namespaces and cells, which start empty
        self._bound: set[tuple[int, str]] = set()
        self._postponed: list[list[Call]] = []  # for each class that is still without its members

    def aside(self, value: bytes | str | None, essence: bytes = b"") -> Any:
        """Pickle `value`, of which only `essence` can change what the code does."""
        return value

    def token(self, obj: object) -> str:
        return tokens.token_for(obj)

    def reducer_override(self, obj: Any) -> Reduction:
        try:
            reducer = self._reducers[type(obj)]
        except KeyError:
            reducer = self._reducers[type(obj)] = self._reducer_for(type(obj))
        return reducer(obj) if reducer else NotImplemented

    def _reducer_for(self, kind: type) -> Callable[[Any], Reduction] | None:
        if issubclass(kind, type):
            return self._class
        if issubclass(kind, ModuleType):
            return self._module
        if name := _OWN_REDUCERS.get(kind):
            reducer: Callable[[Any], Reduction] = getattr(self, name)
            return reducer
        if kind in _SIMPLE_REDUCERS:
            return _SIMPLE_REDUCERS[kind]
        if isinstance(kind.__reduce__, FunctionType) and not origins.is_library(kind.__module__):
            return self._self_reducing
        fixtures = self._fixtures(kind)
        odd = None
        if kind.__module__ in _LEFT_TO_CLOUDPICKLE:
            import cloudpickle

            odd = cloudpickle.Pickler.dispatch_table.get(kind)
        if not fixtures:
            return odd
        return lambda obj: fixtures.get(id(obj)) or (odd(obj) if odd else NotImplemented)

    def _fixtures(self, kind: type) -> dict[int, Reduction]:
        """The instances that a worker has its own of: `os.environ`, `dataclasses.MISSING`, `sys.stdout`."""
        found: dict[int, Reduction] = {}
        if kind.__module__ != "builtins" and self._by_name(kind.__module__):
            home = sys.modules[kind.__module__]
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

    def _variable(self, variable: Variable) -> Reduction:
        self.trail.append(variable)
        self.values.append(variable.value)
        return rebuild.first, (variable.value, _Hook(self._leave_variable))

    def _leave_variable(self) -> None:
        self.trail.pop()

    def _code(self, code: CodeType) -> Reduction:
        self.files.add(code.co_filename)
        return rebuild.code, (self.aside(marshal.dumps(code), bytecode.essence(code)),)

    def _sentinel(self, sentinel: object) -> Reduction:
        return rebuild.sentinel, (self.token(sentinel), type(sentinel)), getattr(sentinel, "__dict__", None)

    def _self_reducing(self, obj: object) -> Reduction:
        """A singleton's way is to give its own name, which a worker's copy of the module may lack."""
        reduction = copyreg.dispatch_table.get(type(obj), _REDUCE)(obj)
        return self._sentinel(obj) if isinstance(reduction, str) else reduction

    def _per_worker(self, shared: cargo.PerWorker[Any]) -> Reduction:
        token = self.aside(shared.token)
        return rebuild.per_worker, (token,), {"load": shared.load, "token": token}

    def _builtin(self, function: Any) -> Reduction:
        self.referred.add(function.__module__ or "builtins")
        return NotImplemented

    def _cached_function(self, function: Any) -> Reduction:
        if self._refers(function):
            return NotImplemented
        return rebuild.cached, (function.__wrapped__, *function.cache_parameters().values())

    def _module(self, module: ModuleType) -> Reduction:
        if self._is_named(vars(module)):
            self.referred.add(module.__name__)
            return import_module, (module.__name__,)
        bindings = self._whole(vars(module), optional=False)
        return rebuild.first, (self._namespace(vars(module)),), bindings, None, None, rebuild.nothing

    def _is_named(self, namespace: dict[str, Any]) -> bool:
        name = namespace.get("__name__")
        module = sys.modules.get(name) if isinstance(name, str) else None
        return getattr(module, "__dict__", None) is namespace and self._by_name(name)

    def _namespace(self, namespace: dict[str, Any]) -> Any:
        """The module that stands for a dict of globals."""
        if self._is_named(namespace):
            return sys.modules[namespace["__name__"]]
        if id(namespace) not in self._stand_ins:
            name, package, path = (namespace.get(key) for key in ("__name__", "__package__", "__file__"))
            script = not namespace.get("__spec__")
            made = Call(rebuild.module, str(name), package, self.aside(path and str(path)), script)
            self._stand_ins[id(namespace)] = (namespace, made)
        return self._stand_ins[id(namespace)][1]

    def _cell(self, cell: CellType) -> Call:
        return self._stand_ins.setdefault(id(cell), (cell, Call(rebuild.cell)))[1]

    def _whole(self, namespace: dict[str, Any], *, optional: bool) -> list[Call]:
        names = [name for name in namespace if name not in _MODULE_MACHINERY]
        if optional:
            names = [name for name in names if not name.startswith("__") and self.can_copy(namespace, name)]
        return [call for name in names for call in self._global(namespace, name, [()])]

    def can_copy(self, namespace: dict[str, Any], name: str) -> bool:
        return True

    def _global(self, namespace: dict[str, Any], name: str, paths: list[bytecode.Path]) -> Iterator[Call]:
        if name not in namespace:
            yield from self._global(namespace, "__getattr__", [()]) if "__getattr__" in namespace else ()
        elif name != "__builtins__":
            variable = Variable(f"the variable {name!r}", namespace[name], namespace.get("__name__"))
            yield from self._bind(self._namespace(namespace), name, variable, paths)

    def _bind(
        self, holder: Call, name: str, variable: Variable, paths: list[bytecode.Path]
    ) -> Iterator[Call]:
        """Calls that set an attribute of a namespace or cell. Of a module, only the parts in use go."""
        value = variable.value
        if isinstance(value, ModuleType) and self._is_named(vars(value)):
            yield from self._submodules(value, paths)
        elif isinstance(value, ModuleType) and all(path and path[0] != "__dict__" for path in paths):
            variable.value = self._namespace(vars(value))
            for attribute, *rest in paths:
                yield from self._global(vars(value), attribute, [tuple(rest)])
        elif isinstance(value, ModuleType):
            yield Call(rebuild.nothing, variable)
        if (id(holder), name) not in self._bound:
            self._bound.add((id(holder), name))
            yield Call(setattr, holder, name, variable)

    def _submodules(self, package: ModuleType, paths: list[bytecode.Path]) -> Iterator[Call]:
        """`import xml.dom` binds only `xml`, so the worker must be told to import the rest."""
        if all(paths):
            names = [
                ".".join([package.__name__, *path[:end]]) for path in paths for end in range(1, len(path) + 1)
            ]
            modules = [sys.modules.get(name) for name in dict.fromkeys(names)]
        else:
            modules = [package]
        yield from (Call(rebuild.nothing, module) for module in modules if module)

    def _function(self, function: FunctionType) -> Reduction:
        if self._refers(function):
            return NotImplemented
        code, namespace, cells = function.__code__, function.__globals__, function.__closure__ or ()
        owner = function.__module__ if origins.is_findable(function) else None
        in_globals, in_cells = bytecode.variables_used(code)
        bindings: list[Call] = []
        for name, cell in zip(code.co_freevars, cells, strict=True):
            if cell != CellType():  # it is not empty
                variable = Variable(f"the variable {name!r}", cell.cell_contents, owner)
                bindings += self._bind(self._cell(cell), "cell_contents", variable, in_cells.get(name, [()]))
        offers: list[Call] = []
        if not self._is_named(namespace):
            for name, paths in in_globals.items():
                bindings += self._global(namespace, name, paths)
            if "globals" in in_globals:
                bindings += self._whole(namespace, optional=True)
            offers = list(self._imports(code, namespace.get("__package__")))
        bindings += offers
        if self._postponed:
            self._postponed[-1] += bindings
            bindings = []
        attributes = {
            name: getattr(function, name) for name in ("__name__", "__qualname__", "__module__", "__doc__")
        }
        attributes["__annotations__"] = classes.annotations_of(function)
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            if value := getattr(function, name):
                kind = "an attribute" if name == "__dict__" else "a default argument"
                attributes[name] = Variable(f"{kind} of {function.__name__}", value, owner)
        arguments = (code, self._namespace(namespace), tuple(map(self._cell, cells)), bool(offers))
        return rebuild.function, arguments, (attributes, bindings), None, None, rebuild.set_attributes

    def _imports(self, code: CodeType, package: str | None) -> Iterator[Call]:
        """An import statement inside a function finds a module as the driver has it, like any global."""
        for name, taken in bytecode.imports(code, package):
            module = sys.modules.get(name)
            if module is None or self._by_name(name) or not all(hasattr(module, part) for part in taken):
                self.imported_later.update([name, *(f"{name}.{part}" for part in taken)])
                continue
            yield Call(rebuild.offer, name, self._namespace(vars(module)) if taken else module)
            for part in taken:
                yield from self._global(vars(module), part, [()])
            if not taken and (top := name.partition(".")[0]) != name:
                yield Call(rebuild.offer, top, sys.modules[top])

    def _class(self, cls: type) -> Reduction:
        if type(cls) is type and cls in _UNNAMED_TYPES and not origins.is_findable(cls):
            return getattr, (sys.modules["types"], _UNNAMED_TYPES[cls])
        if self._refers(cls) or not cls.__flags__ & (1 << 9):  # one that C code defines cannot be rebuilt
            return NotImplemented
        owner = cls.__module__ if origins.is_findable(cls) else None
        if owner and not classes.is_understood(cls) and origins.is_importable(owner):
            raise MustImport(owner)
        members = {
            name: Variable(f"the attribute {cls.__name__}.{name}", value, owner)
            for name, value in classes.members_of(cls).items()
        }
        if "__dataclass_fields__" in members:  # its made-up docstring may hold an address
            members["__doc__"].value = self.aside(cls.__doc__)
        # Methods get their globals once the class is whole, since those may hold its instances.
        state = (
            _Hook(lambda: self._postponed.append([])),
            Call(rebuild.class_members, cls, bool(owner), members, classes.extras_of(cls)),
            _Hook(lambda: [*sorted(self._postponed.pop(), key=_is_instance), *self._annotated(cls)]),
        )
        arguments = (self.token(cls), bool(owner), classes.shell_of(cls))
        return rebuild.class_shell, arguments, state, None, None, rebuild.nothing

    def _annotated(self, cls: type) -> Iterable[Call]:
        """The globals named in string annotations, which libraries look up in the class's module."""
        namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
        texts = _quoted_in(classes.members_of(cls).get("__annotations__", {}).values())
        for name, *path in (dotted.split(".") for dotted in re.findall(r"[\w.]+", " ".join(texts))):
            value = namespace.get(name)
            if not self._is_named(namespace) and (callable(value) or isinstance(value, _IN_ANNOTATIONS)):
                yield from self._global(namespace, name, [tuple(path)])


def _quoted_in(annotations: Iterable[Any]) -> Iterator[str]:
    """As in `"Row"` and `list["Row"]`. TypedDict, NamedTuple and Optional wrap theirs in a ForwardRef."""
    for annotation in annotations:
        if isinstance(annotation, str):
            yield annotation
        elif isinstance(annotation, typing.ForwardRef):
            yield annotation.__forward_arg__
        elif typing.get_origin(annotation) is not typing.Literal:
            yield from _quoted_in(typing.get_args(annotation))


def _is_instance(binding: Call) -> bool:
    value = getattr(binding.reduction[1][-1], "value", 0)
    return not (callable(value) or isinstance(value, _ATOMS))


def _type_variable(variable: typing.TypeVar) -> Reduction:
    options = {name: getattr(variable, f"__{name}__") for name in ("bound", "covariant", "contravariant")}
    arguments = (variable.__name__, *getattr(variable, "__constraints__", ()))
    return rebuild.call, (type(variable), arguments, options)


_OWN_REDUCERS: dict[type, str] = {
    Variable: "_variable",
    FunctionType: "_function",
    BuiltinFunctionType: "_builtin",
    CodeType: "_code",
    object: "_sentinel",
    cargo.PerWorker: "_per_worker",
    _CACHED_FUNCTION: "_cached_function",
}
_SIMPLE_REDUCERS: dict[type, Callable[[Any], Reduction]] = {
    Call: lambda call: call.reduction,
    _Hook: lambda hook: (rebuild.first, (hook.act(),)),
    MethodType: lambda method: (MethodType, (method.__func__, method.__self__)),
    functools.cached_property: lambda cached: (rebuild.cached_attribute, (cached.func, cached.attrname)),
    functools.partialmethod: lambda part: (
        rebuild.call,
        (type(part), (part.func, *part.args), part.keywords),
    ),
    weakref.WeakKeyDictionary: lambda table: (type(table), (), None, None, iter(list(table.items()))),
    weakref.WeakValueDictionary: lambda table: (type(table), (), None, None, iter(list(table.items()))),
    struct.Struct: lambda layout: (struct.Struct, (layout.format,)),
    typing.TypeVar: _type_variable,
    typing.ParamSpec: _type_variable,
    typing.NewType: lambda new: (typing.NewType, (new.__name__, new.__supertype__)),
}
if sys.version_info >= (3, 12):
    # Its value may refer to itself, and has no bearing on what code does.
    _SIMPLE_REDUCERS[typing.TypeAliasType] = lambda alias: (
        typing.TypeAliasType,
        (alias.__name__, typing.Any),
    )


class ValuePacker(Packer):
    """For a value that holds a function or class which the job's shipments do not define."""

    def __init__(self, file: Any) -> None:
        self._cargo = cargo.current()
        super().__init__(file, origins.is_importable if self._cargo.shipments else lambda name: False)

    def token(self, obj: object) -> str:
        if not self._cargo.shipments:  # in the driver
            return tokens.token_for(obj)
        assert isinstance(obj, type)
        return tokens.stray_token_for(obj)

    def _sentinel(self, sentinel: object) -> Reduction:
        token = self._cargo.tokens.get(id(sentinel))
        return (cargo.named, (token,)) if token else NotImplemented

    def _class(self, cls: type) -> Reduction:
        token = self._cargo.tokens.get(id(cls))
        return (cargo.named, (token,)) if token else super()._class(cls)

    def _fixtures(self, kind: type) -> dict[int, Reduction]:
        return super()._fixtures(kind) if origins.is_library(kind.__module__) else {}  # or it is no snapshot
