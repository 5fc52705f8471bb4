import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from signal import SIGINT

import pytest
import requests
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


@pytest.fixture(params=["url", "native_url"])
def root(hdfs, request):
    """The same name node, by webhdfs:// and by hdfs://."""
    return getattr(hdfs, request.param)


def test_a_refused_rename_is_an_error(hdfs):
    first, second = hdfs.put("/first", b"1"), hdfs.put("/second", b"2")
    with pytest.raises(OSError, match="refused to rename"):
        Store(first).rename(first, second)


def test_a_folder_that_appears_at_the_last_moment_does_not_swallow_the_output(hdfs, root, monkeypatch):
    late = f"/late-{root.partition(':')[0]}"
    destination = opened(root + late)
    monkeypatch.setattr(HdfsFolder, "_check_replaceable", lambda *_: hdfs.put(f"{late}/theirs", b"theirs"))
    with pytest.raises(JobFailed, match="something else has just made it"):
        finish(destination, "ours")
    destination.abandon(keep=False)
    assert lines(root + late) == ["theirs"]


def test_parts_are_kept_when_the_last_rename_fails(root, monkeypatch):
    def failing(store, url, target):
        if url.endswith("/new"):
            raise OSError("no route")
        rename(store, url, target)

    rename, out = Store.rename, f"{root}/kept-{root.partition(':')[0]}"
    finish(opened(out), "old")
    destination = opened(out, overwrite=True)
    monkeypatch.setattr(Store, "rename", failing)
    with pytest.raises(JobFailed, match="no route"):
        finish(destination, "new")
    assert (destination.holds(destination.staged("try-0"), 3), lines(out)) == (True, ["old"])
    destination.abandon(keep=False)


def test_a_new_output_is_as_private_as_the_old(hdfs):
    client, out = Store(hdfs.url)._fs, f"{hdfs.url}/private"

    def access(path):
        return client._call("GETACLSTATUS", path=path).json()["AclStatus"]

    finish(opened(out), "old")
    client.chown("/private", group="auditors")
    client._call("SETACL", "put", "/private", aclspec="user::rwx,user:guest:r-x,group::---,other::---")
    before, destination = access("/private"), opened(out, overwrite=True)
    assert access(destination.staged("").removeprefix(hdfs.url)) == before
    finish(destination, "new")
    assert (access("/private"), lines(out)) == (before, ["new"])


def test_data_nodes_sync_what_webhdfs_writes(hdfs):
    def syncs():
        """Every node is in one Java machine, so the name node's page has all their figures."""
        page = f"{hdfs.url.replace('webhdfs', 'http')}/jmx?qry=Hadoop:service=DataNode,name=DataNodeActivity*"
        return sum(node["FsyncCount"] for node in requests.get(page).json()["beans"])

    before, deadline = syncs(), time.monotonic() + 30
    hdfs.put("/synced", b"x" * (3 * BLOCK))
    while syncs() < before + 6:  # two copies of three blocks. The figures are cached for some seconds
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_what_cannot_be_read_is_not_passed_over(hdfs, root):
    hdfs.put("/mixed/open", b"a")
    hdfs.put("/mixed/shut/secret", b"b")
    Store(hdfs.url)._fs.chmod("/mixed/shut", "700")
    stranger = root.replace("//", "//stranger@")
    assert lines(f"{stranger}/mixed/open") == ["a"]
    arrows_words = r"\[Errno 13\] HDFS list directory failed\. Detail: \[errno 13\] " * root.startswith(
        "hdfs"
    )
    for pattern, named in (("mixed", "mixed/shut"), ("mixed/*/secret", "mixed/shut/secret")):
        with pytest.raises(UsageError, match=f"{named}: {arrows_words}Permission denied"):
            lines(f"{stranger}/{pattern}")


def test_a_name_node_that_does_not_answer_is_not_taken_for_an_empty_one(hdfs):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"hdfs://127.0.0.1:{unheard.getsockname()[1]}/out"
        for ask in (Store.info, Store.children, Store.remove_folder):
            with pytest.raises(OSError, match="HDFS"):
                ask(Store(url), url)


def test_files_get_the_configured_replication(hdfs):
    Store(hdfs.native_url).write(f"{hdfs.native_url}/twice", b"a")
    assert Store(hdfs.url)._fs.info("/twice")["replication"] == 2


def test_java_leaves_ctrl_c_to_the_job(hdfs, tmp_path):
    hdfs.put("/stopped/in.txt", b"a\n")
    (tmp_path / "job.py").write_text(
        "import time\ndef mapper(line):\n    open('mapping', 'w').close()\n    time.sleep(600)\n"
    )
    folder = f"{hdfs.native_url}/stopped"
    command = [sys.executable, "-m", "mapfold", "run", "job.py", f"{folder}/in.txt", "-o", f"{folder}/out"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as driver:
        while not (tmp_path / "mapping").exists() and driver.poll() is None:
            time.sleep(0.05)
        driver.send_signal(SIGINT)
        assert "mapfold: interrupted" in driver.communicate()[1]
    assert [file.path for file in Store(folder).files(folder)] == [f"{folder}/in.txt"]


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


def test_without_libhdfs_the_message_names_webhdfs(hdfs, tmp_path):
    script = f"import mapfold as mf; mf.text('{hdfs.native_url}/in').collect()"
    environment = os.environ | {"ARROW_LIBHDFS_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert re.search(r"UsageError: .*Unable to load libhdfs.*webhdfs://", done.stderr)
