"""hdfs:// through fsspec's and Arrow's real layers, with a disk where libhdfs would be.

libhdfs comes only with a whole Hadoop distribution, so nothing here speaks Hadoop's own protocol.
"""

import fsspec.implementations.arrow
import pyarrow.fs
import pytest
from outputs import CommitRules
from reading import records, saved

from mapfold.errors import UsageError
from mapfold.formats.text import TextSource

ROOT = "hdfs://127.0.0.1:8020"


@pytest.fixture(autouse=True)
def _disk_for_hdfs(monkeypatch):
    monkeypatch.setattr(pyarrow.fs, "HadoopFileSystem", lambda **_: pyarrow.fs.LocalFileSystem())
    # HDFS makes the folders above a new file.
    create = fsspec.implementations.arrow.HadoopFileSystem._open

    def with_folders(self, path, mode="rb", **options):
        if mode == "wb":
            self.makedirs(path.rpartition("/")[0])
        return create(self, path, mode, **options)

    monkeypatch.setattr(fsspec.implementations.arrow.HadoopFileSystem, "_open", with_folders)
    yield
    fsspec.implementations.arrow.HadoopFileSystem.clear_instance_cache()


class TestArrowFolder(CommitRules):
    @pytest.fixture
    def base(self, tmp_path):
        return f"{ROOT}{tmp_path}"

    @pytest.fixture
    def put(self, tmp_path):
        return lambda url, data: saved(tmp_path / url.removeprefix(ROOT), data)

    @pytest.fixture
    def tree(self, tmp_path):
        return lambda: sorted(
            str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()
        )


def test_ranged_reads(tmp_path):
    expected = [str(number) for number in range(5000)]
    saved(tmp_path / "a #1.txt", "\n".join(expected))
    assert records(TextSource(f"{ROOT}{tmp_path}/*.txt"), 3000) == expected


def test_without_libhdfs_the_message_names_webhdfs(monkeypatch):
    def fail(**_):
        raise OSError("Unable to load libhdfs")

    monkeypatch.setattr(pyarrow.fs, "HadoopFileSystem", fail)
    with pytest.raises(UsageError, match=r"Unable to load libhdfs.*webhdfs://"):
        TextSource(f"{ROOT}/in").survey()
