"""`mapfold report OUTPUT [-o FILE]`"""

import argparse
import io
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from mapfold.driver.scratch import kept_log
from mapfold.errors import UsageError
from mapfold.eventlog import LOG_FILE, LOG_FOLDER, open_log
from mapfold.formats.paths import is_url, pin
from mapfold.report.job_page import from_log
from mapfold.report.wording import visible


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "mapfold report", description="Write one HTML file that shows how a job ran.", allow_abbrev=False
    )
    parser.add_argument("job", metavar="OUTPUT", help="the job's output folder or URL, or its log file")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="the file to write, or - for standard output (default: OUTPUT-report.html, in this folder)",
    )
    parser.add_argument("--scratch", metavar="FOLDER", help="the `scratch` of a failed job that set one")
    return parser


def _open(path: str) -> TextIO | None:
    if not is_url(path):
        return open(path, encoding="utf-8", errors="replace") if os.path.isfile(path) else None
    from mapfold.formats.store import Store

    store = Store(path)
    entry = store.info(path)
    return io.StringIO(store.read(path).decode(errors="replace")) if entry and not entry.is_folder else None


def _places(job: str, scratch: str | None) -> list[str]:
    """Where the job's log may be: in its output, kept from a run that failed, or named outright."""
    return list(filter(None, [f"{job}/{LOG_FOLDER}/{LOG_FILE}", kept_log(job, scratch), job]))


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    job = pin(options.job, "the output").rstrip("/")
    target = options.output or f"{os.path.basename(job).removesuffix('.jsonl')}-report.html"
    with ExitStack() as files:
        paths = _places(job, options.scratch and pin(options.scratch, "scratch"))
        logs = {p: open_log(files.enter_context(file), visible(p)) for p in paths if (file := _open(p))}
        if not logs:
            raise UsageError(
                f"there is no job log for {visible(options.job)}: name the output of a job, "
                "and give --scratch if the job failed and had one"
            )
        if os.path.realpath(target) in map(os.path.realpath, logs):
            raise UsageError(f"{visible(target)} is the job's log: write the report to another file")
        # A run that failed to replace an output leaves two logs.
        latest = max(logs.values(), key=lambda log: log.job.started)
        page = from_log(latest).encode()
    if target == "-":
        sys.stdout.buffer.write(page)
    else:
        Path(target).write_bytes(page)
        print(visible(target))
    return 0
