"""Users store outputs by part, and store `stable_hash`, so neither may change between releases."""

import datetime as dt
import math
import subprocess
import sys
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from model import Point

from mapfold.shuffle.hashing import hash_partitions
from mapfold.shuffle.keyform import stable_hash
from mapfold.shuffle.keys import key_column

# Each key's part among 211, as mapfold 0.2.0 chose it.
PARTS = [
    (None, 143),
    (True, 194),
    (-7, 172),
    (2**53 + 1, 120),
    (2**64 + 5, 147),
    (-(10**400), 103),
    (0.1, 72),
    (-0.0, 14),
    (math.inf, 1),
    (math.nan, 151),
    ("", 41),
    ("fig", 108),
    ("é\0\1\ud800", 152),
    ("long" * 100, 151),
    (b"\0\xff", 21),
    (dt.date(2020, 3, 1), 159),
    (dt.datetime(2020, 3, 1), 204),
    (dt.datetime(1, 1, 1, 0, 0, 0, 1), 22),
    (dt.datetime(2020, 3, 1, tzinfo=ZoneInfo("Asia/Tokyo")), 158),
    ((), 83),
    (("a\0", (None, 1.5), b""), 92),
    (Point(1, "y"), 20),
    (np.float32(0.1), 78),
    (np.uint8(200), 69),
    (np.str_("np"), 210),
    (np.datetime64("2021-05"), 204),
    (np.datetime64("2021-05-06"), 93),
    (np.datetime64("2021-05-07T00", "ns"), 36),
    (np.datetime64("2021-05-08T09:10"), 111),
]
HASHES = [
    (None, 4216638851791154385),
    (1, 8789708921619976264),
    ("fig", 5372040579341438172),
    (b"fig", 89204184944298345),
    (("a", None), 5147355374469921589),
    (dt.date(2020, 3, 1), 5600369463906229208),
    (Decimal("0.1"), 6340971759940508714),
    (dt.time(1), 1081201763871088505),
    (dt.timedelta(1), 6468893693738741272),
    (UUID(int=1), 5504016647993664388),
]


@pytest.mark.parametrize("copies", [1, 300])
def test_keys_stay_in_their_parts(copies):
    keys, parts = zip(*PARTS * copies, strict=True)
    assert hash_partitions(key_column(list(keys)), 211).tolist() == list(parts)


def test_stable_hashes_stay_the_same():
    assert [(key, stable_hash(key)) for key, _ in HASHES] == HASHES


def test_a_stable_hash_needs_neither_numpy_nor_a_hash_seed():
    code = "from mapfold.shuffle.keyform import *; print(stable_hash('fig'), 'numpy' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert printed == "5372040579341438172 False\n"
