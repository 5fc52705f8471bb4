"""Inputs and part files at URLs."""

import errno
import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from typing import IO, Any

from mapfold.formats.base import BLOCK_SIZE
from mapfold.formats.paths import HIDDEN, WEB, WILDCARD, InputFile, no_match
from mapfold.formats.store import Entry, Store, in_parallel

_FIRST_FETCH = 512 << 10
_LARGEST_FETCH = 8 << 20
_WORTH_LOCATING = 32 << 10  # a smaller file is fetched as fast as its place is looked up


def find_files(pattern: str) -> Iterator[InputFile]:
    store = Store(pattern)
    if pattern.startswith(WEB):  # a web server has no folders to list, and "?" starts a query
        matches = list(filter(None, [store.info(pattern)]))
    else:
        matches = list(_matches(store, store.root, pattern[len(store.root) :].strip("/").split("/")))
    if not matches:
        raise no_match(pattern)
    for entry in matches:
        yield from store.files(entry.file.path, HIDDEN) if entry.is_folder else [entry.file]


def _matches(store: Store, folder: str, parts: list[str]) -> Iterator[Entry]:
    """As on a local disk, a name that exists stands for itself, and wildcards pass over a leading dot."""
    while parts and not WILDCARD.search(parts[0]):
        folder, parts = f"{folder}/{parts[0]}".rstrip("/"), parts[1:]
    if not parts:
        yield from filter(None, [store.info(folder)])
        return
    part, *rest = parts
    children = store.children(folder)
    shown = [entry for entry in children if part.startswith(".") or not entry.name.startswith(".")]
    if part == "**":
        yield from _matches(store, folder, rest)
        matching, rest = [entry for entry in shown if entry.is_folder and rest], parts
    else:
        literal = [entry for entry in children if entry.name == part]
        matching = literal or [entry for entry in shown if fnmatchcase(entry.name, part)]
    for entry in matching:
        if not rest:
            yield entry
        elif entry.is_folder:
            yield from _matches(store, entry.file.path, rest)


def block_homes(files: list[InputFile]) -> dict[str, list[tuple[int, tuple[str, ...]]]]:
    """For files on WebHDFS, where each block starts and the hosts that hold it."""

    def look_up(url: str) -> list[tuple[int, tuple[str, ...]]]:
        with suppress(OSError):  # an older gateway refuses, and the job is only slower for it
            return Store(url).blocks(url)
        return []

    urls = [file.path for file in files if file.path.startswith("webhdfs:") and file.size >= _WORTH_LOCATING]
    return dict(zip(urls, in_parallel(look_up, urls), strict=True))


class RemoteFile(io.RawIOBase):
    """Ranged reads that grow while they follow each other. Each checks that the file has not changed."""

    def __init__(self, file: InputFile, end: int) -> None:
        self._file, self._end, self._store = file, end, Store(file.address)
        self._offset = 0
        self._held_at, self._held = 0, memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._file.size)[whence]
        return self._offset

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        wanted, filled = min(len(view), self._file.size - self._offset), 0
        while filled < wanted:
            if not 0 <= self._offset - self._held_at < len(self._held):
                self._fetch(wanted - filled)
            data = self._held[self._offset - self._held_at :][: wanted - filled]
            view[filled : filled + len(data)] = data
            filled += len(data)
            self._offset += len(data)
        return filled

    def _fetch(self, least: int) -> None:
        file, start = self._file, self._offset
        follows = start == self._held_at + len(self._held)
        ahead = max(_FIRST_FETCH, 4 * len(self._held) if follows else 0)
        ahead = min(ahead, max(self._end - start, 0) + BLOCK_SIZE)
        end = min(file.size, start + min(_LARGEST_FETCH, max(least, ahead)))
        self._held = memoryview(b"")
        try:
            data = self._store.read(file.address, start, end)
        except OSError:
            self._check_unchanged()  # the likeliest reason
            raise
        self._check_unchanged()
        if len(data) == file.size:  # a plain web server sends it all, whatever the range
            start = 0
        elif len(data) != end - start:
            raise OSError(errno.EIO, f"asked for {end - start} bytes and got {len(data)}", file.path)
        self._held_at, self._held = start, memoryview(data)

    def _check_unchanged(self) -> None:
        now = self._store.info(self._file.address)
        if not now or (now.file.size, now.file.version) != (self._file.size, self._file.version):
            raise self._file.changed()


@contextmanager
def uploading(url: str, scratch: str | None) -> Iterator[IO[bytes]]:
    """A local file that is uploaded once it is whole, so that an upload is brief and can be tried again."""
    with tempfile.TemporaryFile(dir=scratch, buffering=0) as spool:
        with open(spool.fileno(), "wb", buffering=BLOCK_SIZE, closefd=False) as file:
            yield file
        Store(url).write(url, spool)
