"""A plain web server, which lists nothing and ignores ranges."""

import gzip
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from outputs import opened
from reading import records, saved

from mapfold.errors import UsageError
from mapfold.formats.text import TextSource

pytestmark = pytest.mark.services


@pytest.fixture
def site(tmp_path):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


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
