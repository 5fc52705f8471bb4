"""One JSON value a line, read as `json.loads` reads it and written as `json.dumps` writes it."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time
from functools import partial
from itertools import compress
from typing import IO, Any

import msgspec

from mapfold.errors import DataError
from mapfold.excerpt import beginning
from mapfold.formats.base import BadRecord, Block, Encoded, LineSink, encode_each
from mapfold.formats.detection import DetectingFiles
from mapfold.formats.filesource import TO_THE_END, Piece
from mapfold.formats.json_blocks import json_lines
from mapfold.formats.lines import BOM, LineSource, line_starts
from mapfold.formats.paths import InputFile, Paths
from mapfold.formats.rows import plain_numpy

_decode = msgspec.json.Decoder().decode
_ONE_DOCUMENT = (
    "JSONL has one whole value on each line. Read a JSON array or document with "
    "mf.files(paths).flat_map(lambda file: json.load(file.open())), or convert it with jq -c '.[]'"
)


def _parse_line(line: bytes, position: int) -> Any:
    """msgspec is the faster, but refuses NaN, infinities and lone surrogates, so `json` has the last word."""
    try:
        try:
            return _decode(line)
        except ValueError:
            return json.loads(line.decode("utf-8-sig"))  # files that were joined may have a BOM on any line
    except RecursionError:
        raise ValueError("the JSON is nested beyond Python's recursion limit") from None
    except json.JSONDecodeError as error:
        advice = f". {_ONE_DOCUMENT}" if _is_fragment(line) else ""
        raise ValueError(f"not valid JSON: {error.msg} (column {error.colno}){advice}") from None


def _is_fragment(line: bytes) -> bool:
    return line.startswith((b"  ", b"\t", b"]", b"}")) or line.rstrip().endswith((b",", b"[", b"{"))


def _positions(lines: bytes, offset: int) -> list[int]:
    body = lines if offset else lines.removeprefix(BOM)
    return list(compress(line_starts(lines, offset), map(bytes.strip, body.splitlines())))


class JsonlSource(DetectingFiles, LineSource):
    encoding_advice = "JSONL must be UTF-8; for another use mf.text(paths, encoding=...).map(json.loads)"
    _decodes = True

    def __init__(self, paths: Paths, split: bool = True) -> None:
        super().__init__(paths, "utf-8", split)

    def parse(self, piece: Piece, data: IO[bytes]) -> Iterator[Block | BadRecord]:
        path = piece.file.path
        for offset, lines in self.chunks(piece, data):
            # Not `decode_lines`, which also takes two values on a line, or one spread over two.
            filled = list(filter(bytes.strip, (lines if offset else lines.removeprefix(BOM)).splitlines()))
            if not filled:
                continue
            if not offset:
                self._refuse_document(piece.file, filled)
            try:
                records = list(map(_decode, filled))
            except (ValueError, RecursionError):
                yield from self.one_by_one(
                    path, zip(_positions(lines, offset), filled, strict=True), _parse_line
                )
            else:
                yield Block(records, path, partial(_positions, lines, offset))

    def _refuse_document(self, file: InputFile, first_lines: list[bytes]) -> None:
        """A JSON document must not pass for one record, or for a run of bad ones that may be skipped."""
        first = first_lines[0].strip()
        if first == b"{" or (first.startswith(b"[") and first.endswith((b",", b"[", b"{"))):
            kind = "document" if first == b"{" else "array"
            raise DataError(f"{file.path}, line 1, opens a JSON {kind} of many lines. {_ONE_DOCUMENT}")
        objects = first.startswith(b"[") and first[1:64].lstrip().startswith(b"{")
        if objects and len(first_lines) == 1 and not os.path.basename(file.path).startswith("part-"):
            with self.reopened(file) as reader:
                blocks = iter(partial(reader.take, TO_THE_END), b"")
                lines = filter(bytes.strip, (line for block in blocks for line in block.splitlines()))
                if next(lines) and not any(lines):
                    raise DataError(f"{file.path}, line 1, is one JSON array of objects. {_ONE_DOCUMENT}")


def _plain(value: Any) -> Any:
    if isinstance(value, date | time):
        return value.isoformat()
    if type(value).__module__.partition(".")[0] == "numpy":
        return plain_numpy(value)
    raise TypeError(f"JSON has no form for {type(value).__name__}")


_encode = json.JSONEncoder(ensure_ascii=False, default=_plain).encode
_encode_ascii = json.JSONEncoder(default=_plain).encode


def to_json(value: Any) -> bytes:
    try:
        try:
            return _encode(value).encode()
        except UnicodeEncodeError:  # a lone surrogate has an escape, but no UTF-8
            return _encode_ascii(value).encode()
    except (TypeError, ValueError) as error:
        raise DataError(f"{beginning(value)} cannot be written as JSON ({error}): convert it first") from None


class JsonlSink(LineSink):
    suffix = ".jsonl"

    def encode(self, records: list[Any]) -> bytes:
        if len(records) > 1 and type(records[0]) is not Encoded:
            with suppress(TypeError, ValueError, RecursionError):  # the slow way finds the record
                if lines := json_lines(records, _encode):
                    return lines
        return encode_each(records, lambda record: to_json(record) + b"\n")
