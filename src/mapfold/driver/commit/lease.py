"""A lock on a store that has none: an empty file whose name says who holds it, and until when.

A job writes its claim and then lists the folder, so of two jobs at least one sees the other.
"""

import os
import random
import re
import socket
import threading
import time
import zlib
from contextlib import suppress

from mapfold.formats.store import Store

LEASE_SECONDS = 120
_TRIES = 4
_CLAIM = re.compile(r"lock-([0-9]+)-([0-9a-f]+)-([0-9]+)-[0-9a-f]+")


def _machine() -> str:
    """The same for processes that can see each other's ids."""
    name = socket.gethostname()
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


class Lease:
    def __init__(self, store: Store, folder: str) -> None:
        self._store, self._folder = store, folder
        self._claim = ""
        self._changing = threading.Lock()
        self._ended = threading.Event()

    def acquire(self) -> bool:
        for _ in range(_TRIES):  # two jobs that start together both step back, for different times
            self._claim = self._write_claim()
            if not self._has_rival():
                threading.Thread(target=self._keep_renewing, daemon=True).start()
                return True
            self._store.remove_file(self._claim)
            time.sleep(random.SystemRandom().uniform(0, 0.3))
        return False

    def renew(self) -> bool:
        """False if the lease lapsed, as when a laptop sleeps, and another job has taken it."""
        with self._changing:
            if self._ended.is_set():
                return False
            fresh = self._write_claim()
            if self._store.info(self._claim) is None:
                self._ended.set()
                self._store.remove_file(fresh)
                return False
            stale, self._claim = self._claim, fresh
            self._store.remove_file(stale)
            return True

    def release(self) -> None:
        with self._changing:
            self._ended.set()
            self._store.remove_file(self._claim)

    def _write_claim(self) -> str:
        until = int(time.time() + LEASE_SECONDS)
        url = f"{self._folder}/lock-{until}-{_machine()}-{os.getpid()}-{os.urandom(8).hex()}"
        self._store.write(url, b"")
        return url

    def _has_rival(self) -> bool:
        for entry in self._store.children(self._folder):
            if entry.file.path != self._claim and (claim := _CLAIM.fullmatch(entry.name)):
                if not _has_lapsed(claim):
                    return True
                self._store.remove_file(entry.file.path)
        return False

    def _keep_renewing(self) -> None:
        while not self._ended.wait(LEASE_SECONDS / 6):
            with suppress(OSError):  # there are five more chances
                self.renew()
