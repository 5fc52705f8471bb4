"""Reads and writes what a module, class, function, cell or instance holds, past any hooks of the user's."""

import sys
from types import GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

import msgspec

ABSENT: Any = object()  # the value of an attribute that is not there
SLOT_TYPES = (MemberDescriptorType, GetSetDescriptorType)


def namespace_of(holder: object) -> dict[str, Any]:
    if isinstance(holder, ModuleType):
        return vars(ModuleType)["__dict__"].__get__(holder)  # type: ignore[no-any-return]
    return object.__getattribute__(holder, "__dict__")  # type: ignore[no-any-return]


def _slot(holder: object, name: str) -> Any:
    # Not `getattr(type(holder), name)`, which for `__name__` gives the type's own.
    for base in () if isinstance(holder, ModuleType) else type(holder).__mro__:
        if name in vars(base):
            return found if isinstance(found := vars(base)[name], SLOT_TYPES) else None
    return None


def read(holder: object, name: str) -> Any:
    if isinstance(holder, type):
        return vars(holder).get(name, ABSENT)
    if not (slot := _slot(holder, name)):
        return namespace_of(holder).get(name, ABSENT)
    try:
        return slot.__get__(holder)
    except (AttributeError, ValueError):  # an empty slot or cell
        return ABSENT


def write(holder: Any, name: str, value: Any) -> None:
    if value is ABSENT and read(holder, name) is ABSENT:
        return
    if isinstance(holder, type):
        metaclass: Any = type(msgspec.Struct) if issubclass(type(holder), type(msgspec.Struct)) else type
        if value is ABSENT:
            metaclass.__delattr__(holder, name)
        else:
            metaclass.__setattr__(holder, name, value)
    elif slot := _slot(holder, name):
        if value is ABSENT:
            slot.__delete__(holder)
        else:
            slot.__set__(holder, value)
    elif value is ABSENT:
        del namespace_of(holder)[name]
    else:
        namespace_of(holder)[sys.intern(name)] = value
