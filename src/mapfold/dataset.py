"""The lazy public API: datasets, their steps, and the calls that run them."""

import weakref
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from inspect import CO_VARARGS, isasyncgenfunction, iscoroutinefunction, isfunction, isgeneratorfunction
from itertools import chain, islice
from typing import IO, Any

from msgspec import Struct, structs

from mapfold import plan
from mapfold.driver.job import Finished, Target, run_job
from mapfold.driver.result import Result, Step
from mapfold.errors import UsageError
from mapfold.formats.base import LineSink, Sink
from mapfold.formats.paths import PathLike
from mapfold.formats.sinks import sink_for
from mapfold.settings import resolve, switch, whole_number
from mapfold.shipping import Shipped, classes_in, ship
from mapfold.shuffle.runfile import read_local, scan
from mapfold.tasks.stored import read_records

MOST_REDUCERS = 100_000
_BUILT_IN_FOLDS: list[Any] = [sum, min, max, len]

Partitioner = Callable[[Any, int], int]


class Fold(Struct, frozen=True):
    """An aggregation that combines by itself.

    `start()`, `add(accumulator, value)` and `merge(accumulator, accumulator)` return the accumulator, and may
    change their first argument. `finish(accumulator)` gives the result. Merging follows input order.
    """

    start: Callable[[], Any]
    add: Callable[[Any, Any], Any]
    merge: Callable[[Any, Any], Any]
    finish: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        _check(self.start, "a Fold's start")
        _check(self.add, "a Fold's add", "accumulator", "value")
        _check(self.merge, "a Fold's merge", "accumulator", "accumulator")
        if self.finish is not None:
            _check(self.finish, "a Fold's finish", "accumulator")


def _check(function: Any, what: str, *parameters: str) -> None:
    """Refuse now what could only fail at the first record."""
    if not callable(function):
        raise UsageError(f"{what} must be a function, not {function!r}")
    if not isfunction(function):
        return
    code = function.__code__
    if iscoroutinefunction(function) or isasyncgenfunction(function):
        raise UsageError(f"{what} must be a plain function, and {function.__name__} is async")
    too_few = len(parameters) < code.co_argcount - len(function.__defaults__ or ())
    if too_few or (len(parameters) > code.co_argcount and not code.co_flags & CO_VARARGS):
        found = ", ".join(code.co_varnames[: code.co_argcount])
        raise UsageError(
            f"{what} is called with ({', '.join(parameters)}), but {function.__name__} takes ({found})"
        )


def _is_fold(function: Any) -> bool:
    return isinstance(function, Fold) or any(function is fold for fold in _BUILT_IN_FOLDS)


class Dataset:
    """Records that have not been computed yet. Each step gives a new dataset; nothing runs until a result is
    asked for.

    A step copies its function, and all that the function refers to, when it is declared.
    """

    __slots__ = ("_classes", "_node")

    def __init__(self, node: plan.Node, classes: Iterable[type] = ()) -> None:
        self._node = node
        self._classes = tuple({id(cls): cls for cls in classes}.values())  # the user's, of its records

    def __iter__(self) -> Iterator[Any]:
        raise UsageError("a Dataset is lazy: loop over its .stream(), or call .collect()")

    def __reduce__(self) -> Any:
        raise TypeError("a Dataset cannot be used inside a job: collect() it first, or join it with mf.union")

    def _ship(self, function: Any, what: str, *parameters: str) -> Shipped:
        _check(function, what, *parameters)
        return ship(function, what, self._classes)

    def _then(self, node: plan.Node, *functions: object) -> "Dataset":
        shipments = (function for function in functions if isinstance(function, Shipped))
        return Dataset(node, self._classes + classes_in(shipments))

    def _apply(self, kind: Any, function: Any, parameter: str = "record") -> "Dataset":
        shipped = self._ship(function, f"the function given to {kind}", parameter)
        return self._then(plan.Apply(self._node, plan.Transform(kind, shipped)), shipped)

    def flat_map(self, fn: Callable[[Any], Any]) -> "Dataset":
        """MapReduce's map: `fn(record)` yields zero or more records."""
        return self._apply("flat_map", fn)

    def map(self, fn: Callable[[Any], Any]) -> "Dataset":
        """`fn(record)` returns exactly one record."""
        if isgeneratorfunction(fn):
            raise UsageError("the function given to `map` yields: use `flat_map`")
        return self._apply("map", fn)

    def filter(self, fn: Callable[[Any], Any]) -> "Dataset":
        """Keep the records for which `fn(record)` is true."""
        if isgeneratorfunction(fn):
            raise UsageError("the function given to `filter` yields: use `flat_map`")
        return self._apply("filter", fn)

    def batch(self, n: int) -> "Dataset":
        """Lists of up to `n` consecutive records of one task."""
        return self._then(
            plan.Apply(self._node, plan.Transform("batch", size=whole_number("batch's n", n, least=1)))
        )

    def map_partitions(self, fn: Callable[[Iterator[Any]], Any]) -> "Dataset":
        """`fn(records)` sees all of one task's records, and yields."""
        return self._apply("map_partitions", fn, "records")

    def reduce(
        self,
        fn: Callable[[Any, Any], Any],
        *,
        combiner: Callable[[Any, Any], Any] | None = None,
        sort_values: Callable[[Any], Any] | bool = False,
        reducers: int | None = None,
        partitioner: Partitioner | None = None,
        ordered: bool = False,
    ) -> "Dataset":
        """Group (key, value) records by key. `fn(key, values)` yields zero or more records."""
        for given in (fn, combiner):
            if _is_fold(given):
                name = getattr(given, "__name__", "fold")
                raise UsageError(
                    f"a reducer or combiner takes (key, values): for {name} of the values, use "
                    f"`aggregate({name})`"
                )
        sort_values = False if sort_values is None else sort_values
        if combiner is not None and sort_values is not False:
            raise UsageError(
                "sort_values excludes a combiner, which would see the values before they are sorted"
            )
        action = plan.Reduce(
            self._ship(fn, "the reducer", "key", "values"),
            None if combiner is None else self._ship(combiner, "the combiner", "key", "values"),
            sort_values if isinstance(sort_values, bool) else self._ship(sort_values, "sort_values", "value"),
        )
        return self._shuffle(action, reducers, partitioner, ordered)

    def aggregate(
        self,
        fold: Fold | Callable[..., Any],
        *,
        reducers: int | None = None,
        partitioner: Partitioner | None = None,
        ordered: bool = False,
    ) -> "Dataset":
        """One (key, result) for each key. `fold` is `sum`, `min`, `max`, `len` or a `Fold`."""
        if not _is_fold(fold):
            raise UsageError(
                f"aggregate takes sum, min, max, len or an mf.Fold, not {fold!r}: for any other "
                "function, use `reduce`"
            )
        name: Any = ship(fold, "the Fold", self._classes) if isinstance(fold, Fold) else fold.__name__
        return self._shuffle(plan.Aggregate(name), reducers, partitioner, ordered)

    def sort(
        self, key: Callable[[Any], Any] | None = None, *, reverse: bool = False, reducers: int | None = None
    ) -> "Dataset":
        """A stable total sort, by the record or by `key(record)`."""
        action = plan.Sort(
            None if key is None else self._ship(key, "the sort key", "record"), switch("reverse", reverse)
        )
        return self._shuffle(action, reducers, None, True)

    def _shuffle(
        self, action: Any, reducers: int | None, partitioner: Partitioner | None, ordered: bool
    ) -> "Dataset":
        if reducers is not None and (reducers := whole_number("reducers", reducers, least=1)) > MOST_REDUCERS:
            raise UsageError(f"reducers can be at most {MOST_REDUCERS:,}, not {reducers:,}")
        if switch("ordered", ordered) and partitioner is not None:
            raise UsageError("ordered=True chooses each key's part itself, so it excludes a partitioner")
        shipped = (
            None if partitioner is None else self._ship(partitioner, "the partitioner", "key", "reducers")
        )
        exchange = plan.Exchange(action, reducers, shipped, ordered)
        return self._then(plan.Shuffle(self._node, exchange), *structs.astuple(action))

    def write(
        self,
        path: PathLike,
        format: str | Sink = "text",
        compression: str | None = None,
        overwrite: bool = False,
        *,
        schema: Any = None,
        **settings: Any,
    ) -> Result:
        """Run the job, and commit its part files to the folder `path`, all at once."""
        checked = resolve(settings)
        if path is None:
            raise UsageError("write needs the path of a folder")
        sink, codec, suffix = sink_for(format, schema, compression)
        target = Target(
            plan.ToPart(ship(sink, "the sink"), codec), path, suffix, switch("overwrite", overwrite)
        )
        finished = run_job(self._node, target, checked)
        finished.folder.remove()
        return finished.result

    def collect(self, **settings: Any) -> list[Any]:
        """Run the job, and give all its records."""
        return list(chain.from_iterable(self._batches(None, settings)))

    def take(self, n: int, **settings: Any) -> list[Any]:
        """The first `n` records. The last step stops once it has them."""
        if not (n := whole_number("take's n", n)):
            resolve(settings)
            return []
        return list(islice(chain.from_iterable(self._batches(n, settings)), n))

    def stream(self, **settings: Any) -> Generator[Any, None, None]:
        """Run the job, and give its records one by one. They wait on disk, not in memory."""
        return (record for batch in self._batches(None, settings) for record in batch)

    def _batches(self, limit: int | None, settings: dict[str, Any]) -> Iterator[list[Any]]:
        return _stored_batches(_Keeper(run_job(self._node, Target(plan.ToRecords(limit)), resolve(settings))))

    def materialize(self, **settings: Any) -> "Materialized":
        """Run the job, and keep its records on disk for as long as a dataset refers to them."""
        return Materialized(
            run_job(self._node, Target(plan.ToRecords(), for_later_jobs=True), resolve(settings))
        )


class _Keeper:
    """A finished job's files are removed when this is dropped, or when the program ends."""

    def __init__(self, finished: Finished) -> None:
        self.runs = tuple(output.run for output in finished.outputs if output.run)
        self._shipments = finished.shipments  # they keep alive the classes and sentinels that records name
        weakref.finalize(self, finished.folder.remove)
        weakref.finalize(self, finished.backend.discard)


class Materialized(Dataset):
    """The records of a finished job, with its `counters` and `steps`."""

    __slots__ = ("counters", "steps")

    def __init__(self, finished: Finished) -> None:
        keeper, records = _Keeper(finished), sum(output.records for output in finished.outputs)
        classes = classes_in(finished.shipments)
        super().__init__(plan.Stored(keeper.runs, records, classes, keeper), classes)
        self.counters: Counter[str] = finished.result.counters
        self.steps: tuple[Step, ...] = finished.result.steps


def _stored_batches(keeper: _Keeper) -> Iterator[list[Any]]:
    for run in keeper.runs:
        for batch, _ in read_records(read_local, run):
            yield batch.items


def write_to_stream(dataset: Dataset, sink: LineSink, stream: IO[bytes], **settings: Any) -> Result:
    """Run the job, and only once it has succeeded write its parts to `stream`, one after another."""
    finished = run_job(dataset._node, Target(plan.ToPart(ship(sink, "the sink"))), resolve(settings))
    keeper = _Keeper(finished)
    for run in keeper.runs:
        stream.writelines(block for block, _ in scan(read_local, run))
    return finished.result


def union(*datasets: Dataset) -> Dataset:
    """The records of all the datasets, in argument order."""
    if not datasets or not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise UsageError(
            "union takes one or more datasets, each as an argument of its own: union(a, b) or union(*many)"
        )
    classes = chain.from_iterable(dataset._classes for dataset in datasets)
    return Dataset(plan.Union(tuple(dataset._node for dataset in datasets)), classes)
