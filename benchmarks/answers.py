"""Boil an output folder down to a few numbers, so that engines can be compared whatever their part files."""

import io
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np
import pyarrow.csv
import pyarrow.parquet

from benchmarks.jobs.case import open_file


class OutOfOrder(Exception):
    """An output that should be sorted is not."""


class Digest(msgspec.Struct, frozen=True):
    """Equal for the same lines in any order."""

    lines: int
    checksum: int  # the sum of their CRC-32s


def digest(blocks: Iterable[list[bytes]], sorted_by: int = 0) -> Digest:
    """With `sorted_by`, that many leading bytes of a line must never fall."""
    count = checksum = 0
    last = b""
    for lines in blocks:
        count += len(lines)
        checksum += sum(map(zlib.crc32, lines))
        if sorted_by:
            keys = np.array([last, *lines], dtype=f"S{sorted_by}")
            if (keys[:-1] > keys[1:]).any():
                raise OutOfOrder(f"the first {count} lines are not sorted")
            last = keys[-1]
    return Digest(count, checksum)


def lines_in(folder: Path) -> Iterator[list[bytes]]:
    """Blocks of the lines of a folder's visible files, in name order."""
    for path in sorted(folder.glob("[!._]*")):
        if path.suffix == ".parquet":
            text = io.BytesIO()
            pyarrow.csv.write_csv(pyarrow.parquet.read_table(path), text)
            yield text.getvalue().splitlines()[1:]
            continue
        with open_file(path, "rb") as file:
            while block := file.read(1 << 20) + file.readline():
                lines = block.removesuffix(b"\n").split(b"\n")
                # Writers of JSON differ in their spaces.
                yield [msgspec.json.format(x, indent=-1) for x in lines] if block[:2] == b'{"' else lines
