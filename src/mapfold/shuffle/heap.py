"""Measures a worker's memory, and lets it reuse what it frees.

glibc gives each large block back to the system at once, so every sort would fault its arrays in again, page
by page: a quarter of a shuffle's time. Other C libraries lack these calls, and are left alone.
"""

import ctypes
import os
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST = (1 << 31) - 1
_PAGE = os.sysconf("SC_PAGE_SIZE")
_libc = ctypes.CDLL(None)


def keep_freed_memory(up_to: int) -> None:
    if hasattr(_libc, "malloc_trim"):
        _libc.mallopt(_M_MMAP_THRESHOLD, min(up_to, _LARGEST))
        _libc.mallopt(_M_TRIM_THRESHOLD, min(up_to, _LARGEST))


def release_freed_memory() -> None:
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


class MemoryWatch:
    """Says when resident memory has grown by `allowed` since `reset`. Off Linux it never does."""

    def __init__(self, allowed: int) -> None:
        self._allowed = allowed
        self._statm: int | None = None  # kept open, since it is read for every batch
        with suppress(OSError):
            self._statm = os.open("/proc/self/statm", os.O_RDONLY)
        self.reset()

    def close(self) -> None:
        if self._statm is not None:
            os.close(self._statm)
            self._statm = None

    def resident(self) -> int:
        """Mapped files do not count."""
        if self._statm is None:
            return 0
        _, pages, of_files, _ = os.pread(self._statm, 128, 0).split(None, 3)
        return (int(pages) - int(of_files)) * _PAGE

    def reset(self) -> None:
        self._lowest = self.resident()

    def has_grown(self) -> bool:
        if (resident := self.resident()) < self._lowest:
            self._lowest = resident
        return resident > self._lowest + self._allowed
