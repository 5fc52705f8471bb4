"""Sorts and groups a column of keys, in the order of their forms.

Tuples are sorted a field at a time, so a later field is looked at only where the earlier ones tie.
A field whose values repeat a lot is ranked first: only its distinct values are sorted as strings.
"""

from functools import cached_property

import numpy as np

from mapfold.shuffle.columns import Column, Numbers, leaves_of
from mapfold.shuffle.keys import forms_of
from mapfold.shuffle.radix import Sorted, ranks_of, sort_integers, sort_strings, stable_order, tied_places
from mapfold.shuffle.strings import Ints, offsets_of

_SAMPLE = 4096


def _ranks(field: Column) -> Ints | None:
    """Each row's place among the distinct values, where that is quicker to find than the rows' order."""
    if isinstance(field, Numbers) and field.kind == "int":
        least = int(field.array.min())
        if (span := int(field.array.max()) - least + 1) <= 4 * len(field):
            places: Ints = np.subtract(field.array, least, dtype=np.int64)
            present = np.zeros(span, np.bool_)
            present[places] = True
            ranks: Ints = np.cumsum(present, dtype=np.int32) - 1
            return ranks.take(places)
    if len(field) < 4 * _SAMPLE:
        return None
    sample = field.take(np.arange(_SAMPLE) * (len(field) // _SAMPLE))
    if len(forms_of(sample).distinct()[0]) > 0.9 * _SAMPLE:
        return None
    distinct, places = forms_of(field).distinct()
    return ranks_of(sort_strings(distinct)[0]).take(places)


def _sort_field(field: Column, ranks: Ints | None, reverse: bool, runs: Ints | None = None) -> Sorted:
    if ranks is None:
        return sort_strings(forms_of(field, reverse), runs)
    return sort_integers(ranks.max() - ranks if reverse else ranks, runs)


def sort_keys(keys: Column, reverse: bool = False) -> Sorted:
    first, *others = leaves_of(keys)
    order, new_key = _sort_field(first, _ranks(first), reverse)
    for field in others:
        slots = np.flatnonzero(tied_places(new_key))
        if not len(slots):
            break
        rows = order.take(slots)
        # Where most rows tie, ranking all of them in place is quicker than gathering those that do.
        ranks = _ranks(field) if 2 * len(rows) > len(field) else None
        field, ranks = (field.take(rows), None) if ranks is None else (field, ranks.take(rows))
        moves, new_key[slots] = _sort_field(
            field, ranks, reverse, np.cumsum(new_key.take(slots), dtype=np.uint64)
        )
        order[slots] = rows.take(moves)
    return order, new_key


class Grouping:
    """Which rows share a key. Groups are numbered in key order.

    Ranking gives `groups`, and sorting gives `order` and `starts`. The rest is worked out when asked for.
    """

    def __init__(self, keys: Column) -> None:
        single = len(leaves_of(keys)) == 1
        if single and (ranks := _ranks(keys)) is not None:
            self.groups = ranks
            self.firsts = np.full(int(ranks.max()) + 1, len(ranks))  # each group's first row
            np.minimum.at(self.firsts, ranks, np.arange(len(ranks)))
        else:
            self.order, new_key = _sort_field(keys, None, reverse=False) if single else sort_keys(keys)
            self.starts = np.append(np.flatnonzero(new_key), len(keys))
            self.firsts = self.order.take(self.starts[:-1])

    @cached_property
    def groups(self) -> Ints:
        """Each row's group."""
        groups = np.empty(len(self.order), np.int32)
        groups[self.order] = np.arange(len(self.firsts), dtype=np.int32).repeat(np.diff(self.starts))
        return groups

    @cached_property
    def order(self) -> Ints:
        """The rows, group by group, in input order within each."""
        return stable_order(self.groups)

    @cached_property
    def starts(self) -> Ints:
        """Where each group starts in `order`, then the end."""
        return offsets_of(np.bincount(self.groups))
