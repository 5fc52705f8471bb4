import io
import os
import re
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import blocks, placed, records, saved

from mapfold.errors import DataError, UsageError
from mapfold.formats import lines
from mapfold.formats.base import BadRecord
from mapfold.formats.csv import CsvSource
from mapfold.formats.text import TextSource


@settings(max_examples=300)
@given(
    text=st.text("ab\r\n\r\né\u2028\x0b\x85", max_size=40),
    bom=st.sampled_from(["", "\ufeff"]),
    split_size=st.integers(1, 30),
    block_size=st.integers(1, 12),
)
def test_any_split_gives_pythons_lines_and_their_offsets(tmp_path_factory, text, bom, split_size, block_size):
    path = saved(tmp_path_factory.getbasetemp() / "any.txt", bom + text)
    expected, offset = [], 0
    for line in io.StringIO(text, newline=""):
        expected.append((offset, line.rstrip("\r\n")))
        offset += len(line.encode()) + (0 if offset else len(bom.encode()))
    with mock.patch.object(lines, "BLOCK_SIZE", block_size):
        assert placed(TextSource(path), split_size) == expected
        assert records(TextSource(path, None), split_size) == [line.encode() for _, line in expected]


def test_crlf_lines_at_every_split_size(tmp_path):
    expected = [f"line {number}" if number != 5 else "" for number in range(12)]
    path = saved(tmp_path / "a.txt", "\r\n".join(expected))
    for size in range(1, path.stat().st_size + 1):
        assert records(TextSource(path), size) == expected


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "utf-8-sig", "shift_jis", "euc_jp"])
def test_other_encodings(tmp_path, encoding):
    path = saved(tmp_path / "a.txt", "上\r\n表ソ\n\nend".encode(encoding))  # in UTF-16, 上 holds the byte LF
    assert records(TextSource(path, encoding), 3) == ["上", "表ソ", "", "end"]


def test_an_undecodable_line_is_named_and_the_rest_survive(tmp_path):
    path = saved(tmp_path / "a.txt", b"one\ntwo\ncaf\xe9\nfour\n")
    with pytest.raises(
        DataError, match=r"a\.txt, line 3 \(byte 8\): byte 0xE9 is not valid utf-8.*encoding="
    ):
        records(TextSource(path))
    found = placed(TextSource(path))
    assert [type(record) for _, record in found] == [str, str, BadRecord, str]
    assert found[3] == (13, "four")
    assert records(TextSource(path, "latin-1"))[2] == "café"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["a,b\nc,d\n", "a,b\r\n1,2", "name,town\nLi,上海\n"])
@pytest.mark.parametrize("source", [TextSource, CsvSource])
def test_utf16_without_its_encoding_is_not_a_record_to_skip(tmp_path, source, text, encoding):
    with pytest.raises(DataError, match=f'is UTF-16.*encoding=.*"{encoding}"'):
        placed(source(saved(tmp_path / "a.txt", text.encode(encoding))))


@pytest.mark.parametrize("line", ["a\0b\0c", "first\0second\0", "\0\0\0\0", "a\0"])
def test_other_text_with_nuls_is_read(tmp_path, line):
    assert records(TextSource(saved(tmp_path / "a.txt", f"{line}\nend"))) == [line, "end"]


def test_truncated_utf16_names_the_byte(tmp_path):
    with pytest.raises(DataError, match=r"a\.txt, byte 8: not valid utf-16"):
        records(TextSource(saved(tmp_path / "a.txt", "a\nbc".encode("utf-16")[:-1]), "utf-16"))


@pytest.mark.parametrize("split_size", [700, 10**6])
def test_the_limit_on_a_line(tmp_path, monkeypatch, split_size):
    monkeypatch.setattr(lines, "MAX_RECORD", 5000)
    monkeypatch.setattr(lines, "BLOCK_SIZE", 256)
    path = saved(tmp_path / "a.txt", "ab\n" * 50 + "x" * 5000 + "\r\nend")
    assert list(map(len, records(TextSource(path), split_size)[-3:])) == [2, 5000, 3]
    for length in (5010, 50_000):
        saved(path, "ab\n" * 50 + "x" * length + "\nend")
        with pytest.raises(DataError, match=r"a\.txt: the record at byte 150 is over the limit"):
            records(TextSource(path), split_size)


def test_progress_rises_to_the_end(tmp_path):
    for name in "ab":
        saved(tmp_path / name, "some words\n" * 50_000)
    done = [block.done for block in blocks(TextSource(tmp_path))]
    assert done == sorted(done)
    assert done[0] < 0.3
    assert done[-1] == 1


@pytest.mark.parametrize("change", ["append", "same size", "remove"])
def test_a_file_that_changes_fails_by_name(tmp_path, change):
    path = saved(tmp_path / "a.txt", "some words\n" * 50_000)
    os.utime(path, (1, 1))
    source = TextSource(path).survey()
    (split,) = source.splits(10**7)
    reading = source.blocks(split)
    if change == "remove":
        path.unlink()
    else:
        next(reading)
        saved(path, "more words\n" * (50_000 + (change == "append")))
        assert TextSource(path).survey().splits(10**7) != [split]
    with pytest.raises(DataError, match=re.escape(f"{path} has changed")):
        list(reading)


@pytest.mark.parametrize(
    "options", [{"encoding": "utf-9"}, {"encoding": "hex"}, {"encoding": 8}, {"split": 0}]
)
def test_wrong_arguments(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        TextSource("a.txt", **options)
