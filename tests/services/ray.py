"""A real Ray cluster on loopback addresses. Each node has a scratch folder that no other can see."""

import json
import os
import socket
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

# $1 becomes the node's view of $2, and then the folder that holds every node's own is covered up.
PRIVATE_MOUNT = 'mount --bind "$1" "$2" && mount -t tmpfs none "$(dirname "$1")" && shift 2 && exec "$@"'
QUICK_FUNERALS = {"health_check_period_ms": 1000, "health_check_failure_threshold": 4}
OPTIONS = {
    "include_dashboard": False,
    "include_log_monitor": False,
    "no_monitor": True,
    "min_worker_port": 0,
    "max_worker_port": 0,
    "node_manager_port": 0,
    "dashboard_agent_listen_port": 0,
}


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)
    return result


class Node:
    def __init__(self, host, disk, process, log):
        self.host, self.disk, self.process, self.log = host, disk, process, log

    def await_start(self):
        wait_for(lambda: "the node is up" in self.log.read_text() or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.log.read_text()

    def processes(self):
        return [self.process, *self.process.children(recursive=True)] if self.process.poll() is None else []

    def running(self, marker):
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                found += [process] * (marker in " ".join(process.cmdline()))
        return found

    def files(self):
        return [name for _, _, names in os.walk(self.disk) for name in names]

    def kill(self):
        """As a power cut would: no process gets to say goodbye."""
        processes = self.processes()
        for stop in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    stop(process)
        self.process.wait()


class Cluster:
    def __init__(self, folder, python, object_store):
        self.folder, self.python, self.object_store, self.nodes = folder, python, object_store, []
        self.scratch = folder / "scratch"  # the same path on every node, but a different folder
        self.scratch.mkdir()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"

    def add_node(self, cpus, host=None, **environment):
        """The first is the head. It returns at once: see `Node.await_start`."""
        number = len(self.nodes) + 1
        host, disk, log = (
            host or f"127.0.0.{number}",
            self.folder / f"disks/{number}",
            self.folder / f"{number}.log",
        )
        disk.mkdir(parents=True)
        options = OPTIONS | {
            "node_ip_address": host,
            "num_cpus": cpus,
            "object_store_memory": self.object_store,
        }
        # Left to themselves, nodes that start together pick the same names.
        options |= {
            f"{part}_socket_name": f"{self.folder}/{part}{number}" for part in ("raylet", "plasma_store")
        }
        if self.nodes:
            options |= {"gcs_address": self.address}
        else:
            options |= {
                "gcs_server_port": self.port,
                "temp_dir": f"{self.folder}/ray",
                "_system_config": QUICK_FUNERALS,
            }
        command = ["unshare", "--mount", "sh", "-c", PRIVATE_MOUNT, "sh", disk, self.scratch]
        command += [self.python, "-P", Path(__file__).with_name("ray_node.py"), json.dumps(options)]
        environment |= {"TMPDIR": str(self.scratch)}
        with open(log, "w") as output:
            process = psutil.Popen(
                command, env=os.environ | environment, cwd="/", stdout=output, stderr=output
            )
        self.nodes.append(node := Node(host, disk, process, log))
        return node

    def files(self):
        """The scratch files on the nodes that are alive."""
        return [name for node in self.nodes if node.processes() for name in node.files()]

    def running(self, marker):
        return [process for node in self.nodes for process in node.running(marker)]


@contextmanager
def ray_cluster(*cpus, python=sys.executable, object_store=256 << 20):
    """One node for each number of CPUs, on 127.0.0.1, 127.0.0.2 and so on."""
    assert os.environ.get("MAPFOLD_LOOPBACK"), "start Ray only under tools/loopback, as `make test-all` does"
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:  # short, as Ray puts sockets in it
        cluster = Cluster(Path(folder), python, object_store)
        try:
            cluster.add_node(cpus[0]).await_start()
            for node in [cluster.add_node(count) for count in cpus[1:]]:
                node.await_start()
            yield cluster
        finally:
            for node in cluster.nodes:
                node.kill()


@pytest.fixture(scope="session")
def shared_cluster():
    """Two nodes, for tests that harm neither."""
    with ray_cluster(1, 1) as cluster:
        yield cluster
        if "ray" in sys.modules:
            sys.modules["ray"].shutdown()


@pytest.fixture
def ray_address(shared_cluster):
    return shared_cluster.address
