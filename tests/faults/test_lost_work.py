"""Run files that vanish or rot while the job runs, backups of slow tasks, and hot keys."""

import os
import random
import time
import zlib

import pytest
from faults.props import cut_short, entries, first_time, job_folders, lines, parts, run_files, spoil

import mapfold as mf
from mapfold.protocol import InputLost, Kill, Launch, Reopen
from mapfold.settings import DRIVER_MEMORY, MB


def counted(number):
    mf.increment("seen")
    yield "all", 1


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("damage", [os.remove, cut_short, spoil])
def test_a_damaged_map_output_is_made_again_and_counted_once(damage, workers, scratch, out, tmp_path):
    def spoiler(records):
        """The last map waits until the first has finished, and damages its output."""
        if mf.context().task == 3 and first_time(tmp_path / "once"):
            while not [path for path in run_files(scratch, 0, 0) if path.stat().st_size]:
                time.sleep(0.01)
            damage(*run_files(scratch, 0, 0))
        return records

    job = mf.items(range(200)).map_partitions(spoiler).flat_map(counted).aggregate(sum)
    result = job.write(out, workers=workers, split_size=800, scratch=scratch)
    assert (lines(out), result.counters["seen"], result.counters["map_input_records"]) == (
        ["all\t200"],
        200,
        200,
    )
    assert [len(entries(out, kind)) for kind in (InputLost, Reopen)] == [1, 1]


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("random_keys", [True, False])
def test_a_map_lost_after_a_reducer_has_finished(random_keys, ordered, scratch, out, tmp_path):
    def mapper(number):
        yield random.SystemRandom().randrange(500) if random_keys else number % 500, number

    def loser(records):
        yield from records
        if first_time(tmp_path / "once"):
            os.remove(*run_files(scratch, 0, 1))

    job = mf.items(range(2000)).flat_map(mapper).reduce(lambda _, ids: list(ids), reducers=3, ordered=ordered)
    result = job.map_partitions(loser).write(out, workers=1, scratch=scratch)
    assert sorted(map(int, lines(out))) == list(range(2000))
    assert result.counters["reduce_output_records"] == 2000
    assert [reopened.task.stage for reopened in entries(out, Reopen)] == [0, 1][: 1 + random_keys]


def test_a_lost_materialized_input_is_one_clear_error(scratch, out):
    kept = mf.items(range(9)).materialize(workers=1, scratch=scratch)
    spoil(run_files(scratch, 0)[0])
    with pytest.raises(mf.JobFailed, match="its stored input is lost: the checksum"):
        kept.write(out)


def logging_attempts(log, pause):
    def step(records):
        task, attempt = mf.context()[:2]
        with open(log, "a") as file:
            print(task, file=file)
        for record in records:
            mf.increment("seen")
            yield record, attempt
        time.sleep(pause if (task, attempt) == (0, 0) else 0)
        with open(log, "a") as file:
            print(f"end{task}", file=file)

    return step


def test_a_backup_wins_and_its_rival_never_goes_on(out, tmp_path):
    job = mf.items(range(200)).map_partitions(logging_attempts(log := tmp_path / "log", 60))
    result = job.write(out, workers=2, speculate=True)
    assert lines(out) == [f"{n}\t{int(n < 50)}" for n in range(200)]
    assert result.counters["seen"] == 200
    assert [launch.attempt.task.index for launch in entries(out, Launch) if launch.backup] == [0]
    assert [kill.reason for kill in entries(out, Kill)] == ["rival won"]
    assert sorted(log.read_text().split()) == ["0", "0", "1", "2", "3", "end0", "end1", "end2", "end3"]
    assert len(parts(out)) == 4
    assert sorted(os.listdir(tmp_path)) == ["log", "out"]


@pytest.mark.services
def test_on_one_machine_a_slow_task_runs_once(out, tmp_path):
    mf.items(range(200)).map_partitions(logging_attempts(log := tmp_path / "log", 4)).write(out, workers=2)
    assert sorted(log.read_text().split()) == ["0", "1", "2", "3", "end0", "end1", "end2", "end3"]


def skewed(hot_values, size, reading=iter):
    def mapper(task):
        yield from ((key, b"cold") for key in range(task * 250, task * 250 + 250))
        yield from (("hot", b"%*d" % (size, task * hot_values + n)) for n in range(hot_values // 4))

    def checksum(key, values, reading=reading):
        total = 0
        for value in reading(values):
            total = zlib.crc32(value, total)
        yield key, total

    hot = (value for task in range(4) for key, value in mapper(task) if key == "hot")
    return mf.items(range(4)).flat_map(mapper).reduce(checksum, reducers=5), next(checksum("hot", hot, iter))[
        1
    ]


def test_a_hot_key_starts_first_and_is_named(out, capsys):
    job, expected = skewed(hot_values=5000, size=1000)
    job.write(out, workers=2, memory="1MB", progress=True)
    assert len(lines(out)) == 1001
    [hot_part] = [n for n, data in enumerate(parts(out).values()) if b"hot\t%d\n" % expected in data]
    assert next(run.attempt.task.index for run in entries(out, Launch) if run.attempt.task.stage) == hot_part
    said = capsys.readouterr().err
    assert "hot key 'hot' has 5,000 values" in said
    assert "combiner" in said
    assert "memory is 1.0 MB, and a job with one worker needs 144 MB: it only sizes the buffers" in said


@pytest.mark.services
def test_a_key_five_times_the_budget_stays_within_it(out, scratch):
    def watched(values):
        for number, value in enumerate(values):
            if number % 5000 == 0:
                with open("/proc/self/status") as status:
                    kilobytes = next(int(line.split()[1]) for line in status if line.startswith("RssAnon"))
                assert kilobytes << 10 < 160 * MB - DRIVER_MEMORY
            yield value

    job, expected = skewed(hot_values=200_000, size=4200, reading=watched)
    job.write(out, workers=1, memory="160MB", scratch=scratch, compress_runs=True)
    assert f"hot\t{expected}" in lines(out)
    assert not job_folders(scratch)


def test_work_on_an_input_that_was_swapped_is_not_resumed(scratch, out, tmp_path):
    old, new = tmp_path / "in.txt", tmp_path / "new.txt"
    for path, text in (old, "a\n"), (new, "b\n"):
        path.write_text(text * 4)
        os.utime(path, (5, 5))

    def swap(records):
        yield from records
        if new.exists():
            os.rename(new, old)

    job = mf.text(old).map_partitions(swap)
    with pytest.raises(mf.JobFailed, match="has changed"):
        job.write(out, workers=0, split_size=4, scratch=scratch)
    job.write(out, workers=0, split_size=4, scratch=scratch, resume=True)
    assert lines(out) == ["b"] * 4
