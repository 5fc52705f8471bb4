"""gzip, bz2, xz, zstd and Hadoop's deflate. A codec's library is imported when it is first needed."""

import io
import sys
from collections.abc import Callable
from typing import IO, Any

from mapfold.errors import DataError
from mapfold.formats.base import BLOCK_SIZE
from mapfold.formats.paths import WEB

SUFFIXES = {"gzip": ".gz", "bz2": ".bz2", "xz": ".xz", "zstd": ".zst", "deflate": ".deflate"}
CODECS = {suffix[1:]: codec for codec, suffix in SUFFIXES.items()} | {codec: codec for codec in SUFFIXES}
_LONGEST_GZIP_HEADER = 1 << 20


def suffix_of(path: str) -> str:
    name = path.partition("?")[0] if path.startswith(WEB) else path
    return name.rpartition(".")[2].lower()


def codec_of(path: str) -> str | None:
    return CODECS.get(suffix_of(path))


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def _compressor(codec: str) -> Any:
    if codec in ("gzip", "deflate"):
        from isal import isal_zlib

        return isal_zlib.compressobj(wbits=31 if codec == "gzip" else 15)
    if codec == "bz2":
        import bz2

        return bz2.BZ2Compressor()
    if codec == "xz":
        import lzma

        return lzma.LZMACompressor(preset=2)  # the default needs 94 MB, a small worker's whole share
    zstd = _zstd()
    return zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})


class Compressing(io.RawIOBase):
    """A writer onto `file`, which it does not close."""

    def __init__(self, file: IO[bytes], codec: str) -> None:
        self._file, self._stream = file, _compressor(codec)
        self._offset = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def write(self, data: Any) -> int:
        self._file.write(self._stream.compress(data))
        self._offset += len(data)
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._file.write(self._stream.flush())


def _decompressor(codec: str) -> tuple[Callable[[], Any], Any]:
    """What makes a decompressor for one stream, and what that raises for bad data."""
    if codec in ("gzip", "deflate"):
        from isal import igzip_lib

        flag = igzip_lib.DECOMP_GZIP if codec == "gzip" else igzip_lib.DECOMP_ZLIB
        return lambda: igzip_lib.IgzipDecompressor(flag=flag), igzip_lib.IsalError
    if codec == "bz2":
        import bz2

        return bz2.BZ2Decompressor, OSError
    if codec == "xz":
        import lzma

        return lzma.LZMADecompressor, lzma.LZMAError
    zstd = _zstd()
    options = {zstd.DecompressionParameter.window_log_max: 31}  # as `zstd --long=31` writes
    return lambda: zstd.ZstdDecompressor(options=options), zstd.ZstdError


def _holds_gzip_header(packed: bytes) -> bool:
    """Whether all of a member's header is here, with the optional fields of RFC 1952."""
    if len(packed) < 12:
        return False
    flags, end = packed[3], 10
    if flags & 4:  # extra data, after its length
        end += 2 + int.from_bytes(packed[10:12], "little")
    for field in (8, 16):  # the name and the comment, each ended by a NUL
        if flags & field and not (end := packed.find(0, end) + 1):
            return False
    return len(packed) >= end + 2  # a checksum may follow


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
        padding = b"\0" if self._stream and self._codec in ("gzip", "xz") else b""
        packed: bytes = self._stream.unused_data.lstrip(padding) if self._stream else b""
        while not self._can_start(packed) and (more := self._file.read(BLOCK_SIZE)):
            packed = (packed + more).lstrip(padding)
        return packed

    def _can_start(self, packed: bytes) -> bool:
        if self._codec == "gzip":  # ISA-L takes a header that comes in two pieces for a corrupt one
            return _holds_gzip_header(packed) or len(packed) > _LONGEST_GZIP_HEADER
        return bool(packed)

    def close(self) -> None:
        self._file.close()
        super().close()
