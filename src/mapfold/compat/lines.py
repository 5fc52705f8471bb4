"""Datasets whose records are blocks of lines: how they are read, stepped through and written."""

import sys
from collections.abc import Iterator, Mapping
from functools import partial
from typing import IO, Any, Literal, Self

from mapfold import plan
from mapfold.dataset import MOST_REDUCERS, Dataset
from mapfold.driver.job import Target, run_job
from mapfold.driver.result import Result
from mapfold.errors import UsageError
from mapfold.formats.base import Block, LineSink
from mapfold.formats.filesource import TO_THE_END, Piece, Split
from mapfold.formats.lines import BOM, LineReader, LineSource, line_starts
from mapfold.formats.paths import InputFile, Paths, list_files
from mapfold.formats.sinks import sink_for
from mapfold.report.wording import visible
from mapfold.settings import resolve
from mapfold.shipping import ship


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
        least_split: int = 0,
        lines_per_split: int = 0,
        numbered: bool = False,  # put its offset and a tab before each line
    ) -> None:
        super().__init__(paths, "utf-8", split)
        self._reader, self._numbered = reader, numbered
        self._maps, self._least_split, self._lines_per_split = maps, least_split, lines_per_split

    def survey(self) -> Self:
        """Inputs are read in the order given: an mrjob join may count on it."""
        surveyed = super().survey()
        if len(self._patterns) > 1:
            surveyed._files = [file for pattern in self._patterns for file in list_files([pattern])]
        return surveyed

    def splits(self, split_size: int) -> list[Split]:
        if self._lines_per_split:
            return [(piece,) for file in self._listed() for piece in self._counted_pieces(file)]
        if self._maps:
            split_size = min(split_size, -(-self.size() // self._maps))
        split_size = max(split_size, self._least_split, 1)
        alone = (self._with(_files=[file]) for file in self._listed())
        return [split for source in alone for split in LineSource.splits(source, split_size)]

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


def read(source: LineBlocks) -> Dataset:
    return Dataset(plan.Read(source))


def through(
    dataset: Dataset, function: Any, what: str, kind: Literal["blocks", "combine_blocks"] = "blocks"
) -> Dataset:
    """`function(blocks, task)` yields blocks. To combine, it is called for each sorted share of them."""
    return Dataset(plan.Apply(dataset._node, plan.Transform(kind, ship(function, what))))


def shuffled(
    dataset: Dataset, reducers: int | None, partitioner: Any = None, together_until: bytes = b""
) -> Dataset:
    """With no partitioner, the parts make one sorted whole."""
    if reducers and reducers > MOST_REDUCERS:
        raise UsageError(f"there can be at most {MOST_REDUCERS:,} reducers, not {reducers:,}")
    shipped = partitioner and ship(partitioner, "the partitioner")
    exchange = plan.Exchange(plan.Blocks(together_until), reducers, shipped, ordered=not partitioner)
    return Dataset(plan.Shuffle(dataset._node, exchange))


def check_settings(settings: Mapping[str, Any]) -> None:
    if resolve(settings).skip_bad_records:
        raise UsageError("--skip-bad-records is not supported here: a task takes its lines many at a time")


def write(
    dataset: Dataset,
    path: str,
    settings: Mapping[str, Any],
    *,
    overwrite: bool,
    compression: str | None = None,
    empty_parts: bool = True,
) -> Result:
    """Like `Dataset.write`, with the part names of Hadoop's old API."""
    sink, codec, suffix = sink_for(BlockSink(), None, compression)
    output = plan.ToPart(ship(sink, "the sink"), codec)
    target = Target(output, path, suffix, overwrite, prefix="part-", empty_parts=empty_parts)
    finished = run_job(dataset._node, target, resolve(settings))
    finished.folder.remove()
    return finished.result


def grouped_counters(counters: Mapping[str, int]) -> dict[str, dict[str, int]]:
    """The job's own counters, by group. Each is kept as "group,name": neither can hold a comma."""
    groups: dict[str, dict[str, int]] = {}
    for counter in sorted(counters):
        group, comma, name = counter.partition(",")
        if comma:
            groups.setdefault(group, {})[name] = counters[counter]
    return groups


def print_counters(result: Result) -> None:
    for group, counters in grouped_counters(result.counters).items():
        listed = "".join(f"\n    {name}={count}" for name, count in counters.items())
        print(visible(f"  counters {group}{listed}"), file=sys.stderr)
