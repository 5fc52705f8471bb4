"""Loads a job's shipments, and keeps apart what the program changed between declaring one step and another.

All steps share one copy of each module, class and instance. Where they saw different values of an attribute,
each step puts its own in place whenever it starts or resumes.
"""

import io
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from itertools import chain
from types import CellType, GeneratorType, ModuleType
from typing import Any

from msgspec import Struct, structs

from mapfold.shipping import attributes, bytecode, pinning
from mapfold.shipping.attributes import ABSENT
from mapfold.shipping.bindings import ATOMS
from mapfold.shipping.caches import CachedFunction
from mapfold.shipping.registry import Assignments, Registry
from mapfold.shipping.shipment import Shipped
from mapfold.shipping.values import ValuePacker


class _Attribute:
    """One that has several values. `values[active]` is stale: the holder has the live one."""

    def __init__(self, holder: Any, name: str, values: list[Any], users: set[int]) -> None:
        self.users = users  # the numbers of the shipments that name it
        self.holder, self.name, self.values, self.active = holder, name, values, 0
        attributes.write(holder, name, values[0])

    def with_value(self, number: int) -> tuple[Any, str, Any]:
        value = attributes.read(self.holder, self.name) if number == self.active else self.values[number]
        return self.holder, self.name, value

    def switch(self, wanted: int) -> None:
        self.values[self.active] = attributes.read(self.holder, self.name)
        attributes.write(self.holder, self.name, self.values[wanted])
        self.active = wanted


Version = list[tuple[_Attribute, int]]


class Versions:
    """Loads the shipments. Until `separate`, they share their empty variables, for `setup` to fill."""

    def __init__(self, registry: Registry, shipments: Sequence[Shipped]) -> None:
        self._registry, self._shipments = registry, shipments
        self.assigned: list[Assignments] = [{} for _ in shipments]
        for shipped, assignments in zip(shipments, self.assigned, strict=True):
            value = registry.unpack(shipped, assignments)
            for key, part in (
                zip(shipped.parts, value, strict=True) if shipped.parts else [(shipped.id, value)]
            ):
                if key:
                    registry.values[key] = part
        self._versions: list[Version] = [[] for _ in shipments]
        self._agreed: list[tuple[Any, str, dict[int, Any]]] = []
        for holder, name, seen in _shared_attributes(self.assigned):
            labels = [_label(value, registry) for value in seen.values()]
            if len(set(labels)) > 1:
                self._add(holder, name, seen, labels)
            else:
                self._agreed.append((holder, name, seen))

    def _add(self, holder: Any, name: str, seen: dict[int, Any], labels: Sequence[object]) -> None:
        values, distinct = list(seen.values()), list(dict.fromkeys(labels))
        attribute = _Attribute(holder, name, [values[labels.index(label)] for label in distinct], set(seen))
        own = dict(zip(seen, map(distinct.index, labels), strict=True))
        # A step that does not name it may reach it through a record. It gets the bundle's, the latest.
        for number in range(len(self._shipments)) if self._shipments[0].parts and 0 in own else own:
            self._versions[number].append((attribute, own.get(number, 0)))

    def separate(self) -> None:
        for holder, name, seen in self._agreed if any(self._versions) else ():
            # What one step puts in a cache may follow from its own values.
            if _may_be_a_cache(name, attributes.read(holder, name)):
                self._add(holder, name, seen, list(seen))
        values = self._registry.values
        differing = [
            (attribute.holder, attribute.name) for version in self._versions for attribute, _ in version
        ]
        pin = differing and pinning.can_pin(
            differing, values.values(), self._registry.objects.values(), self.assigned
        )
        for number, (shipped, version) in enumerate(zip(self._shipments, self._versions, strict=True)):
            named = (
                set()
                if shipped.parts
                else {attribute for attribute, _ in version if number in attribute.users}
            )
            for key in filter(None, shipped.parts or [shipped.id]) if version else ():
                if pin:
                    values[key] = pinning.pinned(
                        values[key], [attribute.with_value(own) for attribute, own in version]
                    )
                else:
                    values[key] = _in_version(values[key], version, named, shipped, self._registry)


def _shared_attributes(assigned: list[Assignments]) -> Iterator[tuple[Any, str, dict[int, Any]]]:
    """Each attribute that several shipments have set, with its value in each, by the shipment's number."""
    if sum(map(bool, assigned)) < 2:
        return
    views: dict[int, dict[int, tuple[Any, dict[str, Any]]]] = {}
    for number, assignments in enumerate(assigned):
        for key, view in assignments.items():
            views.setdefault(key, {})[number] = view
    for of_holder in (found for found in views.values() if len(found) > 1):
        holder, first = next(iter(of_holder.values()))
        if not isinstance(holder, type | ModuleType | CellType) and all(
            _are_same_atoms(first, held) for _, held in of_holder.values()
        ):
            continue
        for name in dict.fromkeys(name for _, held in of_holder.values() for name in held):
            seen = {number: held.get(name, ABSENT) for number, (_, held) in of_holder.items()}
            if isinstance(holder, ModuleType):  # a shipment has only the variables that it uses
                seen = {number: value for number, value in seen.items() if value is not ABSENT}
            if len(seen) > 1:
                yield holder, name, seen


def _are_same_atoms(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Quick, for the instances of a large table."""
    kinds = list(map(type, one.values()))
    return (
        {str, int, bool, bytes}.issuperset(kinds)
        and kinds == list(map(type, other.values()))
        and one == other
    )


def _may_be_a_cache(name: str, value: Any) -> bool:
    empty = value is None or (isinstance(value, dict | set) and not value)
    return not name.startswith("__") and (empty or isinstance(value, CachedFunction))


def _label(value: Any, registry: Registry) -> object:
    """Equal for the copies of one value."""
    if type(value) in ATOMS:
        return type(value), value.hex() if type(value) is float else value
    if id(value) in registry.tokens:
        return id(value)
    packer = ValuePacker(buffer := io.BytesIO())
    packer.persistent_id = lambda obj: (  # type: ignore[method-assign]
        id(obj) if id(obj) in registry.tokens or obj is ABSENT or isinstance(obj, ModuleType) else None
    )
    try:
        packer.dump(value)
    except Exception:
        return object()
    return buffer.getvalue()


def _in_version(
    value: Any, version: Version, named: set[_Attribute], shipped: Shipped, registry: Registry
) -> Any:
    if isinstance(value, Struct) and not callable(value):  # a Fold
        fields = {name: part for name, part in structs.asdict(value).items() if callable(part)}
        return structs.replace(
            value,
            **{name: _in_version(part, version, named, shipped, registry) for name, part in fields.items()},
        )
    if not callable(value):
        if named and not isinstance(value, tuple | dict):  # a source or a sink, and not classes or settings
            registry.refuse(
                f"{min(attribute.name for attribute in named)!r} has changed since a step was declared, and "
                f"{shipped.name} uses it too: give the step a variable of its own"
            )
        return value

    def enter(resuming: bool = False) -> None:
        for attribute, own in version:
            if attribute.active != own:
                if resuming and attribute in named and bytecode.THREADS & shipped.mentions:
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
        try:
            while True:
                yield next(records)
                enter(resuming=True)
        except StopIteration as stop:
            # `map` and `filter` pass on their function's StopIteration, which is an error and not the end.
            if type(records) in (map, filter) and stop.__traceback__ and stop.__traceback__.tb_next:
                raise

    @wraps(function, updated=())
    def call(*arguments: Any) -> Any:
        enter()
        result = function(*(taken(one) if type(one) is GeneratorType else one for one in arguments))
        if type(result) is GeneratorType:
            return given(result)
        # Another iterator may be a record of `map`, which refuses a generator. A file is no step's code.
        return (
            chain(given(result))
            if isinstance(result, Iterator) and not isinstance(result, io.IOBase)
            else result
        )

    return call
