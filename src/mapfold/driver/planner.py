"""Cuts a dataset's graph into stages at its shuffles, and its sources into splits."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import Any

from msgspec import Struct, structs

from mapfold.backends import library_settings
from mapfold.errors import MapfoldError, UsageError
from mapfold.formats.base import Source
from mapfold.plan import (
    Apply,
    FromRecords,
    FromShuffle,
    FromSplit,
    JobSpec,
    Node,
    Read,
    Shuffle,
    Stage,
    Stored,
    ToPart,
    ToRecords,
    ToShuffle,
    Transform,
    Union,
)
from mapfold.protocol import Need, RunRef, StageShape
from mapfold.settings import MB, Settings
from mapfold.shipping import Shipped, bundle, classes_in, generators, origins, ship, ship_records
from mapfold.shipping.bundles import Bundle
from mapfold.tasks.inputs import is_users_own

_LARGEST_SPLIT = 128 * MB
_TASKS_PER_SLOT = 2
_UNKNOWN_SIZE = 256 * MB  # stands for a source that cannot say
_RECORD_SIZE = 64  # a stored record counts as this much: its real size may vary with the settings
_MANY_RUNS = 64
_SAMPLES_PER_PART = 64

_job_numbers = count()

Cut = tuple[int | None, int]  # a source's size, and the size of its splits


class Feed(Struct, frozen=True):
    """Where a stage's tasks get their input: splits, stored runs, or the output of earlier stages."""

    input: FromSplit | FromRecords | FromShuffle
    tasks: int
    size: int  # of the job's input that leads here
    source: Source | None = None
    splits: tuple[Shipped, ...] = ()
    runs: tuple[tuple[RunRef, ...], ...] = ()  # for each task
    needs: tuple[Need, ...] = ()
    classes: tuple[Shipped, ...] = ()  # those of the records in `splits` or `runs`
    hosts: tuple[tuple[str, ...], ...] = ()
    sizes: tuple[int, ...] = ()


class _Branch(Struct, frozen=True):
    """A stage that has no output yet."""

    feed: Feed
    transforms: tuple[Transform, ...] = ()


class Plan(Struct):
    stages: list[Stage] = []
    shapes: list[StageShape] = []
    feeds: list[Feed] = []
    steps: int = 0
    shipments: dict[str, Shipped] = {}
    cuts: list[Cut] = []
    setup: Shipped | None = None
    library_settings: dict[str, Any] = {}
    library: Shipped | None = None  # those settings
    bundle: Bundle = Bundle()
    in_process: bool = False

    def mentions(self) -> set[str]:
        return {name for shipped in self.shipments.values() for name in shipped.mentions}

    def job_spec(self, job_id: str, run_id: str, timeout: float | None, settings: Settings) -> JobSpec:
        assert self.library
        shared = generators.shared_generators() if "random" in self.mentions() else {}
        return JobSpec(
            job_id,
            run_id,
            tuple(self.stages),
            self.bundle.shipments,
            origins.copied_modules(),
            self.library,
            self.setup,
            {name: generators.state_of(generator) for name, generator in shared.items()},
            next(_job_numbers),
            timeout,
            debugging=self.in_process,
            compress_runs=settings.compress_runs,
        )


def default_reducers(input_size: int) -> int:
    """Grows as the input's square root, as does a partition: 4 up to 64 MB, 16 for 1 GB, 512 for 1 TB."""
    return 1 if input_size < MB else max(4, 1 << math.ceil(math.log2(math.sqrt(input_size / MB) / 2)))


def default_split_size(source: Source, slots: int) -> int:
    """A whole number of equal tasks for each worker."""
    size = source.size()
    if size is None:
        return _LARGEST_SPLIT // 4
    tasks = slots * max(_TASKS_PER_SLOT, math.ceil(size / slots / _LARGEST_SPLIT))
    return max(math.ceil(size / tasks), source.smallest_split)


def _packed(runs: tuple[RunRef, ...]) -> tuple[tuple[RunRef, ...], ...]:
    """Many small runs share tasks, or a loop that splits and rejoins would double its tasks each round."""
    total = sum(run.size for run in runs)
    per_task = len(runs) // _MANY_RUNS + 1 if total < len(runs) * MB else 1
    return tuple(runs[first : first + per_task] for first in range(0, len(runs), per_task))


def _shipped_classes(classes: tuple[type, ...]) -> tuple[Shipped, ...]:
    return (ship(classes, "a class of the records"),) if classes else ()


def _parents(node: Node) -> tuple[Node, ...]:
    return (
        node.parents
        if isinstance(node, Union)
        else (node.parent,)
        if isinstance(node, Apply | Shuffle)
        else ()
    )


def in_order(last: Node) -> list[Node]:
    """Each node of the graph once, after its parents. A loop may have made it too deep for recursion."""
    ordered: list[Node] = []
    seen: set[int] = set()
    stack = [(last, False)]
    while stack:
        node, ready = stack.pop()
        if ready:
            ordered.append(node)
        elif id(node) not in seen:
            seen.add(id(node))
            stack += [(node, True), *[(parent, False) for parent in reversed(_parents(node))]]
    return ordered


def survey(last: Node) -> dict[int, Source]:
    """The source of each `Read` node, by the node's id, with its files listed as they are now."""
    return {id(node): node.source.survey() for node in in_order(last) if isinstance(node, Read)}


class Planner:
    """`earlier` has the cuts of a run that is being resumed."""

    def __init__(
        self, sources: dict[int, Source], slots: int, settings: Settings, earlier: Sequence[Cut] = ()
    ) -> None:
        self._sources, self._slots, self._split_size = sources, slots, settings.split_size
        self._earlier = iter(earlier)
        self._plan = Plan(in_process=settings.workers == 0)
        if settings.setup:
            self._plan.setup = ship(settings.setup, "the setup function")

    def plan(self, last: Node, output: ToPart | ToRecords, durable: bool) -> Plan:
        nodes = in_order(last)
        uses = Counter(id(parent) for node in nodes for parent in _parents(node))
        branches: dict[int, list[_Branch]] = {}
        for node in nodes:
            made = self._branches(
                node, [branch for parent in _parents(node) for branch in branches[id(parent)]]
            )
            branches[id(node)] = self._stored(made) if uses[id(node)] > 1 else made
        self._end(branches[id(last)], output, final=True, durable=durable)
        self._gather([self._plan.setup, self._plan.stages, [feed.classes for feed in self._plan.feeds]])
        self._plan.library_settings = library_settings.capture(self._plan.mentions())
        self._plan.library = ship(self._plan.library_settings, "the settings of libraries")
        self._plan.bundle = bundle([*self._plan.shipments.values(), self._plan.library])
        return self._plan

    def _gather(self, part: Any) -> None:
        if isinstance(part, Shipped):
            self._plan.shipments[part.id] = part
        elif isinstance(part, Struct | tuple | list):
            for field in structs.astuple(part) if isinstance(part, Struct) else part:
                self._gather(field)

    def _branches(self, node: Node, inputs: list[_Branch]) -> list[_Branch]:
        if isinstance(node, Read):
            return [_Branch(self._split(self._sources[id(node)]))]
        if isinstance(node, Stored):
            packs = _packed(node.runs)
            hosts = tuple((runs[0].node,) for runs in packs)
            sizes = tuple(sum(run.size for run in runs) for runs in packs)
            return [
                _Branch(
                    Feed(
                        FromRecords(),
                        len(packs),
                        node.records * _RECORD_SIZE,
                        runs=packs,
                        classes=_shipped_classes(node.classes),
                        hosts=hosts,
                        sizes=sizes,
                    )
                )
            ]
        if isinstance(node, Apply):
            return [_Branch(branch.feed, (*branch.transforms, node.transform)) for branch in inputs]
        return inputs if isinstance(node, Union) else [self._shuffle(node, inputs)]

    def _cut(self, source: Source) -> int:
        """An earlier run's split size stands, whatever the workers, while the source is about as large."""
        size, (old_size, old_cut) = source.size(), next(self._earlier, (None, 0))
        alike = (old_size or 0) / 2 <= (size or 0) <= (old_size or 0) * 2
        cut = self._split_size or (alike and old_cut) or default_split_size(source, self._slots)
        self._plan.cuts.append((size, cut))
        return cut

    def _split(self, source: Source) -> Feed:
        try:
            splits = list(source.splits(self._cut(source)))
        except MapfoldError:
            raise
        except Exception as error:
            raise UsageError(
                f"{type(source).__name__}.splits failed: {type(error).__name__}: {error}"
            ) from error
        size, hosts = source.size(), tuple(map(source.hosts_of, splits))
        shipped = tuple(ship_records(split, "the input") for split in splits)
        return Feed(
            FromSplit(ship(source.reader(), "the source")),
            len(splits),
            _UNKNOWN_SIZE if size is None else size,
            source,
            shipped,
            classes=_shipped_classes(classes_in(shipped)),
            hosts=hosts if any(hosts) else (),
            sizes=tuple(map(source.size_of, splits)),
        )

    def _shuffle(self, node: Shuffle, inputs: list[_Branch]) -> _Branch:
        size, step = sum(branch.feed.size for branch in inputs), self._new_step()
        reducers = node.exchange.reducers or default_reducers(size)
        exchange = structs.replace(node.exchange, reducers=reducers)
        samples = 0
        if exchange.ordered and reducers > 1:
            maps = max(sum(branch.feed.tasks for branch in inputs), 1)
            samples = min(max(_SAMPLES_PER_PART * reducers // maps, _SAMPLES_PER_PART), 16_384)
        needs = [
            Need(self._add(branch, ToShuffle(exchange, samples), step, counted=True), "all")
            for branch in inputs
        ]
        return _Branch(Feed(FromShuffle(exchange, step), reducers, size, needs=tuple(needs)))

    def _stored(self, branches: list[_Branch]) -> list[_Branch]:
        """Compute these branches once, for several readers. Files and stored runs are simply read again."""

        def as_read(branch: _Branch) -> bool:
            source = branch.feed.source
            users_own = source is not None and is_users_own(source)
            return not (branch.transforms or users_own or isinstance(branch.feed.input, FromShuffle))

        stages = iter(self._end([branch for branch in branches if not as_read(branch)], ToRecords()))
        return [
            branch
            if as_read(branch)
            else _Branch(
                Feed(FromRecords(), branch.feed.tasks, branch.feed.size, needs=(Need(next(stages), "one"),))
            )
            for branch in branches
        ]

    def _end(
        self, branches: list[_Branch], output: ToPart | ToRecords, final: bool = False, durable: bool = False
    ) -> list[int]:
        """Maps after a shuffle belong to its step. Those after none make a step of their own."""
        stages, own_step = [], None
        for branch in branches:
            if isinstance(source := branch.feed.input, FromShuffle):
                stages.append(
                    self._add(branch, output, source.step, counted=False, final=final, durable=durable)
                )
            else:
                own_step = self._new_step() if own_step is None else own_step
                placed = output if final else ToRecords(keep_places=True)
                stages.append(self._add(branch, placed, own_step, counted=True, final=final, durable=durable))
        return stages

    def _new_step(self) -> int:
        self._plan.steps += 1
        return self._plan.steps - 1

    def _add(
        self,
        branch: _Branch,
        output: ToShuffle | ToRecords | ToPart,
        step: int,
        counted: bool,
        final: bool = False,
        durable: bool = False,
    ) -> int:
        plan, feed = self._plan, branch.feed
        kind: Any = "reduce" if isinstance(feed.input, FromShuffle) else "map"
        earlier = sum(shape.kind == kind for shape in plan.shapes)
        name = f"{kind} {earlier + 1}" if earlier else kind
        own_step = feed.input.step if isinstance(feed.input, FromShuffle) else step
        plan.shapes.append(
            StageShape(name, kind, own_step, feed.tasks, feed.needs, final, durable, feed.hosts, feed.sizes)
        )
        plan.stages.append(Stage(feed.input, branch.transforms, output, step, counted))
        plan.feeds.append(feed)
        return len(plan.stages) - 1
