"""The files, folders and archives that a job wants in each task's working folder."""

import io
import os
from collections.abc import Iterable, Iterator
from typing import IO

from msgspec import Struct

from mapfold.errors import DataError, UsageError
from mapfold.formats.filesource import open_stored
from mapfold.formats.paths import InputFile, is_url, list_files, pin

MOST_CARRIED = 256 << 20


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
        with self._open() as source, open(copy, "wb") as target:
            shutil.copyfileobj(source, target)
        if self.is_archive:
            _extract(copy, path, self.file.path)
            os.remove(copy)
        else:
            os.chmod(path, 0o700)

    def _open(self) -> IO[bytes]:
        return open_stored(self.file) if self.data is None else io.BytesIO(self.data)


def _extract(archive: str, folder: str, origin: str) -> None:
    import tarfile
    import zipfile

    os.mkdir(folder)
    try:
        if origin.lower().endswith((".zip", ".jar", ".egg", ".whl")):
            with zipfile.ZipFile(archive) as zipped:
                for member in zipped.infolist():
                    os.chmod(zipped.extract(member, folder), 0o700)
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter="tar")  # a packed environment links to places outside itself
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise DataError(f"cannot unpack {origin} as a zip or tar archive: {error}") from None


def _files_of(path: str, name: str) -> Iterator[tuple[str, InputFile]]:
    """Unlike an input folder, one that is shipped keeps names such as `__init__.py`."""
    if is_url(path) or not os.path.isdir(path):
        for file in list_files([path]):
            inside = file.path.startswith(f"{path}/")
            yield name + file.path.removeprefix(path) if inside else os.path.basename(file.path), file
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
        except UsageError as error:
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


def stamps(words: Iterable[str]) -> tuple[tuple[str, int, int], ...]:
    """Of the files that a command names, so that `resume` notices when a script has been edited."""
    found = [(word, os.stat(word)) for word in words if os.path.isfile(word)]
    return tuple((word, status.st_size, status.st_mtime_ns) for word, status in found)
