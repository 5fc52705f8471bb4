"""A reducer's `values` behave the same in memory and on disk."""

import copy
import enum
import json
import pickle
import re
from collections.abc import Sequence

import model
import msgspec
import numpy as np
import pytest

import mapfold as mf

pytestmark = pytest.mark.parametrize("memory", ["64KB", "1GB"], ids=["on disk", "in memory"])
NUMBERS = tuple(range(500))


def reduced(values, reducer, memory, **settings):
    job = mf.items((0, value) for value in values).reduce(reducer)
    return job.collect(memory=memory, **settings or {"workers": 0})


@pytest.mark.parametrize(
    "part",
    [
        lambda v: v,
        lambda v: v[:3],
        lambda v: v[::-7],
        lambda v: v[1:][:2],
        lambda v: v[:1] + v[-1:],
        reversed,
    ],
)
def test_a_reducer_may_return_its_values_or_some_of_them(settings, memory, part):
    assert reduced(NUMBERS, lambda key, values: part(values), memory, **settings) == list(part(NUMBERS))


def extended(values):
    items = [-1]
    items += values
    return items


AS_A_TUPLE = [
    lambda v: (repr(v), str(v[:2]), f"{v}", hash(v), bool(v), isinstance(v, Sequence)),
    lambda v: (v == NUMBERS, NUMBERS == v, v != NUMBERS[1:], v == list(NUMBERS), v == v),  # noqa: SIM300
    lambda v: (v < (0, 2), v <= NUMBERS, v > NUMBERS[:9], (1,) > v, v >= (1,)),  # noqa: SIM300
    lambda v: (v + (1,), (1,) + v, v + v, v[:1] + v, 2 * v, extended(v)),  # noqa: RUF005
    lambda v: (7 in v, -1 in v, v.index(9), v.count(3), v[np.int8(4)], v[-500]),
    lambda v: (copy.copy(v), copy.deepcopy(v), pickle.loads(pickle.dumps(v)), np.array(v).tolist()),
    lambda v: (json.dumps(list(v)), json.dumps(v[:3])),
]


@pytest.mark.parametrize("use", AS_A_TUPLE)
def test_values_read_as_a_tuple_does(memory, use):
    assert repr(reduced(NUMBERS, lambda key, values: [use(values)], memory)) == repr([use(NUMBERS)])


@pytest.mark.parametrize("use", [json.dumps, msgspec.json.encode, lambda v: v + [1], lambda v: v[500]])  # noqa: RUF005
def test_what_cannot_work_on_disk_fails_on_small_groups_too(memory, use):
    with pytest.raises(mf.JobFailed, match=r"TypeError|IndexError"):
        reduced(NUMBERS, lambda key, values: [use(values)], memory)


def ends_and_all(key, values):
    yield values[0], values[-1], ",".join(values), tuple(values), dict(values), all(values)


def test_a_reducer_that_only_reads_gets_the_same_at_every_size(memory):
    values = tuple(f"{number % 100:02}" for number in NUMBERS)
    assert reduced(values, ends_and_all, memory) == list(ends_and_all(0, values))


def test_values_are_of_one_class(memory):
    found = reduced(NUMBERS, lambda key, values: [(type(values).__name__, isinstance(values, tuple))], memory)
    assert found == [("Values", False)]


@pytest.mark.parametrize("format", ["text", "jsonl"])
def test_values_are_written_as_a_tuple_is(tmp_path, memory, format):
    def shapes(values):
        found = [values, ("k", values), ("k", model.Point(1, values[:2])), ("k", [values]), {"all": values}]
        return [*found, (values[:1], values), {"some": values[:2], "deeper": {"all": values}}]

    pairs = mf.items((0, n) for n in NUMBERS)
    pairs.reduce(lambda key, values: shapes(values)).write(tmp_path / "a", format, workers=0, memory=memory)
    mf.items([0]).flat_map(lambda _: shapes(NUMBERS)).write(tmp_path / "b", format, workers=0)
    assert model.parts(tmp_path / "a") == model.parts(tmp_path / "b")
    found = pairs.reduce(lambda key, values: shapes(values)).collect(workers=0, memory=memory)
    assert found == shapes(NUMBERS)
    assert [type(found[0]), type(found[1][1]), type(found[2][1].y), type(found[4]["all"])] == [tuple] * 4


class Kind(enum.Enum):
    ONLY = 1


def changed_in_a_loop(key, rows):
    for row in rows:
        row["double"] = 2 * row["n"]
    yield from rows


def changed_by_index(key, rows):
    for index in range(1, len(rows)):
        rows[index]["n"] += rows[index - 1]["n"]
        rows[0]["seen"] = index
    yield from rows


def changed_while_held(key, rows):
    best, copies = max(rows, key=lambda row: row["n"] % 101), list(rows)
    yield sum(row is best for row in rows), sum(row["n"] for row in rows)
    best["n"] = -1
    for row in copies:
        row["late"] = True
    del copies
    yield from rows
    yield from rows


def changed_around_an_inner_loop(key, rows):
    for row in rows:
        if row["n"] % 100 == 0:
            row["rank"] = sum(other["n"] > row["n"] for other in rows)
        row["passed"] = True
    yield from rows


@pytest.mark.parametrize("extra", [None, [Kind.ONLY]], ids=["columns", "pickles"])
@pytest.mark.parametrize(
    "reducer", [changed_in_a_loop, changed_by_index, changed_while_held, changed_around_an_inner_loop]
)
def test_every_pass_gives_the_same_objects(memory, reducer, extra):
    rows = [{"n": n, "extra": extra} for n in NUMBERS]
    expected = list(map(copy.copy, reducer(0, copy.deepcopy(rows))))
    assert reduced(rows, reducer, memory) == expected


class Node:
    """Its child refers back to it, as in a parsed document."""

    def __init__(self, n):
        self.n, self.child = n, {"parent": self}


def test_a_value_that_refers_to_itself_is_the_same_object_on_every_pass(memory):
    def renumbered(key, nodes):
        best, held = max(nodes, key=lambda node: node.n), list(nodes)
        for node in held:
            node.n += 1
        del held
        yield nodes.index(best), [node.n for node in nodes]

    assert reduced(map(Node, NUMBERS), renumbered, memory) == [(499, [n + 1 for n in NUMBERS])]


@pytest.mark.parametrize(
    "extra", [lambda rows: re.match("a", "a"), lambda rows: rows], ids=["a match", "the values"]
)
def test_a_change_that_cannot_be_pickled_fails_only_when_read_from_disk(memory, extra):
    def once(key, rows):
        for row in rows:
            row["extra"] = extra(rows)
            yield row["n"]

    def twice(key, rows):
        yield sum(once(key, rows)), sum("extra" in row for row in rows)

    rows = [{"n": n} for n in NUMBERS]
    assert reduced(rows, once, memory) == list(NUMBERS)
    if memory == "1GB":
        assert reduced(rows, twice, memory) == [(sum(NUMBERS), 500)]
    else:
        with pytest.raises(mf.JobFailed, match="change a copy of it instead"):
            reduced(rows, twice, memory)


def test_a_tuple_among_the_values_is_itself(memory):
    def others(key, values):
        best = max(values)
        yield sum(value is not best for value in values)

    assert reduced([(n % 7, "x") for n in NUMBERS], others, memory) == [499]
