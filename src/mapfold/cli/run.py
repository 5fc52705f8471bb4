"""`mapfold run JOB [INPUT...] [-o OUTPUT]`"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from mapfold import sources
from mapfold.cli.jobfile import dataset_of, load_job_file
from mapfold.cli.options import add_settings, settings_of, standard_input
from mapfold.dataset import Dataset, write_to_stream
from mapfold.errors import UsageError
from mapfold.formats.base import LineSink
from mapfold.formats.sinks import FORMATS, sink_for
from mapfold.settings import defaults

# The options that each input format takes.
_READERS: dict[str, tuple[str, ...]] = {
    "text": ("encoding",),
    "bytes": (),
    "jsonl": (),
    "csv": ("encoding", "delimiter", "skip_lines", "names", "quoting"),
    "parquet": ("columns",),
    "files": (),
    "binary": ("record_size",),
}


def _names(text: str) -> list[str]:
    return text.split(",")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "mapfold run",
        "%(prog)s JOB [INPUT ...] [-o FOLDER] [OPTIONS]",
        description="Run a job file.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "job", help="a Python file that defines mapper and reducer, or job(*inputs, **params)"
    )
    parser.add_argument(
        "inputs",
        nargs="*",
        default=[],
        metavar="input",
        help="files, folders, globs or URLs (default: standard input)",
    )
    parser.add_argument(
        "--param", action="append", default=[], metavar="NAME=VALUE", help="an argument for job()"
    )
    parser.add_argument("--reducers", type=int, metavar="N", help="the number of parts that `reducer` writes")
    reading = parser.add_argument_group("input")
    reading.add_argument(
        "--input-format",
        choices=_READERS,
        default="text",
        help="default: text; bytes is lines that are not decoded",
    )
    reading.add_argument("--encoding", help="for text and csv (default: utf-8)")
    reading.add_argument(
        "--delimiter",
        type=lambda text: text.replace("\\t", "\t"),
        help="for csv (default: found from the header)",
    )
    reading.add_argument("--skip-lines", type=int, metavar="N", help="for csv: lines above the header")
    reading.add_argument(
        "--names",
        type=lambda text: list(map(str.strip, _names(text))),
        metavar="A,B",
        help="for csv with no header",
    )
    reading.add_argument(
        "--quoting",
        action=argparse.BooleanOptionalAction,
        help="for csv: quotes enclose fields, or are plain text",
    )
    reading.add_argument("--columns", type=_names, metavar="A,B", help="for parquet")
    reading.add_argument("--record-size", type=int, metavar="BYTES", help="for binary")
    reading.add_argument(
        "--no-split", dest="split", action="store_false", help="give each file a task of its own"
    )
    writing = parser.add_argument_group("output")
    writing.add_argument(
        "-o", "--output", metavar="FOLDER", help="a new folder or URL (default: standard output)"
    )
    writing.add_argument("--format", "--output-format", choices=FORMATS, default="text", help="default: text")
    writing.add_argument("--compression", help="gzip, bz2, xz or zstd")
    writing.add_argument("--overwrite", action="store_true", help="replace an earlier job's output")
    add_settings(parser)
    return parser


def _reader(options: argparse.Namespace) -> Callable[[Any], Dataset]:
    name = options.input_format
    given = {
        key: value
        for keys in _READERS.values()
        for key in keys
        if (value := getattr(options, key)) is not None
    }
    for key in given.keys() - _READERS[name]:
        raise UsageError(f"--{key.replace('_', '-')} does not apply to --input-format {name}")
    if name == "binary" and not given:
        raise UsageError("--input-format binary needs --record-size")
    if name == "bytes":
        name, given = "text", {"encoding": None}
    return lambda paths: getattr(sources, name)(paths, split=options.split, **given)


def _params(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair[1:]:
            raise UsageError(f"--param takes NAME=VALUE, not {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs)


@contextmanager
def data_only_stdout() -> Iterator[IO[bytes]]:
    """Gives standard output. Meanwhile, whatever else writes there goes to standard error."""
    sys.stdout.flush()
    with open(os.dup(1), "wb") as data:
        os.dup2(2, 1)
        try:
            yield data
        finally:
            sys.stdout.flush()
            os.dup2(data.fileno(), 1)


def main(argv: list[str]) -> int:
    options = _parser().parse_intermixed_args(argv)
    settings, read, params = settings_of(options), _reader(options), _params(options.param)
    with ExitStack() as stack:
        stdout = stack.enter_context(data_only_stdout())
        stack.enter_context(
            defaults(settings)
        )  # for jobs that `job` runs itself, such as the rounds of a loop
        module = load_job_file(options.job)
        stack.enter_context(defaults({"setup": getattr(module, "setup", None)}))
        schema = getattr(module, "schema", None) if options.format == "parquet" else None
        sink, codec, _ = sink_for(options.format, schema, options.compression)
        if options.output is None and (codec or not isinstance(sink, LineSink)):
            raise UsageError("compressed and Parquet output need a folder: give one with -o")
        inputs = options.inputs or ([] if _needs_no_input(module, params) else ["-"])
        spooled = stack.enter_context(standard_input(settings)) if "-" in inputs else None
        dataset = dataset_of(
            module, [spooled if path == "-" else path for path in inputs], read, params, options.reducers
        )
        if options.output is not None:
            dataset.write(
                options.output, options.format, options.compression, options.overwrite, schema=schema
            )
        elif isinstance(sink, LineSink):
            write_to_stream(dataset, sink, stdout)
    return 0


def _needs_no_input(module: Any, params: dict[str, str]) -> bool:
    """Whether it defines a `job` that makes its own data: one with no positional parameter left to fill."""
    if not callable(job := getattr(module, "job", None)):
        return False
    import inspect

    return not any(
        parameter.kind <= parameter.VAR_POSITIONAL
        and parameter.default is parameter.empty
        and name not in params
        for name, parameter in inspect.signature(job).parameters.items()
    )
