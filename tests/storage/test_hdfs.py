import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from outputs import finish, lines, opened
from reading import records
from services.hdfs import DATA_NODES, hdfs_cluster

import mapfold as mf
from mapfold.driver.commit.remote import HdfsFolder
from mapfold.errors import JobFailed, UsageError
from mapfold.formats.store import Store
from mapfold.formats.text import TextSource

pytestmark = pytest.mark.services

BLOCK = 64 << 10
LINES = [f"line {number}" for number in range(100_000)]
TEXT = "".join(f"{line}\r\n" for line in LINES).encode()


@pytest.mark.parametrize(("split_size", "pieces"), [(1 << 30, 1), (40_000, 2)])
def test_splits_follow_blocks_and_read_each_line_once(hdfs, split_size, pieces):
    source = TextSource(hdfs.put("/blocks.txt", TEXT)).survey()
    splits = source.splits(split_size)
    assert [piece.start for (piece,) in splits][::pieces] == list(range(0, len(TEXT), BLOCK))
    assert records(source, split_size) == LINES
    homes = [source.hosts_of(split) for split in splits]
    assert {len(hosts) for hosts in homes} == {2}
    assert {host for hosts in homes for host in hosts} == set(DATA_NODES)


def test_a_refused_rename_is_an_error(hdfs):
    first, second = hdfs.put("/first", b"1"), hdfs.put("/second", b"2")
    with pytest.raises(OSError, match="refused to rename"):
        Store(first).rename(first, second)


def test_a_folder_that_appears_at_the_last_moment_does_not_swallow_the_output(hdfs, monkeypatch):
    destination = opened(f"{hdfs.url}/late")
    monkeypatch.setattr(HdfsFolder, "_check_replaceable", lambda *_: hdfs.put("/late/theirs", b"theirs"))
    with pytest.raises(JobFailed, match="something else has just made it"):
        finish(destination, "ours")
    destination.abandon(keep=False)
    assert lines(f"{hdfs.url}/late") == ["theirs"]


def test_a_folder_that_cannot_be_read_is_not_passed_over(hdfs):
    hdfs.put("/mixed/open", b"a")
    hdfs.put("/mixed/shut/secret", b"b")
    Store(hdfs.url)._fs.chmod("/mixed/shut", "700")
    stranger = hdfs.url.replace("//", "//stranger@")
    assert lines(f"{stranger}/mixed/open") == ["a"]
    with pytest.raises(UsageError, match=r"mixed/shut: Permission denied"):
        lines(f"{stranger}/mixed")


def test_a_job_survives_the_loss_of_a_data_node(tmp_path):
    signal = tmp_path / "started"

    def wait_for_the_loss(line):
        if line == "line 20000":
            signal.touch()
            while signal.exists():
                time.sleep(0.05)
        return line

    with hdfs_cluster() as hdfs, ThreadPoolExecutor(1) as pool:
        job = mf.text(hdfs.put("/in.txt", TEXT)).map(wait_for_the_loss)
        running = pool.submit(job.write, f"{hdfs.url}/out", workers=2, attempts=1)
        while not signal.exists() and not running.done():
            time.sleep(0.05)
        hdfs.stop_data_node(DATA_NODES[0])
        signal.unlink(missing_ok=True)
        assert running.result().counters["map_input_records"] == len(LINES)
        assert lines(f"{hdfs.url}/out") == LINES
