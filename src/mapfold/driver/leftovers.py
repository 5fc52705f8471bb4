"""Removes what jobs that did not finish have left behind. A folder in use is locked, and is passed over."""

import os
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from mapfold.backends.expiry import expired_folders
from mapfold.backends.folders import FolderBusy, JobFolder, private_root
from mapfold.driver import commit
from mapfold.driver.scratch import output_id
from mapfold.errors import MapfoldError, UsageError
from mapfold.eventlog import LOG_FILE, JobStarted, open_log
from mapfold.formats.paths import is_url, url_parts


class Cleaned(Struct, frozen=True):
    what: str
    freed: int = 0
    obstacle: str = ""  # why it was left alone
    running: bool = False


def clean_output(output: str, scratch: str) -> Cleaned | None:
    """`None` if nothing was kept. Raises `UsageError` if a job is writing that output."""
    freed = commit.clean(output)
    name = output_id(output)
    if os.path.isdir(os.path.join(private_root(scratch), name)):
        folder = JobFolder(scratch, name)
        freed += folder.size()
        folder.remove()
    return Cleaned(commit.canonical(output), freed) if freed else None


def clean_scratch(scratch: str) -> Iterator[Cleaned]:
    """Each folder that no job or dataset is using, with the parts that its job staged."""
    for entry in sorted(os.scandir(private_root(scratch)), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            try:
                folder = JobFolder(scratch, entry.name)
            except FolderBusy:
                yield Cleaned(entry.path, running=True)
            else:
                yield _clean_folder(folder)


def expire(scratch: str, output: str | None) -> None:
    """Remove what has been kept too long, on behalf of a job that writes to `output`.

    That job must not contact a server that it was not given. So parts that are staged at a URL wait for a job
    that writes to the same server or bucket, and until then their journal stays to lead to them.
    """
    for folder in expired_folders(scratch, of_nodes=False):
        with suppress(OSError, MapfoldError):
            folder.empty(keep=frozenset([os.path.join(folder.path, LOG_FILE)]))
            job = _job_in(folder)
            if _server_of(job.output if job else None) in (None, _server_of(output)):
                _clean_folder(folder)


def _server_of(output: str | None) -> tuple[str, str] | None:
    return url_parts(output)[:2] if output and is_url(output) else None


def _job_in(folder: JobFolder) -> JobStarted | None:
    path = os.path.join(folder.path, LOG_FILE)
    with suppress(OSError, MapfoldError), open(path, encoding="ascii", errors="replace") as log:
        return open_log(log, path).job
    return None


def _clean_folder(folder: JobFolder) -> Cleaned:
    what, output, freed = folder.path, None, folder.size()
    if job := _job_in(folder):
        what, output = f"{job.name}, for {job.output}" if job.output else job.name, job.output
    try:
        freed += commit.clean(output) if output else 0
    except UsageError as error:  # the log stays, or nothing would lead to those parts again
        folder.release()
        return Cleaned(what, obstacle=str(error))
    folder.remove()
    return Cleaned(what, freed)
