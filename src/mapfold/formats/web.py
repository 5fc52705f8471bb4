"""Reading from a web server. fsspec's own reads trust any answer to a range, and hold all of it in memory.

Each function takes fsspec's `HTTPFileSystem`, whose session and configured options it uses.
"""

import re
from typing import IO, Any

from aiohttp import ClientTimeout
from fsspec.asyn import sync

from mapfold.formats.base import BLOCK_SIZE

_TIMEOUT = ClientTimeout(sock_connect=30, sock_read=120)  # by default no download may take five minutes


async def _get(fs: Any, url: str, **headers: str) -> Any:
    """A range of a compressed answer would count compressed bytes, so the file is asked for as it is."""
    options = {"timeout": fs.client_kwargs.get("timeout", _TIMEOUT)} | fs.kwargs | {"raise_for_status": True}
    options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity", **headers}
    return await (await fs.set_session()).get(fs.encode_url(url), **options)


def info(fs: Any, url: str) -> dict[str, Any]:
    async def size_by_get() -> int | None:
        async with await _get(fs, url) as reply:
            return None if _is_compressed(reply) else reply.content_length

    found: dict[str, Any] = fs.info(url)
    if found.get("mimetype") == "text/html" and found["url"].partition("?")[0].endswith("/"):
        raise IsADirectoryError("it is the index page of a folder: name each file's URL")
    if found["size"] == 0:  # some servers answer HEAD with the length of that answer
        found["size"] = sync(fs.loop, size_by_get)
    return found


def _is_compressed(reply: Any) -> bool:
    return reply.headers.get("Content-Encoding", "") not in ("", "identity")


def read_range(fs: Any, url: str, start: int, end: int, size: int) -> bytes | None:
    """Bytes from `start`, up to `end` at most. `None` if the server can only send the whole file."""

    async def ask() -> bytes | None:
        async with await _get(fs, url, Range=f"bytes={start}-{end - 1}") as reply:
            if reply.status == 206:
                span = re.fullmatch(
                    rf"bytes {start}-(\d+)/({size}|\*)", reply.headers.get("Content-Range", "")
                )
                length = min(end, int(span[1]) + 1) - start if span else 0
            else:  # the whole file, which at least begins in the right place
                length = end if start == 0 and reply.content_length == size else 0
            return (
                await reply.content.readexactly(length) if length > 0 and not _is_compressed(reply) else None
            )

    data: bytes | None = sync(fs.loop, ask)
    return data


def download(fs: Any, url: str, file: IO[bytes], most: int) -> None:
    """Stops once the answer has proved longer than `most`."""

    async def ask() -> None:
        async with await _get(fs, url) as reply:
            while file.tell() <= most and (data := await reply.content.read(BLOCK_SIZE)):
                file.write(data)

    sync(fs.loop, ask)
