"""Web servers: a plain one, which ignores ranges, and others that answer them in their own ways."""

import gzip
import re
import tempfile
import tracemalloc
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from outputs import opened
from reading import records, saved
from services.web import serving

from mapfold.errors import UsageError
from mapfold.formats.parquet import ParquetSource
from mapfold.formats.spool import spooling_in
from mapfold.formats.text import TextSource

pytestmark = pytest.mark.services


@pytest.fixture
def site(tmp_path):
    with serving(partial(SimpleHTTPRequestHandler, directory=tmp_path)) as url:
        yield url


def test_a_file_is_read_whole(site, tmp_path):
    expected = [str(number) for number in range(200_000)]
    saved(tmp_path / "a.gz", gzip.compress(saved(tmp_path / "a", "\n".join(expected)).read_bytes()))
    for name in ("a", "a.gz", "a.gz?download=1"):
        assert records(TextSource(f"{site}/{name}"), 1000) == expected


def test_what_is_refused(site):
    with pytest.raises(UsageError, match="no file matches"):
        records(TextSource(f"{site}/gone"))
    with pytest.raises(UsageError, match="an output is a local folder, or a URL of s3"):
        opened(f"{site}/out")
    with pytest.raises(UsageError, match="index page of a folder"):
        records(TextSource(f"{site}/"))


def test_parquet_is_downloaded_once_and_into_scratch(site, tmp_path, monkeypatch):
    table = pa.table({name: [f"{name}{n:020}" for n in range(60_000)] for name in "ab"})
    pq.write_table(table, tmp_path / "a.parquet", compression="none", row_group_size=20_000)
    folders, real = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: folders.append(dir) or real(dir=dir))
    with spooling_in(str(tmp_path)):
        assert records(ParquetSource(f"{site}/a.parquet")) == table.to_pylist()
    assert folders == [str(tmp_path)]


def test_a_large_file_is_not_held_in_memory(site, tmp_path):
    saved(tmp_path / "large", (b"x" * 1023 + b"\n") * (64 << 10))
    source = TextSource(f"{site}/large").survey()
    tracemalloc.start()
    try:
        assert sum(1 for _ in source.read(source.splits(1)[0])) == 64 << 10
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


BODY = b"".join(b"%d\n" % number for number in range(300_000))


class Quirky(BaseHTTPRequestHandler):
    """Serves ranges of BODY, with the quirk that the path names."""

    def do_GET(self):
        quirk, status, headers, body = self.path[1:], 200, {}, BODY
        asked = "gzip" in self.headers["Accept-Encoding"]
        if (quirk == "compresses-if-asked" and asked) or (
            quirk == "compresses-get" and self.command == "GET"
        ):
            headers["Content-Encoding"], body = "gzip", gzip.compress(BODY, 1)
        if quirk == "longer-than-announced" and self.command == "GET":
            body += b"more\n"
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
            start, last = int(span[1]), min(int(span[2]), len(body) - 1)
            if quirk == "caps-ranges":
                last = min(last, start + 100_000)
            if quirk == "shifts-ranges":
                start, last = 0, last - start
            status, headers["Content-Range"] = 206, f"bytes {start}-{last}/{len(body)}"
            body = body[start : last + 1]
        headers["Content-Length"] = 0 if (quirk, self.command) == ("empty-head", "HEAD") else len(body)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:-1] if quirk == "hangs-up" else body)

    do_HEAD = do_GET


@pytest.mark.parametrize(
    "quirk", ["none", "compresses-if-asked", "compresses-get", "caps-ranges", "shifts-ranges", "empty-head"]
)
def test_a_server_with_a_quirk_gives_the_same_lines(quirk):
    with serving(Quirky) as url:
        assert records(TextSource(f"{url}/{quirk}")) == BODY.decode().split()


@pytest.mark.parametrize("quirk", ["longer-than-announced", "hangs-up"])
def test_an_answer_of_another_length_is_an_error(quirk):
    with serving(Quirky) as url, pytest.raises(OSError, match=quirk):
        records(TextSource(f"{url}/{quirk}"))
