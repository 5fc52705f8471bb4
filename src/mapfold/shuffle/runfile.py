"""The run file: the one stored form of map output, merge passes and data between steps.

    blocks | an index for each partition | directory: (offset, length, checksum) of each index

Every block and index has a CRC-32. A reader needs only byte ranges, so the file may be on another node.
"""

import marshal
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from itertools import groupby
from types import ModuleType
from typing import Any, NamedTuple, Self

from isal.isal_zlib import crc32

from mapfold.errors import MapfoldError
from mapfold.protocol import RunRef

Range = tuple[RunRef, int, int]
RangeReader = Callable[[Sequence[Range]], list[bytes]]

_DIRECTORY_ENTRY = struct.Struct("<QQI")
_INDEXES_AT_ONCE = 1024  # on a cluster, each batch costs two round trips
_LONGEST_FLOOR = 256  # a longer one stays out of the index, which a reader holds whole


class Role(IntEnum):
    """What a block holds."""

    RECORDS = 0
    # For `aggregate(sum)`: see `sums`.
    NON_INTEGERS = 1
    COUNTS = 2
    SUMS = 3
    TERMS = 4
    # For the checks in `split_keys`.
    CHOSEN_PARTS = 5
    TIME_UNITS = 6


class RunLost(MapfoldError):
    def __init__(self, run: RunRef, reason: str) -> None:
        super().__init__(run, reason)
        self.run = run
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.run.path} on {self.run.node} is lost: {self.reason}"


class BlockRef(NamedTuple):
    offset: int
    length: int
    checksum: int
    compressed: bool
    spill: int  # a map task's spills are each sorted, and are numbered in input order
    floor: bytes | tuple[int, int, int]  # see `floor_of`
    row: int  # of its first value, within the spill
    weight: int  # in memory
    role: int


def _zstd() -> ModuleType:
    import importlib
    import sys

    return importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


class RunWriter:
    """Use it in a `with`: the file is removed unless `finish` is reached."""

    def __init__(self, node: str, path: str, partitions: int = 1, compress: bool = False) -> None:
        self._node, self._path, self._compress = node, path, compress
        self._file = open(path, "wb", buffering=1 << 18)  # noqa: SIM115
        self._partitions = partitions
        self._indexes: dict[int, list[tuple[object, ...]]] = {}
        self._finished = False
        self.size = 0
        self.sizes: dict[int, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._finished:
            with suppress(OSError):  # a full disk fails the last write too
                self._file.close()
            with suppress(OSError):
                os.remove(self._path)

    def add(
        self,
        block: bytes,
        partition: int = 0,
        spill: int = 0,
        floor: bytes = b"",
        row: int = 0,
        weight: int = 0,
        role: Role = Role.RECORDS,
    ) -> None:
        weight = weight or len(block)
        packed = _zstd().compress(block, 1) if self._compress else block
        compressed = len(packed) < len(block)
        place = self._write(packed if compressed else block)
        stored_floor = floor if len(floor) <= _LONGEST_FLOOR else self._write(floor)
        entry = (*place, compressed, spill, stored_floor, row, weight, int(role))
        self._indexes.setdefault(partition, []).append(entry)
        if role not in (Role.TERMS, Role.CHOSEN_PARTS, Role.TIME_UNITS):
            self.sizes[partition] = self.sizes.get(partition, 0) + weight

    def _write(self, data: bytes) -> tuple[int, int, int]:
        self._file.write(data)
        self.size += len(data)
        return self.size - len(data), len(data), crc32(data)

    def finish(self) -> RunRef:
        from hashlib import blake2b

        digest, directory = blake2b(digest_size=6), bytearray()
        for partition in range(self._partitions):
            index = marshal.dumps(self._indexes.get(partition, []), 2)
            digest.update(index)
            directory += _DIRECTORY_ENTRY.pack(*self._write(index))
        self._write(bytes(directory))
        self._file.close()
        self._finished = True
        return RunRef(self._node, self._path, self.size, self._partitions, int.from_bytes(digest.digest()))


def read_local(ranges: Sequence[Range]) -> list[bytes]:
    """Read ranges of files on this machine, with one open at a time."""
    pieces = []
    for run, of_run in groupby(ranges, lambda wanted: wanted[0]):
        try:
            with open(run.path, "rb") as file:
                for _, offset, length in of_run:
                    file.seek(offset)
                    pieces.append(file.read(length))
        except OSError as error:
            raise RunLost(run, error.strerror or str(error)) from None
    return pieces


def _read_checked(read: RangeReader, wanted: Sequence[tuple[RunRef, int, int, int]]) -> list[bytes]:
    for run, offset, length, _ in wanted:
        if not length or offset + length > run.size:
            raise RunLost(run, "its directory is corrupt")
    pieces = read([(run, offset, length) for run, offset, length, _ in wanted])
    for (run, offset, _, checksum), piece in zip(wanted, pieces, strict=True):
        if not piece or crc32(piece) != checksum:
            raise RunLost(run, f"the checksum at byte {offset} is wrong")
    return pieces


def read_indexes(read: RangeReader, runs: Sequence[RunRef], partition: int = 0) -> list[list[BlockRef]]:
    """For each run, the blocks of one partition, in the order written."""
    size = _DIRECTORY_ENTRY.size
    entries = read([(run, run.size - size * (run.partitions - partition), size) for run in runs])
    wanted: list[Any] = []
    for run, entry in zip(runs, entries, strict=True):
        if len(entry) != size:
            raise RunLost(run, "it has been cut short")
        wanted.append((run, *_DIRECTORY_ENTRY.unpack(entry)))
    return [list(map(BlockRef._make, marshal.loads(index))) for index in _read_checked(read, wanted)]


def each_index(read: RangeReader, runs: Sequence[RunRef], partition: int) -> Iterator[list[BlockRef]]:
    """`read_indexes`, for any number of runs."""
    for first in range(0, len(runs), _INDEXES_AT_ONCE):
        yield from read_indexes(read, runs[first : first + _INDEXES_AT_ONCE], partition)


def floor_of(read: RangeReader, run: RunRef, block: BlockRef) -> bytes:
    """No key form in the block is below its floor, and none in the block before is above it."""
    return block.floor if isinstance(block.floor, bytes) else _read_checked(read, [(run, *block.floor)])[0]


def read_blocks(read: RangeReader, blocks: Sequence[tuple[RunRef, BlockRef]]) -> Iterator[bytes]:
    """Fetches all the blocks at once, and lets go of each as it is yielded."""
    pieces = _read_checked(read, [(run, block.offset, block.length, block.checksum) for run, block in blocks])
    pieces.reverse()
    for _, block in blocks:
        yield _zstd().decompress(pieces.pop()) if block.compressed else pieces.pop()


def scan(read: RangeReader, run: RunRef, batch_bytes: int = 4 << 20) -> Iterator[tuple[bytes, float]]:
    """Each block of a run that has one partition, with the share of the file that has then been read."""
    for _, batch in groupby(read_indexes(read, [run])[0], lambda block: block.offset // batch_bytes):
        blocks = [(run, block) for block in batch]
        for (_, block), data in zip(blocks, read_blocks(read, blocks), strict=True):
            yield data, (block.offset + block.length) / run.size
