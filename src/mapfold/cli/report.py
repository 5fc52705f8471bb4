"""`mapfold report OUTPUT [-o FILE]`"""

import argparse
import io
import os
import stat
import sys
from contextlib import ExitStack, suppress
from typing import TextIO

from mapfold.driver.log_dir import open_log_dir, private
from mapfold.driver.scratch import journal_path, output_id
from mapfold.errors import UsageError
from mapfold.eventlog import open_log
from mapfold.formats.paths import is_url, pin
from mapfold.report.job_page import from_log
from mapfold.report.wording import visible
from mapfold.settings import Settings, resolve

_LOG_INSIDE_OUTPUT = ".mapfold/events.jsonl"  # where 0.2.0 put it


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
    parser.add_argument("--log-dir", metavar="FOLDER", help="the `log_dir` of a job that set one")
    parser.add_argument("--scratch", metavar="FOLDER", help="the `scratch` of a killed job that left no log")
    return parser


def _open(path: str) -> TextIO | None:
    if not is_url(path):
        return open(path, encoding="utf-8", errors="replace") if os.path.isfile(path) else None
    from mapfold.formats.store import Store

    store = Store(path)
    entry = store.info(path)
    return io.StringIO(store.read(path).decode(errors="replace")) if entry and not entry.is_folder else None


def _places(job: str, settings: Settings) -> list[str]:
    """Where the job's log may be. `job` may also name the log itself."""
    logged = settings.log_dir and open_log_dir(settings.log_dir, settings.scratch).latest(output_id(job))
    return list(
        filter(None, [logged, journal_path(job, settings.scratch), f"{job}/{_LOG_INSIDE_OUTPUT}", job])
    )


def _write_privately(path: str, page: bytes) -> None:
    """The page shows keys and records, as the log does."""
    with open(path, "wb", opener=private) as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            with suppress(OSError):  # some mounts have no modes
                os.fchmod(file.fileno(), 0o600)  # the file may have been there before
        file.write(page)


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    job = pin(options.job, "the output").rstrip("/")
    target = options.output or f"{os.path.basename(job).removesuffix('.jsonl')}-report.html"
    with ExitStack() as files:
        paths = _places(job, resolve({"log_dir": options.log_dir, "scratch": options.scratch}))
        logs = {p: open_log(files.enter_context(file), visible(p)) for p in paths if (file := _open(p))}
        if not logs:
            raise UsageError(
                f"there is no job log for {visible(options.job)}: name the output of a job, "
                "where the job wrote it, and give --log-dir if the job had one"
            )
        if os.path.realpath(target) in map(os.path.realpath, logs):
            raise UsageError(f"{visible(target)} is the job's log: write the report to another file")
        # They may be of different runs. Of one run's two, the first is taken.
        latest = max(logs.values(), key=lambda log: log.job.started)
        page = from_log(latest).encode()
    if target == "-":
        sys.stdout.buffer.write(page)
    else:
        _write_privately(target, page)
        print(visible(target))
    return 0
