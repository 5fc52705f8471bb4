"""Outlets for (key, value) pairs: a lane for each field that is known in advance, then a column for each
lane."""

import ast
from collections.abc import Iterator
from typing import Any

from mapfold.errors import DataError
from mapfold.shuffle.columnize import repeated, value_column
from mapfold.shuffle.columns import Column, Tuples
from mapfold.shuffle.flattening import flattener
from mapfold.shuffle.groups import Groups
from mapfold.shuffle.keys import key_column
from mapfold.shuffle.snapshots import ATOMS
from mapfold.shuffle.spill import MapBuffer
from mapfold.tasks.cursor import beginning
from mapfold.tasks.outlet import Outlet, Shape, is_literal, leaves, source_of

_FLUSH_IF_FULL = "if _mf_len(_mf_lane0) >= _mf_limit: _mf_flush()"


def _as_pair(record: Any) -> tuple[Any, ...]:
    if isinstance(record, tuple) and len(record) == 2:
        return record
    found = f"a tuple of {len(record)}" if isinstance(record, tuple) else f"a {type(record).__name__}"
    raise DataError(
        f"records must be (key, value) tuples to be grouped, but got {found}: {beginning(record)}"
    )


class PairOutlet(Outlet):
    """`value`, if given, is a literal that stands for every value."""

    def __init__(self, target_bytes: int, value: str | None = None) -> None:
        super().__init__(target_bytes)
        self.names |= {"as_pair": _as_pair, "freeze": flattener(), "map": map, "flat": ATOMS.issuperset}
        self._fixed_value = value
        self._key: Shape = ""
        self._value: Shape = ""

    def split(self, shape: Shape) -> tuple[list[str], Shape, Shape]:
        """Statements to run first, then the shapes of the key and the value."""
        if isinstance(shape, tuple) and len(shape) == 2:
            return [], *shape
        is_pair = "_mf_type(_mf_pair) is _mf_tuple and _mf_len(_mf_pair) == 2"
        lines = [
            f"_mf_pair = {source_of(shape)}",
            f"_mf_key, _mf_value = _mf_pair if {is_pair} else _mf_as_pair(_mf_pair)",
        ]
        return lines, "_mf_key", "_mf_value"

    def _lay_out(self, shape: Shape) -> tuple[list[str], list[str]]:
        """Statements to run first, and what goes into each lane."""
        lines, self._key, value = self.split(shape)
        self._value = self._fixed_value or value
        entries = list(leaves(self._key))
        for leaf in leaves(self._value):
            if not is_literal(leaf):
                kind = f"_mf_type({leaf})"
                safe = f"{kind} in _mf_atoms or {kind} is _mf_tuple and _mf_flat(_mf_map(_mf_type, {leaf}))"
                entries.append(f"({leaf} if {safe} else _mf_freeze({leaf}))")
        self.lanes += [[] for _ in entries[len(self.lanes) :]]
        return lines, entries

    def code(self, shape: Shape) -> list[str]:
        lines, entries = self._lay_out(shape)
        return [
            *lines,
            *[f"_mf_lane{lane}.append({entry})" for lane, entry in enumerate(entries)],
            _FLUSH_IF_FULL,
        ]

    def bulk_code(self, shape: Shape, varying: str, items: str) -> list[str] | None:
        lines, entries = self._lay_out(shape)
        if lines or varying not in entries:
            return None
        entries = [items if entry == varying else f"[{entry}] * _mf_len({items})" for entry in entries]
        return [*[f"_mf_lane{lane}.extend({entry})" for lane, entry in enumerate(entries)], _FLUSH_IF_FULL]

    def keys(self) -> list[Any]:
        def build(shape: Shape, lanes: Iterator[list[Any]]) -> list[Any]:
            return (
                next(lanes)
                if isinstance(shape, str)
                else list(zip(*[build(field, lanes) for field in shape], strict=True))
            )

        return build(self._key, iter(self.lanes))

    def key_column(self) -> Column:
        def build(shape: Shape, lanes: Iterator[list[Any]]) -> Column:
            return (
                key_column(next(lanes))
                if isinstance(shape, str)
                else Tuples([build(field, lanes) for field in shape])
            )

        try:
            return build(self._key, iter(self.lanes))
        except DataError:
            return key_column(self.keys())  # the message is about the first bad key as a whole

    def value_column(self) -> Column:
        def build(shape: Shape, lanes: Iterator[list[Any]]) -> Column:
            if isinstance(shape, tuple):
                return Tuples([build(field, lanes) for field in shape])
            return (
                repeated(ast.literal_eval(shape), len(self.lanes[0]))
                if is_literal(shape)
                else value_column(next(lanes))
            )

        return build(self._value, iter(self.lanes[len(list(leaves(self._key))) :]))


class ShuffleOutlet(PairOutlet):
    def __init__(self, buffer: MapBuffer, target_bytes: int, value: str | None = None) -> None:
        super().__init__(target_bytes, value)
        self.buffer = buffer

    def take(self) -> int:
        pairs = Groups(self.key_column(), self.value_column())
        self.buffer.add(pairs)
        weight = pairs.weight()
        del pairs  # the spill frees it
        self.buffer.spill_if_full()
        return weight


class SortOutlet(ShuffleOutlet):
    """A record that is sorted by itself is a key with no value."""

    def split(self, shape: Shape) -> tuple[list[str], Shape, Shape]:
        return [], shape, "None"
