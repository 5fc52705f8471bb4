"""Inputs and part files at URLs."""

import errno
import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from mapfold.formats.base import BLOCK_SIZE
from mapfold.formats.paths import WEB, InputFile
from mapfold.formats.spool import spool_file
from mapfold.formats.store import Store, in_parallel

_FIRST_FETCH = 512 << 10
_LARGEST_FETCH = 8 << 20
_WORTH_LOCATING = 32 << 10  # a smaller file is fetched as fast as its place is looked up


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
        self._file, self._end = file, end
        self._offset = 0
        self._held_at, self._held = 0, memoryview(b"")
        self._copy: IO[bytes] | None = None  # of the whole file, if its server sends no ranges
        self._store = Store(file.address)

    def close(self) -> None:
        if self._copy:
            self._copy.close()
        super().close()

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
        if self._copy or (data := self._read_range(start, end)) is None:
            self._copy = self._copy or self._download()
            self._copy.seek(start)
            data = self._copy.read(min(end - start, _FIRST_FETCH))
        self._held_at, self._held = start, memoryview(data)

    def _read_range(self, start: int, end: int) -> bytes | None:
        file = self._file
        with self._unchanged():
            data = self._store.read_range(file.address, start, end, file.size)
        if data is not None and len(data) != end - start and not file.path.startswith(WEB):
            raise OSError(errno.EIO, f"asked for {end - start} bytes and got {len(data)}", file.path)
        return data

    def _download(self) -> IO[bytes]:
        file, copy = self._file, spool_file()
        try:
            with self._unchanged():
                self._store.download(file.address, copy, file.size)
            if copy.tell() != file.size:
                raise OSError(
                    errno.EIO, f"the server sent other than the {file.size} bytes it announced", file.path
                )
        except BaseException:
            copy.close()
            raise
        return copy

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            self._check_unchanged()  # the likeliest reason
            raise
        self._check_unchanged()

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
