"""An output on a local or mounted disk."""

import fcntl
import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from mapfold.driver.commit.renamed import RenamedFolder
from mapfold.errors import UsageError
from mapfold.formats.paths import is_url

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_RENAME_SWAP = 2


def _exchange(first: str, second: str) -> bool:
    """Swap two folders in one step, where the system and the file system can."""
    import ctypes

    libc, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if sys.platform == "darwin":
        return bool(libc.renamex_np(one, other, _RENAME_SWAP) == 0)
    return (
        hasattr(libc, "renameat2") and libc.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _RENAME_EXCHANGE) == 0
    )


class LocalFolder(RenamedFolder):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._lock_path = f"{self.staging}/lock"
        self._made: list[str] = []  # missing folders above the output, innermost first

    def _staged_sizes(self) -> dict[str, int]:
        with suppress(FileNotFoundError), os.scandir(self._parts) as entries:
            return {entry.path: entry.stat().st_size for entry in entries}
        return {}

    def _remove_file(self, path: str) -> None:
        os.unlink(path)

    def _names(self) -> list[str] | None:
        try:
            os.lstat(
                self.path
            )  # any other error, such as too long a name, would otherwise wait for the commit
        except FileNotFoundError:
            return None
        if not os.path.isdir(self.path):
            raise self._not_a_folder()
        if os.path.ismount(self.path):
            raise UsageError(f"the output {self.path} is a mount point: name a new folder inside it")
        with os.scandir(self.path) as entries:
            return [entry.name + "/" * entry.is_dir() for entry in entries]

    def _overlap(self, inputs: Sequence[str]) -> str | None:
        output = os.stat(self.path)
        seen: set[str] = set()
        for path in inputs:
            if is_url(path):
                continue
            folders = [path if os.path.isdir(path) else os.path.dirname(path)]
            if os.path.islink(path):
                folders += [os.path.dirname(path), os.path.dirname(os.path.realpath(path))]
            for folder in (os.path.realpath(folder) for folder in folders if folder not in seen):
                while folder not in seen:
                    seen.add(folder)
                    if os.path.exists(folder) and os.path.samestat(os.stat(folder), output):
                        return path
                    folder = os.path.dirname(folder)
        return None

    def _exists(self, path: str) -> bool:
        return os.path.lexists(path)

    def _size(self, path: str) -> int | None:
        return os.path.getsize(path) if os.path.isfile(path) else None

    def _remove(self, path: str) -> None:
        # Not `shutil.rmtree`: importing it, with its codecs, takes longer than a small job's commit.
        with suppress(FileNotFoundError):
            with os.scandir(path) as entries:
                for entry in list(entries):
                    (self._remove if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
            os.rmdir(path)

    def _lock(self) -> None:
        folder = self.path
        while not os.path.lexists(folder := os.path.dirname(folder)):
            self._made.append(folder)
        while True:  # a job that is just ending may remove the folder or the file under us
            os.makedirs(self.staging, exist_ok=True)
            with suppress(FileNotFoundError):
                self._check_owner()
                lock = open(self._lock_path, "ab", buffering=0)  # noqa: SIM115 (held until `_release`)
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    lock.close()
                    raise self._busy() from None
                if os.path.samestat(os.fstat(lock.fileno()), os.stat(self._lock_path)):
                    self._lock_file = lock
                    return

    def _check_owner(self) -> None:
        """Where anybody may add names, as in /tmp, somebody else could have planted the staging folder."""
        status = os.lstat(self.staging)
        shared = os.stat(os.path.dirname(self.staging)).st_mode & stat.S_ISVTX
        if stat.S_ISLNK(status.st_mode) or (shared and status.st_uid != os.geteuid()):
            raise UsageError(f"{self.staging} is a link or belongs to another user: write somewhere else")

    def _make_folder(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def _write(self, path: str, source: IO[bytes]) -> None:
        with open(path, "wb") as file:
            file.writelines(source)

    def _rename(self, path: str, target: str) -> None:
        os.rename(path, target)

    def _prepare(self) -> None:
        super()._prepare()
        if os.path.exists(self.path):
            self._guard_like_the_output(self._parts)

    def _guard_like_the_output(self, folder: str) -> None:
        """Nobody may read the new data who may not read the old. The owner must be able to move it."""
        old = os.stat(self.path)
        mode = stat.S_IMODE(old.st_mode) | stat.S_IRWXU
        if os.stat(folder).st_gid != old.st_gid:
            try:
                os.chown(folder, -1, old.st_gid)
            except OSError:  # our own group gets what anybody had
                mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        with suppress(PermissionError):  # kept parts may be a colleague's, and some mounts have no modes
            os.chmod(folder, mode)

    def _replace(self) -> None:
        self._guard_like_the_output(self._new)
        if not _exchange(self._new, self.path):
            super()._replace()

    def _release(self, keep: bool) -> None:
        with self._lock_file:
            self._recover()
            if keep and os.path.isdir(self._parts) and os.listdir(self._parts):
                return
            self._remove(self._parts)
            os.unlink(self._lock_path)
        for folder in (self.staging, *self._made):
            os.rmdir(folder)  # fails, as it should, at the first that holds anything
