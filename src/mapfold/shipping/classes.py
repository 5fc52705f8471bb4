"""Takes a class apart, and puts it together again: first an empty shell, then its members.

None of the user's hooks (metaclass, `__init_subclass__`) runs again: their effects are among the members.
"""

import abc
import enum
import typing
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

import msgspec

from mapfold.shipping import origins

_STRUCT_META = type(msgspec.Struct)
_UNDERSTOOD = {type, abc.ABCMeta, enum.EnumType, type(typing.Protocol), _STRUCT_META}
_STRUCT_OPTIONS = (
    "frozen",
    "eq",
    "order",
    "array_like",
    "omit_defaults",
    "forbid_unknown_fields",
    "tag",
    "tag_field",
)
_MADE_BY_PYTHON = {"__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl"}
_MADE_BY_PYTHON |= {"__annotate_func__", "__annotations_cache__", "__msgspec_cache__"}
_MADE_BY_ENUM = {"_member_names_", "_member_map_", "_value2member_map_", "_new_member_", "__new_member__"}
_MADE_BY_ENUM |= {"_hashable_values_", "_unhashable_values_", "_unhashable_values_map_"}
_ENUM_MEMBER_PARTS = {"_value_", "_name_", "__objclass__", "_sort_order_", "_inverted_"}


def _builder(metaclass: type) -> Any:
    """The nearest metaclass that is not the user's."""
    return next(base for base in metaclass.__mro__ if origins.is_library(base.__module__))


def is_understood(cls: type) -> bool:
    """Other metaclasses keep state that we cannot see, so importing their classes is safer than copying."""
    return _builder(type(cls)) in _UNDERSTOOD or typing.is_typeddict(cls)


def shell_of(cls: Any) -> tuple[Any, ...]:
    """The arguments of `build_shell`."""
    own = vars(cls)
    namespace = {name: own[name] for name in ("__module__", "__slots__", "__orig_bases__") if name in own}
    namespace["__qualname__"] = cls.__qualname__
    options: dict[str, Any] = {}
    if isinstance(cls, enum.EnumType):
        members: dict[str, Any] = dict(cls.__members__)
        options = {name: (_new_arguments(member), member._value_) for name, member in members.items()}
    elif isinstance(cls, _STRUCT_META):
        options = _struct_options(cls, namespace)
    return type(cls), cls.__name__, () if typing.is_typeddict(cls) else cls.__bases__, namespace, options


def _new_arguments(member: Any) -> tuple[Any, ...]:
    mixin = type(member)._member_type_
    if hasattr(mixin, "__getnewargs__"):
        return tuple(mixin.__getnewargs__(member))
    return () if mixin.__new__ is object.__new__ else mixin.__reduce__(member)[1]


def _struct_options(cls: Any, namespace: dict[str, Any]) -> dict[str, Any]:
    fields, defaults = cls.__struct_fields__, cls.__struct_defaults__
    namespace.pop("__slots__", None)
    namespace["__annotations__"] = dict.fromkeys(fields, object)
    options = {name: getattr(cls.__struct_config__, name) for name in _STRUCT_OPTIONS}
    options["rename"] = dict(zip(fields, cls.__struct_encode_fields__, strict=True))
    options["kw_only"] = len(cls.__match_args__) < len(fields)
    options["defaults"] = {
        name: {"default_factory": default.factory} if hasattr(default, "factory") else {"default": default}
        for name, default in zip(fields[::-1], defaults[::-1], strict=False)
        if default is not msgspec.NODEFAULT
    }
    return options


def build_shell(
    metaclass: Any, name: str, bases: tuple[type, ...], given: dict[str, Any], options: dict[str, Any]
) -> type:
    builder = _builder(metaclass)
    namespace = builder.__prepare__(name, bases)
    if issubclass(builder, enum.EnumType):
        given, options = given | _enum_body(options), {}
    elif "defaults" in options:
        given |= {field: msgspec.field(**default) for field, default in options.pop("defaults").items()}
    for key, value in given.items():
        namespace[key] = value
    hooks = {
        base: vars(base)["__init_subclass__"]
        for direct in bases
        for base in direct.__mro__
        if "__init_subclass__" in vars(base) and not origins.is_library(base.__module__)
    }
    for base in hooks:
        type.__delattr__(base, "__init_subclass__")
    try:
        shell: type = builder.__new__(metaclass, name, bases, namespace, **options)
        return shell
    finally:
        for base, hook in hooks.items():
            type.__setattr__(base, "__init_subclass__", hook)


def _enum_body(members: dict[str, tuple[tuple[Any, ...], Any]]) -> dict[str, Any]:
    def make_member(cls: Any, name: str) -> Any:
        arguments, value = members[name]
        member = cls._member_type_.__new__(cls, *arguments)
        member._value_ = value
        return member

    if not members:
        return {}
    return {"__new__": make_member, "__init__": lambda *_: None} | {name: name for name in members}


def members_of(cls: Any) -> dict[str, Any]:
    left_out = _MADE_BY_PYTHON
    if isinstance(cls, enum.EnumType):
        left_out = left_out | _MADE_BY_ENUM | set(cls.__members__)
    members = {
        name: value
        for name, value in vars(cls).items()
        if name not in left_out
        and not name.startswith("__struct_")
        and not (isinstance(value, MemberDescriptorType | GetSetDescriptorType) and value.__objclass__ is cls)
    }
    if "__annotate_func__" in vars(cls):  # from Python 3.14, they are worked out on demand
        members["__annotations__"] = annotations_of(cls)
    return members


def annotations_of(obj: object) -> dict[str, Any]:
    try:
        return obj.__annotations__
    except NameError:
        return {}


def extras_of(cls: Any) -> tuple[dict[str, dict[str, Any]], list[type]]:
    """What is kept outside the class's dict: its enum members' attributes, and its virtual subclasses."""
    attributes = {
        name: {key: value for key, value in vars(member).items() if key not in _ENUM_MEMBER_PARTS}
        for name, member in (
            dict[str, Any](cls.__members__) if isinstance(cls, enum.EnumType) else {}
        ).items()
    }
    registry = abc._get_dump(cls)[0] if isinstance(cls, abc.ABCMeta) else ()  # type: ignore[attr-defined]
    return attributes, sorted(filter(None, (reference() for reference in registry)), key=repr)


def set_extras(cls: Any, attributes: dict[str, dict[str, Any]], virtual: list[type]) -> None:
    for name, values in attributes.items():
        vars(cls[name]).update(values)
    for subclass in virtual:
        cls.register(subclass)


def set_members(cls: type, members: dict[str, Any], former: dict[str, Any]) -> None:
    setter = _STRUCT_META.__setattr__ if isinstance(cls, _STRUCT_META) else type.__setattr__
    for name in (former.keys() - members.keys()) & vars(cls).keys():
        type.__delattr__(cls, name)
    for name, value in members.items():
        setter(cls, name, value)
