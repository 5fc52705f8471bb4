"""From what the user names (files, folders, globs, URLs) to a list of files."""

import os
import posixpath
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import filterfalse

from msgspec import Struct

from mapfold.errors import DataError, UsageError
from mapfold.formats.hidden import STAGING, SWAPPED, half_committed, is_hidden, note_on

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

STDIN = "stdin"  # the name of the copy of standard input in a scratch folder
WEB = ("http://", "https://")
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
    stamp: tuple[int, ...] = ()  # of a local file: see `_stamp`

    @property
    def address(self) -> str:
        return self.signed or self.path

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.path!r})"

    def was_swapped(self) -> bool:
        """Whether a local file now has other contents behind the same size and modification time."""
        try:
            status = os.stat(self.path) if self.stamp else None
        except OSError:
            return False
        if not status or (status.st_size, str(status.st_mtime_ns)) != (self.size, self.version):
            return False  # any task that read it since then has noticed
        (inode, changed_at, *access), (old_inode, old_changed_at, *old_access) = _stamp(status), self.stamp
        if inode and old_inode and inode != old_inode:
            return True
        return changed_at != old_changed_at and access == old_access  # else `chmod` or `ln` explains it

    def changed(self) -> DataError:
        return DataError(
            f"{self.path} has changed or gone since the job started: "
            "run the job again once nothing is writing to it, or on a copy"
        )


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    """The inode, the time that it last changed, which no program can set back, and who has access.

    Only the driver compares stamps: other machines may have a copy of the file, or number inodes differently.
    """
    # A mounted bucket has no device and only one time for a file, and may renumber its inodes at any moment.
    made_up = os.major(status.st_dev) == 0 and status.st_ctime_ns == status.st_mtime_ns
    inode = 0 if made_up else status.st_ino
    return inode, status.st_ctime_ns, status.st_mode, status.st_uid, status.st_gid, status.st_nlink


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


def list_files(patterns: Iterable[str], notes: list[str] | None = None) -> list[InputFile]:
    """Every file that these pinned paths name, in order of name. `notes` is told what was passed over."""
    files: list[InputFile] = []
    for pattern in patterns:
        passed_over: list[str] = []
        try:
            if is_url(pattern):
                from mapfold.formats.remote_listing import find_files

                found = find_files(pattern, passed_over)
            else:
                found = [file for path in _matches(pattern) for file in _walk(path, (), passed_over)]
        except OSError as error:
            name = error.filename or shown(pattern)
            raise UsageError(f"cannot read the input {name}: {error.strerror}") from None
        by_path = {file.path: file for file in found}  # "**" may match a file and its folder
        unread = [path for path in passed_over if path not in by_path]
        if (note := note_on(shown(pattern), unread, bool(found))) and notes is not None:
            notes.append(note)
        files += by_path.values()
    return sorted(files, key=lambda file: file.address)


def matching(part: str, names: Sequence[str]) -> list[str]:
    """The names that one part of a glob means. As in a shell, wildcards pass over a leading dot."""
    if part in names:
        return [part]
    return [name for name in names if fnmatchcase(name, part) and (part[0] == "." or name[:1] != ".")]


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


def _is_folder(path: str) -> bool:
    """Unlike `os.path.isdir`, it fails where it may not look."""
    try:
        return stat.S_ISDIR(os.stat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return False


def _glob(folder: str, parts: list[str], above: tuple[tuple[int, int], ...]) -> Iterator[str]:
    """The library's own passes over folders that it cannot read, and its `**` goes round a loop of links."""
    status, (part, *rest) = os.stat(folder), parts
    if part == "**":
        if (identity := (status.st_dev, status.st_ino)) in above:
            return
        above = (*above, identity)
        # At the end it gives only files: its folders are entered below.
        yield from (_glob(folder, rest, ()) if rest else filterfalse(_is_folder, _glob(folder, ["*"], ())))
        part, rest = "*", parts
    for name in matching(part, os.listdir(folder)) if WILDCARD.search(part) else [part]:
        path = os.path.join(folder, name)
        if not rest:
            with suppress(FileNotFoundError):
                os.lstat(path)
                yield path
        elif _is_folder(path):
            yield from _glob(path, rest, above)


def _walk(path: str, above: tuple[tuple[int, int], ...], passed_over: list[str]) -> Iterator[InputFile]:
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode):
        # Standard input is saved afresh for each run, under a name that stands for its contents.
        is_spooled = path.endswith(STDIN) and input_name(path) != path
        yield InputFile(
            path, status.st_size, str(status.st_mtime_ns), "", () if is_spooled else _stamp(status)
        )
    elif not stat.S_ISDIR(status.st_mode):
        raise UsageError(
            f"the input {path} is a pipe or a device, which a task could not read a second time: "
            "save it to a file, or send it to the standard input of `mapfold run`"
        )
    elif (folder := (status.st_dev, status.st_ino)) not in above:  # else a link back to an outer folder
        prefix = os.path.join(path, "")
        for name in os.listdir(path):
            if not is_hidden(name):
                yield from _walk(prefix + name, (*above, folder), passed_over)
            elif STAGING.fullmatch(name) and all(os.path.isdir(f"{prefix}{name}/{half}") for half in SWAPPED):
                raise half_committed(prefix + name)
            else:
                passed_over.append(prefix + name)
