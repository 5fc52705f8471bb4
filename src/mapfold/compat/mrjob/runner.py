"""Turns an `MRJob` into a dataset, and runs it. A script may use it as it uses mrjob's own runners."""

import os
import shlex
import sys
import weakref
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, redirect_stdout
from functools import partial
from typing import IO, TYPE_CHECKING, Any, Self

from msgspec import structs

from mapfold.backends.folders import JobFolder
from mapfold.compat import fingerprints, lines, luggage, programs, steps
from mapfold.compat.mrjob import renamed
from mapfold.compat.mrjob.combining import combine_envs
from mapfold.compat.mrjob.conveniences import as_property, expand_path
from mapfold.compat.mrjob.job import MRJob
from mapfold.compat.mrjob.launch import launch_of
from mapfold.compat.mrjob.protocol import is_json
from mapfold.compat.mrjob.script import Script
from mapfold.compat.mrjob.station import Station
from mapfold.compat.mrjob.step import MRStep, stations
from mapfold.compat.properties import as_environment, current_name, whole_number
from mapfold.dataset import Dataset, write_to_stream
from mapfold.driver.result import Result
from mapfold.errors import UsageError
from mapfold.formats.base import BLOCK_SIZE
from mapfold.formats.filesource import open_stored
from mapfold.formats.paths import list_files, pin
from mapfold.settings import resolve

if TYPE_CHECKING:
    from mapfold.compat.mrjob.on_hadoop import Sorting

_TASK_LOOPS = ("run_mapper", "run_combiner", "run_reducer", "map_pairs", "combine_pairs", "reduce_pairs")
_ONLY_ON_HADOOP = ("partitioner", "hadoop_input_format", "hadoop_output_format", "libjars")


def _configured(options: Namespace) -> Namespace:
    usual = os.environ.get("MRJOB_CONF", ""), "~/.mrjob.conf", "/etc/mrjob.conf"
    if (paths := options.conf_paths) is None:
        paths = list(filter(os.path.exists, map(expand_path, usual)))[:1]
    if not paths:
        return options
    from mapfold.compat.mrjob.conf_files import configured

    return configured(options, paths)


class Runner:
    def __init__(
        self,
        job: MRJob,
        main: Script,
        settings: dict[str, Any],
        overwrite: bool,
        spool: Callable[[IO[bytes] | None], AbstractContextManager[str]],
    ) -> None:
        self._job, self._main, self._overwrite, self._spool = job, main, overwrite, spool
        self._steps, self._options = job.steps(), _configured(job.options)
        if not self._steps or not all(isinstance(step, MRStep) for step in self._steps):
            raise UsageError(
                f"{type(job).__name__} must define a mapper, a reducer, or steps() that gives MRSteps"
            )
        for name in filter(partial(hasattr, job), _TASK_LOOPS):
            raise UsageError(f"{type(job).__name__} overrides {name}, which mapfold would never call")
        if any(step["mapper_raw"] for step in self._steps[1:]):
            raise UsageError("only the first step can have a mapper_raw")
        if self._options.runner == "hadoop":
            from mapfold.compat.mrjob.on_hadoop import refuse_what_needs_java

            for step in self._steps:
                refuse_what_needs_java(
                    self._properties(step), job.hadoop_input_format(), job.hadoop_output_format()
                )
        self._settings = self._own_settings() | {
            name: value for name, value in settings.items() if value is not None
        }
        self._settings["progress"] &= not job.options.quiet
        steps.check_settings(self._settings)
        self._cleanup = ExitStack()
        weakref.finalize(self, self._cleanup.close)  # a script may never leave a `with`
        self._folder: str | None = job.options.output_dir
        self._result: Result | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cleanup()

    def cleanup(self) -> None:
        self._cleanup.close()

    def get_output_dir(self) -> str:
        """Without `-o` it is a temporary folder, which lasts as long as the runner."""
        if not self._folder:
            temporary = JobFolder(resolve(self._settings).scratch, os.urandom(8).hex())
            self._cleanup.callback(temporary.remove)
            self._folder = os.path.join(temporary.path, "output")
            os.mkdir(self._folder)
        return self._folder

    def run(self) -> None:
        if self._job.options.output_dir:
            return self._run(None)
        # Written from here: a cluster's workers cannot see the folder.
        with open(os.path.join(self.get_output_dir(), "part-00000"), "wb") as file:
            return self._run(file)

    def run_and_print(self) -> None:
        options, stdout = self._job.options, self._job.stdout
        sys.stdout.flush()
        if options.output_dir or options.cat_output is False:
            self.run()
            stdout.writelines(self.cat_output() if options.cat_output else ())
        else:
            self._run(stdout)
        stdout.flush()

    def cat_output(self) -> Iterator[bytes]:
        if self._result is None:
            raise UsageError("the job has not run yet")
        for file in list_files([pin(self.get_output_dir())]):
            with open_stored(file) as part:
                yield from iter(partial(part.read, BLOCK_SIZE), b"")

    def counters(self) -> list[dict[str, dict[str, int]]]:
        groups = steps.grouped_counters(self._result.counters if self._result else {})
        return [
            {
                group.removeprefix(prefix): counts
                for group, counts in groups.items()
                if group.startswith(prefix)
            }
            for prefix in map(self._counter_prefix, range(len(self._steps)))
        ]

    def _run(self, stream: IO[bytes] | None) -> None:
        idle = ("libjars",) if self._options.runner == "hadoop" else _ONLY_ON_HADOOP
        if unused := [name.upper() for name in idle if getattr(self._job, name)()]:
            print(f"mapfold: like mrjob's local runner, passing over {', '.join(unused)}", file=sys.stderr)
        dataset, folder = self._dataset(), self._job.options.output_dir
        with redirect_stdout(sys.stderr):  # with no workers, a task's prints would land among the data
            if stream:
                self._result = write_to_stream(dataset, lines.BlockSink(), stream, **self._settings)
            else:
                overwrite = self._overwrite or (os.path.isdir(folder) and not os.listdir(folder))
                self._result = steps.write(dataset, folder, self._settings, overwrite=overwrite)
        if self._settings["progress"]:
            steps.print_counters(self._result)

    def _properties(self, step: MRStep) -> dict[str, str]:
        # mrjob.conf, then the job, its switches and the step.
        layers = self._options.jobconf, self._job.jobconf(), self._job.options.jobconf, step["jobconf"]
        merged = {current_name(name): value for layer in layers for name, value in (layer or {}).items()}
        return {name: as_property(value) for name, value in merged.items() if value is not None}

    def _number(self, step: MRStep, name: str) -> int | None:
        text = self._properties(step).get(name)
        return None if text is None else whole_number(name, text)

    def _own_settings(self) -> dict[str, Any]:
        limits = [
            limit
            for step in self._steps
            if (limit := self._number(step, "mapreduce.task.timeout")) is not None
        ]
        timeout = (max(limits) / 1000 if all(limits) else 0) if limits else None
        return {"workers": self._job.options.num_cores, "timeout": timeout}

    def _counter_prefix(self, step: int) -> str:
        return f"step {step + 1}: " if len(self._steps) > 1 else ""

    def _with_programs_checked(self, station: Station) -> Station:
        words = [*station.command, *filter(None, [station.pre_filter])]
        if not words:
            return station
        launch, is_local = station.launch, not self._settings.get("cluster")
        environment = combine_envs(os.environ if is_local else None, station.variables, launch.cmdenv)
        if station.command and is_local:  # a cluster's nodes have programs of their own
            programs.check(station.role, station.command, None, launch.luggage, environment.get("PATH"))
        shipped = luggage.local_paths(launch.luggage)
        return structs.replace(station, fingerprint=fingerprints.of_command(words, shipped, environment))

    def _stations(self) -> list[Station]:
        launch = launch_of(self._job, self._main, self._options, bool(self._settings.get("cluster")))
        made = []
        for number, role in stations(self._steps):
            step = self._steps[number]
            command = step[f"{role}_cmd"] or ()
            made.append(
                Station(
                    launch,
                    number,
                    role,
                    self._counter_prefix(number),
                    as_environment(self._properties(step)),
                    tuple(shlex.split(command) if isinstance(command, str) else map(str, command)),
                    step[f"{role}_pre_filter"],
                    "lines",
                    "lines",
                )
            )
        for at, station in enumerate(made):
            if station.role != "mapper":
                sorting = self._hadoops_sorting(self._steps[station.step])
                as_pairs = not sorting and self._can_pass_pairs(made[at - 1], station)
                form: Any = "pairs" if as_pairs else "keyed lines"
                made[at - 1 : at + 1] = (
                    structs.replace(made[at - 1], gives=form, gives_by=sorting),
                    structs.replace(station, takes=form, takes_by=sorting),
                )
        return made

    def _hadoops_sorting(self, step: MRStep) -> "Sorting | None":
        if self._options.runner != "hadoop" or not step.has("reducer"):
            return None
        from mapfold.compat.mrjob.on_hadoop import sorting_of

        return sorting_of(self._properties(step), self._job.partitioner(), bool(self._job.sort_values()))

    def _can_pass_pairs(self, writer: Station, reader: Station) -> bool:
        if writer.command or reader.command or reader.pre_filter or reader.launch.sort_values:
            return False
        pick = self._job.pick_protocols
        return is_json(pick(writer.step, writer.role)[1]) and is_json(pick(reader.step, reader.role)[0])

    def _dataset(self) -> Dataset:
        made, paths = self._stations(), self._job.options.args or ["-"]
        spooled = self._cleanup.enter_context(self._spool(self._job._stdin)) if "-" in paths else ""
        paths = [spooled if path == "-" else path for path in paths]
        dataset = steps.read(lines.LineBlocks(paths, lines.UnixLines, split=not self._steps[0]["mapper_raw"]))
        for station in map(self._with_programs_checked, made):
            if station.role == "reducer":
                reducers = self._number(self._steps[station.step], "mapreduce.job.reduces") or None
                if station.takes_by:
                    dataset = steps.shuffled(dataset, reducers or 1, station.takes_by.keys)
                else:
                    dataset = steps.shuffled(dataset, reducers, together_until=b"\t")
            kind: Any = "combine_blocks" if station.role == "combiner" else "blocks"
            dataset = steps.through(dataset, station, f"the {station.role}", kind)
        return dataset


renamed.explain_on(Runner, renamed.ON_RUNNERS)
