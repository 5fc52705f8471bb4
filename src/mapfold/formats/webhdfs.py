"""fsspec's WebHDFS client, with what a job needs of it.

The original takes a refused rename for a success and a data node's error page for data, waits for ever,
and keeps going back to a data node that has died.
"""

import getpass
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import requests
from fsspec.implementations.webhdfs import WebHDFS

_TIMEOUT = (10, 120)  # seconds to connect, and of silence
_CREATE_FLAGS = "create,overwrite,sync_block"  # the last has each data node sync a block before it answers
_LABEL = "user.mapfold"
_NO_ATTRIBUTES = (RuntimeError, ValueError, PermissionError, requests.HTTPError)  # a server may refuse them
_TRIES = 4
_PICKS_BEFORE_ANY = 20
_SHUN_SECONDS = 60


def _address_of(host: str) -> str:
    """The name node sends clients to a host name, but excludes data nodes by address."""
    with suppress(OSError):
        return socket.gethostbyname(host)
    return host


class WebHdfs(WebHDFS):  # type: ignore[misc]
    def __init__(self, host: str, port: int = 9870, **options: Any) -> None:
        if not any(map(options.get, ("user", "token", "kerberos"))):  # as Hadoop's own client does
            options["user"] = os.environ.get("HADOOP_USER_NAME") or getpass.getuser()
        super().__init__(host, port, **options)
        self.session.request = partial(self.session.request, timeout=_TIMEOUT)
        self._shunned: dict[tuple[str, int | None], float] = {}  # data nodes that did not answer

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
        failures = 0
        for pick in count(1):
            shunned = {node for node, until in self._shunned.copy().items() if until > time.monotonic()}
            if pick % _PICKS_BEFORE_ANY == 0:  # there may be no other
                shunned = set()
            # With every holder of a block excluded the name node fails, so every other pick is left free.
            excluded = ",".join(_address_of(host) for host, _ in shunned) if pick % 2 else ""
            try:
                reply = self._call(
                    op, method, path, redirect=False, excludedatanodes=excluded or None, **options
                )
            except RuntimeError:
                if excluded:
                    continue
                raise
            if "Location" not in reply.headers:  # an HttpFS gateway answers a read itself
                break
            location = urlsplit(reply.headers["Location"])
            if (node := (location.hostname or "", location.port)) in shunned:
                continue
            try:
                reply = send(self._apply_proxy(location.geturl()))
                reply.raise_for_status()
                break
            except requests.RequestException as error:
                if error.response is None:
                    self._shunned[node] = time.monotonic() + _SHUN_SECONDS
                if (failures := failures + 1) == _TRIES:
                    # Not the error's own text: its URL may hold a delegation token.
                    why = type(error).__name__ if error.response is None else error.response.text[:400]
                    raise OSError(f"the data node {location.netloc} failed: {why}") from None
        return bytes(reply.content)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        length = None if end is None else end - (start or 0)
        return self._at_a_data_node(self.session.get, "OPEN", "get", path, offset=start, length=length)

    def upload(self, path: str, source: IO[bytes]) -> None:
        def send(location: str) -> Any:
            body = source if source.seek(0, os.SEEK_END) else b""
            source.seek(0)
            return self.session.put(location, body, headers={"content-type": "application/octet-stream"})

        self._at_a_data_node(send, "CREATE", "put", path, overwrite="true", createflag=_CREATE_FLAGS)

    def mv(self, path: str, target: str) -> None:
        if not self._call("RENAME", "put", path, destination=target).json()["boolean"]:
            raise OSError(f"HDFS refused to rename {path} to {target}")

    def set_label(self, path: str, label: str) -> None:
        attribute = {"xattr.name": _LABEL, "xattr.value": f"0x{label.encode().hex()}"}
        with suppress(*_NO_ATTRIBUTES):
            self._call("SETXATTR", "put", path, flag="CREATE", **attribute)

    def label_of(self, path: str) -> str | None:
        with suppress(*_NO_ATTRIBUTES):
            for attribute in self._call("GETXATTRS", path=path, encoding="hex").json()["XAttrs"]:
                if attribute["name"] == _LABEL:
                    return bytes.fromhex(attribute["value"].removeprefix("0x")).decode()
        return None

    def copy_access(self, path: str, target: str) -> None:
        """Give a folder the group, mode and access list of another. Its owner can always write to it."""
        old, new = self.info(path), self.info(target)
        mode = int(old["permission"], 8) | 0o700
        if new["group"] != old["group"]:
            try:
                self.chown(target, group=old["group"])
            except PermissionError:  # our own group gets what anybody had
                mode = mode & ~0o070 | (mode & 0o007) << 3
        with suppress(PermissionError):  # kept parts may be a colleague's
            if new.get("aclBit"):
                self._call("REMOVEACL", "put", target)
            if old.get("aclBit"):
                entries = self._call("GETACLSTATUS", path=path).json()["AclStatus"]["entries"]
                self._call("MODIFYACLENTRIES", "put", target, aclspec=",".join(entries))
            self.chmod(target, f"{mode:o}")

    def blocks(self, path: str) -> list[tuple[int, tuple[str, ...]]]:
        found = self._call("GETFILEBLOCKLOCATIONS", path=path).json()["BlockLocations"]["BlockLocation"]
        return [(block["offset"], tuple(sorted(block["hosts"]))) for block in found]
