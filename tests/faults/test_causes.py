"""`JobFailed` gives the user's exception and record, and mapfold owns up to its own faults."""

import json
import subprocess
import sys
import threading
import traceback
import weakref

import pytest
from faults.props import entries, log_of, segfault

import mapfold as mf
from mapfold.protocol import Launch


def failure_of(job, **settings):
    with pytest.raises(mf.JobFailed) as caught:
        job.collect(**settings)
    return caught.value


def parse(line):
    digits = line.replace("7", "seven")
    return int(digits)


def test_the_failure_has_the_exception_and_the_record(twenty, tmp_path, settings):
    failure = failure_of(twenty.map(parse), split_size="1MB", **settings)
    assert (failure.path, failure.position, failure.record) == (str(tmp_path / "in.txt"), 12, "7")
    assert type(failure.__cause__) is ValueError
    assert str(failure.__cause__) == "invalid literal for int() with base 10: 'seven'"


def test_in_process_the_cause_is_the_very_exception_and_a_debugger_opens_at_its_frame(twenty):
    failure = failure_of(twenty.map(parse), workers=0)
    for error in failure, failure.__cause__:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        assert (frame.f_code.co_name, frame.f_locals) == ("parse", {"line": "7", "digits": "seven"})


@pytest.mark.parametrize("workers", [0, 1])
def test_a_failed_attempt_is_let_go_before_the_next_one_starts(workers):
    def mapper(_):
        earlier = vars(threading).pop("_earlier_attempt", None)  # a library's module outlasts an attempt
        if mf.context().attempt:
            return earlier() is None
        held = threading.Event()
        threading._earlier_attempt = weakref.ref(held)
        raise ValueError

    assert mf.items([0]).map(mapper).collect(workers=workers) == [True]


def test_pytest_pdb_stops_in_the_users_function(tmp_path):
    (tmp_path / "test_job.py").write_text(
        "import mapfold as mf\n"
        "def mapper(n):\n    secret = n * 111\n    yield 1 / (n - 2)\n"
        "def test(): mf.items([1, 2]).flat_map(mapper).collect(workers=0)\n"
    )
    run = [sys.executable, "-m", "pytest", "--pdb", "--tb=no"]
    done = subprocess.run(run, cwd=tmp_path, input="p 'found', secret\nq\n", capture_output=True, text=True)
    assert "('found', 222)" in done.stdout


class Rejected(Exception):
    def __init__(self, order, *, why="too large"):
        super().__init__(f"order {order}: {why}")
        self.order = order


class Locked(Exception):
    def __init__(self, order, why):
        super().__init__(why)
        self.order, self.lock = order, threading.Lock()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Rejected(5),
        lambda: Locked(5, "busy"),
        lambda: KeyError("five"),
        lambda: FileNotFoundError(2, "No such file", "five"),
        lambda: json.JSONDecodeError("no value", "[5,", 3),
        lambda: StopIteration(5),
        lambda: SystemExit(5),
    ],
)
def test_a_worker_sends_an_exception_of_the_same_class_and_message(make, settings):
    def mapper(_):
        raise make()
        yield

    cause, expected = failure_of(mf.items([0]).flat_map(mapper), **settings).__cause__, make()
    assert (type(cause).__name__, str(cause)) == (type(expected).__name__, str(expected))
    assert getattr(cause, "order", None) == getattr(expected, "order", None)
    assert settings.get("workers") == 0 or type(cause) is type(expected)


def test_an_exception_with_arguments_that_cannot_be_copied_keeps_its_class(settings):
    def mapper(_):
        raise ValueError("held", threading.Lock())

    cause = failure_of(mf.items([0]).map(mapper), attempts=1, **settings).__cause__
    assert type(cause) is ValueError
    assert str(cause).startswith("('held', <unlocked")


def test_a_record_comes_whole_and_the_log_gets_neither_it_nor_the_exception(settings, out):
    record = {"text": "x" * 500 + "private" + "x" * 500, "tags": list(range(50))}

    def mapper(row):
        error = ValueError("no")
        error.row = row
        raise error

    with pytest.raises(mf.JobFailed) as caught:
        mf.items([record]).map(mapper).write(out, **settings)
    assert caught.value.record == caught.value.__cause__.row == record
    assert "private" not in log_of(out).read_text()


def test_a_record_whose_output_is_refused_later_comes_whole(settings):
    records = [f"{n:0300}" for n in range(2000)]
    job = mf.items(records).map(lambda text: ([] if int(text) == 3 else 0, 1)).aggregate(sum)
    assert failure_of(job, split_size="1GB", **settings).record == records[3]


def test_after_a_shuffle_the_record_is_the_key(settings):
    job = mf.items([(("a", 0), 1)]).reduce(lambda key, values: [1 / key[1]])
    failure = failure_of(job, **settings)
    assert (failure.path, failure.position, failure.record) == (None, None, ("a", 0))


def test_a_record_that_is_not_known_is_not_guessed(twenty, settings):
    failure = failure_of(twenty.batch(5).map(lambda batch: 1 / 0), **settings)
    assert (failure.position, failure.record, type(failure.__cause__)) == (None, None, ZeroDivisionError)


def test_a_record_that_does_not_parse_is_given_as_text(tmp_path, settings):
    (tmp_path / "in.jsonl").write_text("1\n[1, 2,]\n")
    failure = failure_of(mf.jsonl(tmp_path / "in.jsonl"), **settings)
    assert (failure.position, failure.record) == (2, "[1, 2,]")


@pytest.mark.parametrize(
    ("record", "given"), [("a...", "a..."), ({"a": 1}, {"a": 1}), ("a" * 999, None), (list(range(99)), None)]
)
def test_a_crash_gives_a_short_record_and_never_part_of_a_long_one(record, given):
    failure = failure_of(mf.items([record]).map(lambda _: segfault()), workers=1, attempts=2)
    assert (failure.record, failure.__cause__) == (given, None)


BROKEN = """
import importlib, mapfold as mf
def mapper(n):
    setattr(importlib.import_module("mapfold.{}"), "{}", None)  # as a slip in its code might leave it
    return n % 2, frozenset([n])
job = mf.items(range(9)).map(mapper){}
job.write("out", workers={}, skip_bad_records=99)
"""


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "fault",
    [
        ("shuffle.spill", "Grouping", ".aggregate(len)"),
        ("tasks.attempt", "Output", ""),
        ("shuffle.snapshots", "is_plain_tuple", ""),
    ],
    ids=["in the sort", "at the end", "between records"],
)
def test_a_fault_in_mapfold_is_not_retried_skipped_or_put_down_to_the_user(fault, workers, tmp_path, out):
    (tmp_path / "job.py").write_text(BROKEN.format(*fault, workers))
    said = subprocess.run([sys.executable, "job.py"], cwd=tmp_path, capture_output=True, text=True).stderr
    report = said.partition("JobFailed: ")[2]
    assert report.startswith("map #0 failed\n"), said
    assert "This is a fault in mapfold" in report
    assert "in run_attempt\n" in report
    assert "\nTypeError: " in report
    assert len(entries(out, Launch)) == 1


def test_a_fault_in_the_driver_says_that_it_is_mapfolds(monkeypatch):
    monkeypatch.setattr("mapfold.driver.loop.TaskSpec", None)
    with pytest.raises(TypeError) as caught:
        mf.items([1]).collect(workers=0)
    assert caught.value.__notes__[0].startswith("This is a fault in mapfold")


class Unpicklable:
    def __reduce__(self):
        raise KeyError("mine")


PAIRS = [("a", "x")] * 3000
USERS_FAULTS = {
    "a built-in mapper": lambda: mf.items(["x"]).map(int),
    "a library's mapper": lambda: mf.items(["x"]).map(json.loads),
    "a built-in for partitions": lambda: mf.items([1, "x"] * 9).map_partitions(sorted),
    "a built-in partitioner": lambda: mf.items(PAIRS).aggregate(len, partitioner=divmod, reducers=2),
    "a built-in sort_values": lambda: mf.items(PAIRS).reduce(lambda key, values: [], sort_values=int),
    "a built-in in a fold": lambda: mf.items(PAIRS).aggregate(mf.Fold(int, max, max)),
    "values that do not add": lambda: mf.items(PAIRS).aggregate(sum),
    "values that do not compare": lambda: mf.items([("a", 1), ("a", "x")] * 9).aggregate(max),
    "an index past the values": lambda: mf.items(PAIRS).reduce(lambda key, values: [values[9999]]),
    "an index that is text": lambda: mf.items(PAIRS).reduce(lambda key, values: [values["a"]]),
    "a value that is not there": lambda: mf.items(PAIRS).reduce(lambda key, values: [values.index(0)]),
    "a method that pickle calls": lambda: mf.items([1]).map(lambda _: Unpicklable()),
    "a counter's name": lambda: mf.items([1]).map(lambda _: mf.increment([])),
}


@pytest.mark.parametrize("fault", USERS_FAULTS)
def test_the_users_fault_is_not_put_down_to_mapfold(fault):
    failure = failure_of(USERS_FAULTS[fault](), workers=0, memory="16KB")
    assert "fault in mapfold" not in str(failure)
