"""A real HDFS on loopback: Hadoop's own minicluster, whose jars tools/install-hadoop fetches."""

import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mapfold.formats.store import Store

JARS = Path(__file__).parents[2] / ".tools/hadoop/minicluster"
LIBHDFS = JARS.parents[1] / "libhdfs"
DATA_NODES = ("127.0.0.2", "127.0.0.3", "127.0.0.4")


class Hdfs:
    def __init__(self, java, port, rpc_port):
        self._java = java
        self.url = f"webhdfs://127.0.0.1:{port}"
        self.native_url = f"hdfs://127.0.0.1:{rpc_port}"

    def put(self, path, data):
        """Store bytes under a path such as "/in/a.txt", and return its URL."""
        Store(self.url).write(self.url + path, data)
        return self.url + path

    def stop_data_node(self, host):
        """The name node is not told, and goes on sending clients there."""
        print(host, file=self._java.stdin, flush=True)
        assert self._java.stdout.readline() == f"stopped {host}\n"


@contextmanager
def hdfs_cluster(hosts=DATA_NODES, *, block_size=64 << 10, replication=2, prefix=()):
    """One data node on each of `hosts`. `prefix` goes before the command, to enter a network namespace."""
    assert JARS.is_dir(), "Hadoop's jars are missing: run tools/install-hadoop"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log = stack.enter_context(open(folder / "log", "w"))
        command = [*prefix, "java", "-Xmx1g", "-XX:TieredStopAtLevel=1", f"-Djava.io.tmpdir={folder}"]
        command += ["-cp", f"{JARS}/*", Path(__file__).parent / "hadoop/MiniHdfs.java"]
        command += [folder / "data", str(block_size), str(replication), *hosts]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        java = stack.enter_context(subprocess.Popen(command, cwd=folder, text=True, **pipes))
        stack.callback(java.kill)
        ports = java.stdout.readline().split()
        assert len(ports) == 2, (folder / "log").read_text()
        yield Hdfs(java, *ports)


def libhdfs_variables():
    """What a process needs in its environment to open hdfs:// URLs."""
    assert LIBHDFS.is_dir(), "libhdfs is missing: run tools/install-libhdfs"
    return {
        "ARROW_LIBHDFS_DIR": str(LIBHDFS),
        "JAVA_HOME": str(LIBHDFS / "java"),
        "CLASSPATH": f"{JARS.parent}/streaming/*:{Path(__file__).parent / 'hadoop/client'}",
        "LIBHDFS_OPTS": "-XX:TieredStopAtLevel=1",
    }
