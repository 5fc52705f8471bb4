"""A source and a sink whose records are blocks of lines."""

from collections.abc import Iterator
from functools import partial
from typing import IO, Any, Self

from mapfold.errors import UsageError
from mapfold.formats.base import Block, LineSink
from mapfold.formats.filesource import TO_THE_END, Piece, Split
from mapfold.formats.lines import BOM, LineReader, LineSource, line_starts
from mapfold.formats.paths import InputFile, Paths, list_files

# By default a cluster aims at two maps or more, and local mode at one.
_HDFS_BLOCK, _LOCAL_BLOCK = 128 << 20, 32 << 20
_HADOOPS_SLOP = 1.1
_ONLY_HADOOP_UNPACKS = (".snappy", ".lz4", ".lzo", ".lzo_deflate")


class HadoopLines(LineReader):
    """Lines end at LF, CRLF or CR."""

    @staticmethod
    def with_lf(lines: bytes) -> bytes:
        if b"\r" in lines:
            lines = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return lines if lines.endswith(b"\n") or not lines else lines + b"\n"


class UnixLines(HadoopLines):
    """Lines end at LF alone."""

    @staticmethod
    def with_lf(lines: bytes) -> bytes:
        return lines if lines.endswith(b"\n") else lines + b"\n"

    def _line_end(self, at: int) -> int | None:
        return self._buffer.find(b"\n", at) + 1 or (len(self._buffer) if self._exhausted else None)


class LineBlocks(LineSource):
    """Each record is a block of lines that end in LF. A split never spans files: a task is told its file."""

    def __init__(
        self,
        paths: Paths,
        reader: type[HadoopLines],
        *,
        split: bool = True,
        maps: int = 0,
        as_hadoop: bool = False,  # cut no file that Hadoop would give to one mapper
        least_split: int = 0,
        lines_per_split: int = 0,
        numbered: bool = False,  # put its offset and a tab before each line
    ) -> None:
        super().__init__(paths, "utf-8", split)
        self._reader, self._numbered, self._as_hadoop = reader, numbered, as_hadoop
        self._maps, self._least_split, self._lines_per_split = maps, least_split, lines_per_split

    def survey(self) -> Self:
        """Inputs are read in the order given: an mrjob join may count on it."""
        surveyed = super().survey()
        if len(self._patterns) > 1:
            surveyed._files = [file for pattern in self._patterns for file in list_files([pattern])]
        for file in surveyed._listed() if self._split else ():  # `mapper_raw` opens its own files
            if file.path.endswith(_ONLY_HADOOP_UNPACKS):
                raise UsageError(
                    f"{file.path} is compressed in a way that mapfold cannot read: unpack it first, "
                    "for example with `hadoop fs -text`"
                )
        return surveyed

    def splits(self, split_size: int) -> list[Split]:
        if self._lines_per_split:
            return [(piece,) for file in self._listed() for piece in self._counted_pieces(file)]
        if self._maps:
            split_size = min(split_size, -(-self.size() // self._maps))
        split_size = max(split_size, self._least_split, 1)
        whole = self._hadoops_largest_split() if self._as_hadoop else 0
        alone = (
            self._with(_files=[file], _split=self._split and file.size > whole) for file in self._listed()
        )
        return [split for source in alone for split in LineSource.splits(source, split_size)]

    def _hadoops_largest_split(self) -> float:
        """A mapper that skips a header, or reads a whole document, counts on seeing all of a smaller file."""
        total = sum(file.size for file in self._listed())
        goal = total // self._maps if self._maps else max(total // 2, _LOCAL_BLOCK)
        return _HADOOPS_SLOP * max(min(goal, _HDFS_BLOCK), self._least_split)

    def _counted_pieces(self, file: InputFile) -> Iterator[Piece]:
        if not self.can_cut(file):
            raise UsageError(
                f"NLineInputFormat cannot cut {file.path}: give it a file that is not compressed"
            )
        cuts: list[int] = []
        seen = 0
        with self.reopened(file) as reader:
            while lines := reader.take(TO_THE_END):
                starts = line_starts(lines, reader.offset - len(lines))
                cuts += starts[-seen % self._lines_per_split :: self._lines_per_split]
                seen += len(starts)
        return map(partial(Piece, file), cuts, [*cuts[1:], TO_THE_END])

    def parse(self, piece: Piece, data: IO[bytes]) -> Iterator[Block]:
        reader = self._reader.of_piece(piece, data)
        while lines := reader.take(piece.end):
            offset = reader.offset - len(lines)
            drops_bom = not offset and self._reader is HadoopLines
            block = self._reader.with_lf(lines.removeprefix(BOM) if drops_bom else lines)
            if block and self._numbered:
                from mapfold.compat.fields import numbered

                block = numbered(block, lines, offset)
            if block:
                yield Block([block], piece.file.path, partial(list, [offset]))


class BlockSink(LineSink):
    def encode(self, records: list[Any]) -> bytes:
        return b"".join(records)
