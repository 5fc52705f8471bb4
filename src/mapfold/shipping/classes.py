"""Takes a class apart, and puts it together again: first an empty shell, then its members.

No metaclass or `__init_subclass__` of the user's runs again: their effects are among the members.
cloudpickle would run them twice, and loses slots, the extras of enums and the options of msgspec's structs.
"""

import abc
import pickle
import sys
from typing import Any

import msgspec

from mapfold.shipping import attributes, origins

STRUCT_META = type(msgspec.Struct)
# The metaclasses of these packages keep all that they work out in the class itself.
_SELF_CONTAINED = {"builtins", "abc", "enum", "typing", "typing_extensions", "msgspec", "pydantic"}
_MADE_BY_PYTHON = {"__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl"}
_MADE_BY_PYTHON |= {"__annotate_func__", "__annotations_cache__", "__classdictcell__", "__msgspec_cache__"}


def shell_of(cls: Any) -> tuple[Any, ...]:
    """The arguments of `build_shell`."""
    for metaclass in type(cls).__mro__:
        package = origins.home_of(metaclass).partition(".")[0]
        builds = {"__new__", "__init__"} & vars(metaclass).keys()
        if builds and package not in _SELF_CONTAINED and origins.is_library_class(metaclass):
            raise pickle.PicklingError(
                f"the class {cls.__name__} was made by {package}'s {metaclass.__name__}, "
                "which may keep part of it elsewhere"
            )
    own = vars(cls)
    namespace = {name: own[name] for name in ("__module__", "__slots__", "__orig_bases__") if name in own}
    namespace["__qualname__"] = cls.__qualname__
    options = _struct_options(cls, namespace) if isinstance(cls, STRUCT_META) else {}
    return type(cls), cls.__name__, cls.__bases__, namespace, options


def _struct_options(cls: Any, namespace: dict[str, Any]) -> dict[str, Any]:
    fields, defaults, config = cls.__struct_fields__, cls.__struct_defaults__, cls.__struct_config__
    positional = len(cls.__match_args__)
    # Fields that are not in this class's own annotations come from its bases, keyword-only or not.
    own = [name for name in fields if name in annotations_of(cls)]
    namespace.pop("__slots__", None)
    namespace["__annotations__"] = dict.fromkeys(own, object)
    if hasattr(cls, "__post_init__"):  # msgspec looks for it only as the class is made
        namespace["__post_init__"] = _call_post_init
    options = {name: getattr(config, name) for name in dir(config) if not name.startswith("_")}
    options["rename"] = dict(zip(fields, cls.__struct_encode_fields__, strict=True))
    options["kw_only"] = any(name in fields[positional:] for name in own)
    options["defaults"] = {
        name: {"default_factory": default.factory} if hasattr(default, "factory") else {"default": default}
        for name, default in zip(fields[::-1], defaults[::-1], strict=False)
        if name in own and default is not msgspec.NODEFAULT
    }
    return options


def _call_post_init(struct: Any) -> None:
    next(
        hook
        for base in type(struct).__mro__
        if (hook := vars(base).get("__post_init__", _call_post_init)) is not _call_post_init
    )(struct)


def build_shell(
    metaclass: Any, name: str, bases: tuple[type, ...], namespace: dict[str, Any], options: dict[str, Any]
) -> type:
    builder: Any = next(base for base in (STRUCT_META, abc.ABCMeta, type) if issubclass(metaclass, base))
    fields = {field: msgspec.field(**default) for field, default in options.pop("defaults", {}).items()}
    hooks = {
        base: vars(base)["__init_subclass__"]
        for direct in bases
        for base in direct.__mro__
        if "__init_subclass__" in vars(base) and not origins.is_library_class(base)
    }
    for base in hooks:
        attributes.write(base, "__init_subclass__", attributes.ABSENT)
    try:
        shell: type = builder.__new__(metaclass, name, bases, namespace | fields, **options)
        return shell
    finally:
        for base, hook in hooks.items():
            attributes.write(base, "__init_subclass__", hook)


def members_of(cls: Any) -> dict[str, Any]:
    members = {
        name: value
        for name, value in vars(cls).items()
        if name not in _MADE_BY_PYTHON
        and not name.startswith("__struct_")
        and not (isinstance(value, attributes.SLOT_TYPES) and value.__objclass__ is cls)
    }
    if "__annotate_func__" in vars(cls):  # from Python 3.14, they are worked out on demand
        members["__annotations__"] = annotations_of(cls)
    return members


def derived_members(members: dict[str, Any]) -> set[str]:
    """What pydantic and attrs work out from the others. They hold addresses or hashes of this run."""
    if "__attrs_attrs__" in members:
        return {"__hash__"} if "<attrs" in str(getattr(members.get("__hash__"), "__code__", "")) else set()
    return {"__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__"} & members.keys()


def annotations_of(obj: object) -> dict[str, Any]:
    if sys.version_info >= (3, 14):  # they are worked out on demand, and may name what does not exist
        import annotationlib

        return annotationlib.get_annotations(obj, format=annotationlib.Format.FORWARDREF)
    return vars(obj).get("__annotations__", {}) if isinstance(obj, type) else obj.__annotations__


def virtual_subclasses(cls: type) -> list[type]:
    """Those given to `register`. Python has no public way to list them."""
    registry = abc._get_dump(cls)[0] if isinstance(cls, abc.ABCMeta) else ()  # type: ignore[attr-defined]
    return sorted(filter(None, (reference() for reference in registry)), key=repr)


def own_subclasses(cls: type) -> list[type]:
    """Those that the user defined, oldest first."""
    subclasses: list[type] = type.__subclasses__(cls)
    return [sub for sub in subclasses if not origins.is_library_class(sub)]


def put_in_order(subclasses: list[type]) -> None:
    for subclass in subclasses:  # setting its bases moves a class to the end of each one's `__subclasses__()`
        attributes.write(subclass, "__bases__", subclass.__bases__)
