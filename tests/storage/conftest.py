import getpass
from itertools import count

import fsspec
import pytest
from services.hdfs import hdfs_cluster, libhdfs_variables
from services.s3 import s3_server

_folders = count()


@pytest.fixture(scope="package")
def s3():
    with s3_server("bucket") as client:
        yield client


@pytest.fixture(scope="package")
def hdfs():
    with hdfs_cluster() as cluster, pytest.MonkeyPatch.context() as patch:
        for name, value in libhdfs_variables().items():
            patch.setenv(name, value)
        yield cluster


@pytest.fixture(params=["s3", "webhdfs", "hdfs"])
def base(request):
    """The URL of a new folder on each server."""
    if request.param == "s3":
        request.getfixturevalue("s3")
        return f"s3://bucket/test-{next(_folders)}"
    server = request.getfixturevalue("hdfs")
    return f"{server.url if request.param == 'webhdfs' else server.native_url}/test-{next(_folders)}"


@pytest.fixture
def client(base, request):
    """fsspec's own client, and a function from a URL to its path."""
    if base.startswith("s3"):
        return request.getfixturevalue("s3"), lambda url: url.removeprefix("s3://")
    fs, _ = fsspec.url_to_fs(request.getfixturevalue("hdfs").url, user=getpass.getuser())
    return fs, lambda url: "/" + url.split("/", 3)[3]


@pytest.fixture
def put(client):
    fs, path_of = client
    return lambda url, data: (fs.pipe_file(path_of(url), data), url)[1]


@pytest.fixture
def tree(base, client):
    fs, path_of = client
    return lambda: [name[len(path_of(base)) + 1 :] for name in fs.find(path_of(base)) if fs.isfile(name)]
