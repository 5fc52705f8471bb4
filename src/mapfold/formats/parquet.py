"""Parquet files: each row is a dict. Arrow is imported by workers only."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import IO, Any

from mapfold.errors import DataError
from mapfold.formats.base import MAX_RECORD, Block
from mapfold.formats.detection import DetectingFiles
from mapfold.formats.filesource import EXPANSION, TO_THE_END, Piece
from mapfold.formats.parquet_batches import batch_rows, even_tables, row_bytes, side_by_side, wide_and_narrow
from mapfold.formats.parquet_values import values_of, with_nanoseconds
from mapfold.formats.paths import InputFile, Paths
from mapfold.formats.rows import column_names, dict_maker
from mapfold.formats.signatures import PARQUET

# Tasks may share a row group, so that a file of one still uses several cores. Each must decode the rows
# before its own, which is why there are few places to cut.
_CUTS_IN_A_GROUP = 8
# Arrow writes 1,024 rows or more to a page, and each task that shares a group decodes its pages whole.
_WIDEST_SHARED_ROW = 16 << 10
_FINE = "\0"  # before the name of an INT96 column, as it is read a second time in nanoseconds


def _row_at(offset: int, size: int, groups: Sequence[Any]) -> int:
    """The first row of a piece that starts at this byte. The driver cuts by bytes, and reads no footer."""
    total: int = sum(group.num_rows for group in groups)
    row, first = total if offset == TO_THE_END else total * offset // size, 0
    for group in groups:
        rows: int = group.num_rows
        if row < first + rows:
            cuts = _CUTS_IN_A_GROUP if group.total_byte_size < rows * _WIDEST_SHARED_ROW else 1
            return first + rows * round(cuts * (row - first) / rows) // cuts
        first += rows
    return first


def _opened(data: IO[bytes], int96_unit: str = "us", metadata: Any = None) -> Any:
    import pyarrow.parquet as pq

    return pq.ParquetFile(
        data,
        metadata=metadata,
        buffer_size=1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=int96_unit,
    )


class _Decoder:
    """Gives these columns of a file, a row group at a time, in tables of about a block."""

    def __init__(self, data: IO[bytes], file: Any, names: Sequence[str]) -> None:
        self._data, self._file = data, file
        self._leaves: dict[str, list[tuple[int, Any]]] = {name: [] for name in names}
        for index, leaf in enumerate(file.schema):
            for prefix in accumulate(leaf.path.split("."), "{}.{}".format):  # a name may hold dots too
                self._leaves.get(prefix, []).append((index, leaf))
        self._int96 = [
            name for name in names if any(leaf.physical_type == "INT96" for _, leaf in self._leaves[name])
        ]
        # An open file has one length of batch at a time, and one unit for INT96.
        self._reopened = cache(lambda unit: _opened(data, unit, file.metadata))

    def tables(self, index: int) -> Iterator[Any]:
        group = self._file.metadata.row_group(index)
        sizes = {name: row_bytes(self._data, group, leaves) for name, leaves in self._leaves.items()}

        def read(file: Any, names: list[str]) -> Iterator[Any]:
            step = batch_rows([sizes[name] for name in names])
            tables = even_tables(file.iter_batches(step, [index], names, use_threads=False))
            return (table.select(names) for table in tables)

        wide, narrow = wide_and_narrow(sizes)
        tables = read(self._file, wide)
        if narrow:
            tables = side_by_side(tables, read(self._reopened("us"), narrow))
        # As nanoseconds, Spark's year 9999 wraps round to 1816. INT96 is read both ways, to lose neither.
        if self._int96:
            tables = side_by_side(tables, read(self._reopened("ns"), self._int96), _FINE)
        return tables


class ParquetSource(DetectingFiles):
    own_format = PARQUET

    def __init__(self, paths: Paths, columns: Sequence[str] | None = None, split: bool = True) -> None:
        super().__init__(paths, split)
        self._columns = column_names("columns", columns)

    def weight(self, file: InputFile) -> int:
        return max(1, file.size * EXPANSION)

    def parse(self, piece: Piece, data: IO[bytes]) -> Iterator[Block]:
        import pyarrow as pa

        if not piece.file.size:
            return
        try:
            yield from self._blocks(piece, data)
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):  # not the data's fault
                raise
            why = str(error).strip()
            raise DataError(f"{piece.file.path} is truncated, corrupt or not Parquet: {why}") from None

    def _blocks(self, piece: Piece, data: IO[bytes]) -> Iterator[Block]:
        path, file = piece.file.path, _opened(data)
        names = self._names(path, file.schema_arrow.names)
        decoder = _Decoder(data, file, names)
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        start, end = (_row_at(edge, piece.file.size, groups) for edge in (piece.start, piece.end))
        for index, (row, after) in enumerate(
            pairwise(accumulate((group.num_rows for group in groups), initial=0))
        ):
            if max(start, row) >= min(end, after):
                continue
            for table in decoder.tables(index):
                first, last = max(start, row), min(end, row + len(table))
                if first < last:
                    records = self._records(path, first, table.slice(first - row, last - first), names)
                    yield Block(records, path, partial(range, first, last), (last - start) / (end - start))
                row += len(table)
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
        if batch.get_total_buffer_size() > MAX_RECORD:
            for index in range(len(batch)):
                if batch.slice(index, 1).nbytes > MAX_RECORD:
                    raise DataError(
                        f"{path}, row {first + index}, is over the limit of {MAX_RECORD >> 20} MB"
                    )
        columns, present = [], set(batch.column_names)
        for name in names:
            try:
                if _FINE + name in present:
                    columns.append(with_nanoseconds(batch.column(name), batch.column(_FINE + name)))
                else:
                    columns.append(values_of(batch.column(name)))
            except (ValueError, OverflowError) as error:
                raise DataError(
                    f"{path}, from row {first}: Python cannot hold a value of the column {name!r} ({error}); "
                    "leave it out with columns="
                ) from None
        return dict_maker(names)(zip(*columns, strict=True))

    def locate(self, path: str, position: int) -> str:
        return f"row {position}"
