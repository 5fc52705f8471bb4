"""A job's private folder on one machine. It holds run files and, on the driver's machine, the log."""

import os
import stat
from contextlib import suppress

from mapfold.backends.locks import CLAIM, FolderLock
from mapfold.errors import UsageError


def private_root(scratch: str) -> str:
    """This user's folder under `scratch`. Run files hold pickles, so nobody else may write there."""
    root = os.path.join(scratch, f"mapfold-{os.getuid()}")
    try:
        os.makedirs(root, 0o700, exist_ok=True)
        found = os.lstat(root)
    except OSError as error:
        raise UsageError(f"scratch cannot be {scratch}: {error.strerror}") from None
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise UsageError(
            f"{root} is not a folder private to you: remove it, or set `scratch` to another folder"
        )
    return root


class FolderBusy(UsageError):
    pass


class JobFolder:
    """Locked for as long as it is open, so that two runs of one job cannot mix."""

    def __init__(self, scratch: str, name: str) -> None:
        self.name = name
        self.path = os.path.join(private_root(scratch), name)
        self._lock: FolderLock | None = None
        while not self._lock:
            try:
                os.makedirs(self.path, 0o700, exist_ok=True)
                with suppress(FileNotFoundError):  # its last holder removed it just now
                    self._lock = FolderLock(self.path)
            except BlockingIOError:
                raise FolderBusy(f"another run of this job is using {self.path}") from None
            except OSError as error:
                raise UsageError(f"scratch cannot be {scratch}: {error.strerror}") from None

    def size(self) -> int:
        total = 0
        for entry in os.scandir(self.path):
            with suppress(FileNotFoundError):  # the backend removes run files meanwhile
                total += entry.stat().st_size
        return total

    def empty(self, keep: frozenset[str] = frozenset()) -> None:
        for entry in os.scandir(self.path):
            if entry.path in keep or CLAIM.fullmatch(entry.name):
                continue
            if entry.is_dir(follow_symlinks=False):
                import shutil

                shutil.rmtree(entry.path, ignore_errors=True)
            else:
                with suppress(FileNotFoundError):
                    os.remove(entry.path)

    def remove(self) -> None:
        if self._lock and self._lock.is_held():
            with suppress(FileNotFoundError):  # gone with the user's temporary folder
                self.empty()
            self._lock.remove_folder(self.path)
        self.release()

    def release(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            lock.release()
