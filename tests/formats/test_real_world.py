"""Names, links and values that look harmless, and must not be misread or cut short."""

import glob
import gzip
import io
import json
import os
import tarfile
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import records, saved

from mapfold.errors import DataError
from mapfold.formats.csv import CsvSource
from mapfold.formats.jsonl import JsonlSink, JsonlSource
from mapfold.formats.parquet import ParquetSource
from mapfold.formats.parquet_sink import ParquetSink
from mapfold.formats.paths import list_files
from mapfold.formats.text import TextSink, TextSource


@pytest.mark.parametrize("pattern", ["**/*.txt", "**", "**/*", "**/x.txt", "**/**/x.txt"])
def test_a_glob_does_not_go_round_a_loop_of_links(tmp_path, pattern):
    saved(tmp_path / "a" / "x.txt", "once\n")
    (tmp_path / "a" / "up").symlink_to("..")
    (tmp_path / "here").symlink_to(".")
    assert records(TextSource(tmp_path / pattern)) == ["once"]


@pytest.mark.parametrize(
    "pattern", ["**/*.t", "*/**", "**/b/*", "*/*/x.?", "**/.h/*", "[ab]/**/x.t", "?/x.t"]
)
def test_a_glob_matches_what_the_library_does(tmp_path, pattern):
    for name in ["x.t", "a/x.t", "a/b/x.t", "a/b/y.u", "a/.h/x.t", "_c/x.t", "b/[d]/x.t", "b/.x.t"]:
        saved(tmp_path / name, "")
    (tmp_path / "l").symlink_to("a")
    expected = list_files(filter(os.path.lexists, glob.glob(f"{tmp_path}/{pattern}", recursive=True)))
    found = list_files([f"{tmp_path}/{pattern}"])
    assert found
    assert found == list(dict.fromkeys(expected))


def test_a_parquet_suffix_may_name_the_compression_inside(tmp_path):
    inside = tmp_path / "df.parquet.gzip"
    pq.write_table(pa.table({"a": [1, 2]}), inside, compression="gzip")
    outside = saved(tmp_path / "df.parquet.gz", gzip.compress(inside.read_bytes()))
    assert records(ParquetSource([inside, outside])) == [{"a": 1}, {"a": 2}] * 2


@pytest.mark.parametrize("top", ["", "\ufeff", "\r\n", "\ufeffsep=;\n"])
def test_with_names_the_first_row_is_data(tmp_path, top):
    path = saved(tmp_path / "a.csv", top + '"x\ny";1\r\nz;2\r\nw;3')
    rows = [{"a": "x\ny", "b": "1"}, {"a": "z", "b": "2"}, {"a": "w", "b": "3"}]
    for split_size in range(1, 30):
        assert records(CsvSource(path, names=["a", "b"]), split_size) == rows
    with pytest.raises(DataError, match="2 fields and names= has 3"):
        records(CsvSource(path, names=["a", "b", "c"]))


@pytest.mark.parametrize("source", [TextSource, CsvSource])
def test_utf16_does_not_pass_for_a_one_byte_encoding(tmp_path, source):
    path = saved(tmp_path / "a", "a\nb\n".encode("utf-16"))
    with pytest.raises(DataError, match="is UTF-16 and not cp1252"):
        records(source(path, encoding="cp1252"))
    assert len(records(TextSource(path, encoding=None))) == 3


@pytest.mark.parametrize("source", [TextSource, CsvSource, JsonlSource])
def test_an_archive_does_not_pass_for_lines(tmp_path, source):
    with tarfile.open(tmp_path / "logs.TAR.gz", "w:gz") as archive:
        archive.add(saved(tmp_path / "a", "1\n2\n"), "a")
    with pytest.raises(DataError, match=r"logs\.TAR\.gz.* is an archive.*mf\.files"):
        records(source(tmp_path / "logs.TAR.gz"))


def test_sparks_times_keep_their_year(tmp_path):
    rows = [{"t": datetime(9999, 12, 31, 1, 2, 3, 456789)}, {"t": datetime(1, 1, 1)}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a", use_deprecated_int96_timestamps=True)
    assert records(ParquetSource(tmp_path / "a")) == rows


def test_an_array_reaches_text_output_whole():
    vector = np.arange(2000) / 3
    key, written, number = TextSink().encode([("k", vector, np.float64(1.5))]).split(b"\t")
    assert (key, json.loads(written), number) == (b"k", vector.tolist(), b"1.5\n")


def test_numpy_nanosecond_times_are_written_as_times():
    when = np.datetime64("2024-01-02T03:04:05", "ns")
    assert JsonlSink().encode([when, np.array([when, "NaT"], "M8[ns]")]) == (
        b'"2024-01-02T03:04:05"\n["2024-01-02T03:04:05", null]\n'
    )
    sink, file = ParquetSink({"t": datetime}, None), io.BytesIO()
    sink.write([(when,)], file)
    assert pq.read_table(file).to_pylist() == [{"t": datetime(2024, 1, 2, 3, 4, 5)}]
    finer = when + np.timedelta64(1, "ns")
    with pytest.raises(DataError, match="parts of a microsecond"):
        JsonlSink().encode([finer])
    with pytest.raises(DataError, match="parts of a microsecond"):
        sink.write([(finer,)], io.BytesIO())
