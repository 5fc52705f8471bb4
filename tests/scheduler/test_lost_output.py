"""Lost nodes, lost run files, re-runs that differ, and resuming."""

import pytest
from scheduler.master import Master, maps, only, reduces, reopened

from mapfold import protocol as p

TWO_STEPS = [maps(1), reduces(1), reduces(2, after=1, final=True, durable=True)]


def in_the_last_stage():
    """Node a has made both earlier outputs, and one part file. Node b is making the other."""
    master = Master(TWO_STEPS, attempts=1)
    master.succeed("a1")
    master.succeed("a1")
    master.join("b1")
    master.succeed("a1")
    return master


def test_a_lost_node_is_made_good_through_earlier_steps_but_its_parts_stand():
    assert reopened(in_the_last_stage().send(p.NodeLost("a"))) == {(0, 0), (1, 0)}


def test_a_lost_output_is_made_again_only_once_something_needs_it():
    master = Master(TWO_STEPS)
    master.succeed("a1")
    master.join("b1")
    master.send(p.WorkerLost("a1", "exited"))
    master.succeed("b1")
    assert master.send(p.NodeLost("a")) == []
    assert reopened(master.send(p.NodeLost("b"))) == {(0, 0), (1, 0)}


def test_runs_are_released_once_their_last_reader_has_finished_and_before_more_is_written():
    master = Master([maps(2), reduces(2), reduces(1, after=1, final=True)])
    for _ in range(3):
        assert not only(p.Release, master.succeed("a1"))
    _, release, launch = master.succeed("a1")
    assert (release, launch.attempt.task) == (p.Release((master.runs[0, 0], master.runs[0, 1])), p.Task(2, 0))


def test_a_node_is_not_blamed_when_a_loser_misses_a_released_run():
    master = Master([maps(3), reduces(1), reduces(1, after=1, final=True)])
    for _ in range(4):
        master.succeed("a1")
    master.join("b1")
    for index in range(3):
        assert master.send(p.InputLost(p.Attempt(p.Task(1, 0), 1), master.runs[0, index], "missing")) == []


def test_a_final_output_on_a_lost_node_is_made_again():
    master = Master([maps(2, final=True)], ["a1", "b1"])
    master.succeed("a1")
    assert reopened(master.send(p.NodeLost("a"))) == {(0, 0)}


@pytest.mark.parametrize(("digest", "redone"), [(0, set()), (1, {(2, 0)})])
def test_readers_run_again_only_if_the_new_output_differs(digest, redone):
    master = in_the_last_stage()
    master.send(p.NodeLost("a"))
    master.join("c1")
    commands = master.succeed("c1", digest=digest)
    assert reopened(commands) == redone
    assert [kill.reason for kill in only(p.Kill, commands)] == ["input changed"] * len(redone)


def test_the_job_does_not_finish_while_a_tasks_counters_are_missing():
    master = in_the_last_stage()
    master.send(p.NodeLost("a"))
    assert not only(p.Finish, master.succeed("b1"))
    master.succeed("b1")
    assert only(p.Finish, master.succeed("b1"))


def test_changed_input_voids_what_was_known_of_its_records():
    master = Master([maps(1), reduces(1, final=True)], skip_bad_records=1)
    master.succeed("a1")
    (retry,) = master.fail("a1", place=p.Place(3))
    assert retry.skip
    master.send(p.InputLost(retry.attempt, master.runs[0, 0], "bad checksum"))
    (again,) = only(p.Launch, master.succeed("a1", digest=1))
    assert not again.skip


def test_output_that_is_always_lost_fails_the_job_in_the_end():
    master = Master([maps(1), reduces(1, final=True)], attempts=1)
    for _ in range(5):
        master.succeed("a1")
        commands = master.send(p.InputLost(master.doing["a1"].attempt, master.runs[0, 0], "bad checksum"))
    error = "its output was lost: bad checksum"
    assert commands == [p.Abort(p.Task(0, 0), "lost its work 5 times", error, cause="lost")]


def test_news_of_a_run_that_was_already_replaced_changes_nothing():
    master = Master([maps(1), reduces(1, final=True)])
    master.succeed("a1")
    lost = p.InputLost(master.doing["a1"].attempt, master.runs[0, 0], "missing")
    master.send(lost)
    master.succeed("a1")
    assert master.send(lost) == []


def test_a_lost_run_of_an_earlier_job_fails_this_one():
    master = Master([maps(1, final=True)], attempts=1)
    (abort,) = master.send(p.InputLost(master.doing["a1"].attempt, p.RunRef("a", "old", 1, 1, 0), "missing"))
    assert "stored input is lost: missing" in abort.error


@pytest.mark.parametrize(("digest", "started"), [(5, [1]), (6, [0, 1])])
def test_a_restored_task_stands_unless_an_input_is_made_anew_and_differs(digest, started):
    master = Master([maps(2), reduces(2, final=True)], [])
    master.send(p.Restored(p.Task(0, 0), p.Output(p.RunRef("a", "kept", 1, 1, 0))))
    master.send(p.Restored(p.Task(1, 0), p.Output(part="part"), read=((p.Task(0, 1), 5),)))
    master.join("a1")
    master.join("a2")
    master.succeed("a1", digest=digest)
    assert (master.started(0), master.started(1)) == ([1], started)


def test_a_loss_reaches_back_through_a_very_long_chain():
    stages = [maps(1), *(reduces(1, after=number, final=number == 1199) for number in range(1200))]
    master = Master(stages, [])
    for number in range(1200):
        master.send(p.Restored(p.Task(number, 0), p.Output(p.RunRef("a", str(number), 1, 1, 0))))
    assert len(reopened(master.send(p.NodeLost("a")))) == 1200
