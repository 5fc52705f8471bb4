"""What the test servers cannot show. SeaweedFS tidies keys as if they were paths, and Azure has none here."""

import asyncio
import re
import sys
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec
import pytest
import s3fs
from fsspec.asyn import AsyncFileSystem
from outputs import lines
from services.s3 import clients_of
from services.web import serving

from mapfold.errors import UsageError
from mapfold.formats.paths import list_files
from mapfold.formats.store import Store

KEYS = {
    "logs": b"",
    "logs/1": b"1",
    "logs/2": b"2",
    "d/f": b"one",
    "d//f": b"two",
    "d/g": b"g",
    "/top": b"top",
}
KEYS |= {"both": b"object", "both/a": b"a", "odd/": b"data", "shut": b"shut"}


class ExactKeys(BaseHTTPRequestHandler):
    """The bucket `b`, with KEYS. Its listings have one entry a page."""

    def do_GET(self):
        url = urlsplit(self.path)
        key, query = unquote(url.path)[len("/b/") :], dict(parse_qsl(url.query))
        if query.get("prefix") == "shut/":
            status, body = 403, b"<Error><Code>AccessDenied</Code></Error>"
        elif key:
            status, body = (200, KEYS[key]) if key in KEYS else (404, b"")
        else:
            status, body = 200, f"<ListBucketResult>{self.page(query)}</ListBucketResult>".encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", "e")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def page(self, query):
        prefix, entries = query.get("prefix", ""), {}
        for key in sorted(key for key in KEYS if key.startswith(prefix)):
            if "delimiter" in query and (folder := re.match("[^/]*/", key[len(prefix) :])):
                entries[f"<CommonPrefixes><Prefix>{prefix}{folder[0]}</Prefix></CommonPrefixes>"] = None
            else:
                entries[
                    f"<Contents><Key>{key}</Key><Size>{len(KEYS[key])}</Size><ETag>e</ETag></Contents>"
                ] = None
        at = int(query.get("continuation-token", 0))
        more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{at + 1}</NextContinuationToken>"
        return "".join(list(entries)[at : at + 1]) + more * (at + 1 < len(entries))


@pytest.fixture(scope="module")
def bucket():
    with serving(ExactKeys) as url, clients_of(url):
        yield "s3://b"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("logs/", "1 2"),
        ("logs", "1 2"),
        ("log*", "1 2"),
        ("logs/*", "1 2"),
        ("d//f", "two"),
        ("d/f", "one"),
        ("d//g", "g"),
        ("d//", "two"),
        ("d//*", "two"),
        ("d", "two one g"),
        ("d/*", "two one g"),
        ("d/**/f", "two one"),
        ("/top", "top"),
        ("both/", "a"),
        ("bot*", "object a"),
        ("shut", "shut"),
    ],
)
def test_a_key_is_not_a_path(bucket, path, expected):
    assert lines(f"{bucket}/{path}") == expected.split()


@pytest.mark.parametrize(("path", "said"), [("both", "both an object and a folder"), ("odd", "holds data")])
def test_an_ambiguous_key_is_refused(bucket, path, said):
    with pytest.raises(UsageError, match=said):
        lines(f"{bucket}/{path}")


@pytest.mark.parametrize("size", [16 << 30, (500 << 30) + 1, 5 << 40])
def test_a_copy_on_s3_keeps_to_its_limits_and_runs_in_parallel(bucket, monkeypatch, size):
    spans, busy, widths, listed = {}, set(), set(), []

    async def answer(_, method, PartNumber=0, CopySourceRange="", MultipartUpload=None, **__):
        if method == "upload_part_copy":
            spans[PartNumber] = [int(edge) for edge in re.findall(r"\d+", CopySourceRange)]
            busy.add(PartNumber)
            await asyncio.sleep(0)
            widths.add(len(busy))
            busy.remove(PartNumber)
        listed.extend(MultipartUpload["Parts"] if MultipartUpload else ())
        return {"ContentLength": size, "UploadId": "u", "CopyPartResult": {"ETag": str(PartNumber)}}

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", answer)
    Store(bucket).copy(f"{bucket}/staged", f"{bucket}/part")
    starts, lasts = zip(*(spans[number] for number in sorted(spans)), strict=True)
    assert [*starts, size] == [0, *(last + 1 for last in lasts)]
    assert listed == [{"PartNumber": n, "ETag": str(n)} for n in range(1, len(spans) + 1)]
    assert len(spans) <= 10_000 and lasts[0] < 5 << 30 and max(widths) > 4


@pytest.mark.parametrize("outcome", ["success", "failed", "aborted"])
def test_a_copy_on_azure_is_waited_for(monkeypatch, outcome):
    states = []

    class Blob:
        async def get_blob_properties(self):
            return SimpleNamespace(copy=SimpleNamespace(status=states.pop(0), status_description="why"))

    class Azure(AsyncFileSystem):
        service_client = SimpleNamespace(
            get_blob_client=lambda *name: nullcontext({("c", "part"): Blob()}[name])
        )

        def split_path(self, path):
            return *path.split("/"), None

        async def _rm_file(self, path):
            raise FileNotFoundError(path)

        async def _cp_file(self, path, target):
            states.extend(["pending", "pending", outcome])

    monkeypatch.setattr(fsspec, "url_to_fs", lambda *_, **__: (Azure(), "c"))
    if outcome == "success":
        Store("az://c").copy("az://c/staged", "az://c/part")
    else:
        with pytest.raises(OSError, match=f"ended as {outcome}: why"):
            Store("az://c").copy("az://c/staged", "az://c/part")
    assert states == []


def test_a_blob_with_a_folders_name_hides_nothing_on_azure(monkeypatch):
    def blob(name, size, **metadata):
        return SimpleNamespace(name=name, size=size, etag="e", metadata=metadata)

    blobs = [
        blob("logs", 0),
        blob("logs/1", 1),
        blob("logs/sub", 0, Hdi_isfolder="true"),
        blob("logs/sub/2", 1),
    ]

    async def listed(name_starts_with, include):
        for each in blobs:
            if each.name.startswith(name_starts_with):
                yield each

    class Azure(AsyncFileSystem):
        container = SimpleNamespace(list_blobs=listed, walk_blobs=listed)
        service_client = SimpleNamespace(get_container_client=lambda _: nullcontext(Azure.container))

        async def _info(self, path):
            if path != "c/logs":
                raise FileNotFoundError(path)
            return {"name": path, "type": "file", "size": 0}

    monkeypatch.setattr(fsspec, "url_to_fs", lambda *_, **__: (Azure(), "c"))
    assert [file.path for file in list_files(["az://c/logs"])] == ["az://c/logs/1", "az://c/logs/sub/2"]


def test_kerberos_names_its_own_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "requests_kerberos", None)
    monkeypatch.setitem(fsspec.config.conf, "webhdfs", {"kerberos": True})
    with pytest.raises(UsageError, match="pip install requests-kerberos"):
        Store("webhdfs://127.0.0.1:1/in")
