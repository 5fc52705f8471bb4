"""The lock on an output at a URL."""

from mapfold.backends.locks import Lease
from mapfold.formats.store import Store


class StoreLease(Lease):
    def __init__(self, store: Store, folder: str) -> None:
        super().__init__(folder)
        self._store = store

    def _names(self) -> list[str]:
        return [entry.name for entry in self._store.children(self._folder)]

    def _create(self, name: str) -> None:
        self._store.write(f"{self._folder}/{name}", b"")

    def _remove(self, name: str) -> None:
        self._store.remove_file(f"{self._folder}/{name}")
