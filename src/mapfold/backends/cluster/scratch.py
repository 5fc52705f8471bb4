"""Job folders on a cluster's node."""

import os
import subprocess
import time
from contextlib import suppress

from mapfold.backends.expiry import expired_folders
from mapfold.backends.folders import FolderBusy, JobFolder, private_root
from mapfold.settings import default_scratch

_PATIENCE = 5.0  # for the agent of a killed driver to follow it


class NodeFolder(JobFolder):
    """Unless it is `resumable`, it is removed when this process ends, however that happens."""

    def __init__(self, scratch: str, name: str, resumable: bool) -> None:
        super().__init__(scratch, name)
        self._janitor: int | None = None
        if not resumable:
            # Ray kills an actor's children with it, so the janitor is a grandchild in a session of its own.
            theirs, self._janitor = os.pipe()
            script = 'exec 3<&0; (read -r _ <&3; rm -rf -- "$0") >/dev/null 2>&1 &'
            subprocess.run(
                ["/bin/sh", "-c", script, self.path], stdin=theirs, start_new_session=True, check=True
            )
            os.close(theirs)

    def release(self) -> None:
        super().release()
        if (janitor := getattr(self, "_janitor", None)) is not None:
            self._janitor = None
            os.close(janitor)


def claim(scratch: str | None, job: str, machine: str, resumable: bool) -> NodeFolder:
    scratch, deadline = scratch or default_scratch(), time.monotonic() + _PATIENCE
    while resumable and time.monotonic() < deadline:
        with suppress(FolderBusy):
            return NodeFolder(scratch, f"{job}-{machine}", resumable)
        time.sleep(0.1)
    return NodeFolder(scratch, f"{job}-{os.urandom(4).hex()}", resumable=False)


def expire(scratch: str | None) -> None:
    for folder in expired_folders(scratch or default_scratch(), of_nodes=True):
        with suppress(OSError):
            folder.remove()


def clean(scratch: str | None, job: str | None) -> int:
    scratch, freed = scratch or default_scratch(), 0
    for name in os.listdir(private_root(scratch)):
        owner, _, machine = name.partition("-")
        if machine and job in (None, owner):
            with suppress(FolderBusy):
                folder = JobFolder(scratch, name)
                freed += folder.size()
                folder.remove()
    return freed
