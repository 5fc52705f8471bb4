"""Locks that keep two jobs out of one folder: `flock` where the file system has it, and a lease elsewhere."""

import fcntl
import os
import re
import threading
import time
import zlib
from abc import ABC, abstractmethod
from contextlib import suppress

LEASE_SECONDS = 120
CLAIM = re.compile(r"lock-([0-9]+)-([0-9a-f]+)-([0-9]+)-[0-9a-f]+")
_TRIES = 4


def _machine() -> str:
    """The same for processes that can see each other's ids."""
    name = os.uname().nodename
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        name += boot.read() + os.readlink("/proc/self/ns/pid")
    return f"{zlib.crc32(name.encode()):x}"


def _has_lapsed(claim: re.Match[str]) -> bool:
    if claim[2] == _machine():
        try:
            os.kill(int(claim[3]), 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
    return int(claim[1]) < time.time()


class Lease(ABC):
    """A lock for a folder that has none: an empty file whose name says who holds it, and until when.

    A job writes its claim and then lists the folder, so of two jobs at least one sees the other.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._claim = ""
        self._changing = threading.Lock()
        self._ended = threading.Event()

    def acquire(self) -> bool:
        from random import SystemRandom

        for _ in range(_TRIES):  # two jobs that start together both step back, for different times
            if self._has_rival():
                break
            self._claim = self._write_claim()
            if not self._has_rival():
                threading.Thread(target=self._keep_renewing, daemon=True).start()
                return True
            self._remove(self._claim)
            time.sleep(SystemRandom().uniform(0, 0.3))
        return False

    def renew(self) -> bool:
        """False if the lease lapsed, as when a laptop sleeps, and another job has taken it."""
        with self._changing, suppress(FileNotFoundError):  # that job may have removed the folder
            if self._ended.is_set():
                return False
            fresh = self._write_claim()
            if self._claim not in self._names():
                self._ended.set()
                self._remove(fresh)
                return False
            stale, self._claim = self._claim, fresh
            self._remove(stale)
            return True
        return False

    def release(self) -> None:
        with self._changing:
            self._ended.set()
            self._remove(self._claim)

    def _write_claim(self) -> str:
        name = f"lock-{int(time.time() + LEASE_SECONDS)}-{_machine()}-{os.getpid()}-{os.urandom(8).hex()}"
        self._create(name)
        return name

    def _has_rival(self) -> bool:
        for name in self._names():
            if name != self._claim and (claim := CLAIM.fullmatch(name)):
                if not _has_lapsed(claim):
                    return True
                self._remove(name)
        return False

    def _keep_renewing(self) -> None:
        while not self._ended.wait(LEASE_SECONDS / 6):
            with suppress(OSError):  # there are five more chances
                self.renew()

    @abstractmethod
    def _names(self) -> list[str]:
        """What the folder holds."""

    @abstractmethod
    def _create(self, name: str) -> None: ...

    @abstractmethod
    def _remove(self, name: str) -> None:
        """It is no error if the file has gone."""


class _DiskLease(Lease):
    def _names(self) -> list[str]:
        return os.listdir(self._folder)

    def _create(self, name: str) -> None:
        open(os.path.join(self._folder, name), "xb").close()

    def _remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(self._folder, name))


class FolderLock:
    """Holds a folder on a disk, by locking the folder itself or else its `lock_file`.

    Raises `BlockingIOError` if another holds it, and `FileNotFoundError` if the last holder has removed it.
    """

    def __init__(self, folder: str, lock_file: str | None = None) -> None:
        path = lock_file or folder
        self._owner = os.getpid()
        self._lease: Lease | None = None
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT if lock_file else os.O_RDONLY, 0o666)
        try:
            if not self._flock():
                self._lease = _DiskLease(folder)
                if not self._lease.acquire():
                    raise BlockingIOError(path)
            elif not os.path.samestat(os.fstat(self._descriptor), os.stat(path)):
                raise FileNotFoundError(path)
        except BaseException:
            os.close(self._descriptor)
            raise

    def _flock(self) -> bool:
        """False on a mount that has no locks. Lustre, NFS and FUSE each say so with another error."""
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            return False
        return True

    def is_held(self) -> bool:
        """A lease can lapse and be taken over. A forked child holds nothing."""
        return self._owner == os.getpid() and (not self._lease or self._lease.renew())

    def remove_folder(self, folder: str) -> None:
        """Remove the folder, which must be empty. It stays if another has just taken a lease on it."""
        if self._lease:
            self._lease.release()
        with suppress(OSError):
            os.rmdir(folder)

    def release(self) -> None:
        os.close(self._descriptor)
        if self._lease and self._owner == os.getpid():
            self._lease.release()
