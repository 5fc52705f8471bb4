"""Commit where a folder can be renamed in one step: the output is built aside, then moved into place."""

import io
from abc import abstractmethod
from collections.abc import Sequence
from typing import IO

from mapfold.driver.commit.destination import SUCCESS, Destination


class RenamedFolder(Destination):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._new, self._old = f"{self.staging}/new", f"{self.staging}/old"

    def _prepare(self) -> None:
        self._make_folder(self._parts)

    def _publish(self, parts: Sequence[tuple[str, str]]) -> None:
        self._make_folder(self._new)
        self._write(f"{self._new}/{SUCCESS}", io.BytesIO())
        for staged, name in parts:
            self._rename(staged, f"{self._new}/{name}")
        if self._overwrite and self._exists(self.path):
            self._replace()
        else:
            self._rename(self._new, self.path)

    def _replace(self) -> None:
        self._rename(self.path, self._old)  # `_recover` puts it back if the next line is never reached
        self._rename(self._new, self.path)

    def _recover(self) -> None:
        # While `new` is still here the swap is half done. After that, `old` may be partly deleted.
        if self._exists(self._old) and self._exists(self._new) and not self._exists(self.path):
            self._rename(self._old, self.path)
        self._remove(self._old)
        self._remove(self._new)

    @abstractmethod
    def _make_folder(self, path: str) -> None: ...

    @abstractmethod
    def _write(self, path: str, source: IO[bytes]) -> None: ...

    @abstractmethod
    def _rename(self, path: str, target: str) -> None:
        """Fails, and changes nothing, if `target` holds anything."""
