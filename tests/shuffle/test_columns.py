import marshal

import model
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mapfold.shuffle.columnize import value_column
from mapfold.shuffle.columns import concat, unpack
from mapfold.shuffle.snapshots import freeze


@given(
    st.lists(st.lists(model.values, max_size=6), min_size=1, max_size=3),
    st.sampled_from([1, 120]),
    st.randoms(),
)
def test_values_come_back_as_they_went_in(blocks, copies, random):
    blocks = [block * copies for block in blocks]
    values = [value for block in blocks for value in block]
    column = concat([value_column(list(map(freeze, block))) for block in blocks])
    assert repr(column.objects()) == repr(values)
    if values:
        rows = np.random.default_rng(random.getrandbits(8)).integers(len(values), size=len(values))
        start = random.randrange(len(rows))
        moved = unpack(marshal.loads(marshal.dumps(column.take(rows).slice(start, len(rows)).pack())))
        assert repr(moved.objects()) == repr([values[row] for row in rows[start:]])


def test_long_and_deep_tuples_come_back():
    values = [tuple(range(n)) for n in range(100)] + [((((((1, "a"),),),),),)]
    assert value_column(values).objects() == values
