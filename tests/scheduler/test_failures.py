"""Attempts that raise, die or hang, and the records that they do it on."""

import pytest
from scheduler.master import Master, maps, only

from mapfold import protocol as p

TASK = p.Task(0, 0)
HERE = p.Place(7, "a.txt", 70)


def one_task(**policy):
    return Master([maps(1, final=True)], **policy)


def test_the_last_death_is_reported_with_its_signal_place_and_stack():
    master, worker = one_task(), "a1"
    for _ in range(3):
        (retry,), worker = master.die(worker)
        assert retry.careful and not retry.skip
    commands, _ = master.die(worker, HERE, "File job.py, line 3")
    assert commands == [
        p.Abort(
            TASK, "failed 4 times", "the worker was killed by SIGSEGV", "File job.py, line 3", HERE, "crashed"
        )
    ]


def test_the_same_exception_at_the_same_record_fails_the_job_at_once():
    master = one_task(attempts=9)
    assert only(p.Launch, master.fail("a1", place=HERE))
    assert only(p.Launch, master.fail("a1", place=p.Place(8)))
    assert only(p.Launch, master.fail("a1", place=HERE, error="KeyError"))
    assert only(p.Launch, master.fail("a1", place=HERE, cause="system"))
    assert master.fail("a1", place=HERE, traceback="line 3") == [
        p.Abort(TASK, "failed twice at the same record", "ValueError", "line 3", HERE)
    ]


def test_a_fatal_error_is_not_tried_again():
    for cause in "fatal", "internal":
        assert one_task().fail("a1", cause, "why") == [p.Abort(TASK, "failed", "why", cause=cause)]


def test_only_silence_times_out_and_the_place_comes_with_the_death():
    master = one_task(timeout=10, attempts=1)
    master.now = 9
    master.progress("a1", 0)
    assert master.tick(18) == []
    assert master.tick(19) == [p.Kill(p.Attempt(TASK, 0), "a1", "timeout")]
    assert master.tick(20) == []
    (abort,), _ = master.die("a1", HERE)
    assert abort.place == HERE and "timeout=10 seconds" in abort.error
    assert one_task(timeout=None).tick(1e9) == []


def test_a_success_that_crosses_its_kill_still_wins_and_the_worker_is_not_used():
    master = Master([maps(2, final=True)], timeout=10, attempts=1)
    master.tick(10)
    assert [type(command) for command in master.succeed("a1")] == [p.Accept]
    assert master.send(p.WorkerLost("a1", "was killed")) == []


@pytest.mark.parametrize("attempts", [1, 4])
def test_any_number_of_crashing_records_can_be_skipped_without_using_up_attempts(attempts):
    master = one_task(skip_bad_records=10, attempts=attempts)
    _, worker = master.die("a1", p.Place(0, exact=False))
    for ordinal in range(10):
        for _ in range(2):
            (retry,), worker = master.die(worker, p.Place(ordinal))
    assert [skip.place.ordinal for skip in retry.skip] == list(range(10))
    for _ in range(attempts):
        (outcome,), worker = master.die(worker, p.Place(10))
    assert (type(outcome), outcome.place) == (p.Abort, p.Place(10))
    assert outcome.reason.endswith("skip_bad_records=10 used up")


def test_one_off_kills_cost_no_record_and_are_bounded():
    master, worker = one_task(skip_bad_records=10), "a1"
    for ordinal in range(5):
        (outcome,), worker = master.die(worker, p.Place(ordinal))
    assert isinstance(outcome, p.Abort)
    assert not any(launch.skip for launch in only(p.Launch, master.commands))


def test_a_rival_that_dies_on_a_record_already_skipped_is_not_held_against_the_task():
    master = Master([maps(2, final=True)], ["a1", "a2"], attempts=1, skip_bad_records=1, speculate=True)
    master.now = 1
    master.succeed("a1")
    worker = "a1"
    for now in (5, 6):
        master.tick(now)
        _, worker = master.die(worker, HERE)
    (retry,), _ = master.die("a2", HERE)
    assert [skip.place for skip in retry.skip] == [HERE]


def test_an_exception_that_the_attempt_could_not_skip_is_skipped_by_the_next():
    (retry,) = one_task(skip_bad_records=2, attempts=1).fail("a1", place=HERE)
    assert (retry.skip, retry.may_skip) == ((p.Skipped(HERE, "ValueError"),), 2)


def test_an_attempt_that_used_up_the_budget_fails_the_job_like_any_other():
    master = one_task(skip_bad_records=1000)
    master.fail("a1", place=HERE, skipped=1000)
    (abort,) = master.fail("a1", place=HERE, skipped=1000)
    assert abort.reason == "failed twice at the same record, with skip_bad_records=1000 used up"


def test_the_limit_on_skips_is_for_the_whole_job():
    master = Master([maps(3, final=True)], ["a1", "a2"], skip_bad_records=3)
    skips = tuple(p.Skipped(p.Place(ordinal), f"error {ordinal}") for ordinal in range(4))
    (launch,) = only(p.Launch, master.succeed("a1", skipped=skips[:2]))
    assert launch.may_skip == 1
    (abort,) = master.succeed("a2", skipped=skips[2:])
    assert (abort.task, abort.error, abort.place) == (p.Task(0, 1), "error 3", p.Place(3))


def test_a_retry_waits_for_another_node():
    master = Master([maps(2, final=True)], ["a1", "b1"])
    assert master.fail("a1", place=HERE) == []
    (retry,) = only(p.Launch, master.succeed("b1"))
    assert (retry.attempt.task, retry.worker) == (TASK, "b1")


def test_a_node_that_keeps_failing_is_avoided_until_it_is_the_only_one():
    master = Master([maps(9, final=True)], ["a1", "b1"])
    for _ in range(3):
        commands = master.fail("a1", "system")
    assert [(type(command), command.node) for command in commands] == [(p.Avoid, "a")]
    assert master.join("a2") == []
    for _ in range(3):
        assert not only(p.Avoid, master.fail("b1", "system"))
    master.send(p.NodeLost("b"))
    assert {launch.worker for launch in master.tick(60)} == {"a1", "a2"}


def test_a_success_clears_a_nodes_record():
    master = Master([maps(9, final=True)], ["a1", "b1"])
    for _ in range(2):
        master.fail("a1", "system")
        master.fail("a1", "system")
        master.succeed("a1")
    assert not only(p.Avoid, master.commands)
