"""Finds the scratch folders that failed or killed jobs left too long ago to be worth keeping."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from mapfold.backends.folders import JobFolder, private_root
from mapfold.errors import UsageError

KEPT_DAYS = 7


def expired_folders(scratch: str, *, of_nodes: bool) -> Iterator[JobFolder]:
    """Each is locked for the caller. One that a job or a dataset is using is passed over, however old.

    A machine may be both a driver and a cluster's node. Only a node's folders have a hyphen in their names.
    """
    deadline = time.time() - KEPT_DAYS * 24 * 3600
    for entry in list(os.scandir(private_root(scratch))):
        folder = None
        with suppress(OSError, UsageError):  # it is in use, or has just gone
            if ("-" in entry.name) == of_nodes and _untouched_since(deadline, entry):
                folder = JobFolder(scratch, entry.name)
        if folder:
            try:
                yield folder
            finally:
                folder.release()


def _untouched_since(deadline: float, folder: os.DirEntry[str]) -> bool:
    if not folder.is_dir(follow_symlinks=False):
        return False
    entries = list(os.scandir(folder)) or [folder]
    return all(entry.stat(follow_symlinks=False).st_mtime < deadline for entry in entries)
