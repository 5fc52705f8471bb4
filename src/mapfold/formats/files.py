"""Each file is one record, which the user's code opens."""

import io
from collections.abc import Iterator
from functools import partial
from typing import IO

from msgspec.structs import astuple

from mapfold.formats.base import BLOCK_SIZE, Block
from mapfold.formats.compression import codec_of
from mapfold.formats.filesource import FileSource, Split, contents, open_stored
from mapfold.formats.paths import InputFile


class File(InputFile, frozen=True):
    """One input file: its `path`, and its `size` as stored."""

    def open(self) -> IO[bytes]:
        """The file's contents, decompressed if its suffix says so."""
        stored = open_stored(self)
        return contents(stored, self.path) if codec_of(self.path) else io.BufferedReader(stored, BLOCK_SIZE)  # type: ignore[type-var]


class WholeFiles(FileSource):
    smallest_split = 1  # a file's size says little of the work that it stands for

    def can_cut(self, file: InputFile) -> bool:
        return False

    def blocks(self, split: Split) -> Iterator[Block]:
        for count, piece in enumerate(split, 1):
            file = File(*astuple(piece.file))
            yield Block([file], file.path, partial(range, 1), count / len(split))

    def locate(self, path: str, position: int) -> str:
        return "the whole file"
