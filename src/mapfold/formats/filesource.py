"""What every source of files shares: listing, cutting, packing, and noticing that a file has changed."""

import io
import math
import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import IO, Any, Self, TypeVar, cast

from msgspec import Struct

from mapfold.errors import DataError, JobFailed
from mapfold.formats.base import BLOCK_SIZE, MAX_RECORD, BadRecord, Block, Source
from mapfold.formats.compression import Decompressed, codec_of
from mapfold.formats.paths import WEB, InputFile, Paths, is_url, list_files, pin_all, shown
from mapfold.settings import switch

T = TypeVar("T")

EXPANSION = 4  # a guess at how much larger compressed data becomes
TO_THE_END = 1 << 62
# Opening a file takes time however small it is, so a split holds only so many.
MOST_LOCAL_FILES = 2048
MOST_REMOTE_FILES = 64
_SLOP = 0.1  # this share of a split is not worth a task of its own


class Piece(Struct, frozen=True):
    """The records of a file that start at a byte from `start` up to `end`."""

    file: InputFile
    start: int = 0
    end: int = TO_THE_END

    @property
    def size(self) -> int:
        return min(self.end, self.file.size) - self.start


Split = tuple[Piece, ...]


class _LocalFile(io.FileIO):
    """Every read checks that the file is still the one that was listed."""

    def __init__(self, file: InputFile) -> None:
        try:
            super().__init__(file.path)
        except FileNotFoundError:
            raise file.changed() from None
        self._listed = file

    def _checked(self, result: T) -> T:
        status = os.fstat(self.fileno())
        if status.st_size != self._listed.size or str(status.st_mtime_ns) != self._listed.version:
            raise self._listed.changed()
        return result

    def read(self, size: int | None = -1) -> bytes:
        return self._checked(super().read(size))

    def readall(self) -> bytes:
        return self._checked(super().readall())

    def readinto(self, buffer: Any) -> int:
        return self._checked(super().readinto(buffer)) or 0


def open_stored(file: InputFile, end: int = TO_THE_END) -> IO[bytes]:
    """The file's bytes as they are stored. Little is read ahead beyond `end`."""
    if is_url(file.path):
        from mapfold.formats.remote import RemoteFile

        return cast(IO[bytes], RemoteFile(file, end))
    return _LocalFile(file)


def contents(stored: IO[bytes], path: str) -> IO[bytes]:
    """The stored bytes, decompressed if the name's suffix says so."""
    codec = codec_of(path)
    return io.BufferedReader(Decompressed(stored, codec, path), BLOCK_SIZE) if codec else stored


def too_large(path: str, position: int) -> DataError:
    return DataError(f"{path}: the record at byte {position} is over the limit of {MAX_RECORD >> 20} MB")


class FileSource(Source):
    """A source whose splits are pieces of files."""

    def __init__(self, paths: Paths, split: bool = True) -> None:
        self._patterns = pin_all(paths)
        self._split = switch("split", split)
        self._files: list[InputFile] | None = None
        self._notes: list[str] = []
        self._homes: dict[str, list[tuple[int, tuple[str, ...]]]] = {}  # HDFS blocks: (offset, hosts)

    def can_cut(self, file: InputFile) -> bool:
        return codec_of(file.path) is None and not file.path.startswith(WEB)

    def weight(self, file: InputFile) -> int:
        """About how many bytes of records the file holds."""
        return max(1, file.size * (EXPANSION if codec_of(file.path) else 1))

    def _with(self, **changes: Any) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, **changes)
        return twin

    def _listed(self) -> list[InputFile]:
        return list_files(self._patterns) if self._files is None else self._files

    def survey(self) -> Self:
        notes: list[str] = []
        files, homes = list_files(self._patterns, notes), {}
        if any(map(is_url, self._patterns)):
            from mapfold.formats.remote import block_homes

            homes = block_homes(files)
        return self._with(_files=files, _homes=homes, _notes=notes)

    def survey_notes(self) -> Sequence[str]:
        return self._notes

    def check_unchanged(self) -> None:
        for file in self._listed():
            if file.was_swapped():
                raise JobFailed(
                    f"{file.changed()}. Its size and modification time are as they were, "
                    "so a program may only have set its attributes"
                )

    def reader(self) -> Self:
        return self._with(_patterns=(), _files=None, _homes={}, _notes=[])

    def size(self) -> int:
        return sum(map(self.weight, self._listed()))

    def paths(self) -> Sequence[str]:
        return [*map(shown, self._patterns), *(file.path for file in self._listed())]

    def size_of(self, split: Split) -> int:
        return sum(piece.size for piece in split)

    def hosts_of(self, split: Split) -> tuple[str, ...]:
        held: Counter[str] = Counter()
        for piece in split if self._homes else ():
            blocks = [*self._homes.get(piece.file.path, ()), (piece.file.size, ())]
            for (start, hosts), (end, _) in pairwise(blocks):
                if (shared := min(end, piece.end) - max(start, piece.start)) > 0:
                    held.update(dict.fromkeys(hosts, shared))
        return tuple(host for host, _ in held.most_common(3))

    def splits(self, split_size: int) -> list[Split]:
        files = self._listed()
        if not self._split:
            return [(Piece(file),) for file in files] or [()]

        def follows_blocks(file: InputFile) -> bool:
            blocks = len(self._homes.get(file.path, ()))
            return (blocks > 1 or (blocks == 1 and 2 * file.size > split_size)) and self.can_cut(file)

        splits: list[Split] = []
        for by_block, run in groupby(files, follows_blocks):
            if by_block:
                splits += ((piece,) for file in run for piece in self._block_pieces(file, split_size))
            else:
                splits += self._even_splits(list(run), split_size)
        return splits or [()]

    def _even_splits(self, files: list[InputFile], split_size: int) -> list[Split]:
        """The files as one stream, cut into equal shares. A cut near the edge of a file moves to the edge."""
        splits: list[list[Piece]] = []
        weights = list(map(self.weight, files))
        left, near = sum(weights), split_size // 32
        room = 0  # in the last split
        for file, weight in zip(files, weights, strict=True):
            most = MOST_REMOTE_FILES if is_url(file.path) else MOST_LOCAL_FILES
            done = 0
            while rest := weight - done:
                cuttable = rest > room and file.size > 1 and self.can_cut(file)
                fits = rest <= room or (room > near if cuttable else rest < 2 * room)
                if not splits or (splits[-1] and not fits) or len(splits[-1]) >= most:
                    splits.append([])
                    room = math.ceil(left / max(1, math.ceil(left / split_size - _SLOP)))
                    continue
                share = room if cuttable and rest > room + near else rest
                end = file.size * (done + share) // weight if share < rest else TO_THE_END
                splits[-1].append(Piece(file, file.size * done // weight, end))
                done, room, left = done + share, room - share, left - share
        return [tuple(split) for split in splits]

    def _block_pieces(self, file: InputFile, split_size: int) -> list[Piece]:
        """Each HDFS block of the file, cut into equal pieces."""
        length = max(1, split_size * file.size // self.weight(file))
        cuts: list[int] = []
        for start, end in pairwise([*(offset for offset, _ in self._homes[file.path]), file.size]):
            count = math.ceil((end - start) / length)
            cuts += (start + (end - start) * index // count for index in range(count))
        return [Piece(file, start, end) for start, end in pairwise([*cuts, TO_THE_END])]

    def read(self, split: Split) -> Iterator[Any]:
        for block in self.blocks(split):
            if isinstance(block, BadRecord):
                place = self.locate(block.path or "", block.position or 0)
                raise DataError(f"{block.path}, {place}: {block.error}")
            yield from block.records

    def locate(self, path: str, position: int) -> str:
        return f"byte {position}"


class ParsedFiles(FileSource):
    """A source that opens its files and parses records out of them."""

    @abstractmethod
    def parse(self, piece: Piece, data: IO[bytes]) -> Iterator[Block | BadRecord]:
        """The piece's records. `data` is the whole file, decompressed.

        Progress is judged by how far the file has been read, unless `Block.done` gives a share of the piece.
        """

    def unpacked(self, stored: IO[bytes], path: str) -> IO[bytes]:
        return contents(stored, path)

    def blocks(self, split: Split) -> Iterator[Block | BadRecord]:
        total, before = max(1, self.size_of(split)), 0
        for piece in split:
            size = piece.size
            with open_stored(piece.file, piece.end) as stored, self.unpacked(stored, piece.file.path) as data:
                for block in self.parse(piece, data):
                    if isinstance(block, Block):
                        read = size * block.done or stored.tell() - piece.start
                        block.done = (before + min(max(read, 0), size)) / total
                    yield block
            before += size
