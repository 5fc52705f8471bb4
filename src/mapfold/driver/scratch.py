"""Names a job's scratch folder, so that another run of the job finds it."""

import os
from _blake2 import blake2b
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from isal.isal_zlib import crc32

from mapfold.backends.folders import FolderBusy, JobFolder, private_root
from mapfold.driver.commit import canonical
from mapfold.eventlog import LOG_FILE
from mapfold.formats.paths import STDIN, PathLike

_NAMESAKES = 8


def _name(identity: str) -> str:
    return blake2b(identity.encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()


def output_id(output: PathLike) -> str:
    """The folder's name for the job that writes this output."""
    return _name(canonical(output))


def claim_folder(scratch: str, identity: str) -> JobFolder:
    """For work that may go on twice at once: the first free folder of those that `identity` names."""
    # Drivers on other machines, or with another scratch, share a cluster's nodes but not this lock.
    for number in range(_NAMESAKES):
        with suppress(FolderBusy):
            return JobFolder(scratch, _name(f"{os.uname().nodename} {scratch} {number} {identity}"))
    return JobFolder(scratch, os.urandom(8).hex())


def journal_path(output: str, scratch: str) -> str:
    """Where a job that has yet to commit `output` keeps its journal."""
    return os.path.join(private_root(scratch), output_id(output), LOG_FILE)


@contextmanager
def spooled(stream: IO[bytes], scratch: str) -> Iterator[str]:
    """The path of a copy of the stream. Equal bytes get an equal path and time, so a job can be resumed."""
    with ExitStack() as cleanup:
        arrival = JobFolder(scratch, os.urandom(8).hex())
        cleanup.callback(arrival.remove)
        size = checksum = 0
        try:
            with open(os.path.join(arrival.path, STDIN), "wb") as copy:
                while chunk := stream.read(1 << 20):
                    size, checksum = size + copy.write(chunk), crc32(chunk, checksum)
        except OSError as error:
            from mapfold.driver.verdict import as_failure

            raise as_failure(error, arrival.path) from None
        home = claim_folder(scratch, f"{STDIN} {size} {checksum}")
        cleanup.callback(home.remove)
        os.utime(copy.name, (0, 0))
        os.rename(copy.name, path := os.path.join(home.path, STDIN))
        arrival.remove()
        yield path
