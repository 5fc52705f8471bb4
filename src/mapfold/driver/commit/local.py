"""An output on a local or mounted disk."""

import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress

from mapfold.backends.locks import FolderLock
from mapfold.driver.commit.ownership import label_for
from mapfold.driver.commit.renamed import RenamedFolder
from mapfold.errors import UsageError
from mapfold.formats.durable import durable_file, sync_folder
from mapfold.formats.hidden import SUCCESS
from mapfold.formats.paths import is_url

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_RENAME_SWAP = 2
_LABEL = "user.mapfold"
_ACCESS_LISTS = ("system.posix_acl_access", "system.posix_acl_default")


def _exchange(first: str, second: str) -> bool:
    """Swap two folders in one step, where the system and the file system can."""
    import ctypes

    libc, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if sys.platform == "darwin":
        return bool(libc.renamex_np(one, other, _RENAME_SWAP) == 0)
    return (
        hasattr(libc, "renameat2") and libc.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _RENAME_EXCHANGE) == 0
    )


def _attribute(path: str, name: str) -> bytes:
    """Empty if the file has none of that name, or the system has no extended attributes."""
    with suppress(OSError, AttributeError):
        return os.getxattr(path, name)
    return b""


def _set_attribute(path: str, name: str, value: bytes) -> None:
    with suppress(OSError, AttributeError):
        if value:
            os.setxattr(path, name, value)
        else:
            os.removexattr(path, name)


def _names_in(folder: str) -> list[str]:
    """A job makes only plain files, so a link or a pipe gets a slash as a folder does."""
    with os.scandir(folder) as entries:
        return [entry.name + "/" * (not entry.is_file(follow_symlinks=False)) for entry in entries]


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
        names = _names_in(self.path)
        if ".mapfold/" in names and not os.path.islink(f"{self.path}/.mapfold"):
            names += [f".mapfold/{name}" for name in _names_in(f"{self.path}/.mapfold")]
        return names

    def _write_success(self, folder: str, parts: Sequence[str]) -> None:
        with durable_file(f"{folder}/{SUCCESS}") as marker:
            _set_attribute(marker.name, _LABEL, os.fsencode(label_for(parts)))

    def _label(self) -> str | None:
        return os.fsdecode(_attribute(f"{self.path}/{SUCCESS}", _LABEL)) or None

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
                try:
                    self._held = FolderLock(self.staging, self._lock_path)
                except BlockingIOError:
                    raise self._busy() from None
                return

    def _still_locked(self) -> bool:
        return self._held.is_held()

    def _check_owner(self) -> None:
        """Where anybody may add names, as in /tmp, somebody else could have planted the staging folder."""
        status = os.lstat(self.staging)
        shared = os.stat(os.path.dirname(self.staging)).st_mode & stat.S_ISVTX
        if stat.S_ISLNK(status.st_mode) or (shared and status.st_uid != os.geteuid()):
            raise UsageError(f"{self.staging} is a link or belongs to another user: write somewhere else")

    def _identity(self, folder: str) -> int:
        return os.stat(folder).st_ino

    def _sync(self, folder: str) -> None:
        sync_folder(folder)

    def _make_folder(self, path: str) -> None:
        """Nobody may read the new data who may not read the old. The owner must be able to move it."""
        if not os.path.exists(self.path):
            os.makedirs(path, exist_ok=True)
            return
        old = os.stat(self.path)
        mode = stat.S_IMODE(old.st_mode) | stat.S_IRWXU
        os.makedirs(path, mode, exist_ok=True)  # which is all that a mount without chmod allows
        if os.stat(path).st_gid != old.st_gid:
            try:
                os.chown(path, -1, old.st_gid)
            except OSError:  # our own group gets what anybody had
                mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        for name in _ACCESS_LISTS:
            _set_attribute(path, name, _attribute(self.path, name))
        with suppress(OSError):  # kept parts may be a colleague's, and some mounts have no modes
            os.chmod(path, mode)

    def _read(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()

    def _write(self, path: str, data: bytes) -> None:
        with open(path, "wb") as file:
            file.write(data)

    def _rename(self, path: str, target: str) -> None:
        os.rename(path, target)

    def _prepare(self) -> None:
        super()._prepare()
        for folder in self._made:  # now, since a job that resumes will not know that they are new
            sync_folder(os.path.dirname(folder))

    def _replace(self) -> None:
        if not _exchange(self._new, self.path):
            super()._replace()

    def _release(self, keep: bool) -> None:
        try:
            if not self._still_locked():  # what is staged is another job's
                return
            self._recover()
            if keep and os.path.isdir(self._parts) and os.listdir(self._parts):
                return
            self._remove(self._parts)
            os.unlink(self._lock_path)
        finally:
            self._held.release()
        for folder in (self.staging, *self._made):
            os.rmdir(folder)  # fails, as it should, at the first that holds anything
