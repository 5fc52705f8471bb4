"""What holds on S3 and on HDFS alike."""

import gzip
import io
import random
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from outputs import CommitRules, finish, killed_at_each_step, lines, opened, stage, store_steps
from reading import placed, records

from mapfold.backends import locks
from mapfold.errors import DataError, JobFailed, UsageError
from mapfold.formats.binary import BinarySource
from mapfold.formats.csv import CsvSource
from mapfold.formats.files import WholeFiles
from mapfold.formats.parquet import ParquetSource
from mapfold.formats.store import Store
from mapfold.formats.text import TextSource

pytestmark = pytest.mark.services


class TestRemoteFolder(CommitRules):
    pass


def test_what_a_url_names(base, put):
    names = ["a #1?.txt", "a1.txt", "a[1].txt", "sub/c+%20é.txt", "sub2/d.txt"]
    for name in [*names, "_x.txt", "_tmp/y", "sub/.z"]:
        put(f"{base}/{name}", name.encode())
    for pattern, expected in [
        ("", names),
        ("sub", [names[3]]),
        ("a[1].txt", ["a[1].txt"]),
        ("a[0-9].txt", ["a1.txt"]),
        ("s*/*.txt", names[3:]),
        ("**/d.txt", ["sub2/d.txt"]),
        ("_x.txt", ["_x.txt"]),
    ]:
        assert lines(f"{base}/{pattern}") == expected
    for pattern in ("*.csv", "gone", "gone/*"):
        with pytest.raises(UsageError, match="no file matches"):
            lines(f"{base}/{pattern}")


def test_what_a_folder_passes_over(base, put):
    for name in ["in/_year=1/a", "in/_b", "in/_tmp/c", "in/_tmp/d", "in/_SUCCESS", "only/_e"]:
        put(f"{base}/{name}", name.encode())
    assert lines(f"{base}/in") == lines(f"{base}//in/") == ["in/_year=1/a"]
    [note] = TextSource(f"{base}/in").survey().survey_notes()
    assert note.startswith(f"Passed over {base}/in/_b, {base}/in/_tmp: ")
    assert lines(f"{base}/only/**") == ["only/_e"]  # as on a disk
    with pytest.raises(UsageError, match="holds is passed over"):
        lines(f"{base}/only")


def test_every_format_in_pieces(base, put):
    rows = [{"n": str(n), "text": f"two\nlines {n}"} for n in range(9000)]
    text = ("n,text\n" + "".join(f'{row["n"]},"{row["text"]}"\n' for row in rows)).encode()
    pq.write_table(pa.Table.from_pylist(rows), table := io.BytesIO(), row_group_size=2000)
    assert [row for _, row in placed(CsvSource(put(f"{base}/a.csv", text)), 50_000)] == rows
    assert records(CsvSource(put(f"{base}/a.csv.gz", gzip.compress(text))), 50_000) == rows
    assert records(ParquetSource(put(f"{base}/a.parquet", table.getvalue())), 100_000) == rows
    assert b"".join(records(BinarySource(f"{base}/a.csv", 1), 50_000)) == text
    with records(WholeFiles(f"{base}/*.gz"))[0].open() as file:
        assert file.read() == text


def test_a_task_fetches_little_more_than_its_range(base, put, monkeypatch):
    source = TextSource(put(f"{base}/a", b"0123456789\n" * 200_000)).survey()
    read, fetched = Store.read, []
    monkeypatch.setattr(Store, "read", lambda *args: fetched.append(read(*args)) or fetched[-1])
    split = source.splits(500_000)[2]
    assert abs(len(list(source.read(split))) - source.size_of(split) / 11) <= 1
    assert sum(map(len, fetched)) < source.size_of(split) + 300_000


def test_a_file_that_is_replaced_during_the_job(base, put):
    source = TextSource(put(f"{base}/a", b"old\n")).survey()
    put(f"{base}/a", b"new\n")
    assert TextSource(f"{base}/a").survey().splits(100) != source.splits(100)
    with pytest.raises(DataError, match="/a has changed"):
        list(source.read(source.splits(100)[0]))


def test_a_part_larger_than_one_upload(base):
    text = random.Random(0).randbytes(5 << 20).hex()
    finish(opened(f"{base}/out"), text)
    assert lines(f"{base}/out") == [text]


def test_a_kill_at_any_step_never_leaves_a_marker_on_a_mixture(base, tree):
    for _ in killed_at_each_step(f"{base}/out", store_steps, "spawn"):
        if "out/_SUCCESS" in tree():
            assert lines(f"{base}/out") in (["old"] * 3, ["new"] * 2)


def test_a_job_whose_lease_has_lapsed_cannot_commit(base, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(locks, "LEASE_SECONDS", -1)
        patch.setattr(locks.Lease, "_keep_renewing", lambda _: None)
        sleeper = opened(f"{base}/out")
    rival = opened(f"{base}/out")
    staged = stage(rival, "rival", "rival")
    with pytest.raises(JobFailed, match="another has taken over"):
        finish(sleeper, "sleeper")
    sleeper.abandon(keep=False)
    rival.commit([(staged, "part-r-00000")])
    assert lines(f"{base}/out") == ["rival"]


def test_the_command_reads_and_writes_urls_and_resumes(base, put, tree, tmp_path):
    put(f"{base}/in/a.txt", b"".join(b"%d\n" % number for number in range(30_000)))
    (tmp_path / "job.py").write_text(
        "import os\n"
        "def mapper(line):\n"
        "    yield int(line) % 4, 1\n"
        "def partitioner(key, reducers):\n"
        "    return key\n"
        "def reducer(key, ones):\n"
        "    assert key < 3 or os.path.exists('mended')\n"
        "    yield key, sum(ones)\n"
        "def job(lines):\n"
        "    return lines.flat_map(mapper).reduce(reducer, reducers=4, partitioner=partitioner)\n"
    )
    command = [sys.executable, "-m", "mapfold", "run", "job.py", f"{base}/in", "-o", f"{base}/out"]
    command += ["--compression", "gzip", "--split-size", "50KB", "--workers", "1"]
    failed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (failed.returncode, "AssertionError" in failed.stderr) == (1, True), failed.stderr
    assert not any(name.startswith("out") for name in tree())
    (tmp_path / "mended").touch()
    subprocess.run([*command, "--resume"], cwd=tmp_path, check=True)
    assert lines(f"{base}/out") == [f"{key}\t7500" for key in range(4)]
    assert [name for name in tree() if not name.startswith("out/")] == ["in/a.txt"]
