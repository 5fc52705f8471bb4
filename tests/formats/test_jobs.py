"""The formats through the public API and the command."""

import csv
import gzip
import io
import json
import os
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from reading import saved

import mapfold as mf

ROWS = [{"id": str(n), "text": f'line one\nsaid "{n % 7}"'} for n in range(300)]


def command(*arguments, cwd):
    run = [sys.executable, "-m", "mapfold", "run", *arguments]
    return subprocess.run(run, cwd=cwd, capture_output=True, text=True)


@pytest.fixture
def table(tmp_path):
    writer = csv.DictWriter(text := io.StringIO(), ["id", "text"], delimiter=";")
    writer.writeheader()
    writer.writerows(ROWS)
    return saved(tmp_path / "my table [1].CSV", text.getvalue().encode("utf-8-sig"))


def test_rows_survive_a_trip_through_every_format(table, tmp_path, settings):
    mf.csv(table).write(tmp_path / "a", "jsonl", "zstd", split_size=2000, **settings)
    assert (tmp_path / "a/part-m-00001.jsonl.zst").exists()
    mf.jsonl(tmp_path / "a").write(tmp_path / "b", "parquet", schema={"id": str, "text": str}, **settings)
    assert pq.read_table(tmp_path / "b").to_pylist() == ROWS
    padded = mf.parquet(tmp_path / "b").map(lambda row: json.dumps(row).encode().ljust(64))
    padded.write(tmp_path / "c", "binary", "gzip", **settings)
    assert mf.binary(tmp_path / "c", 64).map(json.loads).collect(**settings) == ROWS


def test_a_users_source_and_sink(tmp_path, settings):
    class Squares(mf.Source):
        def splits(self, split_size):
            return [range(3), range(3, 5)]

        def read(self, split):
            return ((n, n * n) for n in split)

    class Csv(mf.Sink):
        suffix = ".csv"

        def write(self, records, file):
            with io.TextIOWrapper(file, newline="") as text:
                csv.writer(text).writerows([("n", "square"), *records])

    mf.read(Squares()).write(tmp_path / "out", Csv(), "gzip", **settings)
    assert (
        gzip.decompress((tmp_path / "out/part-m-00001.csv.gz").read_bytes()) == b"n,square\r\n3,9\r\n4,16\r\n"
    )


def test_small_files_are_packed_and_keep_their_names(tmp_path, settings):
    for number in range(300):
        saved(tmp_path / f"{number:03}", f"{number:03}\n")

    def seen(text):
        return mf.context().task, os.path.basename(mf.context().path) == text

    found = mf.text(tmp_path).map(seen).collect(**settings)
    assert (len(found), len(set(found)), found[0][1]) == (300, 1, True)
    sizes = mf.files(tmp_path).map(lambda file: (file.path[-3:], file.open().read())).collect(**settings)
    assert sizes == [(f"{number:03}", b"%03d\n" % number) for number in range(300)]


def test_a_truncated_file_fails_by_name_and_commits_nothing(tmp_path, settings):
    path = saved(tmp_path / "in/a.gz", gzip.compress(b"line\n" * 1000)[:-4])
    with pytest.raises(mf.JobFailed, match=r"a\.gz is truncated"):
        mf.text(path).write(tmp_path / "out", skip_bad_records=10, **settings)
    assert os.listdir(tmp_path) == ["in"]


def test_a_bad_row_fails_the_job_unless_it_may_be_skipped(tmp_path, settings):
    rows = mf.csv(saved(tmp_path / "a.csv", "a,b\n1,2\n3\n5,6\n"))
    with pytest.raises(mf.JobFailed, match=r"(?s)a\.csv, line 3.*1 fields"):
        rows.collect(**settings)
    assert [row["a"] for row in rows.collect(skip_bad_records=1, **settings)] == ["1", "5"]


def test_a_record_that_cannot_be_written_is_named(tmp_path, settings):
    with pytest.raises(mf.JobFailed, match=r"1\.5 does not fit the column 'n'"):
        mf.items([(1,), (1.5,)]).write(tmp_path / "out", "parquet", schema={"n": int}, **settings)
    with pytest.raises(mf.JobFailed, match=r'(?s)item 1.*format="jsonl"'):
        mf.items(["a", "b\nc"]).write(tmp_path / "out", **settings)


def test_the_command_reads_and_writes_formats(table, tmp_path):
    saved(tmp_path / "job.py", "def mapper(row):\n    yield row\n")
    arguments = ["job.py", table.name, "--input-format", "csv", "-o", "out", "--format", "jsonl"]
    assert command(*arguments, cwd=tmp_path).returncode == 0
    assert list(map(json.loads, (tmp_path / "out/part-m-00000.jsonl").read_text().splitlines())) == ROWS
    refused = command("job.py", "out", "-o", "out", "--overwrite", cwd=tmp_path)
    assert (refused.returncode, "overlaps the input" in refused.stderr) == (2, True)


def test_the_command_turns_quoting_off(tmp_path):
    saved(tmp_path / "job.py", "def mapper(row):\n    yield row['title']\n")
    saved(tmp_path / "a.tsv", '1\t"Untitled\n2\tRemix 12"\n')
    arguments = ["job.py", "a.tsv", "--input-format", "csv", "--names", "id, title"]
    assert "--no-quoting" in command(*arguments, cwd=tmp_path).stderr
    assert command(*arguments, "--no-quoting", cwd=tmp_path).stdout == '"Untitled\nRemix 12"\n'
