"""What the commands that run a job share: the settings as flags, and standard input as a file."""

import argparse
import sys
from contextlib import AbstractContextManager
from typing import Any

from mapfold.driver.scratch import spooled
from mapfold.errors import UsageError
from mapfold.settings import resolve

_SWITCH = argparse.BooleanOptionalAction
_FLAGS: dict[str, dict[str, Any]] = {
    "workers": {
        "type": int,
        "metavar": "N",
        "help": "worker processes (default: one a core); 0 runs in this process",
    },
    "memory": {"metavar": "SIZE", "help": "budget for all of the job's processes on a machine, such as 4GB"},
    "split_size": {"metavar": "SIZE", "help": "input for each map task"},
    "scratch": {"metavar": "FOLDER", "help": "where data waits between tasks"},
    "attempts": {"type": int, "metavar": "N", "help": "tries for each task (default: 4)"},
    "timeout": {
        "type": float,
        "metavar": "SECONDS",
        "help": "end a task that is silent this long (default: 600; 0: never)",
    },
    "speculate": {"action": _SWITCH, "help": "start backups of slow tasks (default: only on a cluster)"},
    "skip_bad_records": {"type": int, "metavar": "N", "help": "skip up to N records that fail (default: 0)"},
    "resume": {"action": "store_true", "help": "reuse the finished tasks of a run that failed"},
    "compress_runs": {"action": _SWITCH, "help": "compress the data between tasks"},
    "cluster": {"metavar": "ADDRESS", "help": "run on this Ray cluster, or on the one that `auto` finds"},
    "log_dir": {"metavar": "FOLDER", "help": "the folder or URL for job logs (default: your state folder)"},
    "progress": {"action": _SWITCH, "help": "show progress and a summary (default)"},
    "ui": {"action": "store_true", "help": "serve a live status page on loopback"},
}


def add_settings(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("settings")
    for name, flag in _FLAGS.items():
        group.add_argument(f"--{name.replace('_', '-')}", default=None, **flag)
    group.add_argument("--ui-port", dest="ui", type=int, metavar="PORT", help="--ui, on this port")
    group.add_argument(
        "-q", "--quiet", dest="progress", action="store_false", default=None, help="the same as --no-progress"
    )


def settings_of(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `write`, checked."""
    settings = {name: getattr(options, name) for name in _FLAGS} | {"progress": options.progress is not False}
    resolve(settings)
    return settings


def standard_input(settings: dict[str, Any]) -> AbstractContextManager[str]:
    """The path of a copy of standard input. A task that runs again must be able to read it again."""
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("name an input file, or pipe one to standard input")
    if settings.get("cluster"):
        raise UsageError("a cluster cannot read standard input: name a file that its nodes share")
    return spooled(sys.stdin.buffer, resolve(settings).scratch)
