"""Lets a worker reuse the memory that it frees.

glibc gives each large block back to the system at once, so every sort would fault its arrays in again, page
by page: a quarter of a shuffle's time. Other C libraries lack these calls, and are left alone.
"""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST = (1 << 31) - 1
_libc = ctypes.CDLL(None)


def keep_freed_memory(up_to: int) -> None:
    if hasattr(_libc, "malloc_trim"):
        _libc.mallopt(_M_MMAP_THRESHOLD, min(up_to, _LARGEST))
        _libc.mallopt(_M_TRIM_THRESHOLD, min(up_to, _LARGEST))


def release_freed_memory() -> None:
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)
