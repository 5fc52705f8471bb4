"""Commit where a folder can be renamed in one step: the output is built aside, then moved into place."""

import os
import posixpath
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from mapfold.driver.commit.destination import Destination
from mapfold.errors import JobFailed
from mapfold.formats.hidden import SWAPPED


class _Plan(msgspec.Struct):
    """Stored before any part is moved, so that a commit that is cut short can give them back."""

    folder: int  # tells the folder that was built from an old output that has been swapped into its place
    moves: list[tuple[bytes, bytes]]  # each part's staged name and its final one


class RenamedFolder(Destination):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._old, self._new = (f"{self.staging}/{name}" for name in SWAPPED)

    def _prepare(self) -> None:
        self._make_folder(self._parts)

    def _publish(self, parts: Sequence[tuple[str, str]]) -> None:
        try:
            self._build(parts)
            self._check_replaceable(JobFailed)  # again, since building takes time
            if self._overwrite and self._exists(self.path):
                self._replace()
            else:
                self._rename(self._new, self.path)
            self._sync(posixpath.dirname(self.path))
        except BaseException:
            with suppress(OSError):  # the next job tries again
                self._recover()
            raise

    def _build(self, parts: Sequence[tuple[str, str]]) -> None:
        self._make_folder(self._new)
        moves = [(os.fsencode(posixpath.basename(staged)), os.fsencode(name)) for staged, name in parts]
        self._write(self._plan, msgspec.json.encode(_Plan(self._identity(self._new), moves)))
        for staged, name in parts:
            self._rename(staged, f"{self._new}/{name}")
        self._write_success(self._new, [name for _, name in parts])
        self._sync(self._new)

    def _replace(self) -> None:
        self._rename(self.path, self._old)  # `_recover` puts it back if the next line is never reached
        self._rename(self._new, self.path)

    def _recover(self) -> None:
        has_old, has_new = self._exists(self._old), self._exists(self._new)
        # While `new` is still here the swap is half done. After that, `old` may be partly deleted.
        if has_old and has_new and not self._names():
            self._remove(self.path)  # somebody may have made the missing folder
            self._rename(self._old, self.path)
        if has_new:
            self._give_parts_back()
        if has_old or has_new:
            self._sync(posixpath.dirname(self.path))  # what replaces the old output is on the disk first
            self._remove(self._old)
            self._remove(self._new)
        with suppress(FileNotFoundError):
            self._remove_file(self._plan)

    def _give_parts_back(self) -> None:
        try:
            plan = msgspec.json.decode(self._read(self._plan), type=_Plan)
        except (FileNotFoundError, msgspec.DecodeError):  # no part was moved before it was whole
            return
        for staged, name in plan.moves if plan.folder == self._identity(self._new) else ():
            if self._exists(moved := f"{self._new}/{os.fsdecode(name)}"):
                self._rename(moved, self.staged(os.fsdecode(staged)))

    @abstractmethod
    def _identity(self, folder: str) -> int:
        """A number that stays with a folder when it is swapped with another."""

    @abstractmethod
    def _sync(self, folder: str) -> None:
        """Make the folder's list of names outlast a power cut."""

    @abstractmethod
    def _make_folder(self, path: str) -> None: ...

    @abstractmethod
    def _read(self, path: str) -> bytes: ...

    @abstractmethod
    def _write(self, path: str, data: bytes) -> None: ...

    @abstractmethod
    def _rename(self, path: str, target: str) -> None:
        """Fails, and changes nothing, if `target` holds anything."""
