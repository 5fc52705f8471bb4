import io
import random
import struct
import zlib

import pyarrow as pa
import pytest
from reading import placed, records, saved

from mapfold.errors import DataError, UsageError
from mapfold.formats import compression
from mapfold.formats.sinks import open_part, sink_for
from mapfold.formats.text import TextSource

LINES = [f"{number} {random.Random(number).random()}" for number in range(1000)]
TEXT = "".join(f"{line}\n" for line in LINES).encode()


@pytest.fixture(params=compression.SUFFIXES)
def packed(request, tmp_path):
    _, codec, suffix = sink_for("text", None, request.param)
    path = tmp_path / f"data{suffix.upper()}"
    with open_part(str(path), codec) as file:
        file.write(TEXT)
    return path


def test_what_is_written_is_read_back(packed):
    assert packed.stat().st_size < len(TEXT) * 0.6
    assert records(TextSource(packed), 100) == LINES
    assert TextSource(packed).locate(str(packed), TEXT.index(b"\n7 ") + 1).startswith("line 8 ")


@pytest.mark.parametrize("codec", ["gzip", "bz2", "zstd"])
def test_another_library_reads_what_is_written(tmp_path, codec):
    with open_part(str(tmp_path / "a"), codec) as file, io.TextIOWrapper(file) as closes_it:
        closes_it.write(TEXT.decode())
    assert pa.input_stream(tmp_path / "a", compression=codec).read() == TEXT


@pytest.mark.parametrize("read_size", [1, 7, 4096])
def test_joined_streams_wherever_a_read_ends(packed, monkeypatch, read_size):
    monkeypatch.setattr(compression, "BLOCK_SIZE", read_size)
    assert records(TextSource(saved(packed, packed.read_bytes() * 2))) == LINES * 2


def gzip_member(data, flags):
    header = b"\x1f\x8b\x08" + bytes([flags]) + bytes(6)
    fields = {4: struct.pack("<H2sHH", 6, b"BC", 2, 0), 8: b"access.log\0", 16: b"a comment\0"}
    header += b"".join(field for flag, field in fields.items() if flags & flag)
    if flags & 2:
        header += struct.pack("<H", zlib.crc32(header) & 0xFFFF)
    return header + zlib.compress(data, wbits=-15) + struct.pack("<II", zlib.crc32(data), len(data))


@pytest.mark.parametrize("flags", range(0, 32, 2))
def test_a_gzip_header_with_any_fields_wherever_a_read_ends(tmp_path, monkeypatch, flags):
    members = [gzip_member(data, flags) for data in (b"one\n", b"", b"two\n")]
    path = saved(tmp_path / "a.gz", b"".join(members))
    for read_size in range(1, path.stat().st_size):
        monkeypatch.setattr(compression, "BLOCK_SIZE", read_size)
        assert records(TextSource(path)) == ["one", "two"]


def test_damage_fails_by_name_and_cannot_be_skipped(packed):
    good = packed.read_bytes()

    def flipped(at):
        return good[:at] + bytes([good[at] ^ 0x55]) + good[at + 1 :]

    middle, checksum = len(good) // 2, len(good) - {".GZ": 6, ".XZ": 10}.get(packed.suffix, 3)
    cut = [good[:middle], good[:-4], good[:-1], good[:3], good + good[:5]]
    for bad in [*cut, flipped(middle), flipped(checksum), good + flipped(0), good + flipped(20), TEXT]:
        with pytest.raises(DataError, match=rf"{packed.name} is (truncated|corrupt)"):
            placed(TextSource(saved(packed, bad)))


def test_an_empty_file_has_no_records(packed):
    assert records(TextSource(saved(packed, b""))) == []


def test_zstd_with_a_2_gb_window(tmp_path):
    zstd = compression._zstd()
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    data = packer.compress(TEXT) + packer.flush()
    with pytest.raises(zstd.ZstdError, match="too much memory"):
        zstd.decompress(data)
    assert records(TextSource(saved(tmp_path / "dump.zst", data))) == LINES


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("csv", None, None), "format must be one of text, jsonl"),
        (("text", None, "zip"), "compression must be one of gzip"),
        (("text", {"a": int}, None), "schema applies only"),
        (("parquet", None, None), "needs schema="),
        (("parquet", {"a": "nonsense"}, None), "needs schema=.*nonsense"),
        (("parquet", {"a": int}, "xz"), "one of snappy"),
    ],
)
def test_wrong_output_options(arguments, message):
    with pytest.raises(UsageError, match=message):
        sink_for(*arguments)
