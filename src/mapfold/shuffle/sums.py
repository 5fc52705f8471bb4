"""`aggregate(sum)`: maps add up integers, yet the result is exactly that of `sum` over the values in order.

Integers may be added in any order, but once a total is a float, each integer is rounded into it separately.
A map cannot know what other maps yield for its keys. So it keeps the terms beside its partial sums, and a
reducer reads the terms instead if its partition has anything but integers. Ones need not be kept: their sum
says how many there were.
"""

from collections.abc import Iterable, Iterator, Set
from itertools import repeat
from typing import Any, NamedTuple

from mapfold.shipping import dump_value
from mapfold.shuffle.columns import Tuples
from mapfold.shuffle.flattening import named_tuples
from mapfold.shuffle.groups import Groups
from mapfold.shuffle.kernels import fold_pairs, holds_integers
from mapfold.shuffle.ordering import Grouping
from mapfold.shuffle.runfile import Role


class _Ones(NamedTuple):
    times: int


def partial_sums(pairs: Groups, grouping: Grouping) -> dict[Role, Groups]:
    """What to spill for these pairs."""
    if not holds_integers(pairs.values):
        return {Role.NON_INTEGERS: pairs.regroup(grouping)}
    ones = pairs.values.is_one_integer() and pairs.values.item(0) == 1
    worth_a_copy = 2 * len(grouping.firsts) < len(pairs)
    sums = fold_pairs("sum", pairs, grouping) if ones or worth_a_copy else None
    if sums is None:
        return {Role.RECORDS: pairs.regroup(grouping)}
    return {Role.COUNTS: sums} if ones else {Role.SUMS: sums, Role.TERMS: pairs.regroup(grouping)}


def roles_to_read(present: Set[Role]) -> Set[Role]:
    """Of the roles that a partition's blocks have, those that hold each value once."""
    return present - {Role.SUMS if Role.NON_INTEGERS in present else Role.TERMS}


def has_counts_to_expand(present: Set[Role]) -> bool:
    return {Role.COUNTS, Role.NON_INTEGERS} <= present


def marked_as_counts(counts: Groups) -> Groups:
    """For `sum_with_counts`, which must tell a count of ones from a single integer."""
    return Groups(counts.keys, Tuples([counts.values], dump_value((named_tuples, _Ones))), counts.starts)


def sum_with_counts(values: Iterable[Any]) -> Any:
    def terms() -> Iterator[Any]:
        for value in values:
            if type(value) is _Ones:
                yield from repeat(1, value.times)
            else:
                yield value

    return sum(terms())
