"""From what the user names (files, folders, globs, URLs) to a list of files."""

import os
import posixpath
import re
import stat
from collections.abc import Iterable, Iterator

from msgspec import Struct

from mapfold.errors import DataError, UsageError

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

WEB = ("http://", "https://")
HIDDEN = ("_", ".")
WILDCARD = re.compile(r"[*?[]")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


class InputFile(Struct, frozen=True):
    """A file as it was when the job listed it."""

    path: str
    size: int
    version: str  # its modification time or ETag

    def changed(self) -> DataError:
        return DataError(
            f"{self.path} has changed or gone since the job started: "
            "run the job again once nothing is writing to it, or on a copy"
        )


def is_url(path: str) -> bool:
    return _SCHEME.match(path) is not None


def url_parts(url: str) -> tuple[str, str, list[str]]:
    """The scheme, the server or bucket, and the names below it."""
    scheme, rest = url.split("://", 1)
    server, _, path = rest.partition("/")
    return scheme, server, list(filter(None, posixpath.normpath(f"/{path}").split("/")))


def pin(path: object, what: str = "an input") -> str:
    """A URL or an absolute path, which means the same in any process."""
    text = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if not text or "\0" in text:
        raise UsageError(f"{what} must be a path or a URL, not {path!r:.80}")
    text = text.removeprefix("file://")
    if is_url(text):
        scheme, rest = text.split("://", 1)
        if ":" in rest.partition("/")[0].rpartition("@")[0]:
            raise UsageError(
                f"{what} has a password in its URL, which would end up in the job's log: "
                "put it in fsspec's configuration instead"
            )
        return f"{scheme.lower()}://{rest}"
    text = os.path.expanduser(text)
    # After a symbolic link, ".." is not the folder that the text suggests.
    before, up, after = f"{text}/".rpartition("/../")
    return os.path.abspath(os.path.join(os.path.realpath(before + up), after.lstrip("/")) if up else text)


def pin_all(paths: Paths) -> tuple[str, ...]:
    many = isinstance(paths, Iterable) and not isinstance(paths, str | bytes) and not hasattr(paths, "read")
    pinned = tuple(map(pin, paths)) if many else (pin(paths),)  # type: ignore[arg-type]
    if not pinned:
        raise UsageError("the list of input paths is empty")
    return pinned


def list_files(patterns: Iterable[str]) -> list[InputFile]:
    """Every file that these pinned paths name, in order of name."""
    files: list[InputFile] = []
    for pattern in patterns:
        try:
            if is_url(pattern):
                from mapfold.formats.remote import find_files

                found = find_files(pattern)
            else:
                found = (file for path in _matches(pattern) for file in _walk(path, ()))
            files += {file.path: file for file in found}.values()  # "**" may match a file and its folder
        except OSError as error:
            raise UsageError(f"cannot read the input {error.filename or pattern}: {error.strerror}") from None
    return sorted(files, key=lambda file: file.path)


def no_match(pattern: str) -> UsageError:
    return UsageError(f"no file matches the input {pattern}")


def _matches(pattern: str) -> list[str]:
    """A name that exists stands for itself, brackets and all; so do the folders that lead to a wildcard."""
    if os.path.lexists(pattern) or not WILDCARD.search(pattern):
        return [pattern]
    from glob import glob

    root = os.path.dirname(pattern)
    while not os.path.isdir(root):
        root = os.path.dirname(root)
    names = glob(os.path.relpath(pattern, root), root_dir=root, recursive=True)
    if not names:
        raise no_match(pattern)
    return [os.path.join(root, name).rstrip("/") for name in names]


def _walk(path: str, above: tuple[tuple[int, int], ...]) -> Iterator[InputFile]:
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode):
        yield InputFile(path, status.st_size, str(status.st_mtime_ns))
    elif not stat.S_ISDIR(status.st_mode):
        raise UsageError(
            f"the input {path} is a pipe or a device, which a task could not read a second time: "
            "save it to a file, or send it to the standard input of `mapfold run`"
        )
    elif (folder := (status.st_dev, status.st_ino)) not in above:  # else a link back to an outer folder
        prefix = os.path.join(path, "")
        for name in os.listdir(path):
            if not name.startswith(HIDDEN):
                yield from _walk(prefix + name, (*above, folder))
