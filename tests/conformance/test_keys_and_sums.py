"""Keys group and sort, and sums add up, exactly as they do in Python."""

import datetime as dt
import itertools
import random
import struct
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

import model
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mapfold as mf

STEPS = [3, 0, None, 1, 3, 2]
COLUMNS = {
    "nanoseconds": (pa.timestamp("ns"), lambda n: 999 + n),
    "zoned": (pa.timestamp("ns", "Asia/Tokyo"), lambda n: n - 2),
    "duration": (pa.duration("ns"), lambda n: n - 2),
    "seconds": (pa.duration("s"), lambda n: n - 2),
    "time": (pa.time64("us"), lambda n: n),
    "date": (pa.date32(), lambda n: n),
    "decimal": (pa.decimal256(60, 25), lambda n: Decimal(f"{10**30}.{'0' * 24}{n}")),
    "uuid": (pa.uuid(), lambda n: UUID(int=n << 126).bytes),
    "half": (pa.float16(), lambda n: np.float16(n / 3)),
}


@pytest.mark.parametrize("column", COLUMNS)
def test_every_parquet_scalar_is_a_key(settings, tmp_path, column):
    kind, make = COLUMNS[column]
    array = pa.array([None if n is None else make(n) for n in STEPS], kind)
    pq.write_table(pa.table({"key": array, "step": STEPS}), tmp_path / "in.parquet")
    rows = mf.parquet(tmp_path / "in.parquet")
    descending = rows.sort(lambda row: row["key"], reverse=True, reducers=2).map(lambda row: row["step"])
    assert descending.collect(**settings) == [3, 3, 2, 1, 0, None]
    groups = rows.map(lambda row: (row["key"], row["step"])).reduce(lambda _, steps: [steps], reducers=3)
    assert set(groups.collect(**settings)) == {(None,), (0,), (1,), (2,), (3, 3)}


DAY, MIDNIGHT = np.datetime64("2020-03-01"), np.datetime64("2020-03-01T00:00:00")


@pytest.mark.parametrize("wrap", [lambda key: key, lambda key: ("a", (key,)), lambda key: (key,) * 40])
@pytest.mark.parametrize("split_size", [1, "1MB"])
def test_numpy_days_mixed_with_finer_times_are_refused(settings, wrap, split_size):
    keys = mf.items([wrap(DAY), wrap(MIDNIGHT)])
    for job in (keys.sort(reducers=2), keys.map(lambda key: (key, 1)).aggregate(sum, reducers=5)):
        with pytest.raises(mf.JobFailed, match="give them one unit"):
            job.collect(split_size=split_size, **settings)


def test_numpy_days_and_finer_times_may_be_different_fields(settings):
    day = np.timedelta64(1, "D")
    keys = [
        (DAY + day, MIDNIGHT),
        (DAY, MIDNIGHT + day),
        (np.datetime64("2020-03"), MIDNIGHT.astype("M8[ns]")),
    ]
    assert mf.items(keys).sort().collect(split_size=1, **settings) == sorted(keys)


class Urgent(NamedTuple):
    priority: int

    def __lt__(self, other):
        return self.priority > other.priority


def test_a_named_tuple_with_its_own_order_is_refused(settings):
    with pytest.raises(mf.JobFailed, match="type Urgent: it has its own __lt__"):
        mf.items([Urgent(1), Urgent(3)]).sort().collect(**settings)


TERMS = {
    "ones": lambda rng: 1,
    "ints": lambda rng: rng.randrange(-3, 9),
    "bools": lambda rng: rng.random() < 0.5,
    "huge": lambda rng: rng.choice([2**62, -(2**62), 10**20]),
    "floats": lambda rng: rng.choice([1e16, -1e16, 0.1, 3.0]),
    "narrow": lambda rng: np.float32(2**24),
}


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("fold", [sum, min, max])
def test_stretches_of_ints_and_floats_fold_as_in_python(settings, fold, seed):
    rng = random.Random(seed)
    stretches = [rng.choice(["floats", "narrow"]), "ones", "ints", *rng.choices(list(TERMS), k=3)]
    if seed % 2:
        rng.shuffle(stretches)
    pairs = [(rng.randrange(4), TERMS[name](rng)) for name in stretches for _ in range(300)]
    job = mf.items(pairs).aggregate(fold, reducers=2, ordered=seed < 4)
    found = job.collect(split_size=3000, memory=rng.choice(["60KB", "1GB"]), **settings)
    assert repr(sorted(found)) == repr([(key, fold(values)) for key, values in model.grouped(pairs)])


@pytest.mark.parametrize("term", [1, 3])
def test_each_int_is_rounded_into_a_float_total(settings, term):
    values = [1e16] + [term] * 40
    job = mf.items((0, value) for value in values).aggregate(sum)
    assert job.collect(split_size=160, **settings) == [(0, sum(values))]


def test_reducers_read_only_the_partial_sums_of_ints(settings):
    result = (
        mf.items((n % 3, n) for n in range(3000)).aggregate(sum).materialize(split_size="1MB", **settings)
    )
    assert result.counters["shuffle_records"] == 3
    assert result.collect(**settings) == [(key, sum(range(key, 3000, 3))) for key in range(3)]


SIGNALLING_NAN = struct.unpack(">d", bytes.fromhex("7ff0000000000001"))[0]
EXTREMES = {
    "floats": [5e-324, 1e308, float("inf"), -float("inf"), -0.0],
    "NaNs": [SIGNALLING_NAN, 1.0, float("nan")],
    "ints": [2**63 - 1, -(2**63), 0],
    "unsigned": [2**64 - 1, 2**63],
    "small": [127, -128],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("numbers", EXTREMES)
@pytest.mark.parametrize("fold", [sum, min])
def test_the_users_strict_numpy_settings_do_not_fail_the_shuffle(fold, numbers):
    pairs = list(itertools.product(EXTREMES[numbers], repeat=2)) * 100
    with np.errstate(all="raise"):
        found = mf.items(pairs).aggregate(fold, reducers=3).sort(reverse=True).collect(workers=0)
    assert repr(found[::-1]) == repr([(key, fold(values)) for key, values in model.grouped(pairs)])


def by_type(key, reducers):
    return int(type(key) is float) + 3


def by_task(key, reducers):
    return mf.context().task % reducers


@pytest.mark.parametrize("partitioner", [by_type, by_task])
def test_a_key_in_two_parts_is_never_a_result(settings, tmp_path, partitioner):
    job = mf.items([("a", 1), (1, 1), (1.0, 1)]).aggregate(sum, reducers=5, partitioner=partitioner)
    message = r"put the key 1 in part \d and in part \d.*stable_hash"
    with pytest.raises(mf.JobFailed, match=message):
        job.write(tmp_path / "out", split_size=1, **settings)
    assert not (tmp_path / "out").exists()
    with pytest.raises(mf.JobFailed, match=message):
        job.take(1, split_size=1, **settings)
    with pytest.raises(mf.JobFailed, match=message):
        job.map_partitions(lambda _: [0]).collect(split_size=1, **settings)


@pytest.mark.parametrize("odd_one", [0, 17, 299])
def test_one_odd_choice_among_many_spills_is_found(odd_one):
    job = mf.items([("k", 1)] * 300).reduce(
        lambda key, values: [key], reducers=2, partitioner=lambda key, _: int(mf.context().task == odd_one)
    )
    with pytest.raises(mf.JobFailed, match="put the key 'k' in part 0 and in part 1"):
        job.collect(workers=0, split_size=1, memory="16KB")


def test_a_partitioner_may_use_the_stable_hash(settings):
    keys = [None, ("a", None), 1, 1.0, Decimal(1), dt.date(2020, 3, 1), DAY, float("nan")]
    job = mf.items([(key, 1) for key in keys] * 2).aggregate(
        sum, reducers=7, partitioner=lambda key, reducers: mf.stable_hash(key) % reducers
    )
    assert sorted(count for _, count in job.collect(split_size=1, **settings)) == [2, 2, 2, 4, 6]
