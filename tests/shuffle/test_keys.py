import datetime as dt
import enum
import itertools
from dataclasses import dataclass
from decimal import Decimal

import model
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapfold.errors import DataError
from mapfold.shuffle.keys import form_at, form_of, forms_of, key_column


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
        (("a", Decimal(1)), "hold a value of type Decimal"),
        (np.datetime64(1, "ns"), "type datetime64"),
        (np.timedelta64(1, "ns"), "type timedelta64"),
    ],
)
def test_other_types_are_refused_with_a_remedy(key, message):
    with pytest.raises(DataError, match=message) as refusal:
        key_column(["fine", "fine", key, "fine"])
    assert refusal.value.index == 2
