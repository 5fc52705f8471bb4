"""`mapfold demo`: watch a tiny word count, tick by tick."""

import argparse
import json
import re
import sys
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from mapfold.driver import demo_views
from mapfold.driver.demo import SCENARIOS, Performance, Scenario
from mapfold.errors import JobFailed, UsageError


def _worker_and_number(sign: str, text: str) -> tuple[str, int]:
    if not (match := re.fullmatch(f"(W[0-9]+){sign}([0-9]{{1,9}})", text.upper())):
        raise argparse.ArgumentTypeError(
            f"expected a worker and a whole number, as in W2{sign}4, not {text!r}"
        )
    return match[1], int(match[2])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "mapfold demo",
        description="Watch mapfold's scheduler run a tiny word count on a simulated cluster, tick by tick.",
        epilog="demos:\n" + "\n".join(f"  {name:<11}{demo.lesson}" for name, demo in SCENARIOS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("name", nargs="?", default="basic", choices=SCENARIOS, metavar="NAME", help="see below (basic)")
    add("--html", type=Path, metavar="FILE", help="also write a page that plays the demo")
    add("--json", action="store_true", help="print the figures and the output, in place of the story")
    add("--split", action="append", metavar="TEXT", help="the text of one split; repeat it for more")
    add("--reducers", type=int, metavar="N", help="the number of reducers (2)")
    add("--combiner", action=argparse.BooleanOptionalAction, help="add up counts in each map")
    add("--speculate", action=argparse.BooleanOptionalAction, help="give slow tasks a backup (on)")
    for flag, sign, example, effect in [
        ("--crash", "@", "W2@4", "crash a worker at a tick"),
        ("--slow", "=", "W3=3", "make a worker take so many times as long"),
    ]:
        parse = partial(_worker_and_number, sign)
        add(flag, action="append", default=[], type=parse, metavar=example, help=f"{effect}; may be repeated")
    return parser


def _vary(scenario: Scenario, options: argparse.Namespace) -> Scenario:
    given = {name: getattr(options, name) for name in ("reducers", "combiner", "speculate")}
    return replace(
        scenario,
        splits=tuple(options.split or scenario.splits),
        crashes=scenario.crashes | dict(options.crash),
        slowness=scenario.slowness | dict(options.slow),
        **{name: value for name, value in given.items() if value is not None},
    )


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    performance = Performance(_vary(SCENARIOS[options.name], options))
    if options.html:
        try:
            options.html.write_text(demo_views.page(performance), encoding="utf-8")
        except OSError as error:
            raise UsageError(f"cannot write {options.html}: {error.strerror}") from None
    if not options.json:
        print(*demo_views.story(performance), sep="\n", flush=True)
    elif not performance.failure:
        print(json.dumps(demo_views.figures(performance)), flush=True)
    if options.html:
        print(f"Open {options.html} in a browser to play it.", file=sys.stderr)
    if performance.failure:
        raise JobFailed(f"the demo's job failed: {performance.failure}")
    return 0
