"""From what the user names (files, folders, globs, URLs) to a list of files."""

import os
import posixpath
import re
import stat
from collections.abc import Iterable, Iterator
from itertools import filterfalse

from msgspec import Struct

from mapfold.errors import DataError, UsageError

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

STDIN = "stdin"  # the name of the copy of standard input in a scratch folder
WEB = ("http://", "https://")
HIDDEN = ("_", ".")
WILDCARD = re.compile(r"[*?[]")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
# The second form is that of a password with a slash in it, which makes it look like a port.
_PASSWORD = r"[^/?]*:[^/?]*@|[^/?:\[]*:(?!\d*(?:[/?#]|$)).*@"


class InputFile(Struct, frozen=True):
    """A file as it was when the job listed it."""

    path: str  # may be shown and logged
    size: int
    version: str  # its modification time or ETag
    signed: str = ""  # the whole URL, where `path` leaves a secret out of it

    @property
    def address(self) -> str:
        return self.signed or self.path

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.path!r})"

    def changed(self) -> DataError:
        return DataError(
            f"{self.path} has changed or gone since the job started: "
            "run the job again once nothing is writing to it, or on a copy"
        )


def is_url(path: str) -> bool:
    return _SCHEME.match(path) is not None


def shown(path: str) -> str:
    """A digest takes the place of a URL's query and a web server's user name, since either may be a token."""
    if path.startswith(WEB):
        public = re.sub(r"://[^/?#]*@", "://", re.split("[?#]", path)[0], count=1)
    else:  # "?" is a wildcard, unless it looks like the start of a query
        public = re.split(r"\?[\w-]+=", path)[0] if is_url(path) else path
    if public == path:
        return path
    from hashlib import sha256

    return f"{public}?hidden-{sha256(os.fsencode(path)).hexdigest()[:12]}"


def input_name(path: str) -> str:
    """What the user calls this input."""
    folder, name = os.path.split(path)
    is_spooled = name == STDIN and os.path.basename(os.path.dirname(folder)).startswith("mapfold-")
    return "standard input" if is_spooled else path


def url_parts(url: str) -> tuple[str, str, list[str]]:
    """The scheme, the server or bucket, and the names below it."""
    scheme, rest = url.split("://", 1)
    server, _, path = rest.partition("/")
    return scheme, server, list(filter(None, posixpath.normpath(f"/{path}").split("/")))


def pin(path: object, what: str = "an input") -> str:
    """A URL or an absolute path, which means the same in any process."""
    text = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if not text or "\0" in text:
        given = f"a {type(path).__name__} like this" if "://" in repr(path) else f"{path!r:.80}"
        raise UsageError(f"{what} must be a path or a URL, not {given}")
    text = text.removeprefix("file://")
    if "://" in text and not is_url(text) and not os.path.lexists(text.partition("://")[0] + ":"):
        raise UsageError(f"{what} has {text.partition('://')[0]!r} before ://, which is not a URL's scheme")
    if is_url(text):
        scheme, rest = text.split("://", 1)
        if re.match(_PASSWORD, rest):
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
            name = error.filename or shown(pattern)
            raise UsageError(f"cannot read the input {name}: {error.strerror}") from None
    return sorted(files, key=lambda file: file.address)


def no_match(pattern: str) -> UsageError:
    return UsageError(f"no file matches the input {shown(pattern)}")


def _matches(pattern: str) -> list[str]:
    """A name that exists stands for itself, brackets and all; so do the folders that lead to a wildcard."""
    if os.path.lexists(pattern) or not WILDCARD.search(pattern):
        return [pattern]
    root = os.path.dirname(pattern)
    while not os.path.isdir(root):
        root = os.path.dirname(root)
    below = re.sub(
        r"(?<![^/])\*\*(/\*\*(?![^/]))*(/\*\Z)?", "**", os.path.relpath(pattern, root)
    )  # all alike
    if not (found := list(_glob(root, below.split("/"), ()))):
        raise no_match(pattern)
    return found


def _glob(folder: str, parts: list[str], above: tuple[tuple[int, int], ...]) -> Iterator[str]:
    """The library's own `**` goes round and round a link back to an outer folder."""
    from glob import glob

    status, (part, *rest) = os.stat(folder), parts
    if part == "**":
        if (identity := (status.st_dev, status.st_ino)) in above:
            return
        above = (*above, identity)
        # At the end it gives only files: its folders are entered below.
        yield from (_glob(folder, rest, ()) if rest else filterfalse(os.path.isdir, _glob(folder, ["*"], ())))
        part, rest = "*", parts
    for name in glob(part + "/" * bool(rest), root_dir=folder):
        path = os.path.join(folder, name.rstrip("/"))
        if rest:
            yield from _glob(path, rest, above)
        else:
            yield path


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
