"""The command-line switches that every mrjob script has."""

import argparse
from typing import Any, NoReturn

from mapfold.errors import UsageError

_RUNNERS = ("inline", "local", "hadoop")
_NO_EFFECT = ("--cleanup", "--cleanup-on-failure", "--local-tmp-dir", "--python-bin", "--label", "--owner")
_NO_EFFECT_ON_HADOOP = (
    "--hadoop-bin",
    "--hadoop-streaming-jar",
    "--hadoop-tmp-dir",
    "--hadoop-version",
    "--libjars",
)
_IDLE_SWITCHES = [
    f"--{no}{name}" for name in ("bootstrap-mrjob", "check-input-paths", "read-logs") for no in ("no-", "")
]
_REFUSED = {
    ("--hadoop-args", "--sort-bin"): "mapfold does the sorting, and runs no Hadoop; set properties with -D",
    ("--setup",): "prepare the environment before the job, and use --cmdenv or --py-files",
    ("--step-output-dir",): "the data between steps is not kept as text",
    (
        "--mapper",
        "--combiner",
        "--reducer",
        "--spark",
        "--step-num",
    ): "it runs whole jobs; debug with --workers 0",
}


def _runner(name: str) -> str:
    if name not in _RUNNERS:
        raise UsageError(
            f"-r {name} is not supported: mapfold runs the job itself, here or with --cluster on Ray"
        )
    return name


class _Refuse(argparse.Action):
    def __call__(
        self, parser: Any, namespace: Any, values: Any, option_string: str | None = None
    ) -> NoReturn:
        raise UsageError(f"{option_string} is not supported by `mapfold mrjob`: {self.const}")


class _Define(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        name, equals, value = values.partition("=")
        if not name or not equals:
            parser.error(f"{option_string} takes NAME=VALUE, not {values!r}")
        setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | {name: value})


def _listed(text: str) -> list[str]:
    return [path for path in text.split(",") if path]


def add_switches(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("args", nargs="*", metavar="input", help="files, folders, globs or URLs (default: standard input)")
    add("-h", "--help", action="help", help="show this; for mapfold's settings see `mapfold mrjob --help`")
    add("-r", "--runner", type=_runner, help=f"{', '.join(_RUNNERS)}: each means mapfold")
    add("-o", "--output-dir", metavar="FOLDER", help="a new folder or URL (default: standard output)")
    add("--cat-output", action=argparse.BooleanOptionalAction, help="print the output, even with -o")
    add("--no-output", dest="cat_output", action="store_false", default=None, help=argparse.SUPPRESS)
    add("-D", "--jobconf", action=_Define, metavar="NAME=VALUE", help="set a job property")
    add("-c", "--conf-path", dest="conf_paths", action="append", metavar="FILE", help="read this mrjob.conf")
    add("--no-conf", dest="conf_paths", action="store_const", const=[], help="read no mrjob.conf")
    add("--cmdenv", action=_Define, metavar="NAME=VALUE", help="set a variable for the tasks")
    for kind in ("files", "dirs", "archives"):
        add(
            f"--{kind}",
            dest=f"upload_{kind}",
            action="extend",
            type=_listed,
            help="put in each task's folder",
        )
    add("--py-files", action="extend", type=_listed, help="zip files to import from")
    add("--num-cores", type=int, metavar="N", help="the same as --workers")
    add("-q", "--quiet", action="store_true", help="show no progress or summary")
    add("-v", "--verbose", action="store_true", help=argparse.SUPPRESS)
    for switch in (*_NO_EFFECT, *_NO_EFFECT_ON_HADOOP):
        add(switch, help=argparse.SUPPRESS)
    add("--task-python-bin", "--sh-bin", "--hadoop-log-dirs", help=argparse.SUPPRESS)
    add(*_IDLE_SWITCHES, action="store_true", help=argparse.SUPPRESS)
    for switches, advice in _REFUSED.items():
        add(*switches, action=_Refuse, nargs="?", const=advice, dest="_refused", help=argparse.SUPPRESS)
    parser.set_defaults(step_num=0, run_mapper=False, run_combiner=False, run_reducer=False, run_spark=False)
