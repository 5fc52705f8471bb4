"""Sets up the map side of a shuffle: its buffer, partitioner, combiner and outlet."""

from collections.abc import Callable
from functools import partial
from operator import index
from types import FunctionType
from typing import Any

import numpy as np

from mapfold.errors import DataError
from mapfold.plan import Aggregate, Blocks, JobSpec, Reduce, Sort, ToShuffle
from mapfold.shipping import load
from mapfold.shuffle.budget import Budget
from mapfold.shuffle.columns import Column
from mapfold.shuffle.hashing import hash_partitions
from mapfold.shuffle.heap import MemoryWatch
from mapfold.shuffle.runfile import RunWriter
from mapfold.shuffle.spill import Combine, MapBuffer
from mapfold.shuffle.strings import Ints
from mapfold.tasks.activity import Activity
from mapfold.tasks.blocks import BlockOutlet
from mapfold.tasks.combining import BuiltInFold, Combiner, accumulating
from mapfold.tasks.cursor import Batch
from mapfold.tasks.loops import Call
from mapfold.tasks.pairs_out import ShuffleOutlet, SortOutlet

_KEYS_AT_ONCE = 4096


def shuffle_outlet(
    output: ToShuffle,
    step: int,
    run: RunWriter,
    job: JobSpec,
    activity: Activity,
    budget: Budget,
    memory: MemoryWatch,
    folder: str,
) -> tuple[ShuffleOutlet, list[Call]]:
    """The outlet, and any calls that must come just before it."""
    exchange, action = output.exchange, output.exchange.action
    if isinstance(action, Blocks):
        return BlockOutlet(output, run, budget, activity.attempt.task.index), []
    reducers = exchange.reducers or 1
    partition: Callable[[Column], Ints] | None = None
    if exchange.partitioner:
        partition = _by_user(_with_portable_hash(load(exchange.partitioner)), reducers, activity, step)
    elif reducers > 1 and not exchange.ordered:
        partition = partial(hash_partitions, reducers=reducers)
    combiner = partial(Combiner, activity=activity, step=step, budget=budget, memory=memory, folder=folder)
    buffer = MapBuffer(
        run,
        budget,
        partition=partition,
        checkers=reducers if exchange.partitioner and reducers > 1 else 0,
        combine=None
        if isinstance(action, Sort)
        else _combine(action, job, activity.own_counters[step], combiner),
        grouped=not isinstance(action, Sort),
        reverse=isinstance(action, Sort) and action.reverse,
        samples=output.samples,
        seed=activity.attempt.task.index,
    )
    if not isinstance(action, Sort):
        counts = isinstance(action, Aggregate) and action.fold == "len"
        return ShuffleOutlet(buffer, budget.objects, "1" if counts else None), []
    if action.key is None:
        return SortOutlet(buffer, budget.objects), []
    key = load(action.key)
    return ShuffleOutlet(buffer, budget.objects), [Call("key", key)]


def _combine(
    action: Reduce | Aggregate, job: JobSpec, counters: dict[str, int], combiner: Callable[..., Combiner]
) -> Combine | None:
    if isinstance(action, Reduce):
        if action.combiner is None:
            return None
        return combiner(load(action.combiner), always=job.debugging, may_inline=not job.debugging)
    if isinstance(action.fold, str):
        return BuiltInFold(action.fold, counters, combiner)
    return combiner(accumulating(load(action.fold)), always=True, may_inline=True)


def _portable(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_portable, key))
    return 0 if key is None or key != key else key


def _with_portable_hash(partitioner: Any) -> Any:
    """Python hashes NaN, and before 3.12 None, by address: `hash(key) % n` would differ between workers."""
    if type(partitioner) is not FunctionType or "hash" not in partitioner.__code__.co_names:
        return partitioner
    names = {
        "hash": lambda key: hash(key if type(key) in (str, int) else _portable(key))
    } | partitioner.__globals__
    portable = FunctionType(
        partitioner.__code__, names, None, partitioner.__defaults__, partitioner.__closure__
    )
    portable.__kwdefaults__ = partitioner.__kwdefaults__
    return portable


def _by_user(
    partitioner: Callable[[Any, int], Any], reducers: int, activity: Activity, step: int
) -> Callable[[Column], Ints]:
    def checked(number: Any) -> int:
        if not hasattr(number, "__index__") or not 0 <= index(number) < reducers:
            raise DataError(
                f"the partitioner returned {number!r}, not a whole number from 0 to {reducers - 1}"
            )
        return index(number)

    def partition(keys: Column) -> Ints:
        partitions = np.empty(len(keys), np.int32)
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            batch = keys.slice(start, min(start + _KEYS_AT_ONCE, len(keys))).objects()
            with activity.calling_user(step) as cursor:
                partitions[start : start + len(batch)] = [
                    number
                    if type(number := partitioner(key, reducers)) is int and 0 <= number < reducers
                    else checked(number)
                    for key, _ in cursor.enter(Batch(batch, batch))
                ]
        return partitions

    return partition
