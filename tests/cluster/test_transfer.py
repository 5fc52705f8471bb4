"""Ranges of run files on their way from one node to another."""

import os
import pickle
import random
import socket
import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mapfold as mf
from mapfold.backends import worker
from mapfold.backends.base import NodeSilent
from mapfold.backends.messages import HEADER_SIZE, answer_to
from mapfold.protocol import RunRef
from mapfold.shuffle.runfile import RunLost, read_local


@pytest.fixture(scope="module")
def transfer():
    """Not at the top, where every run of the tests would import Ray."""
    from mapfold.backends.cluster import transfer

    return transfer


def stored(path, data, node="far"):
    path.write_bytes(data)
    return RunRef(node, str(path), len(data), 1, 0)


def places(ranges):
    return [(run, at) for run, offset, length in ranges for at in range(offset, offset + length)]


@pytest.mark.services
@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 50), st.integers(0, 30))), st.integers(1, 12))
def test_batches_are_full_and_hold_the_same_bytes(transfer, ranges, size):
    *full, last = batches = transfer._batches(ranges, size)
    assert places(item for batch in batches for item in batch) == places(ranges)
    assert all(len(places(batch)) == size for batch in full)
    assert bool(full) <= len(places(last)) <= size


@pytest.mark.services
def test_a_call_has_as_many_results_whatever_goes_wrong(transfer, tmp_path):
    run = stored(tmp_path / "run", data := os.urandom(250_000))
    batch = pickle.dumps([(run, 0, run.size)])
    assert transfer.serve(batch) == [None, data[:100_000], data[100_000:200_000], data[200_000:]]
    for size in (run.size - 1, 0):
        os.truncate(run.path, size)
        lost, *pieces = transfer.serve(batch)
        assert (lost.run, lost.reason, len(pieces)) == (run, "it has been cut short", 3)
    os.remove(run.path)
    lost, *pieces = transfer.serve(batch)
    assert (lost.run, len(pieces)) == (run, 3)


def test_a_worker_asks_in_rounds_and_gets_its_ranges_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "_FETCH_SIZE", 100)
    rng, rounds = random.Random(0), []
    runs = [stored(tmp_path / node, rng.randbytes(1000), node) for node in ("here", "x", "y")]
    ranges = [(rng.choice(runs), rng.randrange(500), rng.choice([0, 1, 30, 250])) for _ in range(60)]
    ours, theirs = socket.socketpair()

    def go_between():
        with theirs, theirs.makefile("rb") as asked:
            while asked.read(HEADER_SIZE):
                rounds.append(pickle.load(asked).ranges)
                theirs.sendall(b"".join(answer_to(rounds[-1], read_local)))

    threading.Thread(target=go_between, daemon=True).start()
    channel = worker._Channel(ours.detach())
    with channel._reader:
        assert worker._read_ranges(ranges, "here", channel) == read_local(ranges)
        assert all(len(places(asked[1:])) < 100 for asked in rounds)
        assert {run.node for asked in rounds for run, _, _ in asked} == {"x", "y"}
        os.remove(runs[2].path)
        with pytest.raises(RunLost) as lost:
            worker._read_ranges(ranges, "here", channel)
        assert lost.value.run == runs[2]
        assert worker._read_ranges([(runs[1], 0, 9)], "here", channel) == read_local([(runs[1], 0, 9)])


@pytest.mark.services
def test_ranges_of_any_size_come_from_real_agents(transfer, ray_address, tmp_path):
    from mapfold.backends.cluster.session import connect, live_machines, read_from_nodes

    session, (one, other) = connect(ray_address), live_machines().values()
    big = stored(tmp_path / "big", os.urandom(17_000_000), one.name)
    small = stored(tmp_path / "small", b"0123456789", f"{other.name}+1")
    empty = stored(tmp_path / "empty", b"", other.name)
    try:
        session.hold(one, "test"), session.hold(other, "test")
        ranges = [(big, 5, 8_000_000), (big, 1, 16_999_999), (empty, 0, 0), (big, 0, 3), (small, 2, 5)]
        assert read_from_nodes(ranges) == read_local(ranges)
        with pytest.raises(RunLost, match="cut short") as lost:
            read_from_nodes([(big, 0, 3), (small, 0, 3), (empty, 0, 1)])
        assert (type(lost.value), lost.value.run) == (RunLost, empty)
        with pytest.raises(NodeSilent, match="left the cluster"):
            read_from_nodes([(stored(tmp_path / "gone", b"x"), 0, 1)])
    finally:
        session.let_go("test")


@pytest.mark.services
def test_a_damaged_file_on_the_driver_s_machine_fails_the_job(ray_address, tmp_path):
    local = mf.items(range(100)).materialize(workers=0, scratch=tmp_path)
    for run in tmp_path.rglob("*.run"):
        os.truncate(run, 10)
    with pytest.raises(mf.JobFailed, match="cut short"):
        local.collect(cluster=ray_address, timeout=10, attempts=1)


@pytest.mark.services
def test_the_driver_connects_without_arrow_and_can_import_it_later(ray_address):
    script = f"""if True:
        import sys
        from mapfold.backends.cluster.session import connect
        connect({ray_address!r})
        assert "pyarrow" not in sys.modules
        import pyarrow, ray
        assert ray.get(ray.put(table := pyarrow.table({{"a": [1]}}))) == table
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
