"""gzip, bz2, xz and zstd. A codec's library is imported when it is first needed."""

import io
import sys
from collections.abc import Callable
from typing import IO, Any, cast

from mapfold.errors import DataError
from mapfold.formats.base import BLOCK_SIZE

SUFFIXES = {"gzip": ".gz", "bz2": ".bz2", "xz": ".xz", "zstd": ".zst"}
CODECS = {suffix[1:]: codec for codec, suffix in SUFFIXES.items()} | {codec: codec for codec in SUFFIXES}


def codec_of(path: str) -> str | None:
    return CODECS.get(path.rpartition(".")[2].lower())


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def compressing(file: IO[bytes], codec: str) -> IO[bytes]:
    """A writer onto `file`, which it does not close. The same records give the same bytes."""
    if codec == "gzip":
        from isal.igzip import IGzipFile

        return cast(IO[bytes], IGzipFile("", "wb", fileobj=file, mtime=0))  # type: ignore[no-untyped-call]
    if codec == "bz2":
        import bz2

        return bz2.BZ2File(file, "wb")
    if codec == "xz":
        import lzma

        return lzma.LZMAFile(file, "wb", preset=2)  # the default needs 94 MB, a small worker's whole share
    zstd = _zstd()
    return cast(IO[bytes], zstd.ZstdFile(file, "wb", options={zstd.CompressionParameter.checksum_flag: 1}))


def _decompressor(codec: str) -> tuple[Callable[[], Any], Any]:
    """What makes a decompressor for one stream, and what that raises for bad data."""
    if codec == "gzip":
        from isal import igzip_lib

        return lambda: igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP), igzip_lib.IsalError
    if codec == "bz2":
        import bz2

        return bz2.BZ2Decompressor, OSError
    if codec == "xz":
        import lzma

        return lzma.LZMADecompressor, lzma.LZMAError
    zstd = _zstd()
    options = {zstd.DecompressionParameter.window_log_max: 31}  # as `zstd --long=31` writes
    return lambda: zstd.ZstdDecompressor(options=options), zstd.ZstdError


class Decompressed(io.RawIOBase):
    """The contents of a file of one or more compressed streams.

    `bz2.open` and `lzma.open` take a damaged later stream for the end of the file, and lose the rest.
    """

    def __init__(self, file: IO[bytes], codec: str, path: str) -> None:
        self._file, self._codec, self._path = file, codec, path
        self._new_stream, self._bad_data = _decompressor(codec)
        self._stream: Any = None
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        while whence == io.SEEK_END and self.read(BLOCK_SIZE):
            pass
        target = offset if whence == io.SEEK_SET else self._offset + offset
        if target < self._offset:
            self._file.seek(0)
            self._stream, self._offset = None, 0
        while self._offset < target and self.read(min(BLOCK_SIZE, target - self._offset)):
            pass
        return self._offset

    def readinto(self, buffer: Any) -> int:
        data = b""
        while len(buffer) and not data:
            if self._stream is None or self._stream.eof:
                if not (packed := self._next_stream()):
                    return 0
                self._stream = self._new_stream()
            else:
                packed = self._file.read(BLOCK_SIZE) if self._stream.needs_input else b""
            starved = self._stream.needs_input and not packed
            try:
                data = self._stream.decompress(packed, len(buffer))
            except self._bad_data as error:
                raise DataError(f"{self._path} is corrupt, or is not {self._codec} data: {error}") from None
            if starved and not data and not self._stream.eof:
                raise DataError(f"{self._path} is truncated or corrupt: its {self._codec} data stops short")
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)

    def _next_stream(self) -> bytes:
        """The start of the next stream, past any padding; nothing at the end of the file."""
        if self._stream is None:
            return self._file.read(BLOCK_SIZE)
        padding = b"\0" if self._codec in ("gzip", "xz") else b""
        packed: bytes = self._stream.unused_data.lstrip(padding)
        while not packed and (more := self._file.read(BLOCK_SIZE)):
            packed = more.lstrip(padding)
        return packed

    def close(self) -> None:
        self._file.close()
        super().close()
