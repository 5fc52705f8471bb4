"""What the functions are given, and what they may give back."""

import datetime as dt
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import model
import numpy as np
import pytest

import mapfold as mf


def listed(key, values):
    yield key, list(values)


def test_equal_keys_are_shown_as_first_emitted(settings):
    keys = [1, 1.0, True, 0.0, -0.0, 2**53 + 1, float(2**53), (1.0, "a"), (True, "a")]
    for reducers in (1, 7):
        found = (
            mf.items((key, 1) for key in keys)
            .aggregate(sum, reducers=reducers)
            .collect(split_size=1, **settings)
        )
        assert sorted(map(repr, found)) == sorted(
            map(repr, [(1, 3), (0.0, 2), (2**53 + 1, 1), (2.0**53, 1), ((1.0, "a"), 2)])
        )


def test_each_key_has_its_own_part_on_every_run(settings, tmp_path):
    pairs = [(key, 1) for key in ("fig", None, ("fig", None), 4, b"4")] * 300
    mf.items(pairs).aggregate(sum, reducers=5).write(tmp_path / "out", split_size=4000, **settings)
    # Users may have stored outputs by part, so the hash must not change between releases.
    assert model.parts(tmp_path / "out") == [
        ["fig\t\t300"],
        ["4\t300"],
        ["fig\t300"],
        ["\t300", "4\t300"],
        [],
    ]


def test_values_are_as_they_were_at_the_yield(settings, tmp_path):
    def growing(_):
        items = []
        for item in range(3):
            items.append(item)
            yield "k", ("nested", items)

    grown = [("nested", [0]), ("nested", [0, 1]), ("nested", [0, 1, 2])]
    pairs = mf.items([0]).flat_map(growing)
    assert pairs.reduce(listed).collect(**settings) == [("k", grown)]
    assert pairs.collect(**settings) == [("k", value) for value in grown]
    assert pairs.batch(3).collect(**settings) == [[("k", value) for value in grown]]
    pairs.map(lambda pair: pair[1]).write(tmp_path / "out", **settings)
    assert [line.replace(" ", "") for line in model.parts(tmp_path / "out")[0]] == [
        "nested\t[0]",
        "nested\t[0,1]",
        "nested\t[0,1,2]",
    ]


def test_a_combiner_that_changes_its_first_value_affects_one_key(settings):
    def shared(_):
        one = [1]
        yield from [("a", one), ("b", one)] * 4

    def extend(key, lists):
        first = lists[0]
        for more in lists[1:]:
            first.extend(more)
        yield key, first

    assert mf.items([0]).flat_map(shared).reduce(extend, combiner=extend).collect(**settings) == [
        ("a", [1] * 4),
        ("b", [1] * 4),
    ]


@dataclass
class Visit:
    page: str


def test_types_survive_two_steps(settings):
    value = [(1, 2), {3}, b"x", {1: 2}, 10**30, Visit("/"), bytearray(b"y")]
    twice = (
        mf.items([(1, value), (2, bytearray(b"z"))])
        .reduce(lambda key, values: [(0, values[0])])
        .reduce(listed)
    )
    assert repr(twice.collect(**settings)) == repr([(0, [value, bytearray(b"z")])])


@pytest.mark.parametrize("memory", ["64KB", "1GB"])
def test_values_can_be_measured_indexed_and_read_again(settings, tmp_path, memory):
    def inspect(key, values):
        with pytest.raises(TypeError):
            values[0] = 1
        yield key, len(values), values[0], values[-1], values[1:3], sum(values), sum(values), values

    pairs = mf.items([(n % 2, n) for n in range(3000)])
    evens, odds = tuple(range(0, 3000, 2)), tuple(range(1, 3000, 2))
    assert pairs.reduce(inspect).collect(memory=memory, **settings) == [
        (0, 1500, 0, 2998, (2, 4), sum(evens), sum(evens), evens),
        (1, 1500, 1, 2999, (3, 5), sum(odds), sum(odds), odds),
    ]
    pairs.reduce(lambda key, values: [{"all": values}]).write(tmp_path / "out", memory=memory, **settings)
    assert [line.count(",") for line in model.parts(tmp_path / "out")[0]] == [1499, 1499]


def test_functions_may_return_lists_iterators_or_nothing(settings):
    def mapper(n):
        return [None, [n, n], iter([n]), range(n, n + 1)][n]

    assert mf.items(range(4)).flat_map(mapper).collect(**settings) == [1, 1, 2, 3]


def test_long_chains_keep_their_order(settings):
    dataset = mf.items(range(20))
    for _ in range(40):
        dataset = dataset.flat_map(lambda n: [n + 1]).map(lambda n: n + 1).filter(lambda n: n != 41)
    assert dataset.collect(**settings) == [n + 80 for n in range(20) if n % 2 == 0]


def test_batch_and_map_partitions_see_one_task(settings, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("1\n2\n3\n")

    def total(batches):
        sizes = [len(batch) for batch in batches]
        yield mf.context().task, sizes

    found = mf.text(tmp_path, split=False).batch(2).map_partitions(total).collect(**settings)
    assert found == [(0, [2, 1]), (1, [2, 1])]


@pytest.mark.parametrize("split_size", [1, 7, "1MB"])
def test_context_has_the_path_and_offset_until_a_reduce(settings, tmp_path, split_size):
    path = tmp_path / "in.txt"
    path.write_bytes("é\r\n\nlast".encode())
    where = mf.text(path).map(str.upper)
    both = mf.union(where, where).map(lambda line: (line, mf.context()[2:]))
    assert (
        both.collect(split_size=split_size, **settings)
        == [("É", (str(path), 0)), ("", (str(path), 4)), ("LAST", (str(path), 5))] * 2
    )
    assert set(both.reduce(lambda key, values: [mf.context()[2:]]).collect(**settings)) == {(None, None)}


@pytest.fixture
def three_files(tmp_path):
    """Each line is its own file's path."""
    for name in "abc":
        (tmp_path / name).write_text(f"{tmp_path / name}\n" * 3)
    return mf.text(tmp_path)


def located(line):
    return line, *mf.context()[2:]


def in_threads(lines):
    with ThreadPoolExecutor(2) as pool:
        yield from pool.map(located, lines)


@pytest.mark.parametrize(
    "step",
    [
        lambda lines: lines.batch(4).flat_map(list).map(located),
        lambda lines: lines.batch(2).batch(2).flat_map(lambda pairs: map(located, sum(pairs, []))),  # noqa: RUF017
        lambda lines: lines.map_partitions(sorted).map(located),
        lambda lines: lines.map_partitions(lambda records: map(located, list(records))),
        lambda lines: lines.map_partitions(in_threads),
    ],
)
def test_context_names_no_other_record_after_a_step_that_reads_ahead(settings, three_files, step):
    found = step(three_files).collect(split_size="1MB", **settings)
    assert len(found) == 9
    assert all(path in (line, None) and position is None for line, path, position in found)
    alone = step(three_files).collect(split_size=len(found[0][0]) * 3 + 3, **settings)
    assert [path for _, path, _ in alone] == [line for line, _, _ in alone]


def test_context_is_exact_before_a_batch_and_while_map_partitions_reads(settings, three_files):
    def twice(lines):
        for line in lines:
            yield located(line)
            yield located(line)

    expected = three_files.map(located).collect(**settings)
    assert [line == path for line, path, _ in expected] == [True] * 9
    assert three_files.map(located).batch(4).flat_map(list).collect(split_size="1MB", **settings) == expected
    assert three_files.map_partitions(twice).collect(split_size="1MB", **settings)[1::2] == expected


def test_context_is_empty_outside_a_job():
    assert mf.context()._asdict() == {"task": 0, "attempt": 0, "path": None, "position": None}


def test_a_dataset_used_twice_is_computed_once(settings, tmp_path):
    def counted(n):
        mf.increment("calls")
        return n % 3, n

    pairs = mf.items(range(9)).map(counted)
    sums = pairs.aggregate(sum)
    result = mf.union(sums, pairs.aggregate(len), sums).write(tmp_path / "out", **settings)
    assert result.counters["calls"] == 9
    assert model.parts(tmp_path / "out") == [
        ["0\t9", "1\t12", "2\t15"],
        ["0\t3", "1\t3", "2\t3"],
        ["0\t9", "1\t12", "2\t15"],
    ]


def test_each_step_has_its_own_counters(settings, tmp_path):
    def first(key, values):
        mf.increment("first")
        yield key, len(values)
        mf.increment("first")

    def second(pair):
        mf.increment("second", 10)
        yield "all", pair[1]
        yield "groups", 1

    result = (
        mf.items((n % 4, n) for n in range(10))
        .reduce(first)
        .flat_map(second)
        .aggregate(sum)
        .map(str)
        .write(tmp_path / "out", **settings)
    )
    names = (
        "map_input_records",
        "map_output_records",
        "reduce_input_groups",
        "reduce_output_records",
        "first",
        "second",
    )
    assert [[step.counters[name] for name in names] for step in result.steps] == [
        [10, 10, 4, 4, 8, 0],
        [4, 8, 2, 2, 0, 40],
    ]
    assert result.counters["map_input_records"] == 14
    assert result.counters["never set"] == 0


def test_a_partitioner_chooses_the_part(settings, tmp_path):
    job = mf.items((n % 6, 1) for n in range(12)).aggregate(
        sum, reducers=3, partitioner=lambda key, reducers: key // 2 % reducers
    )
    job.write(tmp_path / "out", **settings)
    assert model.parts(tmp_path / "out") == [["0\t2", "1\t2"], ["2\t2", "3\t2"], ["4\t2", "5\t2"]]


def test_nothing_in_gives_a_valid_empty_output(settings, tmp_path):
    (tmp_path / "empty").touch()
    mf.text(tmp_path / "empty").flat_map(lambda line: None).aggregate(sum, reducers=2).sort(reducers=3).write(
        tmp_path / "out", **settings
    )
    assert sorted(os.listdir(tmp_path / "out")) == [
        "_SUCCESS",
        "part-r-00000",
        "part-r-00001",
        "part-r-00002",
    ]
    assert model.parts(tmp_path / "out") == [[], [], []]


def test_take_stops_an_endless_mapper(settings):
    assert mf.items([5, 50]).flat_map(itertools.count).take(40, **settings) == list(range(5, 45))
    assert mf.items(range(5)).take(9, **settings) == [0, 1, 2, 3, 4]


def test_materialized_records_last_as_long_as_a_dataset_uses_them(settings, tmp_path):
    kept = mf.items(range(6)).map(lambda n: (n % 2, Visit(str(n)))).materialize(scratch=tmp_path, **settings)
    assert kept.counters["map_output_records"] == 6
    pages = kept.reduce(lambda key, visits: [(key, "".join(visit.page for visit in visits))])
    del kept
    assert pages.collect(**settings) == pages.collect(**settings) == [(0, "024"), (1, "135")]
    assert list(tmp_path.glob("*/*"))
    del pages
    assert not list(tmp_path.glob("*/*"))


def test_scratch_is_private_and_gone_after_success(settings, tmp_path):
    records = mf.items([(1, 1)]).aggregate(sum).stream(scratch=tmp_path, **settings)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("*")} == {0o700}
    assert list(records) == [(1, 1)]
    assert not list(tmp_path.glob("*/*"))


class Squares(mf.Source):
    def splits(self, split_size):
        return [range(3), range(3, 5)]

    def read(self, split):
        reused = {}
        for n in split:
            reused["square"] = n * n
            yield reused


class Reprs(mf.Sink):
    suffix = ".repr"

    def write(self, records, file):
        file.write(repr(list(records)).encode())


def test_a_users_own_source_and_sink(settings, tmp_path):
    result = mf.read(Squares()).write(tmp_path / "out", format=Reprs(), **settings)
    assert (tmp_path / "out/part-m-00001.repr").read_text() == "[{'square': 9}, {'square': 16}]"
    assert result.counters["map_input_records"] == result.counters["map_output_records"] == 5


def test_c_functions_that_import_can_be_steps(settings):
    assert mf.items([dt.date(2020, 1, 1)]).map("{:%Y}".format).collect(**settings) == ["2020"]


class Vector(NamedTuple):
    x: int
    y: int

    def __add__(self, other):
        return Vector(self.x + other[0], self.y + other[1])

    def __radd__(self, other):
        return self + other if other else self


def test_named_tuples_keep_their_own_arithmetic(settings):
    vectors = mf.items([0]).flat_map(lambda _: [Vector(3, 4), Vector(1, 2), Vector(5, 6)])
    assert vectors.sort().collect(**settings) == [(1, 2), (3, 4), (5, 6)]
    assert vectors.map(lambda vector: ("k", vector)).aggregate(sum).collect(**settings) == [("k", (9, 12))]


def test_a_key_may_have_more_digits_than_python_prints(settings):
    assert mf.items([(10**5000, 1.0)] * 2).aggregate(sum).collect(**settings) == [(10**5000, 2.0)]


def test_numpy_counts_do_not_wrap(settings):
    job = mf.items(range(30)).flat_map(lambda _: mf.increment("n", np.int32(10**9)))
    assert job.materialize(**settings).counters["n"] == 30 * 10**9


@pytest.mark.parametrize("memory", ["64KB", "1GB"])
def test_values_can_be_the_next_key(settings, memory):
    job = mf.items((0, n) for n in range(500)).reduce(lambda key, values: [(values, key)]).reduce(listed)
    assert job.collect(memory=memory, **settings) == [(tuple(range(500)), [0])]


def test_parts_of_a_value_still_refer_to_each_other(settings):
    def mapper(n):
        inner = [n]
        yield 0, (inner, "fixed", [inner] if n else None)

    def reducer(key, values):
        yield [(a, b, c and c[0] is a) for a, b, c in values]

    found = mf.items(range(2)).flat_map(mapper).reduce(reducer).collect(split_size="1MB", **settings)
    assert found == [[([0], "fixed", None), ([1], "fixed", True)]]


def test_a_partitioner_may_hash_none_and_nan(settings):
    job = mf.items(range(16)).flat_map(lambda _: [(None, 1), ((float("nan"), None), 1)])
    job = job.aggregate(sum, reducers=13, partitioner=lambda key, reducers: hash(key) % reducers)
    assert [count for _, count in job.collect(split_size=1, **settings)] == [16, 16]


def test_a_loop_that_splits_and_rejoins_keeps_its_tasks_few(settings):
    numbers = mf.items([0, 1, 2])
    for _ in range(7):
        numbers = mf.union(numbers.filter(lambda n: n % 2), numbers.filter(lambda n: not n % 2))
        numbers = numbers.materialize(**settings)
    found = numbers.map_partitions(lambda records: [list(records)]).collect(**settings)
    assert [n for records in found for n in records] == [1, 0, 2]
    assert len(found) <= 64


def test_take_does_not_fail_on_records_that_it_does_not_need(settings):
    def slow_then_broken(n):
        time.sleep(0.02)
        return n if n < 25 else 1 / 0

    job = mf.items(range(100)).map(slow_then_broken)
    assert job.take(20, split_size=400, **settings) == list(range(20))
    with pytest.raises(mf.JobFailed, match="ZeroDivisionError"):
        job.take(26, split_size=400, **settings)
