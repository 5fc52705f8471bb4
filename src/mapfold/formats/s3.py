"""What a job needs of S3 that s3fs does not give: listings with exact keys, and quick copies of any size.

Each function takes an `S3FileSystem`, and paths of the form BUCKET/KEY.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fsspec.asyn import sync

COPY_PIECE = 128 << 20
_MOST_PIECES = 10_000  # S3's limit
_PIECES_AT_ONCE = 10  # the client has as many connections


def _call(fs: Any, method: str, **arguments: Any) -> Any:
    return sync(fs.loop, fs._call_s3, method, **fs.req_kw, **arguments)


def _located(path: str) -> dict[str, str]:
    bucket, _, key = path.partition("/")
    return {"Bucket": bucket, "Key": key}


def listing(fs: Any, folder: str, recursive: bool) -> Iterator[dict[str, Any]]:
    """What is under `folder/`, in fsspec's form. s3fs itself drops slashes, which in a key are data."""
    bucket, _, prefix = f"{folder}/".partition("/")
    request = {"Bucket": bucket, "Prefix": prefix} | ({} if recursive else {"Delimiter": "/"})
    while True:
        page = _call(fs, "list_objects_v2", **request)
        for below in page.get("CommonPrefixes", ()):
            yield {"name": f"{bucket}/{below['Prefix'][:-1]}", "type": "directory", "size": 0}
        for item in page.get("Contents", ()):
            yield item | {"name": f"{bucket}/{item['Key']}", "type": "file", "size": item["Size"]}
        if not page.get("IsTruncated"):
            return
        request["ContinuationToken"] = page["NextContinuationToken"]


def write_labelled(fs: Any, path: str, label: str) -> None:
    _call(fs, "put_object", **_located(path), Body=b"", Metadata={"mapfold": label})


def label_of(fs: Any, path: str) -> str | None:
    label: str | None = _call(fs, "head_object", **_located(path)).get("Metadata", {}).get("mapfold")
    return label


def copy(fs: Any, path: str, target: str) -> None:
    """s3fs copies a large object 50 MB at a time, one piece after another, and so only up to 488 GB."""
    source, to = _located(path), _located(target)
    size = _call(fs, "head_object", **source)["ContentLength"]
    if size <= COPY_PIECE:
        _call(fs, "copy_object", **to, CopySource=source)
        return
    _abort_uploads(fs, to)  # of a driver that was killed
    try:
        upload = to | {"UploadId": _call(fs, "create_multipart_upload", **to)["UploadId"]}
        pieces = sync(fs.loop, _copy_pieces, fs, upload | {"CopySource": source}, size)
        _call(fs, "complete_multipart_upload", **upload, MultipartUpload={"Parts": pieces})
    except BaseException:
        _abort_uploads(fs, to)
        raise


async def _copy_pieces(fs: Any, request: dict[str, Any], size: int) -> list[dict[str, Any]]:
    length = max(COPY_PIECE, -(-size // _MOST_PIECES))
    waiting, tags = enumerate(range(0, size, length), 1), {}

    async def copy_in_turn() -> None:
        for number, start in waiting:
            span = f"bytes={start}-{min(start + length, size) - 1}"
            reply = await fs._call_s3(
                "upload_part_copy", **fs.req_kw, **request, PartNumber=number, CopySourceRange=span
            )
            tags[number] = reply["CopyPartResult"]["ETag"]

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(_PIECES_AT_ONCE):
                group.create_task(copy_in_turn())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [{"PartNumber": number, "ETag": tags[number]} for number in sorted(tags)]


def _abort_uploads(fs: Any, to: dict[str, str]) -> None:
    """The pieces of an unfinished upload are billed, though no listing of objects shows them."""
    with suppress(Exception):  # it takes permissions that the copy does not
        pending = _call(fs, "list_multipart_uploads", Bucket=to["Bucket"], Prefix=to["Key"])
        for upload in pending.get("Uploads", ()):
            if upload["Key"] == to["Key"]:
                _call(fs, "abort_multipart_upload", **to, UploadId=upload["UploadId"])
