"""What a worker does for an mrjob mapper, combiner or reducer."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from inspect import isgeneratorfunction
from itertools import chain, groupby, islice, repeat
from operator import itemgetter
from typing import Any

from mapfold.compat.child import Program, piped
from mapfold.compat.fields import Split, lines_of, ranges, rows_of
from mapfold.compat.lines import UnixLines
from mapfold.compat.mrjob import pairs, script
from mapfold.compat.mrjob.conveniences import is_compressed
from mapfold.compat.mrjob.job import TaskSide
from mapfold.compat.mrjob.process import Process
from mapfold.compat.mrjob.protocol import TextValueProtocol, is_json
from mapfold.compat.mrjob.renamed import explaining_imports
from mapfold.compat.mrjob.station import Station
from mapfold.compat.properties import as_environment
from mapfold.compat.workplace import (
    Reporter,
    environment,
    piece_of,
    refusing_side_files,
    task_variables,
    working_folder,
)
from mapfold.formats.filesource import contents, open_stored
from mapfold.formats.lines import line_starts
from mapfold.formats.paths import is_url
from mapfold.shuffle.budget import Budget
from mapfold.shuffle.groups import Groups
from mapfold.shuffle.values import Feeder
from mapfold.tasks.blocks import Block, BlockTask, raw
from mapfold.tasks.cursor import Batch, Cursor
from mapfold.tasks.loops import Call, LoopWriter
from mapfold.tasks.outlet import Outlet

_KEYS_AT_ONCE = 2048
_FILTER_STATUSES = range(126)  # as in a pipeline, they do not count; higher ones mean that it never ran

# Gives a function's arguments, a pair for each call, and keeps the cursor on the record or key at hand.
Feed = Callable[[Cursor], Iterable[tuple[Any, Any]]]


def run_station(station: Station, blocks: Iterator[Any], task: BlockTask) -> Iterator[Block]:
    if station.role == "reducer" and (task.activity.attempt.task.index or station.takes_by):
        # mrjob makes no reducer without input, unless it is the only one. Only then is the first part empty.
        if (first := next(blocks, None)) is None:
            return
        blocks = chain([first], blocks)
    if station.takes_by:
        blocks = station.takes_by.lines(blocks)
    elif station.takes == "keyed lines":
        blocks = (lines_of(row, len(row[0])) for chunk in blocks for row in rows_of(chunk))
    launch, reporter = station.launch, Reporter(task, label=station.counter_prefix)
    with working_folder(task, launch.luggage) as folder, refusing_side_files(task) as side_files:
        variables = side_files | _variables(station, task)
        program = partial(Program, folder=folder, environment=environment(variables), reporter=reporter)
        if station.pre_filter:
            words = "/bin/sh", "-c", station.pre_filter
            blocks = piped(program("pre-filter", words, forgiven=_FILTER_STATUSES), blocks, task, UnixLines)
        if station.command:
            blocks = piped(program(station.role, station.command), blocks, task, UnixLines)
        else:
            blocks = _InPython(station, task, folder, variables).run(blocks)
        for block in blocks:
            if station.gives_by:
                yield station.gives_by.keyed(block, combined=station.role == "combiner")
            else:
                yield _keyed(block, launch.sort_values) if station.gives == "keyed lines" else block


def _variables(station: Station, task: BlockTask) -> dict[str, str]:
    variables = station.variables | task_variables(task, station.role == "mapper", "file://")
    piece, name = piece_of(task), None
    if station.role == "mapper" and station.step:  # mrjob reads a file that the step before has written
        name = f"step-output/{station.step - 1:04}/part-{task.activity.attempt.task.index:05}"
    elif piece and not is_url(piece.file.path):
        name = _as_written(piece.file.path, station.launch.spellings)
    if name:
        variables |= as_environment({"mapreduce.map.input.file": f"file://{name}"})
    for name, value in station.launch.cmdenv.items():
        inherited = os.environ.get(name) if name.endswith("PATH") else None
        variables[name] = f"{value}{os.pathsep}{inherited}" if inherited else value
    return variables


def _as_written(path: str, spellings: dict[str, str]) -> str:
    """A join may look for a word in its file's name, and must not find it in the folders above."""
    folder, names = path, list[str]()
    while folder not in spellings and folder != os.sep:
        folder, name = os.path.split(folder)
        names.insert(0, name)
    return os.path.join(spellings.get(folder, folder), *names)


def _keyed(block: Any, sort_values: bool) -> Groups:
    split = Split(block)
    if not sort_values:
        return Groups(raw(split.keys()), raw(split.rests()))
    wholes = split.wholes()
    return Groups(raw(wholes), raw(ranges(wholes.data, wholes.offsets[1:], wholes.offsets[1:])))


def _lines(block: bytes) -> list[bytes]:
    lines = block.split(b"\n")[:-1]
    return [line.rstrip(b"\r") for line in lines] if b"\r" in block else lines


class _InPython:
    """As in mrjob, it runs the script anew, and has a job, a folder and variables to itself."""

    def __init__(self, station: Station, task: BlockTask, folder: str, variables: dict[str, str]) -> None:
        self._station, self._task, self._folder = station, task, folder
        self._budget = Budget(task.site.memory)
        self._backlog = pairs.Backlog(self._budget.merge // 4, folder)
        launch, reporter = station.launch, Reporter(task, label=station.counter_prefix)
        self._modules = script.Modules(launch.script, hidden=launch.modules)
        added = [*launch.py_files, *filter(None, launch.cmdenv.get("PYTHONPATH", "").split(os.pathsep))]
        path = [os.path.dirname(launch.script.path), folder, *map(partial(os.path.join, folder), added)]
        self._process = Process(folder, path, launch.argv.copy(), variables, reporter)
        options = launch.file_options | {"args": [], "step_num": station.step, f"run_{station.role}": True}
        side = TaskSide(
            launch.arguments,
            options,
            lambda name, n: task.count(station.counter_prefix + name, n),
            reporter.set_status,
        )
        with self._running():
            job_class = script.job_class_of(launch.script, self._modules.main, launch.home)
            if launch.state:
                from mapfold.compat.mrjob.script_state import restore

                restore(launch.state)
            self._job = job_class.__new__(job_class)
            self._job._task_side = side
            self._job.__init__()
            self._step = self._job.steps()[station.step]
            self._read, self._write = self._job.pick_protocols(station.step, station.role)

    @contextmanager
    def _running(self) -> Iterator[Cursor]:
        """Other stations take turns in this process, so nothing may be yielded from inside."""
        make_runner, script.Session.make_runner = script.Session.make_runner, None
        try:
            with (
                self._process.turn(),
                self._modules.listed(),
                explaining_imports(),
                self._task.activity.calling_user(self._task.step) as cursor,
            ):
                yield cursor
        finally:
            script.Session.make_runner = make_runner

    def run(self, blocks: Iterator[Any]) -> Iterator[Block]:
        role, step = self._station.role, self._step
        with self._backlog:
            yield from self._call_once(step[f"{role}_init"])
            if role == "mapper" and step["mapper_raw"]:
                yield from self._call_once(partial(step["mapper_raw"], *self._whole_file()))
            elif role == "mapper":
                yield from self._call(step[role], map(self._records, blocks))
            elif self._station.takes == "pairs":
                yield from self._call(step[role], self._groups_of_pairs(blocks))
            else:
                read = self._read
                yield from self._call(
                    step[role],
                    self._groups(_by_key(read(line) for block in blocks for line in _lines(block))),
                )
            yield from self._call_once(step[f"{role}_final"])

    def _call(self, function: Callable[..., Any], feeds: Iterable[Feed]) -> Iterator[Block]:
        outlet = (
            pairs.JsonOutlet(self._backlog, self._budget.objects, self._station.gives == "pairs")
            if is_json(self._write)
            else pairs.LineOutlet(self._backlog, self._budget.objects, self._write)
        )
        yields = isgeneratorfunction(function)
        call = Call("reduce", function if yields else lambda key, value: iter(function(key, value) or ()))
        outlet.records_per_check = self._budget.records_per_check
        names = {"activity": self._task.activity, "flush": partial(_flush, outlet)}
        loop = LoopWriter(names, may_inline=not self._task.job.debugging).write([call], outlet)
        for feed in chain(feeds, [None]):
            with self._running() as cursor:
                loop(feed(cursor)) if feed else outlet.drain()
            yield from self._backlog.emptied()

    def _call_once(self, function: Callable[[], Any] | None) -> Iterator[Block]:
        def each_pair(key: None, value: None) -> Iterator[Any]:
            for pair in (function and function()) or ():
                self._task.activity.moved = True
                yield pair

        # As a partial it is not inlined, which would not pay for a single call.
        return self._call(partial(each_pair), [lambda cursor: [(None, None)]]) if function else iter(())

    def _whole_file(self) -> tuple[str, str]:
        """A local path, decompressed, and the file's own path or URL."""
        piece = piece_of(self._task)
        assert piece
        path = uri = piece.file.path
        if (unpacks := is_compressed(uri)) or is_url(uri):
            name = os.path.basename(uri)
            path = os.path.join(self._folder, f"input-{os.path.splitext(name)[0] if unpacks else name}")
            was = self._task.activity.switch(in_engine=True)
            with open_stored(piece.file) as stored, open(path, "wb") as copy:
                shutil.copyfileobj(contents(stored, uri) if unpacks else stored, copy)
            self._task.activity.switch(was)
        return path, uri

    def _records(self, block: bytes) -> Feed:
        source, read = self._task.activity.cursor.batch, self._read
        batch = Batch([])
        if source.path and source.items[0] is block:
            batch.path, batch.positions = source.path, partial(line_starts, block, source.position(0) or 0)
        if type(getattr(read, "__self__", None)) is TextValueProtocol and (texts := _texts(block)):
            batch.items = texts
            return lambda cursor: zip(repeat(None), cursor.enter(batch))
        batch.items = _lines(block)
        return lambda cursor: (read(line) for line in cursor.enter(batch))

    def _groups_of_pairs(self, chunks: Iterator[Groups]) -> Iterator[Feed]:
        batches = self._batches(chunks)
        for batch in batches:
            if type(batch.items[-1]) is not str:
                # Strings sort first. Later keys may be equal though their texts differ, as 1 and 1.0 are.
                rest = chain.from_iterable(
                    zip(each.items, each.groups or (), strict=True) for each in chain([batch], batches)
                )
                yield from self._groups((key, chain.from_iterable(groups)) for key, groups in _by_key(rest))
                return
            yield partial(Cursor.enter, batch=batch)

    def _batches(self, chunks: Iterator[Groups]) -> Iterator[Batch]:
        feeder = Feeder(self._budget, self._folder, self._task.activity.advance)
        for whole in feeder.whole_groups(chunks):
            if isinstance(whole, Groups):
                for part, groups in pairs.decoded_groups(whole, feeder):
                    yield Batch(pairs.decoded_keys(part.keys), groups)  # type: ignore[arg-type]
            else:
                yield Batch(pairs.decoded_keys(whole[0]), [map(pairs.decoded_value, whole[1])])  # type: ignore[list-item]

    def _groups(self, groups: Iterator[tuple[Any, Any]]) -> Iterator[Feed]:
        more = True

        def feed(cursor: Cursor) -> Iterator[tuple[Any, Any]]:
            nonlocal more
            more = False
            for key, values in islice(groups, _KEYS_AT_ONCE):
                more = True
                yield from cursor.enter(Batch([key], [values]))

        while more:
            yield feed


def _flush(outlet: Outlet) -> None:
    if not outlet.make_room():
        outlet.drain()


def _by_key(rows: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, Iterator[Any]]]:
    return ((key, map(itemgetter(1), same)) for key, same in groupby(rows, itemgetter(0)))


def _texts(block: bytes) -> list[str] | None:
    """A block's lines as text, if that can be done for all at once."""
    try:
        return None if b"\r" in block else block.decode().split("\n")[:-1]
    except UnicodeDecodeError:
        return None
