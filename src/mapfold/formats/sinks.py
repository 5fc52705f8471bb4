"""Choosing an output format, and opening a part file."""

import errno
import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from mapfold.errors import UsageError
from mapfold.formats.base import BLOCK_SIZE, Sink
from mapfold.formats.compression import CODECS, SUFFIXES, Compressing
from mapfold.formats.durable import durable_file
from mapfold.formats.paths import is_url
from mapfold.formats.text import TextSink

FORMATS = ("text", "jsonl", "parquet", "binary")


def sink_for(format: object, schema: Any, compression: object) -> tuple[Sink, str | None, str]:
    """The sink, the compression to pass to `open_part`, and the whole suffix of a part file."""
    sink: Sink
    if format == "parquet":
        from mapfold.formats.parquet_sink import ParquetSink

        sink = ParquetSink(schema, compression)  # Parquet compresses inside the file
        return sink, None, sink.suffix
    if isinstance(format, Sink):
        sink = format
    elif format == "text":
        sink = TextSink()
    elif format == "jsonl":
        from mapfold.formats.jsonl import JsonlSink

        sink = JsonlSink()
    elif format == "binary":
        from mapfold.formats.binary import BinarySink

        sink = BinarySink()
    else:
        raise UsageError(
            f"format must be one of {', '.join(FORMATS)}, or an mf.Sink instance, not {format!r}"
        )
    if schema is not None:
        raise UsageError('schema applies only to format="parquet"')
    if not isinstance(sink.suffix, str) or "/" in sink.suffix or "\0" in sink.suffix:
        raise UsageError(
            f'a sink\'s suffix must be the end of a file name, such as ".csv", not {sink.suffix!r}'
        )
    if compression is None:
        return sink, None, sink.suffix
    if not isinstance(compression, str) or compression.lower() not in CODECS:
        raise UsageError(f"compression must be one of {', '.join(SUFFIXES)}, or None, not {compression!r}")
    codec = CODECS[compression.lower()]
    return sink, codec, sink.suffix + SUFFIXES[codec]


def part_size(path: str) -> int:
    if not is_url(path):
        return os.path.getsize(path)
    from mapfold.formats.store import Store

    if entry := Store(path).info(path):
        return entry.file.size
    raise FileNotFoundError(errno.ENOENT, "the part has gone", path)


@contextmanager
def open_part(path: str, compression: str | None, scratch: str | None = None) -> Iterator[IO[bytes]]:
    """A binary file to write. A sink may close it, as a `TextIOWrapper` does when it is dropped.

    The part is durable when the block ends. One for a URL waits in the folder `scratch` until it is whole.
    """
    with ExitStack() as stack:
        if is_url(path):
            from mapfold.formats.remote import uploading

            file = stack.enter_context(uploading(path, scratch))
        else:
            file = stack.enter_context(durable_file(path))
        if compression:
            file = stack.enter_context(io.BufferedWriter(Compressing(file, compression), BLOCK_SIZE))
        yield file
