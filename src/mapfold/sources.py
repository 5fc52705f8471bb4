"""The datasets that a job starts from. `paths` is a file, folder, glob or URL, or a list of them.

Large files are cut and small ones packed; `split=False` gives each file a task of its own.
"""

from collections.abc import Iterable, Sequence
from itertools import filterfalse
from typing import Any

from mapfold.dataset import Dataset
from mapfold.errors import UsageError
from mapfold.formats.base import Source
from mapfold.formats.paths import PathLike
from mapfold.plan import Read
from mapfold.shipping.origins import is_library_class

Paths = PathLike | Iterable[PathLike]

# Each format is imported when it is used: a job should not wait for those that it does not read.


def text(paths: Paths, encoding: str | None = "utf-8", *, split: bool = True) -> Dataset:
    """Lines without their endings; `bytes` with `encoding=None`."""
    from mapfold.formats.text import TextSource

    return Dataset(Read(TextSource(paths, encoding, split)))


def jsonl(paths: Paths, *, split: bool = True) -> Dataset:
    """A JSON value for each line, as `json.loads` gives it."""
    from mapfold.formats.jsonl import JsonlSource

    return Dataset(Read(JsonlSource(paths, split=split)))


def csv(
    paths: Paths,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    *,
    skip_lines: int | None = None,
    names: Sequence[str] | None = None,
    quoting: bool | None = None,
    split: bool = True,
) -> Dataset:
    """A `dict` of strings for each row.

    `skip_lines` passes over a title; `names` is for no header; with `quoting=False` a quote is plain text.
    """
    from mapfold.formats.csv import CsvSource

    return Dataset(
        Read(
            CsvSource(
                paths, delimiter, encoding, split=split, skip_lines=skip_lines, names=names, quoting=quoting
            )
        )
    )


def parquet(paths: Paths, columns: Sequence[str] | None = None, *, split: bool = True) -> Dataset:
    """A `dict` for each row."""
    from mapfold.formats.parquet import ParquetSource

    return Dataset(Read(ParquetSource(paths, columns, split=split)))


def files(paths: Paths, *, split: bool = True) -> Dataset:
    """A record for each file, with `.path` and `.open()`, which gives its bytes, decompressed."""
    from mapfold.formats.files import WholeFiles

    return Dataset(Read(WholeFiles(paths, split=split)))


def binary(paths: Paths, record_size: int, *, split: bool = True) -> Dataset:
    """`bytes` of a fixed size."""
    from mapfold.formats.binary import BinarySource

    return Dataset(Read(BinarySource(paths, record_size, split=split)))


def items(iterable: Iterable[Any]) -> Dataset:
    """The items of a list, a range or any other iterable, each as it is when the iterable gives it, now."""
    from mapfold.formats.items import Items

    source = Items(iterable)
    bases = (base for cls in source.classes.values() for base in cls.__mro__)
    return Dataset(Read(source), filterfalse(is_library_class, bases))


def read(source: Source) -> Dataset:
    """What a `Source` of your own yields."""
    if not isinstance(source, Source):
        raise UsageError(f"read takes an instance of a subclass of mf.Source, not {source!r}")
    return Dataset(Read(source))
