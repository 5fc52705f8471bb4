"""Workers that die or hang, code that is only slow, and records that are skipped."""

import json
import os
import signal
import time
from itertools import islice

import pytest
from faults.props import entries, exit_0, first_time, lines, loop_forever, segfault, sigkill, stick_in_c

import mapfold as mf
from mapfold.protocol import Accept, Kill, Launch, WorkerLost

DEATHS = {sigkill: "was killed by SIGKILL", segfault: "was killed by SIGSEGV", exit_0: "exited with status 0"}
HANGS = [loop_forever, stick_in_c]
TIMEOUT = 0.4
BUT_7 = [str(n) for n in range(1, 21) if n != 7]


def refuse():
    raise ValueError("not this one")


def failing(fault, bad=("7",), marker=None):
    def mapper(line):
        mf.increment("seen")
        yield line
        if line in bad and (marker is None or first_time(marker)):
            fault()

    return mapper


def report_of(dataset, out, **settings):
    with pytest.raises(mf.JobFailed) as failure:
        dataset.write(out, **{"workers": 1} | settings)
    assert not out.exists()
    assert "mapfold/" not in str(failure.value)
    return str(failure.value)


def skips(out):
    return [skipped for accept in entries(out, Accept) for skipped in accept.output.skipped]


@pytest.mark.parametrize("fault", [*DEATHS, *HANGS, refuse])
def test_a_passing_fault_costs_one_retry_and_no_record(fault, twenty, out, tmp_path):
    job = twenty.flat_map(failing(fault, marker=tmp_path / "once"))
    result = job.write(out, workers=1, timeout=TIMEOUT if fault in HANGS else 60)
    assert lines(out) == [str(n) for n in range(1, 21)]
    assert (result.counters["seen"], result.counters["map_input_records"]) == (20, 20)
    assert len(entries(out, Launch)) == 2


@pytest.mark.parametrize("fault", DEATHS)
def test_a_record_that_always_kills_is_named(fault, twenty, out):
    report = report_of(twenty.flat_map(failing(fault)), out, attempts=2)
    assert "map #0 failed 2 times" in report
    assert "in.txt, line 7" in report
    assert "record: '7'" in report
    assert DEATHS[fault] in report
    assert ("in segfault\n    ctypes.string_at(0)" in report) == (fault is segfault)
    assert ("`memory`" in report) == (fault is sigkill)


@pytest.mark.parametrize("fault", HANGS)
def test_a_record_that_always_hangs_is_named(fault, twenty, out):
    report = report_of(twenty.flat_map(failing(fault)), out, attempts=2, timeout=TIMEOUT)
    assert "in.txt, line 7" in report
    assert f"in {fault.__name__}\n" in report
    assert f"timeout={TIMEOUT}" in report


def test_with_one_attempt_a_crash_still_names_the_file(twenty, out):
    report = report_of(twenty.flat_map(failing(segfault)), out, attempts=1)
    assert "near: " in report
    assert "in.txt" in report


def test_the_same_exception_twice_fails_at_once(twenty, out, tmp_path):
    def counted():
        with open(tmp_path / "tries", "a") as tries:
            tries.write("x")
        refuse()

    assert "failed twice at the same record" in report_of(twenty.flat_map(failing(counted)), out, attempts=9)
    assert (tmp_path / "tries").read_text() == "xx"


def crash_at_7(key, values):
    if key == "7":
        segfault()
    yield key, 1


@pytest.mark.parametrize(
    "step",
    [
        lambda pairs: pairs.reduce(crash_at_7),
        lambda pairs: pairs.reduce(lambda key, values: [], combiner=crash_at_7),
        lambda pairs: pairs.reduce(
            lambda key, values: [], partitioner=lambda key, _: next(crash_at_7(key, ()))[1] - 1
        ),
    ],
    ids=["reducer", "combiner", "partitioner"],
)
def test_a_crash_at_a_key_names_it_and_skips_no_record(step, twenty, out):
    job = step(twenty.flat_map(lambda line: [(line, 1)] * 9))
    report = report_of(job, out, attempts=1, skip_bad_records=5)
    assert "key: '7'" in report
    assert "in crash_at_7" in report


@pytest.mark.parametrize("fault", [*DEATHS, *HANGS, refuse])
def test_a_bad_record_is_skipped_with_what_it_yielded_and_counted(fault, twenty, out, tmp_path):
    job = twenty.flat_map(failing(fault))
    counters = job.write(
        out, workers=1, skip_bad_records=1, timeout=TIMEOUT if fault in HANGS else 60
    ).counters
    assert lines(out) == BUT_7
    assert [counters[name] for name in ("seen", "map_input_records", "map_output_records")] == [19] * 3
    assert counters["skipped_records"] == 1
    [skipped] = skips(out)
    assert (skipped.place.path, skipped.place.position) == (str(tmp_path / "in.txt"), 12)
    assert DEATHS.get(fault, "not this one" if fault is refuse else "timeout") in skipped.error


@pytest.mark.parametrize(
    "rest",
    [
        lambda records: records.sort(int),
        lambda records: records.batch(4).flat_map(iter),
        lambda records: mf.union(records, records.filter(lambda line: False)),
    ],
    ids=["shuffle", "batch", "used twice"],
)
def test_several_crashing_records_before_other_steps(rest, twenty, out):
    job = rest(twenty.flat_map(failing(sigkill, bad=("7", "20"))))
    assert job.write(out, workers=1, skip_bad_records=2).counters["skipped_records"] == 2
    assert lines(out) == BUT_7[:-1]


def test_a_worker_killed_once_costs_no_record_even_when_skipping(twenty, out, tmp_path):
    job = twenty.flat_map(failing(sigkill, marker=tmp_path / "once"))
    assert job.write(out, workers=1, skip_bad_records=5).counters["skipped_records"] == 0
    assert len(lines(out)) == 20


@pytest.mark.parametrize("workers", [1, 2])
def test_each_kind_of_bad_record_draws_on_one_limit(workers, tmp_path, out):
    rows = [json.dumps(n) for n in range(30)]
    rows[3], rows[12], rows[25] = "{broken", '"raise"', '"crash"'
    (path := tmp_path / "in.jsonl").write_text("".join(f"{row:9}\n" for row in rows))
    job = mf.jsonl(path).map(lambda row: sigkill() if row == "crash" else row + 0)
    settings = {"workers": workers, "split_size": 100, "attempts": 2}
    report = report_of(job, out, skip_bad_records=2, **settings)
    assert "in.jsonl, line " in report
    assert "skip_bad_records=2" in report
    counters = job.write(out, skip_bad_records=3, **settings).counters
    assert lines(out) == [str(n) for n in range(30) if n not in (3, 12, 25)]
    assert (counters["map_input_records"], counters["skipped_records"]) == (27, 3)
    assert sorted(skipped.place.position for skipped in skips(out)) == [30, 120, 250]


PAUSE, PAUSES = TIMEOUT / 8, 16


def slow_filter(record):
    time.sleep(PAUSE)


def slow_yielder(record):
    for _ in range(PAUSES):
        yield time.sleep(PAUSE)


def slow_counter(record):
    for _ in range(PAUSES):
        mf.increment("steps")
        time.sleep(PAUSE)


def slow_reader(key, values):
    for _ in values:
        time.sleep(PAUSE)


def slow_combiner(key, values):
    yield key, time.sleep(PAUSE)


def slow_partition(records):
    for _ in records:
        time.sleep(PAUSE)


class SlowSource(mf.Source):
    def splits(self, split_size):
        return [None]

    def read(self, split):
        return slow_yielder(split)


class SlowSink(mf.Sink):
    def write(self, records, file):
        slow_partition(records)


def pairs(keys, values):
    return mf.items([0]).flat_map(lambda _: [(key, 1) for key in range(keys) for _ in range(values)])


SLOW = {
    "records": lambda: mf.items(range(PAUSES)).filter(slow_filter),
    "yields": lambda: mf.items([0]).flat_map(slow_yielder),
    "yields that are dropped": lambda: mf.items([0]).flat_map(slow_yielder).filter(bool),
    "increments": lambda: mf.items([0]).map(slow_counter),
    "partition": lambda: mf.items(range(PAUSES)).map_partitions(slow_partition),
    "batches": lambda: mf.items(range(PAUSES)).batch(99).flat_map(iter).filter(slow_filter),
    "source": lambda: mf.read(SlowSource()).filter(bool),
    "sink": lambda: mf.items([0]).flat_map(lambda _: range(PAUSES)),
    "keys": lambda: pairs(PAUSES, 1).reduce(slow_reader),
    "values": lambda: pairs(1, PAUSES).reduce(slow_reader),
    "combiner": lambda: pairs(PAUSES, 9).reduce(lambda *_: [], combiner=slow_combiner),
    "fold": lambda: pairs(1, PAUSES).aggregate(mf.Fold(int, lambda _, value: slow_filter(value), max)),
    "large values": lambda: pairs(1, 500_000).reduce(
        lambda key, values: slow_reader(key, islice(values, PAUSES))
    ),
}
QUICK = ("records", "increments", "values", "large values")


@pytest.mark.parametrize(
    "kind", [kind if kind in QUICK else pytest.param(kind, marks=pytest.mark.services) for kind in SLOW]
)
def test_slow_code_that_moves_is_never_timed_out(kind, out):
    format = SlowSink() if kind == "sink" else "text"
    SLOW[kind]().write(out, format, workers=1, split_size="1MB", timeout=TIMEOUT, attempts=1)
    assert not entries(out, (Kill, WorkerLost))


def test_a_reducer_that_hangs_among_its_values_is_timed_out(out):
    def reducer(key, values):
        for _ in values:
            while True:
                sum(number for number in (1, 2, 3))

    assert "timeout=" in report_of(pairs(1, 5).reduce(reducer), out, timeout=TIMEOUT, attempts=1)


def test_a_worker_that_is_stopped_is_replaced(twenty, out, tmp_path):
    job = twenty.flat_map(failing(lambda: os.kill(os.getpid(), signal.SIGSTOP), marker=tmp_path / "once"))
    job.write(out, workers=1, timeout=TIMEOUT)
    assert len(lines(out)) == 20
