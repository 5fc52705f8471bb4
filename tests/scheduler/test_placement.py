"""Which task goes where, and when: order, locality and backups."""

import ast
from pathlib import Path

import pytest
from scheduler.master import Master, maps, only, reduces

import mapfold.scheduler
from mapfold import protocol as p


def test_the_scheduler_imports_no_clock_io_threads_or_arrow():
    allowed = ("collections.abc", "heapq", "typing", "msgspec", "mapfold.protocol", "mapfold.scheduler.")
    imported, called = set(), set()
    for path in Path(mapfold.scheduler.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
            elif isinstance(node, ast.Name):
                called.add(node.id)
    assert "mapfold.protocol" in imported
    assert [name for name in imported if not name.startswith(allowed)] == []
    assert not called & {"open", "print", "input", "__import__"}


def test_reduces_wait_for_every_map_and_the_job_finishes_once():
    master = Master([maps(2), reduces(1, final=True)], ["a1", "a2"])
    assert not only(p.Launch, master.succeed("a1"))
    (launch,) = only(p.Launch, master.succeed("a2"))
    assert master.succeed(launch.worker)[-1] == p.Finish()
    assert master.tick(1) == []


def test_stages_with_no_tasks_hold_nothing_up():
    assert Master([maps(0, final=True)], []).tick(0) == [p.Finish()]
    assert Master([maps(0), reduces(2, final=True)]).started(1) == [0]


def test_a_task_that_reads_one_task_starts_as_soon_as_it_can_on_the_same_node():
    master = Master([maps(3), maps(3, needs=(p.Need(0, "one"),), final=True)], ["a1", "b1", "c1"])
    (launch,) = only(p.Launch, master.succeed("b1"))
    assert (launch.attempt.task, launch.worker, launch.local) == (p.Task(1, 1), "b1", True)


@pytest.mark.parametrize(
    ("sizes", "order"), [((98, 103, 100, 7), [0, 1, 2, 3]), ((10, 400, 11, 900, 9), [3, 1, 0, 2, 4])]
)
def test_maps_start_in_order_except_for_outsized_ones(sizes, order):
    master = Master([maps(len(sizes), sizes=sizes, final=True)], [f"a{n}" for n in range(5)])
    assert master.started(0) == order


@pytest.mark.parametrize(
    ("heaviest", "order"), [({1: 26, 3: 27}, [0, 1, 2, 3]), ({2: 60, 3: 30}, [2, 3, 0, 1])]
)
def test_the_largest_partitions_start_first(heaviest, order):
    master = Master([maps(1), reduces(4, final=True)], [f"a{n}" for n in range(4)])
    master.succeed("a0", bytes=100, heaviest=heaviest)
    assert master.started(1) == order


def test_a_worker_gets_a_task_that_it_holds_under_any_of_its_names():
    master = Master([maps(3, hosts=(("x",), ("y", "10.0.0.2"), ("b",)), final=True)], ["b1"])
    master.send(p.WorkerJoined("c1", "c", hosts=("10.0.0.2",)))
    master.join("d1")
    placed = {worker: (launch.attempt.task.index, launch.local) for worker, launch in master.doing.items()}
    assert placed == {"b1": (2, True), "c1": (1, True), "d1": (0, False)}


def straggling(fraction, sizes=(10, 10), speculate=True):
    master = Master([maps(2, sizes=sizes), reduces(1, final=True)], ["a1", "b1", "b2"], speculate=speculate)
    master.now = 3
    master.succeed("a1")
    master.progress("b1", fraction)
    return master


def test_slow_original_cannot_replace_committed_backup():
    master = straggling(0.1)
    (backup,) = master.tick(3)
    assert backup.backup and backup.worker == "a1"  # not the straggler's own node
    assert master.tick(4) == []
    original = master.doing["b1"].attempt
    commands = master.succeed("a1")
    assert commands[0] == p.Kill(original, "b1", "rival won")
    assert [accept.attempt for accept in only(p.Accept, commands)] == [backup.attempt]
    assert [type(command) for command in master.succeed("b1")] == [p.Discard]
    assert master.send(p.Succeeded(backup.attempt, only(p.Accept, commands)[0].output)) == []


def test_no_backup_where_it_would_not_help_or_is_not_wanted():
    assert straggling(0.8).tick(3) == []
    assert straggling(0.1, speculate=False).tick(3) == []
    large = Master([maps(3, sizes=(100, 10, 10), final=True)], ["a1", "b1"], speculate=True)
    large.now = 3
    large.succeed("b1")
    large.now = 6
    large.succeed("b1")
    large.progress("a1", 0.2)
    assert large.tick(6) == []


def test_an_attempt_that_stalls_near_its_end_gets_a_backup():
    master = straggling(0.99)
    assert master.tick(4) == []
    assert only(p.Launch, master.tick(8))
