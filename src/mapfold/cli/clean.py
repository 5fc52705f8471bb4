"""`mapfold clean [OUTPUT] [--scratch FOLDER] [--cluster ADDRESS]`"""

import argparse
import sys

from mapfold.driver.leftovers import Cleaned, clean_output, clean_scratch
from mapfold.driver.scratch import output_id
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
    parser.add_argument("--cluster", metavar="ADDRESS", help="also clean the nodes of this Ray cluster")
    return parser


def _sentence(cleaned: Cleaned) -> str:
    if cleaned.running:
        return f"In use: {cleaned.what}"
    if cleaned.obstacle:
        return f"Not removed: {cleaned.what}: {cleaned.obstacle}"
    return f"Removed {size(cleaned.freed)}: {cleaned.what}"


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    settings = resolve({"scratch": options.scratch, "cluster": options.cluster})
    if options.output is None:
        results = list(clean_scratch(settings.scratch))
    else:
        results = list(filter(None, [clean_output(options.output, settings.scratch)]))
    for cleaned in results:
        print(visible(_sentence(cleaned)), file=sys.stderr if cleaned.obstacle else sys.stdout)
    if not results:
        print(visible(f"Nothing to remove in {settings.scratch}"))
    if settings.cluster:
        from mapfold.backends import cluster

        job = options.output and output_id(options.output)
        freed = cluster.clean(settings.cluster, options.scratch and settings.scratch, job)
        print(f"Removed {size(freed)} from the cluster's nodes")
    return int(any(cleaned.obstacle for cleaned in results))
