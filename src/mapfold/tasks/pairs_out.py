"""Outlets for (key, value) pairs: a lane for each field known in advance, then a column for each."""

import ast
from collections.abc import Iterator
from typing import Any

from mapfold.errors import DataError
from mapfold.excerpt import beginning
from mapfold.shuffle.columnize import repeated, value_column
from mapfold.shuffle.columns import Column, Tuples
from mapfold.shuffle.flattening import flattener
from mapfold.shuffle.groups import Groups
from mapfold.shuffle.keys import key_column
from mapfold.shuffle.snapshots import ATOMS, Snapshot, cannot_change, freeze
from mapfold.shuffle.spill import MapBuffer
from mapfold.tasks.outlet import Outlet, Shape, cannot_change_code, is_literal, leaves, source_of

FLUSH_IF_FULL = "if _mf_len(_mf_lane0) >= _mf_limit: _mf_flush()"


def _as_pair(record: Any) -> tuple[Any, ...]:
    if isinstance(record, tuple) and len(record) == 2:
        return record
    found = f"a tuple of {len(record)}" if isinstance(record, tuple) else f"the {type(record).__name__}"
    raise DataError(
        f"records must be (key, value) tuples to be grouped, but got {found}: {beginning(record)}"
    )


class _WholeValue(Snapshot):
    """In the first of a value's lanes, for all of them."""


def _objects(shape: Shape, lanes: Iterator[list[Any]], literals: int | None = None) -> list[Any]:
    """The lanes as whole keys or values. `literals` is their length, where a literal has no lane."""
    if isinstance(shape, tuple):
        return list(zip(*[_objects(field, lanes, literals) for field in shape], strict=True))
    return [ast.literal_eval(shape)] * literals if literals is not None and is_literal(shape) else next(lanes)


class PairOutlet(Outlet):
    """`value`, if given, is a literal that stands for every value."""

    def __init__(self, target_bytes: int, value: str | None = None) -> None:
        super().__init__(target_bytes)
        self._flatten = flattener()
        self.names |= {"as_pair": _as_pair, "freeze": self._flatten, "freeze_fields": self._freeze_fields}
        self._has_whole_values = False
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
        fields = [leaf for leaf in leaves(self._value) if not is_literal(leaf)]
        if fields:
            names = ", ".join(fields)
            frozen = (
                f"_mf_freeze_fields({source_of(self._value)}, {names})"
                if fields[1:]
                else f"_mf_freeze({names})"
            )
            lines.append(f"if not ({' and '.join(map(cannot_change_code, fields))}): {names} = {frozen}")
        entries = [*leaves(self._key), *fields]
        self.lanes += [[] for _ in entries[len(self.lanes) :]]
        return lines, entries

    def _freeze_fields(self, value: Any, *fields: Any) -> list[Any]:
        """Fields that can change may also refer to each other, so two of them are pickled together."""
        if sum(not cannot_change(field) for field in fields) < 2:
            return [field if type(field) in ATOMS else self._flatten(field) for field in fields]
        self._has_whole_values = True
        return [_WholeValue(freeze(value)), *[None] * (len(fields) - 1)]

    def code(self, shape: Shape) -> list[str]:
        lines, entries = self._lay_out(shape)
        return [
            *lines,
            *[f"_mf_lane{lane}.append({entry})" for lane, entry in enumerate(entries)],
            FLUSH_IF_FULL,
        ]

    def bulk_code(self, shape: Shape, varying: str, items: str) -> list[str] | None:
        lines, entries = self._lay_out(shape)
        if varying not in leaves(self._key):
            return None
        entries = [items if entry == varying else f"[{entry}] * _mf_len({items})" for entry in entries]
        return [
            *lines,
            *[f"_mf_lane{lane}.extend({entry})" for lane, entry in enumerate(entries)],
            FLUSH_IF_FULL,
        ]

    def keys(self) -> list[Any]:
        return _objects(self._key, iter(self.lanes))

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
        value_lanes = self.lanes[len(list(leaves(self._key))) :]
        if self._has_whole_values:
            values = zip(
                value_lanes[0], _objects(self._value, iter(value_lanes), len(value_lanes[0])), strict=True
            )
            return value_column(
                [Snapshot(first) if type(first) is _WholeValue else value for first, value in values]
            )

        def build(shape: Shape, lanes: Iterator[list[Any]]) -> Column:
            if isinstance(shape, tuple):
                return Tuples([build(field, lanes) for field in shape])
            return (
                repeated(ast.literal_eval(shape), len(self.lanes[0]))
                if is_literal(shape)
                else value_column(next(lanes))
            )

        return build(self._value, iter(value_lanes))


class ShuffleOutlet(PairOutlet):
    def __init__(self, buffer: MapBuffer, target_bytes: int, value: str | None = None) -> None:
        super().__init__(target_bytes, value)
        self.buffer = buffer

    def take(self) -> int:
        pairs = Groups(self.key_column(), self.value_column())
        self.buffer.add(pairs)
        return pairs.weight()


class SortOutlet(ShuffleOutlet):
    """A record that is sorted by itself is a key with no value."""

    def split(self, shape: Shape) -> tuple[list[str], Shape, Shape]:
        return [], shape, "None"
