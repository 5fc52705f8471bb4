import datetime as dt
import enum
import itertools
from dataclasses import dataclass
from decimal import Decimal, FloatOperation, Inexact, localcontext

import model
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapfold.errors import DataError
from mapfold.shuffle.keyform import form_of, stable_hash
from mapfold.shuffle.keys import form_at, forms_of, key_column


@given(st.lists(model.keys, min_size=2, max_size=12))
def test_forms_compare_as_keys_do(keys):
    for a, b in itertools.product(keys, keys):
        assert (form_of(a) == form_of(b)) == (model.rank(a) == model.rank(b))
        assert (form_of(a) < form_of(b)) == (model.rank(a) < model.rank(b))


@given(st.lists(model.keys, min_size=1, max_size=12), st.sampled_from([1, 300]))
def test_vector_and_scalar_paths_give_equal_bytes(keys, copies):
    assert forms_of(key_column(keys * copies)).tolist() == [form_of(key) for key in keys] * copies


@given(
    st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1)
    | st.lists(st.integers(2**62, 2**64 - 1), min_size=1)
)
def test_wide_integers_keep_their_remainders(keys):
    assert forms_of(key_column(keys)).tolist() == [form_of(key) for key in keys]


@given(st.lists(model.keys, min_size=2, max_size=8))
def test_reversed_forms_sort_the_other_way(keys):
    forms = forms_of(column := key_column(keys), reverse=True).tolist()
    assert [form_at(column, row, reverse=True) for row in range(len(keys))] == forms
    assert [form_at(column, row) for row in range(len(keys))] == list(map(form_of, keys))
    for a, b in itertools.product(range(len(keys)), repeat=2):
        assert (forms[a] < forms[b]) == (model.rank(keys[a]) > model.rank(keys[b]))


def test_numpy_times_meet_their_twins():
    noon = dt.datetime(2020, 1, 2, 12)
    assert form_of(np.datetime64(noon, "ns")) == form_of(np.datetime64(noon, "s")) == form_of(noon)
    assert form_of(np.datetime64("2020-01-02")) == form_of(noon.date())


def test_decimals_fall_exactly_among_ints_and_floats():
    numbers = [
        *model.DECIMALS,
        0,
        1,
        0.1,
        -0.1,
        5e-324,
        -5e-324,
        2**53,
        2**53 + 1,
        2**53 + 2,
        10**400,
        10**30,
    ]
    keys = [*numbers, *[(number, after) for number in numbers for after in (None, ())]]
    with localcontext(prec=3, traps=[FloatOperation, Inexact]):
        forms, backwards = list(map(form_of, keys)), forms_of(key_column(keys), reverse=True).tolist()
    ranks = list(map(model.rank, keys))
    for a, b in itertools.product(range(len(keys)), repeat=2):
        assert (forms[a] < forms[b]) == (backwards[a] > backwards[b]) == (ranks[a] < ranks[b])
    assert form_of(Decimal("NaN")) == form_of(Decimal("-sNaN")) == form_of(float("nan"))


@pytest.mark.parametrize(
    "makers",
    [
        [lambda n: np.datetime64(n, "ns"), pd.Timestamp, lambda n: np.datetime64(1000 * n, "ps")],
        [lambda n: pd.Timestamp(n, tz="UTC"), lambda n: pd.Timestamp(n, tz="Asia/Tokyo")],
        [lambda n: np.timedelta64(n, "ns"), pd.Timedelta, lambda n: np.timedelta64(n * 10**9, "as")],
    ],
)
def test_nanoseconds_count(makers):
    timed = [(n, make(n)) for n in (-1001, -1000, -1, 0, 1, 256, 999, 1000, 1001) for make in makers]
    for (m, a), (n, b) in itertools.product(timed, timed):
        assert (form_of(a) < form_of(b)) == (form_of((a, ())) < form_of((b, None))) == (m < n)


@pytest.mark.parametrize(
    "equals",
    [
        [1, 1.0, True, Decimal("1.00"), np.int8(1), type("Plain", (np.float64,), {})(1)],
        [dt.timedelta(7), np.timedelta64(1, "W"), np.timedelta64(168, "h"), pd.Timedelta(days=7)],
        [dt.datetime(2020, 3, 1), pd.Timestamp("2020-03-01"), np.datetime64("2020-03-01T00", "10ms")],
        [np.datetime64("NaT", "s"), np.timedelta64("NaT", "D"), pd.NaT],
    ],
)
def test_twins_have_one_form_and_one_hash(equals):
    assert len(set(map(form_of, equals))) == len(set(map(stable_hash, equals))) == 1
    assert form_of(equals[0]) != form_of(None)


def test_a_numpy_day_hashes_as_all_that_it_equals():
    equals = [np.datetime64("2020-03"), dt.date(2020, 3, 1), np.datetime64("2020-03-01T00:00")]
    assert len({stable_hash(("on", key)) for key in equals}) == 1


@dataclass(frozen=True)
class Frozen:
    x: int


class Colour(enum.StrEnum):
    RED = "red"


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ([1], r"type list: use tuple\(key\)"),
        ({"a": 1}, r"type dict: use tuple\(sorted\(key.items"),
        (Frozen(1), "type Frozen: use dataclasses.astuple"),
        (Colour.RED, "type Colour: use the enum's .value"),
        (bytearray(b"a"), "type bytearray"),
        (("a", 1j), "hold a value of type complex"),
        (Decimal("1e999999999"), "at most 1,000 digits"),
        (np.timedelta64(1, "M"), "type timedelta64: give it a unit"),
        (enum.IntEnum("Level", "LOW").LOW, "type Level: use the enum's .value"),
        (type("Name", (str,), {})("a"), r"type Name: use str\(key\)"),
        *[
            (type("Odd", (base,), {method: lambda *_: 1})(*arguments), f"type Odd: it has its own {method}")
            for base, *arguments in [(model.Point, 1, 2), (str, "a"), (int, 1), (float, 1)]
            for method in ("__eq__", "__hash__", "__lt__", "__gt__")
        ],
    ],
)
def test_other_types_are_refused_with_a_remedy(key, message):
    with pytest.raises(DataError, match=message) as refusal:
        key_column(["fine", "fine", key, "fine"])
    assert refusal.value.index == 2
