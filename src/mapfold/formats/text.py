"""Lines in, and tab-separated lines out."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import IO, Any

from mapfold.errors import DataError
from mapfold.excerpt import beginning
from mapfold.formats.base import BadRecord, Block, Encoded, LineSink, encode_each
from mapfold.formats.detection import DetectingFiles
from mapfold.formats.filesource import Piece
from mapfold.formats.lines import BOM, LineSource, line_starts, split_lines
from mapfold.formats.paths import Paths
from mapfold.formats.signatures import is_plain_part

_PLAIN = {str, int, float, bool}  # `%s` writes these as a field should be


class TextSource(DetectingFiles, LineSource):
    encoding_advice = LineSource.encoding_advice + ", or encoding=None for bytes"

    def __init__(self, paths: Paths, encoding: str | None = "utf-8", split: bool = True) -> None:
        super().__init__(paths, "utf-8" if encoding is None else encoding, split)
        self._decodes = encoding is not None

    def parse(self, piece: Piece, data: IO[bytes]) -> Iterator[Block | BadRecord]:
        path = piece.file.path
        for offset, lines in self.chunks(piece, data):
            body = lines if offset or is_plain_part(path) else lines.removeprefix(BOM)
            try:
                records = split_lines(body.decode(self._encoding)) if self._decodes else body.splitlines()
            except UnicodeDecodeError:
                numbered = zip(line_starts(lines, offset), body.splitlines(), strict=True)
                yield from self.one_by_one(path, numbered, lambda line, _: line.decode(self._encoding))
                continue
            if records:
                yield Block(records, path, partial(line_starts, lines, offset))


class TextSink(LineSink):
    def encode(self, records: list[Any]) -> bytes:
        try:
            if (lines := _in_bulk(records)) is not None:
                return lines
        except ValueError:  # a lone surrogate, or an integer too long for `str`
            pass
        return encode_each(records, _line)

    def encode_fields(self, fields: Sequence[Any]) -> memoryview | None:
        from mapfold.formats.columns import join_fields

        return join_fields(fields)


def _in_bulk(records: list[Any]) -> bytes | None:
    """The lines of a block of like records, with no Python for each; None if some record needs a look."""
    kinds = set(map(type, records))
    if kinds == {Encoded}:
        return b"".join(records)
    if kinds == {bytes}:
        lines = b"\n".join([*records, b""])
    elif kinds == {str}:
        lines = "\n".join([*records, ""]).encode()
    elif kinds and kinds <= _PLAIN:
        lines = ("%s\n" * len(records) % tuple(records)).encode()
    elif kinds == {tuple} and len(widths := set(map(len, records))) == 1:
        if (joined := _tuples_in_bulk(records, widths.pop())) is None:
            return None
        lines = joined
    else:
        return None
    return lines if lines.count(b"\n") == len(records) and b"\r" not in lines else None


def _tuples_in_bulk(records: list[tuple[Any, ...]], width: int) -> bytes | None:
    fields = tuple(chain.from_iterable(records))
    if not fields:
        return None
    if not _PLAIN.issuperset(map(type, fields)):
        return _spread_in_bulk([fields[index::width] for index in range(width)])
    lines = (("%s\t" * (width - 1) + "%s\n") * len(records) % fields).encode()
    if extra_tabs := lines.count(b"\t") - len(records) * (width - 1):
        extra_tabs -= ("%s" * len(records) % fields[width - 1 :: width]).count("\t")
    return None if extra_tabs else lines


def _spread_in_bulk(columns: list[tuple[Any, ...]]) -> bytes | None:
    """For records such as ((first, second), count): a column of like tuples becomes several columns."""
    for index, column in enumerate(columns):
        if set(map(type, column)) == {tuple} and len(set(map(len, column))) == 1:
            columns[index : index + 1] = zip(*column, strict=True)
            return _tuples_in_bulk(list(zip(*columns, strict=True)), len(columns))
    return None


def _is_array(value: Any) -> bool:
    """`str` would round an array's numbers, and leave out the middle of a long one."""
    return type(value).__module__.partition(".")[0] == "numpy" and bool(getattr(value, "ndim", 0))


def _not_text(why: str) -> DataError:
    return DataError(f'{why}: write it with format="jsonl"')


def _fields(value: Any) -> list[bytes]:
    if isinstance(value, tuple):
        return [field for item in value for field in _fields(item)]
    if isinstance(value, bytes | bytearray):
        return [bytes(value)]
    if isinstance(value, list | dict) or _is_array(value):
        from mapfold.formats.jsonl import to_json

        return [to_json(value)]
    try:
        return [b"" if value is None else str(value).encode()]
    except UnicodeEncodeError:
        raise _not_text(f"{beginning(value)} holds a lone surrogate, which UTF-8 cannot") from None
    except ValueError:
        if type(value) is not int:
            raise
        from decimal import Decimal

        return [str(Decimal(value)).encode()]  # `str` refuses more than 4,300 digits


def _line(record: Any) -> bytes:
    fields = _fields(record)
    line = b"\t".join(fields)
    if b"\n" in line or b"\r" in line:
        raise _not_text(f"the record {beginning(record)} holds a line break, so it is not one line")
    if fields and line.count(b"\t") - fields[-1].count(b"\t") != len(fields) - 1:
        raise _not_text(f"the record {beginning(record)} has a tab in a field that is not its last")
    return line + b"\n"
