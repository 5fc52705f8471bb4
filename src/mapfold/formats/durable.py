"""Getting local files and folders onto the disk, so that they outlast a power cut."""

import errno
import fcntl
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, Any

from mapfold.formats.base import BLOCK_SIZE

WRITE_BACK_EVERY = 2 << 20
_SYNC_FILE_RANGE_WRITE = 2
_CANNOT_SYNC = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)


def _sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:  # some mounts have no such call, most often for folders
            raise


def sync_folder(path: str) -> None:
    """Make the folder's list of names durable."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:  # a drop box, which we may write to but not open
        os.sync()
        return
    try:
        _sync(descriptor)
        if sys.platform == "darwin":  # there `fsync` leaves all that was synced in the drive's own cache
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


@cache
def _sync_file_range() -> Callable[[int, int, int, int], int] | None:
    import ctypes

    if call := getattr(ctypes.CDLL(None), "sync_file_range", None):  # only Linux has it
        call.argtypes = (ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint)
    return call


class _WrittenBack(io.FileIO):
    """Has the kernel start on the disk as the file grows, so that the last `fsync` has little to wait for."""

    _waiting = 0

    def write(self, data: Any) -> int:
        written = super().write(data)
        self._waiting += written
        if self._waiting >= WRITE_BACK_EVERY and (start := _sync_file_range()):
            self._waiting = 0
            start(self.fileno(), 0, 0, _SYNC_FILE_RANGE_WRITE)  # a failure shows at the `fsync`
        return written


@contextmanager
def durable_file(path: str) -> Iterator[IO[bytes]]:
    """A new file, which is on the disk when the block ends. The block may close it."""
    with open(path, "wb", buffering=0) as held:
        with io.BufferedWriter(_WrittenBack(held.fileno(), "wb", closefd=False), BLOCK_SIZE) as file:
            file.raw.name = path
            yield file
        _sync(held.fileno())
