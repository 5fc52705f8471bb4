"""A job that any engine can run. The peers' Python imports this, so it needs only the standard library."""

import importlib
import os
import sys
from collections.abc import Callable
from typing import IO, Any, NamedTuple

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
REDUCERS = 2 * CORES  # for the peers; mapfold chooses its own
RECORD_SIZE = 100

SUFFIXES = {None: "", "gzip": ".gz", "bz2": ".bz2", "xz": ".xz", "zstd": ".zst"}
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": _ZSTD}


def pair_text(pair):
    key, value = pair
    if type(key) is tuple:
        key = "\t".join(key)
    return f"{key}\t{value}"


class Case(NamedTuple):
    # plan(mf, *datasets) gives a dataset. `mf` is mapfold, or a peer's stand-in for it.
    plan: Callable[..., Any]
    source: str = "text"
    output: str = "text"  # a format, "collect" or "stream"
    compression: str | None = None
    text: Callable[[Any], str] = pair_text  # how a peer makes a line of a record
    sorted_by: int = 0  # the output is sorted by this many leading bytes
    spark: Callable[..., Any] | None = None  # from RDDs to an RDD, where PySpark has an idiom of its own
    # The input, for cases that read `Data.table`.
    rows: int = 0
    suffix: str = "txt"
    files: int = 4


def find(name: str) -> Case:
    module, case = name.split(":")
    return importlib.import_module(f"benchmarks.jobs.{module}").CASES[case]


def files_in(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in sorted(os.listdir(folder))]


def open_file(path: str | os.PathLike[str], mode: str) -> IO[Any]:
    """Open a file through the standard library's codec for its suffix."""
    codec = _CODECS.get(os.path.splitext(path)[1])
    # gzip's own default is level 9, which neither its command nor any engine uses.
    options = {"compresslevel": 6} if codec == "gzip" else {}
    return importlib.import_module(codec or "io").open(path, mode, **options)
