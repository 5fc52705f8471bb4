"""`sum`, `min` and `max` over a column of numbers, wherever that gives exactly what Python would."""

import numpy as np

from mapfold.shuffle.columns import Column, Numbers
from mapfold.shuffle.groups import Groups
from mapfold.shuffle.ordering import Grouping
from mapfold.shuffle.strings import Ints, narrowed

_UFUNCS = {"sum": np.add, "len": np.add, "min": np.minimum, "max": np.maximum}


def holds_integers(values: Column) -> bool:
    """Whether they are all Python's own `int` or `bool`."""
    return isinstance(values, Numbers) and values.style == "python" and values.array.dtype.kind in "iub"


def _operands(fold: str, values: Column) -> Ints | None:
    if not isinstance(values, Numbers) or values.style != "python":
        return None
    array = values.array
    if _UFUNCS[fold] is np.add:
        # Floats are left to the reducer: partial sums would round differently at each split size.
        fits = array.dtype.kind in "ib" and max(int(array.max()), -int(array.min())) * len(array) < 2**63
        return array.astype(np.int64) if fits else None
    # Python keeps whichever came first of a NaN and a number, and of 0.0 and -0.0.
    if array.dtype.kind == "f" and (np.isnan(array).any() or np.signbit(array[array == 0]).any()):
        return None
    return array


def _column(results: Ints) -> Column:
    return Numbers(narrowed(results) if results.dtype.kind == "i" else results)


def fold_pairs(fold: str, pairs: Groups, grouping: Grouping) -> Groups | None:
    """One result for each of the grouping's keys, without putting the pairs in order first."""
    operands = _operands(fold, pairs.values)
    if operands is None:
        return None
    adding = _UFUNCS[fold] is np.add
    results = np.zeros(len(grouping.firsts), np.int64) if adding else operands.take(grouping.firsts)
    _UFUNCS[fold].at(results, grouping.groups, operands)
    return Groups(pairs.keys.take(grouping.firsts), _column(results))


def fold_groups(fold: str, groups: Groups) -> Groups | None:
    if groups.starts is None and fold in ("min", "max"):
        return groups
    operands = _operands(fold, groups.values)
    if operands is None:
        return None
    results = operands if groups.starts is None else _UFUNCS[fold].reduceat(operands, groups.starts[:-1])
    return Groups(groups.keys, _column(results))
