"""A job's private folder on one machine. It holds run files and, on the driver's machine, the log."""

import fcntl
import os
import stat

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
        self._owner = os.getpid()
        while True:
            try:
                os.makedirs(self.path, 0o700, exist_ok=True)
                self._lock: int | None = os.open(self.path, os.O_RDONLY)
            except FileNotFoundError:
                continue
            except OSError as error:
                raise UsageError(f"scratch cannot be {scratch}: {error.strerror}") from None
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.release()
                raise FolderBusy(f"another run of this job is using {self.path}") from None
            if os.fstat(self._lock).st_nlink:  # else its last holder removed it just now
                return
            self.release()

    def size(self) -> int:
        return sum(entry.stat().st_size for entry in os.scandir(self.path))

    def empty(self, keep: frozenset[str] = frozenset()) -> None:
        for entry in os.scandir(self.path):
            if entry.path in keep:
                continue
            if entry.is_dir(follow_symlinks=False):
                import shutil

                shutil.rmtree(entry.path, ignore_errors=True)
            else:
                os.remove(entry.path)

    def remove(self) -> None:
        if self._lock is not None and self._owner == os.getpid():  # a forked child must leave it alone
            try:
                self.empty()
                os.rmdir(self.path)
            except FileNotFoundError:  # with the user's temporary folder
                pass
        self.release()

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None
