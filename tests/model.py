"""The plain-Python twin of the engine, and the keys and values to try them both on."""

import datetime as dt
from collections import namedtuple
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
from hypothesis import strategies as st

Point = namedtuple("Point", "x y")


def rank(key):
    """The documented order of keys, as something that Python can compare."""
    if isinstance(key, np.generic):
        key = key.item()
    if key is None:
        return (0,)
    if isinstance(key, int | float | Decimal):
        return (1, key) if key == key else (2,)
    if isinstance(key, str | bytes):
        return (3 if isinstance(key, str) else 4, key)
    if isinstance(key, dt.datetime):
        return (6 if key.tzinfo is None else 7, key)
    if isinstance(key, dt.date):
        return (5, key)
    if isinstance(key, dt.time):
        return (9 if key.tzinfo is None else 10, key)
    if isinstance(key, dt.timedelta | UUID):
        return (11 if isinstance(key, dt.timedelta) else 12, key)
    return (8, tuple(map(rank, key)))


def grouped(pairs):
    groups = {}
    for key, value in pairs:
        groups.setdefault(rank(key), (key, []))[1].append(value)
    return [groups[place] for place in sorted(groups)]


def parts(folder):
    """The lines of each part file."""
    return [part.read_bytes().decode().split("\n")[:-1] for part in sorted(Path(folder).glob("part-*"))]


_EDGES = [
    0,
    1,
    -1,
    2**53,
    2**53 + 1,
    2**63 - 1,
    2**63,
    -(2**63),
    2**64 - 1,
    2**64,
    10**30,
    10**400,
    -(10**400),
]
DECIMALS = [
    Decimal(sign + digits)
    for digits in [
        *("0", "0E+5", "1.00", "0.5", "0.1", "0.10", "0.1000000000000000000001", "0.0999999999999999999999"),
        *(
            "1e-400",
            "1.5e-400",
            "1e-500",
            "1e400",
            f"{10**400}.5",
            f"{2**53}.5",
            f"{2**53 + 1}.5",
            "Infinity",
        ),
        *(f"{2**53 + 1}", f"{2**53 + 1}.25", str(Decimal.from_float(0.1)), f"{10**30 - 1}.9"),
    ]
    for sign in "+-"
]
_ZONES = st.sampled_from(
    [None, dt.UTC, dt.timezone(dt.timedelta(hours=2)), dt.timezone(dt.timedelta(hours=2), "EET")]
)
_TRICKY = "ab\0\1\2\5\xe9\ud800\U0001f600"

atoms = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-3, 3),
    st.integers(),
    st.sampled_from(_EDGES),
    st.floats(),
    st.sampled_from([0.0, -0.0, 1.0, 2.0**53, 2.0**63, float("nan")]),
    st.lists(st.sampled_from(_TRICKY), max_size=4).map("".join),
    st.text(max_size=20),
    st.lists(st.sampled_from(b"a\0\1\2\6\xff"), max_size=4).map(bytes),
    st.decimals(allow_nan=False),
    st.sampled_from(DECIMALS),
    st.times(timezones=_ZONES),
    st.timedeltas(),
    st.uuids(),
    st.dates(),
    st.datetimes(dt.datetime(2, 1, 1), dt.datetime(9998, 1, 1), timezones=_ZONES),
    st.sampled_from(
        [np.int64(1), np.uint8(3), np.float32(0.5), np.True_, np.str_("a"), np.uint64(2**63 + 5)]
    ),
)
keys = st.recursive(
    atoms, lambda inner: st.lists(inner, max_size=3).map(tuple) | st.builds(Point, inner, inner), max_leaves=5
)
values = st.recursive(
    atoms,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(st.sampled_from(["a", "b", 1]), inner, max_size=2)
    ),
    max_leaves=5,
)
