"""What an install holds, and what it says about what it lacks."""

import socket
import zipfile

import pytest

pytestmark = pytest.mark.services

LIST_PACKAGES = (
    "import importlib.metadata as m; print(*(d.name.replace('_', '.') for d in m.distributions()))"
)
CONNECT = """
import sys
from mapfold.formats.store import Store
for scheme in ("s3", "webhdfs", "https"):
    print(Store(f"{scheme}://{sys.argv[1]}/a").scheme)
"""


@pytest.fixture
def server():
    """An address of our own, where nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def s3_at(server):
    keys = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "none")
    return keys | {"AWS_ENDPOINT_URL": f"http://{server}", "AWS_EC2_METADATA_DISABLED": "true"}


def test_the_wheel_has_every_file_of_the_package_and_nothing_else(wheel, repository):
    source = repository / "src"
    files = {str(path.relative_to(source)) for path in source.glob("mapfold/**/*.*") if path.suffix != ".pyc"}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == files
    assert {"mapfold/py.typed", "mapfold/report/page.css", "mapfold/report/page.js"} <= files


def test_the_base_install_has_no_ray_s3_or_java(user):
    packages = set(user.run("python", "-c", LIST_PACKAGES).stdout.split()) - {"backports.zstd"}
    assert packages == {"cloudpickle", "fsspec", "isal", "mapfold", "msgspec", "numpy", "pyarrow", "PyYAML"}
    assert list(user.bin.parent.rglob("*.jar")) == []


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        (["s3://bucket/in"], "s3"),
        (["job.py", "-o", "s3://bucket/out"], "s3"),
        (["webhdfs://{server}/in"], "hdfs"),
        (["job.py", "-o", "webhdfs://{server}/out"], "hdfs"),
        (["https://{server}/in"], "http"),
        (["job.py", "--cluster", "{server}"], "ray"),
    ],
)
def test_a_missing_extra_names_its_install_command(user, server, arguments, extra):
    user.environment |= s3_at(server)
    arguments = [argument.format(server=server) for argument in arguments]
    job = user.save("job.py", "def mapper(line):\n    yield line\n")
    [message] = user.run("mapfold", "run", job, *arguments, status=2).stderr.splitlines()
    assert message.endswith(f"pip install 'mapfold[{extra}]'")


def test_the_extras_bring_their_clients(equipped_user, server):
    """A client sends nothing until it is used."""
    equipped_user.environment |= s3_at(server)
    assert equipped_user.run("python", "-c", CONNECT, server).stdout.split() == ["s3", "webhdfs", "https"]
