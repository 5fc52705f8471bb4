"""fsspec's WebHDFS client, with what a job needs of it.

The original takes a refused rename for a success and a data node's error page for data, waits for ever,
and keeps going back to a data node that has died.
"""

import getpass
import os
from collections.abc import Callable
from functools import partial
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import requests
from fsspec.implementations.webhdfs import WebHDFS

_TIMEOUT = (10, 120)  # seconds to connect, and of silence
_DATA_NODES_TRIED = 4


class WebHdfs(WebHDFS):  # type: ignore[misc]
    def __init__(self, host: str, port: int = 9870, **options: Any) -> None:
        if not any(map(options.get, ("user", "token", "kerberos"))):  # as Hadoop's own client does
            options["user"] = os.environ.get("HADOOP_USER_NAME") or getpass.getuser()
        super().__init__(host, port, **options)
        self.session.request = partial(self.session.request, timeout=_TIMEOUT)

    @classmethod
    def at(cls, root: str) -> "WebHdfs":
        url = urlsplit(root)
        if not url.hostname:
            raise ValueError("name the name node, as in webhdfs://HOST:9870/path")
        given = {"port": url.port, "user": unquote(url.username or "")}
        return cls(url.hostname, **{name: value for name, value in given.items() if value})  # type: ignore[arg-type]

    def _at_a_data_node(
        self, send: Callable[[str], requests.Response], op: str, method: str, path: str, **options: Any
    ) -> bytes:
        """The name node picks the data node, and for ten minutes it may pick a dead one."""
        failed: list[str] = []
        while True:
            reply = self._call(op, method, path, redirect=False, **options)
            if "Location" not in reply.headers:  # an HttpFS gateway answers a read itself
                return bytes(reply.content)
            location = reply.headers["Location"]
            try:
                reply = send(self._apply_proxy(location))
                reply.raise_for_status()
                return bytes(reply.content)
            except requests.RequestException as error:
                failed.append(urlsplit(location).hostname or "")
                if len(failed) == _DATA_NODES_TRIED:
                    # Not the error's own text: its URL may hold a delegation token.
                    why = type(error).__name__ if error.response is None else error.response.text[:400]
                    raise OSError(f"the data nodes {', '.join(sorted(set(failed)))} failed: {why}") from None
                options["excludedatanodes"] = ",".join(sorted(set(failed)))

    def cat_file(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        length = None if end is None else end - (start or 0)
        return self._at_a_data_node(self.session.get, "OPEN", "get", path, offset=start, length=length)

    def upload(self, path: str, source: IO[bytes]) -> None:
        def send(location: str) -> Any:
            body = source if source.seek(0, os.SEEK_END) else b""
            source.seek(0)
            return self.session.put(location, body, headers={"content-type": "application/octet-stream"})

        self._at_a_data_node(send, "CREATE", "put", path, overwrite="true")

    def mv(self, path: str, target: str) -> None:
        if not self._call("RENAME", "put", path, destination=target).json()["boolean"]:
            raise OSError(f"HDFS refused to rename {path} to {target}")

    def blocks(self, path: str) -> list[tuple[int, tuple[str, ...]]]:
        found = self._call("GETFILEBLOCKLOCATIONS", path=path).json()["BlockLocations"]["BlockLocation"]
        return [(block["offset"], tuple(sorted(block["hosts"]))) for block in found]
