"""Where a task keeps a file that it must download whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from mapfold.settings import default_scratch

_folders: list[str] = []  # not a context variable, since threads that user code starts open files too


@contextmanager
def spooling_in(folder: str) -> Iterator[None]:
    _folders.append(folder)
    try:
        yield
    finally:
        _folders.remove(folder)


def spool_file() -> IO[bytes]:
    """A file with no name, in the running task's scratch folder if there is one."""
    import tempfile

    return tempfile.TemporaryFile(dir=_folders[-1] if _folders else default_scratch())
