"""Failures name their cause and their record, and leave no output."""

import contextlib
import os

import pytest

import mapfold as mf


@pytest.fixture
def lines(tmp_path):
    (tmp_path / "in.txt").write_text("".join(f"{n}\n" for n in range(1, 51)))
    return mf.text(tmp_path / "in.txt")


@pytest.fixture
def report(settings, tmp_path):
    def run(dataset, **more):
        with pytest.raises(mf.JobFailed) as failure:
            dataset.write(tmp_path / "out", **settings | more)
        assert not os.path.exists(tmp_path / "out")
        assert os.path.dirname(mf.__file__) not in str(failure.value)
        return str(failure.value)

    return run


def exhausted(record):
    if int(record) == 20:
        next(iter(()))
    return record


def exhausted_generator(record):
    yield exhausted(record), 1


def exhausted_reducer(key, values):
    yield exhausted(key), 1


def same(key, values):
    return [(key, value) for value in values]


STOPS = {
    "map": lambda lines: lines.map(exhausted),
    "filter": lambda lines: lines.filter(exhausted),
    "flat_map": lambda lines: lines.flat_map(exhausted_generator).aggregate(sum),
    "a returned map": lambda lines: lines.flat_map(lambda line: map(exhausted, [line])),
    "before a batch": lambda lines: lines.map(exhausted).batch(3),
    "sort key": lambda lines: lines.sort(exhausted),
    "reducer": lambda lines: lines.map(lambda line: (line, 1)).reduce(exhausted_reducer),
    "combiner": lambda lines: lines.flat_map(lambda line: [(line, 1)] * 9).reduce(
        same, combiner=exhausted_reducer
    ),
    "partitioner": lambda lines: lines.map(lambda line: (line, 1)).reduce(
        same, partitioner=lambda key, _: 0 * int(exhausted(key))
    ),
    "sort_values": lambda lines: lines.map(lambda line: (line, line)).reduce(same, sort_values=exhausted),
    "fold": lambda lines: lines.map(lambda line: (line, line)).aggregate(
        mf.Fold(str, lambda _, line: exhausted(line), max)
    ),
    "finish": lambda lines: lines.map(lambda line: (line, line)).aggregate(mf.Fold(str, max, max, exhausted)),
}


@pytest.mark.parametrize("where", STOPS)
def test_stop_iteration_fails_the_job_at_the_users_line(report, lines, where):
    text = report(STOPS[where](lines))
    assert "in exhausted\n" in text
    assert "\nStopIteration" in text
    assert "key: '20'" in text or ("in.txt, line 20" in text and "record: '20'" in text)


def test_catching_an_earlier_steps_exception_does_not_shorten_the_data(report, lines):
    def forgiving(records):
        with contextlib.suppress(Exception):
            yield from records

    assert "ZeroDivisionError" in report(
        lines.map(lambda line: 1 / (int(line) - 30)).map_partitions(forgiving)
    )


def bad_at_30(bad):
    def mapper(line):
        yield line, 1
        yield bad if line == "30" else (line, 2)

    return mapper


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("ab", "(key, value) tuples"),
        (["a", 1], "got the list"),
        ((1, 2, 3), "a tuple of 3"),
        (([1], 2), "use tuple(key)"),
    ],
)
def test_a_wrong_pair_is_pinned_on_its_record(report, lines, bad, message):
    text = report(lines.flat_map(bad_at_30(bad)).reduce(same))
    assert message in text
    assert "line 30" in text


@pytest.mark.parametrize("bad", [("a\nb", 1), ("a\tb", 1), ("a\r", [1])])
def test_text_that_would_not_read_back_is_refused(report, lines, bad):
    text = report(lines.flat_map(bad_at_30(bad)))
    assert 'format="jsonl"' in text
    assert "line 30" in text


@pytest.mark.parametrize("result", [("a", 1), "ab", b"ab", {"a": 1}, 5])
def test_returning_one_record_says_to_yield(report, lines, result):
    assert "use `yield`" in report(lines.flat_map(lambda line: result))


def test_a_generator_from_map_names_flat_map(report, lines):
    assert "flat_map" in report(lines.map(lambda line: (digit for digit in line)))


def test_a_value_that_cannot_be_pickled_is_named(report, lines):
    assert "cannot pickle 'generator'" in report(lines.map(lambda line: (line, (n for n in ()))).reduce(same))


def test_a_combiner_must_keep_its_key(report, lines):
    job = lines.map(lambda line: ("k", 1)).reduce(same, combiner=lambda key, values: [("other", 1)])
    assert "it got 'k' and yielded 'other'" in report(job)


def test_in_process_a_wrong_combiner_shows_on_one_record():
    job = mf.items([("k", 5)]).reduce(same, combiner=lambda key, values: [(key, len(values))])
    assert job.collect(workers=0) == [("k", 1)]


@pytest.mark.parametrize("number", [-1, 2, 0.0, None])
def test_a_partition_must_exist(report, lines, number):
    job = lines.map(lambda line: (line, 1)).reduce(same, reducers=2, partitioner=lambda key, reducers: number)
    assert f"the partitioner returned {number}" in report(job)


def test_summing_text_names_the_key(report):
    text = report(mf.items([("a", 1), ("b", "2")]).aggregate(sum))
    assert "key: 'b'" in text
    assert "TypeError" in text


@pytest.mark.parametrize(("name", "n"), [("map_input_records", 1), ("share", 0.5), (5, 1)])
def test_a_wrong_increment_is_refused(report, lines, name, n):
    assert repr(name) in report(lines.map(lambda line: mf.increment(name, n)))


def flaky(line):
    mf.increment("seen")
    yield "k", int(line)
    if int(line) % 10 == 0:
        raise ValueError(line)


@pytest.mark.parametrize("batched", [False, True])
def test_skipping_drops_what_a_bad_record_yielded_and_counted(settings, lines, report, batched):
    pairs = lines.flat_map(flaky)
    job = (pairs.batch(7).flat_map(iter) if batched else pairs).aggregate(sum)
    result = job.materialize(skip_bad_records=5, **settings)
    assert result.collect(**settings) == [("k", sum(n for n in range(51) if n % 10))]
    assert [
        result.counters[name]
        for name in ("skipped_records", "seen", "map_input_records", "map_output_records")
    ] == [5, 45, 45, 45]
    assert "line 50" in report(job, skip_bad_records=4)


def test_a_failing_batch_costs_no_good_record(report, lines):
    job = lines.batch(50).map(lambda batch: [1 / (int(line) - 48) for line in batch])
    assert "ZeroDivisionError" in report(job, skip_bad_records=10)


class Broken(mf.Source):
    def splits(self, split_size):
        return [0]

    def read(self, split):
        yield 1
        raise ValueError("the rest is unreadable")


def test_a_source_that_raises_is_not_skipped_past(report):
    assert "the rest is unreadable" in report(mf.read(Broken()), skip_bad_records=10)


def test_a_filter_that_yields_does_not_keep_everything(report, lines):
    assert "flat_map" in report(lines.filter(lambda line: exhausted_generator(line)))


class Unloadable:
    def __init__(self, line):
        self.line = line

    def __setstate__(self, state):
        exhausted(state["line"])


@pytest.mark.parametrize("memory", ["16KB", "1GB"])
def test_stop_iteration_while_unpickling_does_not_shorten_a_group(report, lines, memory):
    job = lines.map(lambda line: (0, Unloadable(line))).reduce(lambda key, values: [len(list(values))])
    assert "StopIteration" in report(job, memory=memory)


def test_a_record_can_be_skipped_late_in_a_long_chain(settings):
    job = mf.items([1, 0, 1])
    for _ in range(30):
        job = job.map(abs)
    assert job.map(lambda n: 1 // n).collect(skip_bad_records=1, **settings) == [1, 1]


class Yielding(mf.Sink):
    def write(self, records, file):
        yield from records


def test_a_sink_that_leaves_records_unread_fails_the_job(report, lines):
    assert "must read all its records" in report(lines, format=Yielding())


def test_a_value_that_does_not_load_is_a_mapfold_error(settings):
    with pytest.raises(mf.MapfoldError, match="cannot be unpickled"):
        mf.items(["20"]).map(Unloadable).collect(**settings)
