"""Takes an instance of the user's class apart, so that putting it together runs none of the user's code.

Pickle would call a subclass's own `__new__`, `__init__`, `__setitem__` or `__post_init__` on values that they
have converted once already, and drops the attributes of some, such as a subclass of `Counter`.
"""

import copyreg
import enum
import pickle
from collections import deque
from types import FunctionType, MemberDescriptorType
from typing import Any, Literal
from weakref import WeakKeyDictionary, WeakValueDictionary

import msgspec

from mapfold.shipping import attributes, classes, origins

_PICKLING_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")
_PICKLING_HOOKS_FOR_NEW = ("__getnewargs__", "__getnewargs_ex__")
_SETTINGS = (bool, int, float, str, bytes, tuple)
_NEW_OBJECT = copyreg.__newobj__  # type: ignore[attr-defined]

State = tuple[type, Any, dict[str, Any], Any]  # a library base, its state, the attributes, and any items

# These are worked out once for each class, and must not keep it alive.
_needing_care: WeakKeyDictionary[type, bool] = WeakKeyDictionary()
_library_bases: WeakKeyDictionary[type, type] = WeakKeyDictionary()
_stand_ins: WeakValueDictionary[int, type] = WeakValueDictionary()


def _defined_by_user(kind: type, name: str) -> bool:
    owner = next((base for base in kind.__mro__ if name in vars(base)), object)
    return not origins.is_library_class(owner)


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def pickles_itself(kind: type) -> bool:
    """Whether the user has said how it is pickled."""
    hooks = _PICKLING_HOOKS if _is_named_tuple(kind) else _PICKLING_HOOKS + _PICKLING_HOOKS_FOR_NEW
    return kind in copyreg.dispatch_table or any(_defined_by_user(kind, hook) for hook in hooks)


Pickling = Literal["plain", "own", "other"]


def pickling_of(kind: type) -> Pickling:
    """It is "plain" if an instance is nothing but its `__dict__`, and "own" if the user has said how."""
    if pickles_itself(kind):
        return "own"
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__) or not kind.__dictoffset__
    return "other" if has_slots or _library_base(kind) is not object or needs_care(kind) else "plain"


def own_reduction(obj: object) -> Any:
    """A singleton's is its own name."""
    reduce = copyreg.dispatch_table.get(type(obj))
    return reduce(obj) if reduce else obj.__reduce_ex__(pickle.HIGHEST_PROTOCOL)


def may_reduce_to_a_name(kind: type) -> bool:
    in_python = isinstance(kind.__reduce__, FunctionType)
    return in_python and not any(map(origins.is_compiled, kind.__mro__[:-1]))


def needs_care(kind: type) -> bool:
    """Whether pickle's own way may alter or lose an instance."""
    if (needed := _needing_care.get(kind)) is None:
        needed = _needing_care[kind] = _needs_care(kind)
    return needed


def _needs_care(kind: type) -> bool:
    if issubclass(kind, enum.Enum) or origins.is_compiled(kind):
        return False
    if origins.is_library_class(kind):  # pickle asks the empty object for `__setstate__`
        return hasattr(kind, "__getattr__") and _library_base(kind) is object and not pickles_itself(kind)
    if pickles_itself(kind):
        return _defined_by_user(kind, "__reduce__")
    if issubclass(kind, msgspec.Struct):
        return hasattr(kind, "__post_init__") or bool(kind.__dictoffset__)
    hooks = ("__new__", "__getattr__", "__setattr__", "__setitem__", "items", "append", "extend")
    calls_class = kind.__reduce__ is not object.__reduce__ or kind.__reduce_ex__ is not object.__reduce_ex__
    if _is_named_tuple(kind) and "_fields" in vars(kind):  # its `__new__` is not of the user's writing
        return False
    return calls_class or any(_defined_by_user(kind, hook) for hook in hooks)


def _library_base(kind: type) -> Any:
    """The nearest base that is not the user's, and has a say in how instances are made or pickled."""
    if kind not in _library_bases:
        _library_bases[kind] = next(
            base
            for base in kind.__mro__
            if origins.is_library_class(base) and {"__new__", *_PICKLING_HOOKS} & vars(base).keys()
        )
    return _library_bases[kind]


def _attributes_of(obj: object) -> dict[str, Any]:
    found = dict(attributes.namespace_of(obj)) if type(obj).__dictoffset__ else {}
    for base in type(obj).__mro__:
        for name, slot in vars(base).items() if vars(base).get("__slots__") else ():
            if type(slot) is MemberDescriptorType:
                found[name] = attributes.read(obj, name)
    return {name: value for name, value in found.items() if value is not attributes.ABSENT}


def reduce_if_needed(obj: object) -> Any:
    """For a pickler's `reducer_override`."""
    if not needs_care(kind := type(obj)):
        return NotImplemented
    if _defined_by_user(kind, "__reduce__") and not isinstance(reduction := own_reduction(obj), str):
        return reduction
    return *take_apart(obj), None, None, fill


def plain_state(obj: object) -> State:
    return object, None, _attributes_of(obj), None


def arguments_of_member(member: Any) -> tuple[Any, ...]:
    """What the type that an enum mixes in, such as `int`, makes the member from."""
    mixin = type(member)._member_type_
    if hasattr(mixin, "__getnewargs__"):
        return tuple(mixin.__getnewargs__(member))
    return () if mixin.__new__ is object.__new__ else mixin.__reduce__(member)[1]


def take_apart(obj: Any) -> tuple[Any, tuple[Any, ...], State]:
    """A function that makes the bare object, its arguments, and the state for `fill`."""
    kind = type(obj)
    base = _library_base(kind)
    held = _attributes_of(obj)
    if isinstance(obj, msgspec.Struct):
        fields = {name: getattr(obj, name) for name in obj.__struct_fields__}
        return (
            _new_struct,
            (kind, fields),
            (object, None, {k: held[k] for k in held if k not in fields}, None),
        )
    if base is object:
        return _new, (kind, object, ()), (object, None, held, None)
    if base is tuple:
        return _new, (kind, base, (list(base.__iter__(obj)),)), (base, None, held, None)
    if base is dict or base is list:
        return (
            _new,
            (kind, base, ()),
            (base, None, held, list(base.items(obj) if base is dict else base.copy(obj))),
        )
    reduction: list[Any] = [*obj.__reduce_ex__(pickle.HIGHEST_PROTOCOL), None, None, None]
    make, arguments, state, elements, pairs = reduction[:5]
    if "__getstate__" in vars(base):  # the library leaves out what it must
        # It knows nothing of a subclass's settings, such as the timeout that one adds to an HTTPAdapter.
        held = {
            name: value
            for name, value in held.items()
            if type(value) in _SETTINGS and isinstance(state, dict) and name not in state
        }
        if not hasattr(kind, "__setstate__"):
            held |= state or {}
    parts = (base, state if hasattr(kind, "__setstate__") else None, held, list(elements or pairs or ()))
    if make is _NEW_OBJECT:
        return _new, (kind, base, arguments[1:]), parts
    if make is kind:
        return _new_initialized, (kind, base, arguments), parts
    return make, arguments, parts


def _new(kind: type, base: Any, arguments: tuple[Any, ...]) -> Any:
    return base.__new__(kind, *arguments)


def _new_initialized(kind: type, base: Any, arguments: tuple[Any, ...]) -> Any:
    made = base.__new__(kind, *arguments)
    if base.__init__ is not object.__init__:
        base.__init__(made, *arguments)
    return made


def _new_struct(kind: type, fields: dict[str, Any]) -> Any:
    """msgspec cannot make a blank struct, so a subclass stands in while the fields are set."""
    if not (stand_in := _stand_ins.get(id(kind))):
        namespace = {"__post_init__": lambda _: None, "__module__": __name__}
        stand_in = _stand_ins[id(kind)] = classes.build_shell(
            type(kind), kind.__name__, (kind,), namespace, {}
        )
    made = stand_in(**fields)
    msgspec.structs.force_setattr(made, "__class__", kind)
    return made


def fill(obj: Any, state: State) -> None:
    base: Any
    base, base_state, held, items = state
    if base_state is not None:
        obj.__setstate__(base_state)
    for name, value in held.items():
        attributes.write(obj, name, value)
    if items and issubclass(base, list | deque):
        base.clear(obj)  # pickle fills an object twice if its class refers to it
        base.extend(obj, items)
    elif items:
        for key, value in items:
            base.__setitem__(obj, key, value)
