"""`mrjob.job`: the class that a job derives from."""

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, ClassVar, NoReturn, Self

from mapfold.compat.mrjob import renamed
from mapfold.compat.mrjob.conveniences import expand_path, log_to_null, log_to_stream, to_lines
from mapfold.compat.mrjob.protocol import JSONProtocol, RawValueProtocol
from mapfold.compat.mrjob.script import Launched, Session
from mapfold.compat.mrjob.step import PARTS, MRStep, SparkStep, stations
from mapfold.compat.mrjob.switches import add_switches
from mapfold.errors import DataError
from mapfold.errors import UsageError as UsageError


class TaskSide:
    """What a job learns when it is made for a task, before its own `__init__` has run."""

    def __init__(
        self,
        arguments: Iterable[str],
        options: dict[str, Any],
        count: Callable[[str, int], None],
        set_status: Callable[[str], None],
    ) -> None:
        self.arguments, self.options, self.count, self.set_status = arguments, options, count, set_status


def _undefined(self: Any, *args: Any) -> NoReturn:
    raise NotImplementedError


def _default_of(action: argparse.Action) -> Any:
    return (
        action.type(action.default)
        if isinstance(action.default, str) and callable(action.type)
        else action.default
    )


def _refuse_arguments(message: str) -> NoReturn:
    raise ValueError(renamed.explain_switches(message))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(renamed.explain_switches(message))


class MRJob:
    """Define any of `mapper`, `combiner` and `reducer` with their hooks, or `steps`."""

    INPUT_PROTOCOL: Any = RawValueProtocol
    INTERNAL_PROTOCOL: Any = JSONProtocol
    OUTPUT_PROTOCOL: Any = JSONProtocol
    SORT_VALUES: bool | None = None
    JOBCONF: ClassVar[dict[str, Any]] = {}
    FILES: ClassVar[list[str]] = []
    DIRS: ClassVar[list[str]] = []
    ARCHIVES: ClassVar[list[str]] = []
    LIBJARS: ClassVar[list[str]] = []
    PARTITIONER: str | None = None
    HADOOP_INPUT_FORMAT: str | None = None
    HADOOP_OUTPUT_FORMAT: str | None = None

    mapper = mapper_init = mapper_final = mapper_cmd = mapper_pre_filter = mapper_raw = _undefined
    combiner = combiner_init = combiner_final = combiner_cmd = combiner_pre_filter = _undefined
    reducer = reducer_init = reducer_final = reducer_cmd = reducer_pre_filter = spark = _undefined

    _task_side: TaskSide | None = None
    _run_by_script = False
    _stdin: IO[bytes] | None = None
    _stdout: IO[bytes] | None = None
    _stderr: IO[bytes] | None = None

    def __init__(self, args: list[str] | None = None) -> None:
        renamed.refuse_old_hooks(self, MRJob)
        self._passthru_dests: set[str] = set()
        self._file_dests: set[str] = set()
        self.arg_parser = _Parser(usage="%(prog)s [options] [input files]", add_help=False)
        self.configure_args()
        if args is not None:
            self.arg_parser.error = _refuse_arguments  # type: ignore[method-assign]
        else:
            args = list(self._task_side.arguments) if self._task_side else sys.argv[1:]
        self._arguments, self._inputs_parsed = list(args), list[str]()
        if Session.without_settings and not self._task_side:
            self._arguments = Session.without_settings(
                self._arguments, set(self.arg_parser._option_string_actions)
            )
        self.load_args(self._arguments)

    def configure_args(self) -> None:
        add_switches(self.arg_parser)

    def add_passthru_arg(self, *args: Any, **kwargs: Any) -> None:
        self._passthru_dests.add(self.arg_parser.add_argument(*args, **kwargs).dest)

    def add_file_arg(self, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("type", str) not in (None, str) or kwargs.get("action") not in (
            None,
            "store",
            "append",
        ):
            raise argparse.ArgumentTypeError("a file argument must store or append a string")
        self._file_dests.add(self.arg_parser.add_argument(*args, **kwargs).dest)

    def pass_arg_through(self, opt_str: str) -> None:
        dests = {
            each.dest for each in self.arg_parser._actions if opt_str in (each.dest, *each.option_strings)
        }
        if not dests:
            raise ValueError(f"there is no argument {opt_str}")
        self._passthru_dests |= dests

    def load_args(self, args: list[str]) -> None:
        self.options = self.arg_parser.parse_intermixed_args(args)
        self._inputs_parsed = list(self.options.args)  # before the job's own code can change them
        if self._task_side:
            forwarded = self._passthru_dests | self._file_dests
            for action in reversed(self.arg_parser._actions):
                if action.dest not in forwarded and action.dest in self.options:
                    setattr(self.options, action.dest, _default_of(action))
            vars(self.options).update(self._task_side.options)

    def is_task(self) -> bool:
        return self._task_side is not None

    def steps(self) -> list[MRStep]:
        parts = {name: getattr(self, name) for name in (*PARTS, "spark")}
        parts = {
            name: part for name, part in parts.items() if getattr(part, "__func__", part) is not _undefined
        }
        if "spark" in parts:
            SparkStep()
        parts |= {name: part() for name, part in parts.items() if name.endswith(("_cmd", "_pre_filter"))}
        return [MRStep(**parts)] if parts else []

    def input_protocol(self) -> Any:
        return self.INPUT_PROTOCOL()

    def internal_protocol(self) -> Any:
        return self.INTERNAL_PROTOCOL()

    def output_protocol(self) -> Any:
        return self.OUTPUT_PROTOCOL()

    def pick_protocols(
        self, step_num: int, step_type: str
    ) -> tuple[Callable[..., Any], Callable[..., bytes]]:
        """The job's first Python mapper or reducer reads its input, and the last writes its output."""
        steps = self.steps()
        in_python = [
            (n, role) for n, role in stations(steps) if role != "combiner" and not steps[n][f"{role}_cmd"]
        ]
        station = step_num, "mapper" if step_type == "combiner" else step_type
        if station not in in_python:
            writer = RawValueProtocol()
        else:
            writer = self.output_protocol() if station == in_python[-1] else self.internal_protocol()
        if step_type == "combiner":
            return writer.read, writer.write
        return (
            self.input_protocol() if station == in_python[0] else self.internal_protocol()
        ).read, writer.write

    def parse_output(self, chunks: Iterable[bytes]) -> Iterator[Any]:
        return map(self.output_protocol().read, to_lines(chunks))

    def increment_counter(self, group: Any, counter: Any, amount: int = 1) -> None:
        if not isinstance(amount, int):
            raise TypeError(f"amount must be an integer, not {amount!r}")
        if self._task_side:
            self._task_side.count(f"{str(group).replace(',', ';')},{str(counter).replace(',', ';')}", amount)

    def set_status(self, msg: Any) -> None:
        if self._task_side:
            self._task_side.set_status(str(msg))

    def jobconf(self) -> dict[str, Any]:
        return dict(self.JOBCONF)

    def sort_values(self) -> bool | None:
        return self.SORT_VALUES

    def partitioner(self) -> str | None:
        return self.PARTITIONER

    def hadoop_input_format(self) -> str | None:
        return self.HADOOP_INPUT_FORMAT

    def hadoop_output_format(self) -> str | None:
        return self.HADOOP_OUTPUT_FORMAT

    def libjars(self) -> list[str]:
        return self._beside_script("LIBJARS")

    def files(self) -> list[str]:
        return self._beside_script("FILES")

    def dirs(self) -> list[str]:
        return self._beside_script("DIRS")

    def archives(self) -> list[str]:
        return self._beside_script("ARCHIVES")

    def _beside_script(self, attribute: str) -> list[str]:
        if isinstance(paths := getattr(self, attribute), str):
            raise TypeError(f"{attribute} must be a list of paths, not one string")
        return [
            path if "://" in path else os.path.join(os.path.dirname(self.mr_job_script()), path)
            for path in map(expand_path, paths)
        ]

    @classmethod
    def mr_job_script(cls) -> str:
        return sys.modules[cls.__module__].__file__ or ""

    @property
    def stdin(self) -> IO[bytes]:
        return self._stdin or sys.stdin.buffer

    @property
    def stdout(self) -> IO[bytes]:
        if self._task_side:
            raise DataError("a task cannot write to self.stdout: yield its output instead")
        return self._stdout or sys.stdout.buffer

    @property
    def stderr(self) -> IO[bytes]:
        return self._stderr or sys.stderr.buffer

    def sandbox(self, stdin: Any = None, stdout: Any = None, stderr: Any = None) -> Self:
        from io import BytesIO

        self._stdin, self._stdout, self._stderr = stdin or BytesIO(), stdout or BytesIO(), stderr or BytesIO()
        return self

    @classmethod
    def run(cls) -> None:
        if not Session.make_runner:
            raise Launched(cls)
        job = cls()
        job._run_by_script = True
        job.execute()

    def execute(self) -> None:
        self.run_job()

    @classmethod
    def set_up_logging(cls, quiet: bool = False, verbose: bool = False, stream: Any = None) -> None:
        for name in ("mrjob", "__main__"):
            log_to_null(name) if quiet else log_to_stream(name, stream, debug=verbose)

    def run_job(self) -> None:
        # Only if the script logs: the module is slow to load.
        if "logging" in sys.modules:
            self.set_up_logging(quiet=self.options.quiet, verbose=self.options.verbose, stream=sys.stderr)
        with self.make_runner() as runner:
            runner.run_and_print()

    def make_runner(self) -> Any:
        if not Session.make_runner:
            raise RuntimeError("a task cannot start a job: put that under `if __name__ == '__main__':`")
        return Session.make_runner(self)


renamed.explain_on(MRJob, renamed.ON_JOBS)
