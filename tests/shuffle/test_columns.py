import enum
import marshal
from dataclasses import dataclass

import model
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mapfold.shuffle.columnize import value_column
from mapfold.shuffle.columns import concat, unpack
from mapfold.shuffle.flattening import flattener


@given(
    st.lists(st.lists(model.values, max_size=6), min_size=1, max_size=3),
    st.sampled_from([1, 120]),
    st.randoms(),
)
def test_values_come_back_as_they_went_in(blocks, copies, random):
    blocks = [block * copies for block in blocks]
    flatten = flattener()
    values = [value for block in blocks for value in block]
    column = concat([value_column(list(map(flatten, block))) for block in blocks])
    assert repr(column.objects()) == repr(values)
    if values:
        rows = np.random.default_rng(random.getrandbits(8)).integers(len(values), size=len(values))
        start = random.randrange(len(rows))
        moved = unpack(marshal.loads(marshal.dumps(column.take(rows).slice(start, len(rows)).pack())))
        assert repr(moved.objects()) == repr([values[row] for row in rows[start:]])


def test_long_and_deep_tuples_come_back():
    values = [tuple(range(n)) for n in range(100)] + [((((((1, "a"),),),),),)]
    assert value_column(values).objects() == values


@dataclass(frozen=True)
class Sale:
    word: object
    amount: object = 1


@dataclass
class Forgetful:
    cache: object

    def __getstate__(self):
        return {"cache": None}


class Slotted(Sale):
    __slots__ = ("extra",)


class Name(enum.StrEnum):
    A = "a"


def test_flattened_values_are_what_pickle_would_give():
    slotted = Slotted("s")
    object.__setattr__(slotted, "extra", 5)
    values = [
        Sale("a"),
        Sale(None, 2.5),
        Sale([1]),
        slotted,
        {"a": 1},
        {Name.A: 1},
        {1: 1},
        {True: 1},
        {},
        [],
        [1, "x"],
        [[1]],
    ]
    values += [
        np.arange(6).reshape(2, 3),
        np.arange(6.0).reshape(2, 3).T,
        np.zeros(2, ">i4"),
        np.array(3),
        np.array(["a"]),
        np.zeros(0),
    ]
    many = [{f"key{n}": n} for n in range(100)]
    flatten = flattener()
    frozen = list(map(flatten, [*values, *many, Forgetful("big")]))
    expected = repr([*values, *many, Forgetful(None)])
    values[4]["a"] = values[10][0] = values[12][0, 0] = 9
    back = value_column(frozen).objects()
    assert repr(back) == expected
    assert back[3].extra == 5
    assert back[12].flags.writeable
    assert back[13].flags.f_contiguous
    nested = value_column([(((((item,),),),),) for item in map(flatten, values[:2])]).objects()
    assert nested == [(((((sale,),),),),) for sale in values[:2]]
