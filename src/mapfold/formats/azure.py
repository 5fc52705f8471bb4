"""A copy on Azure that is whole when it returns. adlfs only asks the server to start one."""

import asyncio
from contextlib import suppress
from typing import Any

from fsspec.asyn import sync

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


async def _outcome(fs: Any, path: str) -> Any:
    """The properties of the last copy onto this blob, once it is no longer under way."""
    container, name, _ = fs.split_path(path)
    pause = _FIRST_PAUSE
    async with fs.service_client.get_blob_client(container, name) as blob:
        while (state := (await blob.get_blob_properties()).copy).status == "pending":
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
    return state


def copy(fs: Any, path: str, target: str) -> None:
    with suppress(FileNotFoundError):  # a copy that a killed driver left under way would block this one
        fs.rm_file(target)
    fs.cp_file(path, target)
    if (state := sync(fs.loop, _outcome, fs, target)).status != "success":
        raise OSError(f"the server's copy ended as {state.status}: {state.status_description}")
