"""The body of every task, on every backend: an input, the user's functions, and an output."""

import gc
import heapq
import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from time import perf_counter
from typing import TYPE_CHECKING, Any

from mapfold.errors import DataError
from mapfold.formats.base import LineSink
from mapfold.formats.spool import spooling_in
from mapfold.plan import (
    Aggregate,
    FromShuffle,
    FromSplit,
    JobSpec,
    Reduce,
    Stage,
    TaskSpec,
    ToPart,
    ToRecords,
    ToShuffle,
)
from mapfold.protocol import InputLost, Output, Raised, Succeeded
from mapfold.shipping import load
from mapfold.shuffle.budget import Budget
from mapfold.shuffle.heap import MemoryWatch, keep_freed_memory
from mapfold.shuffle.runfile import RunWriter
from mapfold.tasks.activity import Activity, current
from mapfold.tasks.checksum import checksum_of
from mapfold.tasks.failures import NO_ROOM, NoRoom, ending_of
from mapfold.tasks.inputs import is_users_own, split_batches, stored_batches
from mapfold.tasks.loops import Call
from mapfold.tasks.outlet import Outlet
from mapfold.tasks.pipeline import Barrier, Pipeline, batched, over_partition
from mapfold.tasks.pulse import Pulse
from mapfold.tasks.records_out import Enough, PartOutlet, SinkFeed, StoreOutlet
from mapfold.tasks.site import Site

if TYPE_CHECKING:
    from mapfold.tasks.reduce_side import ReduceSide

_OWN_COUNTERS = """
    map_input_records map_output_records reduce_input_groups reduce_input_records reduce_output_records
    combine_input_records combine_output_records spilled_records shuffle_records shuffle_bytes
    skipped_records data_local_maps
""".split()  # noqa: SIM905
_HEAVIEST_PARTITIONS = 32


def preload() -> None:
    """Import what a shuffle needs, while the driver is still planning."""
    import mapfold.tasks.map_side
    import mapfold.tasks.reduce_side  # noqa: F401


def run_attempt(job: JobSpec, task: TaskSpec, site: Site) -> Succeeded | Raised | InputLost:
    stage = job.stages[task.launch.attempt.task.stage]
    reduces = isinstance(stage.input, FromShuffle) and _has_reducer(stage.input)
    activity = Activity(task.launch.attempt, stage.input.step if reduces else stage.step)  # type: ignore[union-attr]
    with (
        current(activity),
        closing(MemoryWatch(Budget(site.memory).swell)) as memory,
        Pulse(activity, site, memory, job.timeout) as pulse,
        _rare_collections(),
        spooling_in(site.folder),
    ):
        try:
            was = activity.switch(in_engine=False)  # it calls the user's `setup`
            site.prepare()
            activity.switch(was)
            if not job.debugging:  # else this is the user's own process
                keep_freed_memory(site.memory // 4)
            return Succeeded(task.launch.attempt, _Attempt(job, task, site, activity, pulse, memory).run())
        except KeyboardInterrupt:
            if job.debugging:
                raise
            activity.blame(RuntimeError("the function raised KeyboardInterrupt"), None)
        except BaseException as error:
            activity.blame(error, activity.cursor.vicinity(), in_user_code=not activity.in_engine)
    return ending_of(activity, site.folder)


def _has_reducer(source: FromShuffle) -> bool:
    """Whether the user's own code makes records of the groups: a reducer, or a `Fold`."""
    action = source.exchange.action
    return isinstance(action, Reduce) or (isinstance(action, Aggregate) and not isinstance(action.fold, str))


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Records wait in lists by the thousand, and the cyclic collector would walk them again and again."""
    before = gc.get_threshold()
    gc.set_threshold(200_000, 4, 4)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _steps_of(stage: Stage) -> Iterator[Call | Barrier]:
    # Only a function that yields can give an object and then change it.
    after_yield = isinstance(stage.input, FromShuffle) or (
        isinstance(stage.input, FromSplit) and is_users_own(load(stage.input.source))
    )
    for transform in stage.transforms:
        if transform.function is None:
            yield batched(transform.size, copy=after_yield)
            after_yield = False
        elif transform.kind == "map_partitions":
            yield over_partition(load(transform.function))
        else:
            yield Call(transform.kind, load(transform.function))
        after_yield |= transform.kind in ("flat_map", "map_partitions")


class _Attempt:
    def __init__(
        self, job: JobSpec, task: TaskSpec, site: Site, activity: Activity, pulse: Pulse, memory: MemoryWatch
    ) -> None:
        self._job, self._task, self._site, self._activity, self._pulse = job, task, site, activity, pulse
        self._stage = job.stages[task.launch.attempt.task.stage]
        self._budget, self._memory = Budget(site.memory), memory
        self._run_numbers = count()
        self._reduce_side: ReduceSide | None = None
        self._in_blocks = any(transform.kind.endswith("blocks") for transform in self._stage.transforms)
        self._steps: list[Any] = []
        if self._in_blocks:
            from mapfold.tasks.blocks import BlockStep

            self._steps += (
                BlockStep(n, job, task, site, activity) for n in range(len(self._stage.transforms))
            )
        else:
            self._steps += _steps_of(self._stage)
        self._reduced: int | None = None  # what the reducer yielded, if that is not simply the output

    def run(self) -> Output:
        started, output = perf_counter(), self._stage.output
        made = self._to_part(output) if isinstance(output, ToPart) else self._to_run(output)
        self._count(made["records"])
        if self._in_blocks:
            from mapfold.tasks.blocks import count_blocks

            made["records"] = count_blocks(self._steps, self._stage, self._activity)
        return Output(
            **made,
            counters=self._counters(),
            hot_keys=self._reduce_side.hot_keys() if self._reduce_side else (),
            skipped=tuple(self._activity.skipped),
            seconds=round(perf_counter() - started, 4),
            user_seconds=round(self._activity.user_seconds, 4),
        )

    def _new_run(self, partitions: int = 1) -> RunWriter:
        attempt, task = self._activity.attempt, self._activity.attempt.task
        name = f"{self._job.run}-{task.stage}-{task.index}-{attempt.number}-{next(self._run_numbers)}.run"
        return RunWriter(
            self._site.node, os.path.join(self._site.folder, name), partitions, self._job.compress_runs
        )

    def _to_run(self, output: ToShuffle | ToRecords) -> dict[str, Any]:
        if isinstance(output, ToRecords):
            with self._new_run() as run:
                store = StoreOutlet(output, run, self._budget.objects)
                self._pump(store)
                return {"run": run.finish(), "records": store.count, "bytes": run.size}
        from mapfold.shuffle.bounds import thinned
        from mapfold.tasks.map_side import shuffle_outlet

        exchange, step = output.exchange, self._stage.step
        with self._new_run(1 if exchange.ordered else exchange.reducers or 1) as run:
            outlet, calls = shuffle_outlet(
                output, step, run, self._job, self._activity, self._budget, self._memory, self._site.folder
            )
            self._steps += calls
            self._pump(outlet)
            outlet.buffer.finish()
            self._activity.own_counters[step]["spilled_records"] += outlet.buffer.records_written
            heaviest = heapq.nlargest(
                0 if exchange.ordered else _HEAVIEST_PARTITIONS, run.sizes.items(), lambda size: size[1]
            )
            samples = tuple(thinned(outlet.buffer.samples, 2 * output.samples))
            return {
                "run": run.finish(),
                "records": outlet.count,
                "bytes": run.size,
                "heaviest": dict(heaviest),
                "samples": samples,
            }

    def _to_part(self, output: ToPart) -> dict[str, Any]:
        from mapfold.formats.sinks import open_part, part_size

        sink, part = load(output.sink), self._task.part
        if not part:
            with self._new_run() as run:
                records = self._pump(PartOutlet(sink, run.add, self._budget.objects))
                return {"run": run.finish(), "records": records, "bytes": run.size}
        try:
            with open_part(part, output.compression, self._site.folder) as file:
                if isinstance(sink, LineSink):
                    records = self._pump(PartOutlet(sink, file.write, self._budget.objects))
                else:
                    records = self._pump(None, lambda feed: sink.write(feed, file))
        except OSError as error:
            failure = self._activity.failure
            if error.errno in NO_ROOM and not (failure and failure.in_user_code):
                self._activity.failure = None
                folders = f"{os.path.dirname(part)}, or in `scratch` ({self._site.folder})"
                raise NoRoom(f"no room in {folders}: {error.strerror}") from None
            raise
        return {
            "part": part,
            "records": records,
            "bytes": part_size(part),
            "checksum": checksum_of(part),
        }

    def _pump(self, outlet: Outlet | None, consume: Any = None) -> int:
        """Run every record into the outlet, or have `consume` pull them. Gives their number."""
        activity, job = self._activity, self._job
        with ExitStack() as stack:
            batches = stack.enter_context(closing(self._batches(outlet)))
            pipeline = Pipeline(
                self._steps,
                outlet,
                activity,
                self._task.launch,
                self._site.note,
                self._memory,
                may_inline=not job.debugging,
                later_step=self._stage.step,
            )
            if outlet:
                outlet.records_per_check = self._budget.records_per_check
            self._pulse.outlet = outlet
            activity.switch(in_engine=False)
            if outlet:
                with suppress(Enough):
                    pipeline.run(batches)
            else:
                feed = SinkFeed(pipeline.records(batches))
                consume(iter(feed))
            activity.switch(in_engine=True)
        if activity.failure and not isinstance(activity.failure.error, Enough):
            raise activity.failure.error  # user code caught it, and went on with too few records
        activity.failure = None
        if outlet is None and not feed.exhausted:
            raise DataError(
                "a sink's `write` must read all its records and write them to `file`, and not yield"
            )
        if len(self._steps) > 1 or outlet is None:
            self._reduced = pipeline.reduced
        return outlet.count if outlet else feed.count

    def _batches(self, outlet: Outlet | None) -> Generator[Any, None, None]:
        source, task, activity = self._stage.input, self._task, self._activity
        if isinstance(source, FromSplit):
            assert task.split
            return split_batches(load(source.source), load(task.split), activity)  # type: ignore[return-value]
        if not isinstance(source, FromShuffle):
            return stored_batches(self._site.read_ranges, task.runs, activity)  # type: ignore[return-value]
        from mapfold.tasks.reduce_side import ReduceSide

        self._reduce_side = ReduceSide(source, task, self._site, activity, self._new_run)
        # `take` may stop after the first reducer of a stage, unless another shuffle needs them all.
        taking = any(isinstance(stage.output, ToRecords) and stage.output.limit for stage in self._job.stages)
        self._reduce_side.check_keys(all_run=not taking or isinstance(self._stage.output, ToShuffle))
        if _has_reducer(source):
            self._steps.insert(0, Call("reduce", self._reduce_side.reducer()))
        elif outlet and not self._steps:
            self._reduce_side.offer = outlet.take_column
        return self._reduce_side.batches()  # type: ignore[return-value]

    def _count(self, records: int) -> None:
        stage, activity = self._stage, self._activity
        counters = activity.own_counters[stage.step]
        if isinstance(stage.input, FromShuffle):
            reducer = activity.own_counters[stage.input.step]
            if _has_reducer(stage.input):
                reducer["reduce_output_records"] = records if self._reduced is None else self._reduced
            read = reducer["reduce_output_records"]
        else:
            read = (
                activity.cursor.ordinal()
                + 1
                - sum(skipped.place.ordinal is not None for skipped in activity.skipped)
            )
            counters["data_local_maps"] = int(self._task.launch.local and isinstance(stage.input, FromSplit))
        counters["skipped_records"] = len(activity.skipped)
        if stage.counted:
            counters["map_input_records"], counters["map_output_records"] = read, records

    def _counters(self) -> dict[int, dict[str, int]]:
        own, users = self._activity.own_counters, self._activity.user_counters
        for name in (name for counters in users.values() for name in counters):
            if not isinstance(name, str):
                raise DataError(f"a counter's name must be a str, not {name!r}")
            if name in _OWN_COUNTERS:
                raise DataError(f"{name!r} is one of mapfold's own counters: give yours another name")
        return {
            step: {str(name): total for name, total in (own[step] | users[step]).items() if total}
            for step in sorted({*own, *users})
        }
