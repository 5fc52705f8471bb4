"""`mapfold clean [OUTPUT] [--scratch FOLDER] [--cluster ADDRESS]`"""

import argparse
import sys

from mapfold.driver.leftovers import Cleaned, clean_output, clean_scratch
from mapfold.report.wording import size, visible
from mapfold.settings import resolve


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "mapfold clean",
        description="Remove what failed or killed jobs have left. Running jobs are left alone.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "output", nargs="?", metavar="OUTPUT", help="the output of one job (default: all jobs)"
    )
    parser.add_argument("--scratch", metavar="FOLDER", help="the `scratch` of jobs that set one")
    return parser


def _sentence(cleaned: Cleaned) -> str:
    if cleaned.running:
        return f"In use: {cleaned.what}"
    if cleaned.obstacle:
        return f"Not removed: {cleaned.what}: {cleaned.obstacle}"
    return f"Removed {size(cleaned.freed)}: {cleaned.what}"


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    settings = resolve({"scratch": options.scratch})
    if options.output is None:
        results = list(clean_scratch(settings.scratch))
    else:
        results = list(filter(None, [clean_output(options.output, settings.scratch)]))
    for cleaned in results:
        print(visible(_sentence(cleaned)), file=sys.stderr if cleaned.obstacle else sys.stdout)
    if not results:
        print(visible(f"Nothing to remove in {settings.scratch}"))
    return int(any(cleaned.obstacle for cleaned in results))
