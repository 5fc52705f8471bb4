"""fsspec's client for hdfs://, which calls Java through Arrow and libhdfs, with what a job needs of it.

The original says that a path is missing whenever it cannot look, and its Java ends the process at Ctrl-C.
"""

import os
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from fsspec.implementations.arrow import HadoopFileSystem
from pyarrow.fs import FileSelector

from mapfold.variables import variables_set


class LibHdfs(HadoopFileSystem):  # type: ignore[misc]
    def __init__(self, replication: int = 0, **options: Any) -> None:
        """A `replication` of 0 is the one that Hadoop is configured with. Arrow would ask for 3."""
        with variables_set({"LIBHDFS_OPTS": f"-Xrs {os.environ.get('LIBHDFS_OPTS', '')}"}):
            super().__init__(replication=replication, **options)

    @classmethod
    def at(cls, root: str) -> "LibHdfs":
        url = urlsplit(root)
        given = {"host": url.hostname, "port": url.port, "user": unquote(url.username or "")}
        return cls(**{name: value for name, value in given.items() if value})  # type: ignore[arg-type]

    def info(self, path: str, **options: Any) -> Any:
        with suppress(FileNotFoundError):
            return super().info(path)
        self.fs.get_file_info(FileSelector(path))  # a listing fails with the true reason
        return super().info(path)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None) -> Any:
        """Most versions of fsspec fetch the whole file, whatever the range."""
        with self.fs.open_input_file(path) as file:
            file.seek(start or 0)
            return file.read(None if end is None else end - (start or 0))

    def rm(self, path: str, recursive: bool = False) -> None:
        """Deleting what is not there would be an I/O error like any other."""
        try:
            super().rm(path, recursive)
        except OSError:
            self.info(path)
            raise

    rm_file = rm
