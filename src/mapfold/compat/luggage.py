"""The files, folders and archives that a job wants in each task's working folder."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO

from msgspec import Struct

from mapfold.errors import DataError, UsageError
from mapfold.formats.filesource import open_stored
from mapfold.formats.paths import WEB, InputFile, is_url, list_files, pin

MOST_CARRIED = 256 << 20
_ZIP_SUFFIXES = (".zip", ".jar", ".egg", ".whl")
_EXECUTABLE = 0o700  # as in Hadoop, any shipped file can be a program


class Item(Struct, frozen=True):
    name: str  # its path within the working folder
    file: InputFile
    is_archive: bool
    data: bytes | None  # None: the worker reads `file` itself

    def unpack(self, folder: str) -> None:
        import shutil

        path = os.path.join(folder, self.name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        copy = f"{folder}.archive" if self.is_archive else path
        with self._open() as source, open(copy, "wb", opener=partial(os.open, mode=_EXECUTABLE)) as target:
            shutil.copyfileobj(source, target)
        if self.is_archive:
            _extract(copy, path, self.file.path)
            os.remove(copy)

    def first_line(self) -> bytes:
        with self._open() as file:
            return b"".join(file.read(1024).partition(b"\n")[:2])

    def provides(self, path: str) -> bool:
        """Whether this path in the working folder may lead to the item, or to something in it."""
        path = os.path.normpath(path)
        if not self.is_archive or not path.startswith(f"{self.name}/"):
            return _is_within(self.name, path)
        import tarfile
        import zipfile

        path = path.removeprefix(f"{self.name}/")
        # One that cannot be read is for the first task to report.
        with suppress(tarfile.TarError, zipfile.BadZipFile, EOFError, OSError), self._open() as file:
            if self.file.path.lower().endswith(_ZIP_SUFFIXES):
                return any(_is_within(name, path) for name in zipfile.ZipFile(file).namelist())
            with tarfile.open(fileobj=file, mode="r|*") as tar:
                return any(
                    _is_within(member.name, path) or (member.issym() and _is_within(path, member.name))
                    for member in tar
                )
        return True

    def _open(self) -> IO[bytes]:
        return open_stored(self.file) if self.data is None else io.BytesIO(self.data)


def _is_within(path: str, folder: str) -> bool:
    """Also if the two are the same."""
    return f"{os.path.normpath(path)}/".startswith(f"{os.path.normpath(folder)}/")


def _extract(archive: str, folder: str, origin: str) -> None:
    import tarfile
    import zipfile

    def executable(member: tarfile.TarInfo, target: str) -> tarfile.TarInfo:
        member = tarfile.tar_filter(member, target)  # a packed environment links to places outside itself
        return member.replace(mode=member.mode | _EXECUTABLE, deep=False)

    os.mkdir(folder)
    try:
        if origin.lower().endswith(_ZIP_SUFFIXES):
            with zipfile.ZipFile(archive) as zipped:
                for member in zipped.infolist():
                    path = zipped.extract(member, folder)
                    with suppress(OSError):  # some mounts have no modes
                        os.chmod(path, _EXECUTABLE)
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter=executable)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise DataError(f"cannot unpack {origin} as a zip or tar archive: {error}") from None


def _files_of(path: str, name: str) -> Iterator[tuple[str, InputFile]]:
    """Unlike an input folder, one that is shipped keeps names such as `__init__.py`."""
    if is_url(path) and not path.startswith(WEB):
        from mapfold.formats.store import Store

        store, path = Store(path), path.rstrip("/")
        if (entry := store.info(path)) and entry.is_folder:
            yield from ((name + file.path.removeprefix(path), file) for file in store.files(path))
            return
    if not os.path.isdir(path):
        yield from ((os.path.basename(file.path), file) for file in list_files([path]))
        return
    for folder, _, names in sorted(os.walk(path, followlinks=True)):
        for file in list_files(os.path.join(folder, each) for each in names):
            yield os.path.join(name, os.path.relpath(file.path, path)), file


def name_of(spec: str) -> str:
    """The name that a task sees for "path" or "path#name"."""
    path, _, name = spec.partition("#")
    name = name or os.path.basename(pin(path, "a file to ship").rstrip("/"))
    if "/" in name or "\0" in name or name in ("", ".", ".."):
        raise UsageError(f"{spec!r} cannot be shipped as {name!r}: give it a plain name after a #")
    return name


def pack(files: Iterable[str], archives: Iterable[str], carry: bool) -> tuple[Item, ...]:
    """With `carry`, local files travel inside the job, for workers that cannot see them."""
    items: dict[str, Item] = {}
    room = MOST_CARRIED
    for spec, is_archive in [*((file, False) for file in files), *((archive, True) for archive in archives)]:
        path, name = pin(spec.partition("#")[0], "a file to ship"), name_of(spec)
        try:
            found = list(_files_of(path, name))
        except (UsageError, OSError) as error:
            raise UsageError(f"cannot ship {spec}: {error}") from None
        for place, file in found:
            place = name if file.path == path else place
            if place in items and items[place].file != file:
                raise UsageError(f"{items[place].file.path} and {file.path} would both be shipped as {place}")
            data = None
            if carry and not is_url(file.path):
                if (room := room - file.size) < 0:
                    raise UsageError(
                        f"the files to ship are over the limit of {MOST_CARRIED >> 20} MB: "
                        f"put {file.path} in HDFS or an object store, and give its URL"
                    )
                with open_stored(file) as stored:
                    data = stored.read()
            items[place] = Item(place, file, is_archive, data)
    return tuple(items.values())


def local_paths(items: Iterable[Item]) -> dict[str, str]:
    """By their names in the working folder."""
    return {item.name: item.file.path for item in items if not is_url(item.file.path)}
