"""What a job needs of Azure that adlfs does not give: whole listings, and copies that have finished.

Each function takes an `AzureBlobFileSystem`, and paths of the form CONTAINER/NAME.
"""

import asyncio
from contextlib import suppress
from typing import Any

from fsspec.asyn import sync

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


def listing(fs: Any, folder: str, recursive: bool) -> list[dict[str, Any]]:
    """What is under `folder/`, in fsspec's form. adlfs stops at a blob that has the folder's own name."""
    container, _, prefix = f"{folder}/".partition("/")

    def described(blob: Any) -> dict[str, Any]:
        name = f"{container}/{blob.name}"
        if not hasattr(blob, "size"):  # the common start of other names
            return {"name": name[:-1], "type": "directory", "size": 0}
        marks = {key.lower(): value for key, value in (blob.metadata or {}).items()}
        kind = "directory" if "true" in (marks.get("hdi_isfolder"), marks.get("is_directory")) else "file"
        return {"name": name, "type": kind, "size": blob.size, "etag": blob.etag}

    async def ask() -> list[dict[str, Any]]:
        async with fs.service_client.get_container_client(container) as client:
            walk = client.list_blobs if recursive else client.walk_blobs
            return [described(blob) async for blob in walk(name_starts_with=prefix, include=["metadata"])]

    found: list[dict[str, Any]] = sync(fs.loop, ask)
    return found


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
    """adlfs only asks the server to start the copy."""
    with suppress(FileNotFoundError):  # a copy that a killed driver left under way would block this one
        fs.rm_file(target)
    fs.cp_file(path, target)
    if (state := sync(fs.loop, _outcome, fs, target)).status != "success":
        raise OSError(f"the server's copy ended as {state.status}: {state.status_description}")
