"""A step's files go once they have been read, and what a failed job keeps expires."""

import os
import time
from collections import Counter
from functools import partial

import pytest
from faults.props import entries, first_time, job_folders, lines, run_files, wait_for

import mapfold as mf
from mapfold.driver import commit
from mapfold.driver.leftovers import expire
from mapfold.protocol import Launch, Restored

DAY = 24 * 3600
STEPS = 5


def chain(at_each_step):
    """Five shuffles. `at_each_step(stage)` is called in each task that reads one."""

    def watch(stage, records):
        yield from records
        at_each_step(stage)

    job = mf.items(range(300)).map(lambda n: (n, n))
    for stage in range(1, STEPS + 1):
        job = job.reduce(lambda key, values: [((key + 1) % 300, sum(values) + 1)], reducers=2)
        job = job.map_partitions(partial(watch, stage))
    return job


ANSWER = sorted(f"{(n + STEPS) % 300}\t{n + STEPS}" for n in range(300))


def test_a_chain_keeps_only_the_files_of_the_step_that_is_being_read(settings, scratch, out):
    def check(stage):
        assert run_files(scratch, stage - 1)
        earlier = range(stage - 1)
        wait_for(lambda: not any(run_files(scratch, old) for old in earlier), 10 * ("cluster" in settings))

    chain(check).write(out, scratch=scratch, attempts=1, **settings)
    assert sorted(lines(out)) == ANSWER


def test_a_dataset_that_is_used_twice_stays_until_its_last_reader(settings, out):
    shared = mf.items(range(100)).map(lambda n: (n % 10, n)).aggregate(sum)
    late = shared.aggregate(sum).aggregate(sum).aggregate(sum)
    mf.union(shared, late).aggregate(sum).write(out, **settings)
    assert sorted(lines(out)) == [f"{key}\t{2 * sum(range(key, 100, 10))}" for key in range(10)]
    assert not any(launch.attempt.number for launch in entries(out, Launch))


def test_a_loss_late_in_a_chain_is_made_good_from_the_input(settings, scratch, out, tmp_path):
    def lose(stage):
        if stage == 4 and first_time(tmp_path / "once"):
            os.remove(run_files(scratch, 3)[0])

    one_at_a_time = settings | {"workers": min(settings.get("workers", 1), 1)}
    result = chain(lose).write(out, scratch=scratch, **one_at_a_time)
    assert (sorted(lines(out)), result.steps[0].counters["map_input_records"]) == (ANSWER, 300)
    assert {launch.attempt.task.stage for launch in entries(out, Launch) if launch.attempt.number} >= {0, 3}


@pytest.mark.parametrize("lost", [False, True])
def test_resume_needs_only_the_last_steps_files_and_can_do_without_them(lost, scratch, out, tmp_path):
    def fail(stage):
        assert stage < 4 or os.path.exists(tmp_path / "mended")

    with pytest.raises(mf.JobFailed):
        chain(fail).write(out, workers=0, scratch=scratch)
    assert run_files(scratch, "*") == run_files(scratch, 3) != []
    if lost:
        os.remove(run_files(scratch, 3)[0])
    (tmp_path / "mended").touch()
    chain(fail).write(out, workers=0, scratch=scratch, resume=True)
    reused = Counter(restored.task.stage for restored in entries(out, Restored))
    assert (sorted(lines(out)), reused) == (ANSWER, {3: 1} if lost else {0: 2, 1: 2, 2: 2, 3: 2})


def fail_in(run, *target, **settings):
    job = mf.items([1, 0]).map(lambda n: 1 / n)
    with pytest.raises(mf.JobFailed, match=r"(?s)Kept 1 finished task.* within 7 days"):
        getattr(job, run)(*target, **{"workers": 0} | settings)


def age(scratch, days):
    then = time.time() - days * DAY
    for path in scratch.rglob("*"):
        os.utime(path, (then, then))


def another_job(scratch):
    assert mf.items([1]).collect(workers=0, scratch=scratch) == [1]


def test_what_failed_jobs_keep_goes_after_seven_days(scratch, out, tmp_path):
    fail_in("collect", scratch=scratch)
    fail_in("write", out, scratch=scratch)
    age(scratch, 6.9)
    another_job(scratch)
    assert (len(job_folders(scratch)), len(list(tmp_path.glob(".out*")))) == (2, 1)
    age(scratch, 7.1)
    another_job(scratch)
    assert (job_folders(scratch), os.listdir(tmp_path)) == ([], ["scratch"])


def test_a_live_dataset_never_expires(scratch):
    live = mf.items(range(9)).materialize(workers=0, scratch=scratch)
    age(scratch, 100)
    another_job(scratch)
    assert live.collect(workers=0) == list(range(9))


def test_a_job_can_resume_from_work_that_has_yet_to_be_removed(scratch, out):
    fail_in("write", out, scratch=scratch)
    age(scratch, 100)
    fail_in("write", out, scratch=scratch, resume=True)
    assert len(entries(out, Restored)) == 1
    another_job(scratch)
    assert len(job_folders(scratch)) == 1


def test_a_store_is_contacted_only_by_a_job_that_writes_to_it(scratch, out, monkeypatch):
    fail_in("write", out, scratch=scratch)
    [journal] = scratch.glob("*/*/events.jsonl")
    journal.write_text(journal.read_text().replace(f'"{out}"', '"s3://bucket/old"'))
    (journal.parent / "kept.run").touch()
    age(scratch, 8)
    cleaned = []
    monkeypatch.setattr(commit, "clean", lambda output: cleaned.append(output) or 0)
    for output in None, str(out), "s3://other/new":
        expire(str(scratch), output)
    assert (cleaned, os.listdir(journal.parent)) == ([], ["events.jsonl"])
    expire(str(scratch), "s3://bucket/new")
    assert (cleaned, job_folders(scratch)) == (["s3://bucket/old"], [])


@pytest.mark.services
def test_what_a_failed_job_keeps_on_the_nodes_expires(ray_address, scratch):
    def reducer(key, values):
        raise ValueError

    with pytest.raises(mf.JobFailed, match="on the cluster's nodes"):
        mf.items([(1, 1)]).reduce(reducer).collect(cluster=ray_address, scratch=scratch, workers=1)
    age(scratch, 8)
    [kept] = [folder for folder in job_folders(scratch) if "-" in folder.name]
    assert mf.items(range(99)).collect(cluster=ray_address, scratch=scratch) == list(range(99))
    assert not kept.exists()
