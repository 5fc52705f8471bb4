"""Parquet files: each row is a dict. Arrow is imported by workers only."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import IO, Any

from mapfold.errors import DataError
from mapfold.formats.base import BLOCK_SIZE, MAX_RECORD, Block
from mapfold.formats.detection import DetectingFiles
from mapfold.formats.filesource import EXPANSION, TO_THE_END, Piece
from mapfold.formats.paths import InputFile, Paths
from mapfold.formats.rows import column_names, dict_maker
from mapfold.formats.signatures import PARQUET

_MOST_ROWS = 2048  # in a block
# Tasks may share a row group, so that a file of one still uses several cores. Each must decode the rows
# before its own, which is why there are few places to cut.
_CUTS_IN_A_GROUP = 8


def _row_at(offset: int, size: int, groups: Sequence[int]) -> int:
    """The first row of a piece that starts at this byte. The driver cuts by bytes, and reads no footer."""
    if offset == TO_THE_END:
        return sum(groups)
    row, first = sum(groups) * offset // size, 0
    for rows in groups:
        if row < first + rows:
            return first + rows * round(_CUTS_IN_A_GROUP * (row - first) / rows) // _CUTS_IN_A_GROUP
        first += rows
    return first


def _values(column: Any) -> Any:
    import pyarrow as pa

    # Arrow gives pandas's own type for nanoseconds, where pandas is installed.
    if pa.types.is_timestamp(column.type) and column.type.unit == "ns":
        with suppress(pa.ArrowInvalid):
            column = column.cast(pa.timestamp("us", column.type.tz))
    return column.to_pylist()


class ParquetSource(DetectingFiles):
    own_format = PARQUET

    def __init__(self, paths: Paths, columns: Sequence[str] | None = None, split: bool = True) -> None:
        super().__init__(paths, split)
        self._columns = column_names("columns", columns)

    def weight(self, file: InputFile) -> int:
        return max(1, file.size * EXPANSION)

    def parse(self, piece: Piece, data: IO[bytes]) -> Iterator[Block]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        if not piece.file.size:
            return
        try:
            file = pq.ParquetFile(
                data,
                buffer_size=1 << 20,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # as nanoseconds, Spark's year 9999 wraps round to 1816
            )
            yield from self._blocks(piece, file)
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):  # not the data's fault
                raise
            why = str(error).strip()
            raise DataError(f"{piece.file.path} is truncated, corrupt or not Parquet: {why}") from None

    def _blocks(self, piece: Piece, file: Any) -> Iterator[Block]:
        path = piece.file.path
        names = self._names(path, file.schema_arrow.names)
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        counts = [group.num_rows for group in groups]
        start, end = (_row_at(edge, piece.file.size, counts) for edge in (piece.start, piece.end))
        for index, row in enumerate(accumulate(counts[:-1], initial=0) if counts else ()):
            if max(start, row) >= min(end, row + counts[index]):
                continue
            step = max(
                1, min(_MOST_ROWS, BLOCK_SIZE * counts[index] // max(1, groups[index].total_byte_size))
            )
            for batch in file.iter_batches(step, [index], self._columns, use_threads=False):
                first, last = max(start, row), min(end, row + len(batch))
                if first < last:
                    records = self._records(path, first, batch.slice(first - row, last - first), names)
                    yield Block(records, path, partial(range, first, last), (last - start) / (end - start))
                row += len(batch)
                if row >= end:
                    return

    def _names(self, path: str, present: list[str]) -> tuple[str, ...]:
        names = self._columns or tuple(present)
        counts = Counter(present)
        for name in names:
            if not counts[name]:  # Arrow would leave it out without a word
                raise DataError(f"{path} has no column {name!r}: its columns are {', '.join(present):.400}")
            if counts[name] > 1:
                raise DataError(f"{path} has several columns named {name!r}: choose others with columns=")
        return names

    def _records(self, path: str, first: int, batch: Any, names: tuple[str, ...]) -> list[dict[str, Any]]:
        if batch.nbytes > MAX_RECORD:
            for index in range(len(batch)):
                if batch.slice(index, 1).nbytes > MAX_RECORD:
                    raise DataError(
                        f"{path}, row {first + index}, is over the limit of {MAX_RECORD >> 20} MB"
                    )
        columns = []
        for name in names:
            try:
                columns.append(_values(batch.column(name)))
            except (ValueError, OverflowError) as error:
                raise DataError(
                    f"{path}, from row {first}: Python cannot hold a value of the column {name!r} ({error}); "
                    "leave it out with columns="
                ) from None
        return dict_maker(names)(zip(*columns, strict=True))

    def locate(self, path: str, position: int) -> str:
        return f"row {position}"
