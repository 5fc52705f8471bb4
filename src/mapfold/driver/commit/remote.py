"""An output at a URL: on HDFS, or in an object store."""

import json
import posixpath
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

from mapfold.driver.commit.destination import Destination
from mapfold.driver.commit.lease import StoreLease
from mapfold.driver.commit.ownership import label_for
from mapfold.driver.commit.renamed import RenamedFolder
from mapfold.errors import UsageError
from mapfold.formats.hidden import SUCCESS
from mapfold.formats.paths import is_url, url_parts
from mapfold.formats.store import HDFS, OBJECT_STORES, Store, in_parallel


def remote_folder(url: str) -> Destination:
    scheme, _, names = url_parts(url)
    if scheme not in HDFS and scheme not in OBJECT_STORES:
        schemes = ", ".join([*OBJECT_STORES, *HDFS])
        raise UsageError(f"cannot write to {url}: an output is a local folder, or a URL of {schemes}")
    if not names:
        raise UsageError(f"the output must be a folder inside {url}, such as {url}/results")
    return HdfsFolder(url) if scheme in HDFS else ObjectFolder(url)


def _address(url: str) -> list[str]:
    """One name node has many spellings, so HDFS paths are compared whatever their server."""
    scheme, server, names = url_parts(url)
    return ["hdfs", *names] if scheme in HDFS else [OBJECT_STORES.get(scheme, scheme), server, *names]


class RemoteFolder(Destination):
    @cached_property
    def _store(self) -> Store:
        return Store(self.path)

    def _staged_sizes(self) -> dict[str, int]:
        return {file.path: file.size for file in self._store.files(self._parts)}

    def _remove_file(self, path: str) -> None:
        self._store.remove_file(path)

    def _still_locked(self) -> bool:
        return self._lease.renew()

    def _write_success(self, folder: str, parts: Sequence[str]) -> None:
        self._store.write_labelled(f"{folder}/{SUCCESS}", label_for(parts))

    def _label(self) -> str | None:
        return self._store.label_of(f"{self.path}/{SUCCESS}")

    def _overlap(self, inputs: Sequence[str]) -> str | None:
        output = _address(self.path)
        return next((url for url in inputs if is_url(url) and _address(url)[: len(output)] == output), None)

    def _exists(self, path: str) -> bool:
        return self._store.info(path) is not None

    def _size(self, path: str) -> int | None:
        return entry.file.size if (entry := self._store.info(path)) else None

    def _remove(self, path: str) -> None:
        self._store.remove_folder(path)

    def _is_there(self) -> bool:
        entry = self._store.info(self.path)
        if entry and not entry.is_folder:
            raise self._not_a_folder()
        return entry is not None

    def _lock(self) -> None:
        self._lease = StoreLease(self._store, self.staging)
        if not self._lease.acquire():
            raise self._busy()

    def _release(self, keep: bool) -> None:
        try:
            if self._still_locked():  # or else what is staged is another job's
                self._tidy(keep)
        finally:
            self._lease.release()

    @abstractmethod
    def _tidy(self, keep: bool) -> None: ...


class HdfsFolder(RemoteFolder, RenamedFolder):
    def _names(self) -> list[str] | None:
        if not self._is_there():
            return None
        names = self._names_in(self.path)
        return names + [f".mapfold/{name}" for name in self._names_in(f"{self.path}/.mapfold")]

    def _names_in(self, folder: str) -> list[str]:
        return [entry.name + "/" * entry.is_folder for entry in self._store.children(folder)]

    def _identity(self, folder: str) -> int:
        return 0  # HDFS never swaps folders

    def _sync(self, folder: str) -> None:
        """The name node has synced its journal by the time that it answers."""

    def _make_folder(self, path: str) -> None:
        self._store.make_folder(path)
        if self._exists(self.path):
            self._store.copy_access(self.path, path)

    def _read(self, path: str) -> bytes:
        return self._store.read(path)

    def _write(self, path: str, data: bytes) -> None:
        self._store.write(path, data)

    def _rename(self, path: str, target: str) -> None:
        self._store.rename(path, target)
        # Onto a folder that has just appeared, HDFS moves the source inside it, and reports success.
        if target == self.path and self._exists(nested := f"{target}/{posixpath.basename(path)}"):
            self._store.rename(nested, path)
            raise FileExistsError("something else has just made it")

    def _tidy(self, keep: bool) -> None:
        self._recover()
        if not (keep and self._store.children(self._parts)):
            self._remove(self.staging)


class ObjectFolder(RemoteFolder):
    """No rename: the server copies the parts into place, and `_SUCCESS` comes last.

    The plan is stored first and the staged parts are kept to the end, so the next job can finish the work.
    """

    def _below(self) -> list[str]:
        return [file.path[len(self.path) + 1 :] for file in self._store.files(self.path)]

    def _names(self) -> list[str] | None:
        return (self._is_there() and self._below()) or None

    def _lock(self) -> None:
        if not self._exists(self._store.root):
            raise UsageError(f"cannot write to the output {self.path}: there is no bucket {self._store.root}")
        super()._lock()

    def _may_prune(self) -> bool:
        return super()._may_prune() and not self._exists(self._plan)  # a half-done commit needs them all

    def _prepare(self) -> None:
        """A bucket has no folders to make."""

    def _publish(self, parts: Sequence[tuple[str, str]]) -> None:
        # Nothing old is deleted until every new part is known to be there.
        present = {file.path for file in self._store.files(self._parts)}
        if missing := [staged for staged, _ in parts if staged not in present]:
            raise FileNotFoundError(f"{missing[0]} has gone")
        copies = [(posixpath.basename(staged), name) for staged, name in parts]
        plan = {"delete": self._below(), "copy": copies}
        self._store.write(self._plan, json.dumps(plan).encode())
        self._recover()

    def _recover(self) -> None:
        if not self._exists(self._plan):
            return
        store, plan = self._store, json.loads(self._store.read(self._plan))
        store.remove_file(f"{self.path}/{SUCCESS}")
        in_parallel(lambda name: store.remove_file(f"{self.path}/{name}"), plan["delete"])
        in_parallel(lambda names: store.copy(self.staged(names[0]), f"{self.path}/{names[1]}"), plan["copy"])
        self._write_success(self.path, [name for _, name in plan["copy"]])
        store.remove_file(self._plan)

    def _tidy(self, keep: bool) -> None:
        if not keep and not self._exists(self._plan):
            self._remove(self._parts)
