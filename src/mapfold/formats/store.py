"""A file system behind a URL, through fsspec. Every failure here is an `OSError` that names the URL."""

import errno
import io
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeVar
from urllib.parse import quote, unquote

import fsspec
from msgspec import Struct

from mapfold.errors import MapfoldError, UsageError
from mapfold.formats import azure, s3
from mapfold.formats.paths import WEB, InputFile, shown

T = TypeVar("T")
R = TypeVar("R")

# Each scheme that can be an output, and the one name for the kind of store behind it.
OBJECT_STORES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az", "abfs": "az", "abfss": "az"}
HDFS = ("hdfs", "webhdfs")
_EXTRAS = {"s3": "s3", "s3a": "s3", "webhdfs": "hdfs", "http": "http", "https": "http"}
_OWN_CALLS = {"s3": s3, "az": azure}  # with a `listing` and a `copy` to use in place of the client's
_VERSION_KEYS = (
    "ETag",
    "etag",
    "modificationTime",
    "mtime",
    "LastModified",
    "last_modified",
    "Last-Modified",
)
_SECRETS = re.compile(
    r"(?<=\S)\?\S+|(?<=://)[^/\s]*@"
)  # of a request that an error quotes: it may hold a token
_UPLOAD_PART = 8 << 20
_MOST_UPLOAD_PARTS = 9000  # S3 allows 10,000


class Entry(Struct, frozen=True):
    file: InputFile
    is_folder: bool

    @property
    def name(self) -> str:
        return self.file.path.rpartition("/")[2]


def _is_data(info: dict[str, Any]) -> bool:
    """Consoles make a folder in a bucket as an empty object whose name ends in a slash."""
    return info["type"] != "directory" and not (info["name"].endswith("/") and info["size"] == 0)


def in_parallel(work: Callable[[T], R], things: Iterable[T]) -> list[R]:
    """For requests that mostly wait."""
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, things))


def _reason(error: BaseException) -> str:
    if status := getattr(error, "request_info", None) and getattr(error, "status", None):  # from aiohttp
        return f"the server answered {status} {getattr(error, 'message', '')}".strip()
    return _SECRETS.sub("", str(error).strip().partition("\n")[0]) or type(error).__name__


@contextmanager
def _as_os_error(url: str) -> Iterator[None]:
    """The client's own error is not chained, since a traceback would show the request in full."""
    try:
        yield
    except MapfoldError:
        raise
    except FileNotFoundError as error:
        # fsspec's HTTP client says "not found" for any failure, and keeps the truth as the cause.
        if url.startswith(WEB) and error.__cause__ and getattr(error.__cause__, "status", 0) != 404:
            raise OSError(errno.EIO, _reason(error.__cause__), shown(url)) from None
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), shown(url)) from None
    except Exception as error:  # each client library has failures of its own
        code = errno.EACCES if isinstance(error, PermissionError) else errno.EIO
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):  # as we download
            code = error.errno
        raise OSError(code, _reason(error), shown(url)) from None


class Store:
    """One bucket or server. Its methods take whole URLs, and never treat a name as a pattern."""

    def __init__(self, url: str) -> None:
        self.scheme, rest = url.split("://", 1)
        self.root = f"{self.scheme}://{rest.partition('/')[0]}"
        self._kind = OBJECT_STORES.get(self.scheme, "")
        self._own = _OWN_CALLS.get(self._kind)
        if self.scheme not in fsspec.available_protocols() and self.scheme not in fsspec.registry:
            raise UsageError(f"{shown(url)}: no file system is known for {self.scheme}://")
        with _as_os_error(url):
            try:
                self._fs, base = self._connect()
            except ImportError as error:
                extra = _EXTRAS.get(self.scheme)
                remedy = f"pip install 'mapfold[{extra}]'" if extra else error
                if error.name == "requests_kerberos":
                    remedy = "pip install requests-kerberos"
                raise UsageError(f"{self.scheme}:// needs a package that is missing: {remedy}") from None
            except OSError as error:
                if self.scheme != "hdfs":
                    raise
                raise UsageError(
                    f"cannot connect to {self.root} ({_reason(error)}): hdfs:// needs Java, libhdfs and "
                    "Hadoop's jars on every machine, and webhdfs://HOST:9870 needs none of them"
                ) from None
        self._base = base.rstrip("/")

    def _connect(self) -> tuple[Any, str]:
        if self.scheme == "webhdfs":
            from mapfold.formats.webhdfs import WebHdfs

            return WebHdfs.at(self.root), ""
        if self.scheme == "hdfs":
            from mapfold.formats.libhdfs import LibHdfs

            return LibHdfs.at(self.root), ""
        # A listing that was cached would hide both a changed input and another job's output.
        fs, base = fsspec.url_to_fs(f"{self.root}/", use_listings_cache=False)
        return fs, base

    def _path(self, url: str) -> str:
        return self._base + url[len(self.root) :] or "/"

    def _entry(self, info: dict[str, Any], url: str | None = None) -> Entry:
        name = info["name"][len(self._base) :]
        url = url or self.root + (name if self._own else f"/{name.strip('/')}")
        is_folder = not _is_data(info)
        if info["size"] is None and not is_folder:
            raise OSError("the server does not say how large it is: download it first")
        version = next((str(info[key]).strip('"') for key in _VERSION_KEYS if info.get(key)), "")
        if "fileId" in info:  # WebHDFS's inode number
            version += f" {info['fileId']}"
        path = shown(url) if url.startswith(WEB) else url
        return Entry(InputFile(path, info["size"] or 0, version, "" if path == url else url), is_folder)

    def info(self, url: str) -> Entry | None:
        with suppress(FileNotFoundError), _as_os_error(url):
            if not url.startswith(WEB):
                return self._entry(self._fs.info(self._path(url)), url)
            from mapfold.formats import web

            return self._entry(web.info(self._fs, url), url)
        return None

    def children(self, url: str) -> list[Entry]:
        with suppress(FileNotFoundError), _as_os_error(url):
            if self._own:
                listed = self._own.listing(self._fs, self._path(url), recursive=False)
                return [self._entry(info) for info in listed if info["type"] == "directory" or _is_data(info)]
            entries = map(self._entry, self._fs.ls(self._path(url), detail=True))
            return [entry for entry in entries if entry.file.path.rstrip("/") != url]
        return []

    def files(self, url: str, enter: Callable[[str], bool] = lambda _: True) -> list[InputFile]:
        """Every file below a folder. Where folders are real, those that `enter` refuses are left out."""
        if not self._kind:  # fsspec's `find` passes over folders that it cannot read
            entries = self.children(url)
            folders = [entry.file.path for entry in entries if entry.is_folder and enter(entry.file.path)]
            below = [file for folder in folders for file in self.files(folder, enter)]
            return below + [entry.file for entry in entries if not entry.is_folder]
        with suppress(FileNotFoundError), _as_os_error(url):
            if self._own:
                listed = self._own.listing(self._fs, self._path(url), recursive=True)
                return [self._entry(info).file for info in listed if _is_data(info)]
            entries = list(map(self._entry, self._fs.find(self._path(url), detail=True).values()))
            return [entry.file for entry in entries if not entry.is_folder and entry.file.path != url]
        return []

    def read(self, url: str, start: int | None = None, end: int | None = None) -> bytes:
        with _as_os_error(url):
            data: bytes = self._fs.cat_file(self._path(url), start=start, end=end)
            return data

    def read_range(self, url: str, start: int, end: int, size: int) -> bytes | None:
        """A web server may send fewer bytes. `None` if it sends no ranges, so that it takes `download`."""
        if not url.startswith(WEB):
            return self.read(url, start, end)
        from mapfold.formats import web

        with _as_os_error(url):
            return web.read_range(self._fs, url, start, end, size)

    def download(self, url: str, file: IO[bytes], most: int) -> None:
        from mapfold.formats import web

        with _as_os_error(url):
            web.download(self._fs, url, file, most)

    def write(self, url: str, data: bytes | IO[bytes]) -> None:
        source = io.BytesIO(data) if isinstance(data, bytes) else data
        with _as_os_error(url):
            if self.scheme == "webhdfs":
                self._fs.upload(self._path(url), source)
                return
            part = max(_UPLOAD_PART, source.seek(0, io.SEEK_END) // _MOST_UPLOAD_PARTS)
            source.seek(0)
            with self._fs.open(self._path(url), "wb", block_size=part) as target:
                shutil.copyfileobj(source, target, 1 << 20)

    def write_labelled(self, url: str, label: str) -> None:
        """An empty file. On S3 and WebHDFS it carries a short text, which `label_of` gives back."""
        label = quote(os.fsencode(label))
        with _as_os_error(url):
            if self._kind == "s3":
                s3.write_labelled(self._fs, self._path(url), label)
                return
        self.write(url, b"")
        with _as_os_error(url):
            if self.scheme == "webhdfs":
                self._fs.set_label(self._path(url), label)

    def label_of(self, url: str) -> str | None:
        label = None
        with _as_os_error(url):
            if self._kind == "s3":
                label = s3.label_of(self._fs, self._path(url))
            elif self.scheme == "webhdfs":
                label = self._fs.label_of(self._path(url))
        return label and unquote(label, errors="surrogateescape")

    def copy_access(self, url: str, target: str) -> None:
        """On WebHDFS only: no other client can see or set who may use a folder."""
        with _as_os_error(url):
            if self.scheme == "webhdfs":
                self._fs.copy_access(self._path(url), self._path(target))

    def copy(self, url: str, target: str) -> None:
        """By the server. The copy is whole when this returns."""
        with _as_os_error(url):
            if self._own:
                self._own.copy(self._fs, self._path(url), self._path(target))
            else:
                self._fs.cp_file(self._path(url), self._path(target))

    def remove_file(self, url: str) -> None:
        with suppress(FileNotFoundError), _as_os_error(url):
            self._fs.rm_file(self._path(url))

    def remove_folder(self, url: str) -> None:
        if self.scheme in OBJECT_STORES:  # there `rm` expands patterns, and hides what it failed to delete
            in_parallel(self.remove_file, [file.path for file in self.files(url)])
            return
        with suppress(FileNotFoundError), _as_os_error(url):
            self._fs.rm(self._path(url), recursive=True)

    def make_folder(self, url: str) -> None:
        with _as_os_error(url):
            self._fs.makedirs(self._path(url), exist_ok=True)

    def rename(self, url: str, target: str) -> None:
        """On HDFS only: elsewhere fsspec copies and deletes."""
        with _as_os_error(url):
            self._fs.mv(self._path(url), self._path(target))

    def blocks(self, url: str) -> list[tuple[int, tuple[str, ...]]]:
        """On WebHDFS only: where each block starts, and the hosts that hold it."""
        with _as_os_error(url):
            found: list[tuple[int, tuple[str, ...]]] = self._fs.blocks(self._path(url))
            return found
