"""A real S3 server on loopback: SeaweedFS, which tools/install-seaweedfs installs."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import s3fs

TOOLS = Path(__file__).parents[2] / ".tools"
KEY, SECRET = "tester", "not-a-secret"


def _free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


@contextmanager
def clients_of(endpoint):
    """The environment points every S3 client at this server alone, with keys that are worth nothing."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }
    with mock.patch.dict(os.environ, environment, clear=True), ExitStack() as stack:
        stack.callback(s3fs.S3FileSystem.clear_instance_cache)
        s3fs.S3FileSystem.clear_instance_cache()
        yield


@contextmanager
def s3_server(bucket):
    """Yields a client. Meanwhile the environment points every S3 client at this server alone."""
    weed = shutil.which("weed", path=f"{TOOLS}/seaweedfs/bin:{os.environ['PATH']}")
    assert weed, "SeaweedFS is missing: run tools/install-seaweedfs"
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        credentials = [{"accessKey": KEY, "secretKey": SECRET}]
        user = {"name": KEY, "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        options = ports | {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": folder,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 32,
            "volume.minFreeSpace": 0,
            "filer.localSocket": folder / "filer.sock",
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.localSocket": folder / "s3.sock",
            "s3.port.iceberg": 0,
        }
        log = stack.enter_context(open(folder / "log", "w"))
        command = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
        server = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env={}))
        stack.callback(server.kill)
        endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        stack.enter_context(clients_of(endpoint))
        client = s3fs.S3FileSystem(endpoint_url=endpoint, use_listings_cache=False)
        deadline = time.monotonic() + 90
        while True:
            try:
                socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
                client.makedirs(bucket, exist_ok=True)
                client.pipe_file(f"{bucket}/ready", b"yes")
                break
            except OSError:
                assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.2)
        yield client
