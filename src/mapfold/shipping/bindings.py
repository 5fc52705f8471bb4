"""The order in which a function or class is pickled: an empty shell, then each attribute as a `Binding`.

All the code that it leads to comes before any of the data, since loading data may call that code: putting an
instance into a set calls its `__hash__`.
"""

import functools
import gc
import pickle
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from mapfold.shipping import (
    origins,
    rebuild,
)
from mapfold.shipping.reducers import Reduction
from mapfold.shipping.shipment import Payload

ATOMS = (type(None), bool, int, float, str, bytes)
_PLAIN = {*ATOMS, tuple, list, dict, set, frozenset}
_CODE = (FunctionType, type, ModuleType, classmethod, staticmethod, property, functools.cached_property)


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


def _texts_in(value: object) -> Iterator[str]:
    """The value, or the fields of a small settings object, as far as they could be paths."""
    level = [value]
    for _ in range(3):
        yield from (
            str(one) for one in level if type(one) is str or origins.home_of(type(one)).startswith("pathlib")
        )
        holders = [one for one in level if not issubclass(type(one), (Call, *_CODE))]
        level = gc.get_referents(*holders)[:100]


class Hook:
    """Acts when the pickler gets to it, and pickles as what `act` returns."""

    def __init__(self, act: Callable[[], Any]) -> None:
        self._act = act

    def __reduce__(self) -> Reduction:
        return rebuild.first, (self._act(),)


class _Stream:
    """Pickles as a list of what an iterator gives, with no recursion however long it goes on."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._items = items

    def __reduce__(self) -> Reduction:
        return list, (), None, self._items


class BindingPickler(pickle.Pickler):
    """Good for one `dump`. A subclass has `reducer_override` pass each `Binding` to `_binding`."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.trail: list[Binding] = []  # those that lead to the object being pickled
        self.data: list[Binding] = []  # all so far whose values are not code
        self.texts: set[str] = set()  # the constants and variables that could be paths
        self.objects: list[Any] = []  # those given tokens
        self.asides: list[Any] = []
        self.essences: list[bytes] = []  # what matters of the asides
        self._bound: set[tuple[int, str]] = set()
        self._code_to_bind: list[Any] = []
        self._data_to_bind: dict[tuple[int, str], Binding] = {}
        self._binding_code = False

    def payload(self, pickled: bytes) -> Payload:
        return Payload(pickled, tuple(self.asides))

    def _aside(self, value: Any, essence: bytes = b"") -> Call:
        """Pickle `value`, of which only `essence` can change what the code does."""
        self.asides.append(value)
        self.essences.append(essence)
        return Call(rebuild.aside, len(self.asides) - 1)

    def _address(self, obj: object) -> Any:
        """A token for what no value can name. It is unique while `objects` is kept."""
        self.objects.append(obj)
        return self._aside(f"@{id(obj)}")

    def _then_bind(self, make: Callable[..., Any], *arguments: Any) -> Reduction:
        return make, arguments, Hook(self._start_binding), None, None, rebuild.nothing

    def _start_binding(self) -> Any:
        if self._binding_code:  # an outer function or class will get to it
            return None
        self._binding_code = True
        return _Stream(self._all_code()), Hook(self._all_data)

    def _all_code(self) -> Iterator[Any]:
        """Pickling one function may add others. The pickler reads ahead, so wait until it has caught up."""
        while self._code_to_bind:
            batch, self._code_to_bind, done = self._code_to_bind, [], list[bool]()
            yield from (*batch, Hook(functools.partial(done.append, True)))
            while not done:
                yield None

    def _all_data(self) -> list[Binding]:
        data, self._data_to_bind, self._binding_code = self._data_to_bind, {}, False
        return sorted(data.values(), key=Binding.urgency)

    def _bind(self, holder: Any, name: str, value: Any, label: str, module: str | None = None) -> None:
        if type(value) is str:
            self.texts.add(value)
        if type(value) in ATOMS or issubclass(type(value), (Call, *_CODE)):
            self._code_to_bind.append(Binding(holder, name, value, label, module))
        elif (key := (id(holder), name)) not in self._bound and key not in self._data_to_bind:
            self.texts.update(_texts_in(value))
            self._data_to_bind[key] = Binding(holder, name, value, label, module)
            self.data.append(self._data_to_bind[key])

    def _binding(self, binding: Binding) -> Reduction:
        if (key := (id(binding.holder), binding.name)) in self._bound:
            return rebuild.nothing, ()
        self._bound.add(key)
        self.trail.append(binding)
        return rebuild.assign, (binding.holder, binding.name, binding.value, Hook(self._leave_binding))

    def _leave_binding(self) -> None:
        self.trail.pop()
