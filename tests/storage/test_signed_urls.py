"""A URL's secrets go to its server, and nowhere else."""

import gzip
import subprocess
import sys
import traceback
from http.server import BaseHTTPRequestHandler

import pytest
from services.web import serving

import mapfold as mf

SECRET = "s3cr3t"
QUERY = f"?expires=1&signature={SECRET}"
BODIES = {"/numbers": b"1\ntwo\n3\n", "/cut.gz": gzip.compress(b"1\n" * 1000)[:-9], "/ragged": b'a\n"1\n'}


class Signed(BaseHTTPRequestHandler):
    def do_HEAD(self):
        name, _, query = self.path.partition("?")
        self.body = BODIES.get(name, query.encode())
        status = {"/gone": 404, "/expired": 403, "/moved": 302}.get(name, 200)
        if SECRET not in query or (name == "/expiring" and self.command == "GET"):
            status = 403
        self.send_response(status)
        self.send_header("Location", f"/expired{QUERY}")
        self.send_header("Content-Length", str(len(self.body)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def site():
    with serving(Signed) as url:
        yield url


@pytest.mark.parametrize(
    ("name", "flags", "said"),
    [
        ("numbers", ["--skip-bad-records=1"], "1 bad record"),
        ("numbers", [], "invalid literal"),
        ("expiring", ["--attempts=1"], "403 Forbidden"),
    ],
)
def test_no_message_log_or_report_has_the_signature(site, tmp_path, name, flags, said):
    (tmp_path / "job.py").write_text("def mapper(line):\n    yield int(line)\n")

    def mapfold(*arguments):
        command = [sys.executable, "-m", "mapfold", *arguments, "--scratch=scratch"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    message = mapfold("run", "job.py", f"{site}/{name}{QUERY}", "-o", "out", *flags)
    mapfold("report", "out")
    assert said in message
    assert f"{site}/{name}?hidden-" in message
    assert SECRET not in message
    assert f"/{name}?hidden-" in (tmp_path / "out-report.html").read_text()
    assert [
        path for path in tmp_path.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()
    ] == []


@pytest.mark.parametrize(
    ("source", "url", "said"),
    [
        (mf.text, "{site}/gone{query}", "no file matches"),
        (mf.text, "{site}/gone?{secret}", "no file matches"),
        (mf.text, "{site}/expired{query}", "403 Forbidden"),
        (mf.text, "{site}/moved{query}", "403 Forbidden"),
        (mf.text, "{site}/cut.gz{query}", "truncated"),
        (mf.csv, "{site}/ragged{query}", "quote"),
        (mf.parquet, "{site}/numbers{query}", "not Parquet"),
        (mf.text, "http://{secret}@{host}/numbers", "403 Forbidden"),
        (mf.text, "http://me:{secret}@{host}/numbers", "password"),
        (mf.text, "http://me:{secret}/x@{host}/numbers", "password"),
        (mf.text, "memory://bucket/numbers{query}", "no file matches"),
        (mf.text, "htp://{host}/numbers{query}", "no file system"),
        (mf.text, "simplecache::{site}/numbers{query}", "scheme"),
        (mf.text, " {site}/numbers{query}", "scheme"),
        (lambda url: mf.text([[url]]), "{site}/numbers{query}", "must be a path"),
        (mf.items([1]).write, "{site}/out{query}", "cannot write"),
    ],
)
def test_no_error_has_the_secret(site, source, url, said):
    with pytest.raises(mf.MapfoldError, match=said) as caught:
        source(url.format(site=site, host=site[7:], query=QUERY, secret=SECRET)).collect(workers=0)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_urls_that_differ_only_in_their_queries_stay_apart_and_in_order(site):
    urls = [f"{site}/echo{QUERY}&page={page}" for page in range(5)]
    lines = mf.text(urls[::-1]).map(lambda line: (mf.context().path, line[-1])).collect(workers=0)
    paths, pages = zip(*lines, strict=True)
    assert pages == tuple("01234")
    assert len(set(paths)) == 5
    files = mf.files(urls).map(lambda file: (file.path, file.address, file.open().read()[-1:].decode()))
    assert files.collect(workers=0) == list(zip(paths, urls, pages, strict=True))
