import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mapfold.shuffle.columnize import value_column
from mapfold.shuffle.groups import Groups
from mapfold.shuffle.keys import key_column
from mapfold.shuffle.ordering import Grouping

# Each of these is all one value to Python's `==`, or nearly so.
LOOKALIKES = [[1], [1, 1, 1, 2], [0.0, -0.0], [1, True, 1.0]]
PAIRS = st.one_of(
    st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(values)), min_size=1) for values in LOOKALIKES
)


def grouped(pairs):
    keys, values = map(list, zip(*pairs, strict=True))
    rows = Groups(key_column(keys), value_column(values))
    return rows.regroup(Grouping(rows.keys))


@given(PAIRS, PAIRS)
def test_values_that_look_alike_keep_their_keys_and_their_order(first, second):
    both = Groups.concat([grouped(first), grouped(second)])
    merged = both.regroup(Grouping(both.keys))
    keys = merged.keys.take(np.arange(len(merged)).repeat(merged.sizes())).objects()
    expected = sorted(first + second, key=lambda pair: pair[0])
    assert repr(list(zip(keys, merged.values.objects(), strict=True))) == repr(expected)
