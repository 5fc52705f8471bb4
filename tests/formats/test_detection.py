"""Compressed and binary files whose names do not say what they are."""

import bz2
import gzip
import io
import lzma
import pickle
import sqlite3
import struct
import tarfile
import zipfile
import zlib
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather, orc
from reading import placed, records, saved

import mapfold as mf
from mapfold.errors import DataError
from mapfold.formats.binary import BinarySource
from mapfold.formats.csv import CsvSource
from mapfold.formats.jsonl import JsonlSource
from mapfold.formats.parquet import ParquetSource
from mapfold.formats.text import TextSource

NUMBERS = [n * n for n in range(400)]
TEXT = "".join(f"{n}\n" for n in NUMBERS).encode()
TABLE = pa.table({"n": NUMBERS})
LINE_SOURCES = [
    TextSource,
    partial(TextSource, encoding="latin-1"),
    partial(TextSource, encoding=None),
    partial(CsvSource, encoding="latin-1"),
    JsonlSource,
]


def by_arrow(codec, data):
    return pa.compress(data, codec, asbytes=True)


PACKERS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": partial(by_arrow, "zstd"),
    "deflate": zlib.compress,
}


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a", TEXT)


def tarred(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a"))


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table t (n)")
    data = connection.serialize()
    connection.close()
    return data


def as_hadoop_frames_it(codec):
    packed = by_arrow(codec, TEXT)
    return struct.pack(">II", len(TEXT), len(packed)) + packed


FOREIGN = [
    ("LZ4", "a", by_arrow("lz4", TEXT)),
    ("LZ4", "a.lz4", as_hadoop_frames_it("lz4_raw")),
    ("Snappy", "a.snappy", as_hadoop_frames_it("snappy")),
    ("Snappy", "a", b"\xff\x06\0\0sNaPpY" + by_arrow("snappy", TEXT)),
    ("Brotli", "a.BR", by_arrow("brotli", TEXT)),
    ("LZMA", "a", lzma.compress(TEXT, lzma.FORMAT_ALONE)),
    ("zip", "a.csv", written(zipped)),
    ("tar", "a", written(tarred)),
    ("tar", "a.tgz", gzip.compress(written(tarred))),
    ("gzip", "a.gz", gzip.compress(gzip.compress(TEXT))),
    ("Parquet", "a", written(partial(pq.write_table, TABLE))),
    ("Parquet", "a.gzip", written(partial(pq.write_table, TABLE))),
    ("ORC", "000000_0", written(partial(orc.write_table, TABLE))),
    ("ORC", "000000_0", written(partial(orc.write_table, TABLE, compression="zlib"))),
    ("Arrow", "a", written(partial(feather.write_feather, TABLE))),
    ("Arrow", "a", TABLE.schema.serialize().to_pybytes()),
    ("Avro", "a", b'Obj\x01\x02\x16avro.schema\x0c"long"\0' + bytes(16)),
    ("SequenceFile", "part-r-00000", b"SEQ\x06\x19org.apache.hadoop.io.Text"),
    ("SQLite", "a", database()),
    ("NumPy", "a", written(lambda file: np.save(file, NUMBERS))),
    ("pickle", "a", pickle.dumps(NUMBERS)),
]


@pytest.mark.parametrize("codec", PACKERS)
@pytest.mark.parametrize("name", ["delivery-0001", "a.log.1", "a.gz"])
@pytest.mark.parametrize("split_size", [150, 10**6])
def test_compression_is_found_whatever_the_name(tmp_path, codec, name, split_size):
    path = saved(tmp_path / name, PACKERS[codec](TEXT))
    assert records(JsonlSource(path), split_size) == NUMBERS
    assert records(TextSource(path, "latin-1"), split_size) == list(map(str, NUMBERS))
    assert records(CsvSource(path, names=["n"]), split_size) == [{"n": str(n)} for n in NUMBERS]
    assert TextSource(path).locate(str(path), 4) == "line 3 (byte 4)"
    saved(path, PACKERS[codec](written(partial(pq.write_table, TABLE))))
    assert records(ParquetSource(path), split_size) == TABLE.to_pylist()


def test_a_job_over_plain_and_compressed_files_that_are_cut(tmp_path, settings):
    for name, data in zip("abc", [TEXT, gzip.compress(TEXT), TEXT], strict=True):
        saved(tmp_path / name, data)
    assert mf.jsonl(tmp_path).collect(split_size=400, **settings) == NUMBERS * 3


@pytest.mark.parametrize(("kind", "name", "data"), FOREIGN, ids=[kind for kind, *_ in FOREIGN])
def test_another_format_is_named_by_every_task_and_cannot_be_skipped(tmp_path, kind, name, data):
    path = saved(tmp_path / name, data)
    for make in LINE_SOURCES + [ParquetSource] * (kind != "Parquet"):
        source = make(path).survey()
        splits = source.splits(len(data) // 2)
        for split in splits[:1] if name == "a.tgz" else splits:  # one task reads a compressed file
            with pytest.raises(DataError, match=f"{name}.* is .*{kind}"):
                list(source.blocks(split))


@pytest.mark.parametrize("start", ["ORCID", "ORCL\x01", "PAR1", "SEQ", "x^2", "xÚ", "BZh9", "PK", "Obj\x01"])
@pytest.mark.parametrize("count", [1, 300])
def test_text_that_starts_like_a_signature_is_text(tmp_path, start, count):
    lines = [f"{start} and more"] * count
    path = saved(tmp_path / ("a" if "\x01" in start else "a.com.br"), "\n".join(lines).encode("latin-1"))
    assert records(TextSource(path, "latin-1")) == lines


@pytest.mark.parametrize(("kind", "data"), [("gzip", gzip.compress(TEXT)), ("LZ4", by_arrow("lz4", TEXT))])
def test_compressed_bytes_do_not_pass_for_binary_records(tmp_path, kind, data):
    with pytest.raises(DataError, match=f"is compressed with {kind}"):
        placed(BinarySource(saved(tmp_path / "a", data), 1))
    mf.items([data]).write(tmp_path / "out", "binary", workers=0)
    assert records(BinarySource(tmp_path / "out", len(data))) == [data]


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("first", ["\ufeffa", "\ufeff", "a\0" * 9, "\0a" * 9])
def test_a_first_record_that_looks_like_a_byte_order_mark_is_read_back(tmp_path, first, compression):
    lines = [first, "b", first]
    mf.items(lines).write(tmp_path / "out", compression=compression, workers=0)
    assert records(TextSource(tmp_path / "out")) == lines
    assert records(TextSource(tmp_path / "out", None)) == [line.encode() for line in lines]


def test_a_compressed_file_is_read_once_though_several_pieces_start_at_its_first_byte(tmp_path):
    path = saved(tmp_path / "a", gzip.compress(written(partial(pq.write_table, TABLE[:2]))))
    assert records(ParquetSource(path), 1) == TABLE[:2].to_pylist()


@pytest.mark.parametrize("code", "hiq")
def test_an_array_of_small_integers_is_not_taken_for_compression(tmp_path, code):
    for first in range(256):
        numbers = struct.pack(f"<8{code}", first, 0, 5, 0, 0, 0, 0, 7)
        assert records(BinarySource(saved(tmp_path / "a.bin", numbers), len(numbers))) == [numbers]
