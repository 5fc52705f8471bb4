"""Nodes that vanish and nodes that join, where no node can see the scratch folder of another."""

import os
import re
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

import pytest
from faults.props import entries
from services.hdfs import DATA_NODES, hdfs_cluster
from services.ray import ray_cluster, wait_for

from mapfold.protocol import Accept, Launch, NodeLost, Reopen

pytestmark = pytest.mark.services

# The tasks whose gates exist wait there, and say so.
JOB = """
import os, time, mapfold as mf
def wait_at(gate):
    while os.path.exists(gate):
        open(f"waiting-{os.getpid()}", "w").close()
        time.sleep(0.05)
def mapper(line):
    if line.startswith("late"):
        wait_at("map-gate")
    time.sleep(0.0003)
    for position, word in enumerate(line.split()):
        yield word, position
def reducer(word, positions):
    wait_at("reduce-gate")
    mf.increment("words")
    yield word, list(positions)
def job(lines):
    return lines.flat_map(mapper).reduce(reducer, reducers=8)
"""
TAKE_A_CPU = "import sys, ray; ray.init(sys.argv[1]); assert ray.util.placement_group([{'CPU': 1}]).wait(10)"
TEXT = "".join(f"{'late' if n > 9000 else 'early'} w{n % 97} w{n % 13}\n" for n in range(10_000))


@pytest.fixture(scope="module")
def running_cluster():
    with ray_cluster(0) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    """A head that runs no tasks, and a node on each data node's address."""
    alive = {node.host for node in running_cluster.nodes if node.processes()}
    for node in [running_cluster.add_node(1, host) for host in DATA_NODES if host not in alive]:
        node.await_start()
    return running_cluster


@contextmanager
def started(folder, source, output, *flags):
    (folder / "job.py").write_text(JOB)
    command = [
        sys.executable,
        "-m",
        "mapfold",
        "run",
        "job.py",
        source,
        "-o",
        output,
        "--no-progress",
        *flags,
    ]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as driver:
        try:
            yield driver
            errors = driver.communicate(timeout=120)[1]
            assert driver.returncode == 0, errors
        finally:
            driver.kill()


def parts(folder):
    return {part.name: part.read_bytes() for part in folder.glob("part-*")}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    (folder / "in.txt").write_text(TEXT)
    with started(folder, "in.txt", "out"):
        pass
    return parts(folder / "out")


@contextmanager
def held_at(gate, folder, cluster):
    """Runs the job, and holds it at a gate while the body runs."""
    (folder / "in.txt").write_text(TEXT)
    (folder / gate).touch()
    with started(
        folder, "in.txt", "out", "--cluster", cluster.address, "--split-size=4KB", "--no-speculate"
    ) as driver:
        wait_for(lambda: len(list(folder.glob("waiting-*"))) >= 3)
        yield driver
        (folder / gate).unlink()


def busiest(cluster):
    return max((node for node in cluster.nodes if node.processes()), key=lambda node: len(node.files()))


def assert_maps_ran_again(output, host):
    (lost,) = entries(output, NodeLost)
    assert lost.node.startswith(host)
    accepts = [accept for accept in entries(output, Accept) if accept.output.run]
    on_lost_node = {accept.attempt.task for accept in accepts if accept.output.run.node == lost.node}
    assert on_lost_node
    assert on_lost_node == {reopen.task for reopen in entries(output, Reopen)}
    assert Counter(
        accept.attempt.task for accept in accepts if accept.attempt.task in on_lost_node
    ) == dict.fromkeys(on_lost_node, 2)


@pytest.mark.parametrize("gate", ["map-gate", "reduce-gate"])
def test_a_node_dies(gate, cluster, expected, tmp_path):
    with held_at(gate, tmp_path, cluster):
        (victim := busiest(cluster)).kill()
    assert parts(tmp_path / "out") == expected
    assert_maps_ran_again(tmp_path / "out", victim.host)
    assert not cluster.files()


def test_an_agent_dies_and_its_node_is_used_again(cluster, expected, tmp_path):
    with held_at("map-gate", tmp_path, cluster):
        victim = busiest(cluster)
        victim.running("ray::Agent")[0].kill()
        wait_for(lambda: len(list(tmp_path.glob("waiting-*"))) == 4)
    assert parts(tmp_path / "out") == expected
    assert_maps_ran_again(tmp_path / "out", victim.host)
    assert not cluster.files()


# One task, so the job uses one node at a time. `strike` has the test do something to that node.
ON_ONE_NODE = """
import os, sys, time, mapfold as mf
from mapfold.backends.cluster import backend, session
backend.SILENCE = session.SILENCE = 7
def strike(node):
    if not os.path.islink("victim"):
        os.symlink(node, "victim")
        while not os.path.exists("struck"):
            time.sleep(0.05)
def copy(self, ranges, real=backend.RayBackend.read_ranges):
    strike(ranges[0][0].node)
    return real(self, ranges)
def launch(self, task, real=backend.RayBackend.launch):
    if task.runs:
        strike(task.launch.worker)
    real(self, task)
setattr(backend.RayBackend, sys.argv[2], {"read_ranges": copy, "launch": launch}[sys.argv[2]])
print(mf.items([(1, 2)]).aggregate(sum, reducers=1).collect(cluster=sys.argv[1], attempts=1))
"""


@pytest.mark.parametrize(
    ("moment", "fault"), [("read_ranges", "node dies"), ("read_ranges", "freeze"), ("launch", "freeze")]
)
def test_a_loss_costs_no_attempt_and_prints_nothing_among_the_results(moment, fault, cluster, tmp_path):
    command = [sys.executable, "-c", ON_ONE_NODE, cluster.address, moment]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as driver:
        try:
            wait_for((tmp_path / "victim").is_symlink)
            host = os.readlink(tmp_path / "victim").partition("_")[0]
            (victim,) = [node for node in cluster.nodes if node.host == host and node.processes()]
            if fault == "node dies":
                victim.kill()
            else:
                for agent in victim.running("ray::Agent"):
                    agent.suspend()
            (tmp_path / "struck").touch()
            assert driver.communicate(timeout=60)[0] == "[(1, 2)]\n"
        finally:
            driver.kill()
    assert not cluster.files()
    wait_for(lambda: not cluster.running("ray::Agent"), 15)


def test_a_node_that_joins_is_used(cluster, expected, tmp_path):
    with held_at("reduce-gate", tmp_path, cluster):
        newcomer = cluster.add_node(1, "127.0.0.9")
        wait_for(lambda: len(list(tmp_path.glob("waiting-*"))) == 4)
    newcomer.kill()
    assert parts(tmp_path / "out") == expected
    assert any(launch.worker.startswith("127.0.0.9") for launch in entries(tmp_path / "out", Launch))


def test_maps_run_where_their_blocks_are(cluster, expected, tmp_path):
    with hdfs_cluster(block_size=2048, replication=2) as hdfs:
        source = hdfs.put("/in.txt", TEXT.encode())
        with started(tmp_path, source, "out", "--cluster", cluster.address, "--split-size=2KB"):
            pass
    assert parts(tmp_path / "out") == expected
    maps = [accept.output.counters[0] for accept in entries(tmp_path / "out", Accept) if accept.output.run]
    assert sum(counters.get("map_input_records", 0) for counters in maps) == 10_000
    assert len(maps) > 50
    assert sum(counters.get("data_local_maps", 0) for counters in maps) >= 0.9 * len(maps)


def test_a_node_without_mapfold_fails_a_job_only_if_it_was_there_from_the_start(cluster, expected, tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/mapfold.py").write_text("raise ModuleNotFoundError(\"No module named 'mapfold'\")")
    with held_at("reduce-gate", tmp_path, cluster) as driver:
        unfit = cluster.add_node(1, "127.0.0.8", PYTHONPATH=str(tmp_path / "broken"))
        assert re.search("not using this node.*No module named 'mapfold'", driver.stderr.readline())
        subprocess.run([sys.executable, "-c", TAKE_A_CPU, cluster.address], check=True)
    assert parts(tmp_path / "out") == expected
    again = started(tmp_path, "in.txt", "again", "--cluster", cluster.address, "--split-size=4KB")
    with pytest.raises(AssertionError, match=r"the node 127\.0\.0\.8 cannot run mapfold"), again:
        pass
    unfit.kill()
