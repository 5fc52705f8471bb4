"""Loads a job's shipments, and keeps apart what the program changed between declaring one step and another.

All steps share one copy of each module, class and instance. Where they saw different values of an attribute,
each step puts its own in place whenever it starts or resumes.
"""

import io
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from itertools import chain, starmap
from types import GeneratorType, ModuleType
from typing import Any

from msgspec import Struct, structs

from mapfold.shipping import attributes, bytecode
from mapfold.shipping.attributes import ABSENT
from mapfold.shipping.caches import CachedFunction
from mapfold.shipping.registry import Assignments, Registry
from mapfold.shipping.shipment import Shipped
from mapfold.shipping.values import ValuePacker

_LAZY = (GeneratorType, map, filter, chain, starmap)  # iterators that run the step's code as they are read


class _Attribute:
    """One that has several values. `values[active]` is stale: the holder has the live one."""

    def __init__(self, holder: Any, name: str, values: list[Any]) -> None:
        self.holder, self.name, self.values, self.active = holder, name, values, 0
        attributes.write(holder, name, values[0])

    def switch(self, wanted: int) -> None:
        self.values[self.active] = attributes.read(self.holder, self.name)
        attributes.write(self.holder, self.name, self.values[wanted])
        self.active = wanted


Version = list[tuple[_Attribute, int]]


def load_job(registry: Registry, shipments: Sequence[Shipped]) -> list[Assignments]:
    """Gives the attributes that each shipment has set."""
    assigned: list[Assignments] = [{} for _ in shipments]
    values = [registry.unpack(*pair) for pair in zip(shipments, assigned, strict=True)]
    for shipped, value, version in zip(shipments, values, _versions(registry, assigned), strict=True):
        for key, part in zip(shipped.parts, value, strict=True) if shipped.parts else [(shipped.id, value)]:
            registry.values[key] = _in_version(part, version, shipped, registry) if version else part
    return assigned


def _versions(registry: Registry, assigned: list[Assignments]) -> list[Version]:
    """For each shipment, the attributes that the shipments disagree on, and which value is its own."""
    shared = list(_shared_attributes(assigned))
    labels = [[_label(value, registry) for value in seen.values()] for _, _, seen in shared]
    disagree = any(len(set(found)) > 1 for found in labels)
    versions: list[Version] = [[] for _ in assigned]
    for (holder, name, seen), found in zip(shared, labels, strict=True):
        if disagree and _may_be_a_cache(name, next(iter(seen.values()))):
            found = list(seen)  # what one step puts there may follow from its own values
        if len(distinct := list(dict.fromkeys(found))) > 1:
            values = list(seen.values())
            attribute = _Attribute(holder, name, [values[found.index(label)] for label in distinct])
            for number, label in zip(seen, found, strict=True):
                versions[number].append((attribute, distinct.index(label)))
    return versions


def _shared_attributes(assigned: list[Assignments]) -> Iterator[tuple[Any, str, dict[int, Any]]]:
    """Each attribute that several shipments have set, with its value in each, by the shipment's number."""
    if sum(map(bool, assigned)) < 2:
        return
    views: dict[int, dict[int, tuple[Any, dict[str, Any]]]] = {}
    for number, assignments in enumerate(assigned):
        for key, view in assignments.items():
            views.setdefault(key, {})[number] = view
    for of_holder in (found for found in views.values() if len(found) > 1):
        holder = next(iter(of_holder.values()))[0]
        for name in dict.fromkeys(name for _, held in of_holder.values() for name in held):
            seen = {number: held.get(name, ABSENT) for number, (_, held) in of_holder.items()}
            if isinstance(holder, ModuleType):  # a shipment has only the variables that it uses
                seen = {number: value for number, value in seen.items() if value is not ABSENT}
            if len(seen) > 1:
                yield holder, name, seen


def _may_be_a_cache(name: str, value: Any) -> bool:
    empty = value is None or (isinstance(value, dict | set) and not value)
    return not name.startswith("__") and (empty or isinstance(value, CachedFunction))


def _label(value: Any, registry: Registry) -> object:
    """Equal for the copies of one value."""
    packer = ValuePacker(buffer := io.BytesIO())
    packer.persistent_id = lambda obj: (  # type: ignore[method-assign]
        id(obj) if id(obj) in registry.tokens or obj is ABSENT or isinstance(obj, ModuleType) else None
    )
    try:
        packer.dump(value)
    except Exception:
        return object()
    return buffer.getvalue()


def _in_version(value: Any, version: Version, shipped: Shipped, registry: Registry) -> Any:
    if isinstance(value, list | tuple | dict) or value is None:  # no step, but classes or settings
        return value
    if isinstance(value, Struct) and not callable(value):  # a Fold
        return structs.replace(
            value,
            **{
                name: _in_version(part, version, shipped, registry)
                for name, part in structs.asdict(value).items()
            },
        )
    changed = version[0][0].name
    if not callable(value):
        registry.refuse(
            f"{changed!r} has changed since a step was declared, and {shipped.name} uses it too: "
            "give the step a variable of its own"
        )

    def enter(resuming: bool = False) -> None:
        for attribute, own in version:
            if attribute.active != own:
                if resuming and bytecode.THREADS & shipped.mentions:
                    registry.refuse(
                        f"{shipped.name} uses threads, and {attribute.name!r} had another value when the "
                        "step beside it was declared: give each step a variable of its own"
                    )
                attribute.switch(own)

    return _entering(value, enter)


def _entering(function: Callable[..., Any], enter: Callable[..., None]) -> Callable[..., Any]:
    def taken(records: Iterator[Any]) -> Iterator[Any]:
        """An earlier step has run by the time that each record comes, or that there is none."""
        for record in records:
            enter(resuming=True)
            yield record
        enter(resuming=True)

    def given(records: Iterator[Any]) -> Iterator[Any]:
        enter()
        for record in records:
            yield record
            enter(resuming=True)

    @wraps(function, updated=())
    def call(*arguments: Any) -> Any:
        enter()
        result = function(*(taken(one) if type(one) is GeneratorType else one for one in arguments))
        return given(result) if type(result) in _LAZY else result

    return call
