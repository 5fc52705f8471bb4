"""The `mapfold` command. Each subcommand is the module of its name, with a `main(argv)`."""

import os
import sys

from mapfold.errors import MapfoldError, UsageError
from mapfold.version import __version__

_COMMANDS = {
    "run": "run a job file on files, or on standard input",
    "streaming": "run a Hadoop Streaming command line",
    "mrjob": "run an mrjob script",
    "report": "write an HTML report of how a job ran",
    "clean": "remove what failed jobs have kept for --resume",
    "demo": "watch a tiny word count, tick by tick",
}
_RUN_JOBS = ("run", "streaming", "mrjob")
_SIGINT, _SIGPIPE, _SIGTERM = 2, 13, 15


class _Terminated(KeyboardInterrupt):
    pass


def _terminate(*_: object) -> None:
    raise _Terminated


def _usage() -> str:
    commands = "\n".join(f"  {name:<11}{summary}" for name, summary in _COMMANDS.items())
    return (
        "usage: mapfold COMMAND [ARGUMENTS]\n\nMapReduce for Python.\n\n"
        f"commands:\n{commands}\n\noptions:\n  --help     show this, or after a command its own help\n"
        "  --version  show the version"
    )


def _dispatch(arguments: list[str]) -> int:
    command = arguments[0] if arguments else ""
    if command in ("-h", "--help", "--version"):
        print(f"mapfold {__version__}" if command == "--version" else _usage())
        return 0
    if command not in _COMMANDS:
        hint = f": did you mean `mapfold run {command}`?" if command.endswith(".py") else f"\n{_usage()}"
        raise UsageError(f"there is no command {command!r}{hint}" if command else f"name a command{hint}")
    if command in _RUN_JOBS and not {"-h", "--help", "--cluster"} & set(arguments):
        from mapfold.backends.launcher import prestart

        prestart()  # the first worker loads while this process does
    import signal

    signal.signal(signal.SIGTERM, _terminate)
    status: int = __import__(f"mapfold.cli.{command}", fromlist=["main"]).main(arguments[1:])
    sys.stdout.flush()
    return status


def _take_the_workers_hash_seed() -> None:
    """Start again under it, so that a job file's `hash(text)` is the same here as in the workers."""
    is_the_command = os.path.basename(sys.orig_argv[-len(sys.argv)]) == "mapfold" and not sys.gettrace()
    if is_the_command and sys.argv[1:2] == ["run"] and not os.environ.get("PYTHONHASHSEED", "").isdigit():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONHASHSEED": "0"})


def main(argv: list[str] | None = None) -> int:
    if argv is None:
        _take_the_workers_hash_seed()
    try:
        return _dispatch(sys.argv[1:] if argv is None else argv)
    except MapfoldError as error:
        print(f"mapfold: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt as interrupt:
        print("mapfold: interrupted", *getattr(interrupt, "__notes__", ()), sep="\n", file=sys.stderr)
        return 128 + (_SIGTERM if isinstance(interrupt, _Terminated) else _SIGINT)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + _SIGPIPE
    except OSError as error:
        print(f"mapfold: {error}", file=sys.stderr)
        return 1
