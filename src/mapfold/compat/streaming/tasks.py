"""What a worker does for a Streaming mapper, combiner or reducer."""

import os
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

import numpy as np

from mapfold.compat.child import Program, piped
from mapfold.compat.fields import Split, lines_of, ranges, rows_of
from mapfold.compat.lines import HadoopLines
from mapfold.compat.streaming import aggregate
from mapfold.compat.streaming.keyfields import field_partitions, hash_partitions, keys_in, sort_forms
from mapfold.compat.streaming.spec import Cut, Keys, Step
from mapfold.compat.workplace import (
    Reporter,
    environment,
    refusing_side_files,
    task_variables,
    working_folder,
)
from mapfold.shuffle.budget import Budget
from mapfold.shuffle.columns import Column
from mapfold.shuffle.groups import Groups
from mapfold.shuffle.strings import Ints, Strings
from mapfold.tasks.blocks import Block, BlockTask, raw, strings_of

_PIN = np.dtype(">u4")


def partitions(keys: Keys, column: Column, reducers: int) -> Ints:
    forms = strings_of(column)
    if keys.pinned_among:
        pins = forms.data.take(forms.offsets[:-1, None] + np.arange(_PIN.itemsize))
        return pins.view(_PIN).ravel().astype(np.int32)
    return _hashed(keys, keys_in(forms) if keys.compared_by else forms, reducers)


def _hashed(order: Keys, keys: Strings, reducers: int) -> Ints:
    if order.partitioned_by is None:
        return hash_partitions(keys, reducers)
    return field_partitions(keys, order.partitioned_by, order.separator, reducers)


def _with_keys(groups: Groups, keys: Strings) -> Groups:
    return Groups(raw(keys), groups.values, groups.starts)


def _pinned(groups: Groups, parts: Ints) -> Groups:
    pieces = [Strings.of_rows(parts.astype(_PIN)), strings_of(groups.keys)]
    return _with_keys(groups, Strings.join(pieces, len(groups)))


def _unpinned(groups: Groups) -> Groups:
    forms = strings_of(groups.keys)
    return _with_keys(groups, ranges(forms.data, forms.offsets[:-1] + _PIN.itemsize, forms.offsets[1:]))


def as_printed(order: Keys, groups: Groups) -> Groups:
    return _with_keys(groups, keys_in(strings_of(groups.keys))) if order.compared_by else groups


def run_step(step: Step, blocks: Iterator[Any], task: BlockTask) -> Iterator[Block]:
    if step.role == "mapper":
        return _map(step, blocks, task)
    if step.keys.pinned_among:
        if step.role == "combiner":
            return (block for share in blocks for block in _combine_within_parts(step, share, task))
        blocks = map(_unpinned, blocks)
    blocks = (as_printed(step.keys, each) for each in blocks)
    if step.command == "aggregate":
        if step.written_with is not None:
            return aggregate.reports(blocks, step.written_with)
        rows = chain.from_iterable(map(aggregate.combined, blocks))
        return (for_shuffle(step.keys, Strings.of(keys), Strings.of(values)) for keys, values in rows)
    return _reduce(step, blocks, task)


def _map(step: Step, blocks: Iterator[bytes], task: BlockTask) -> Iterator[Block]:
    if step.command == "identity":
        return _handed_on(step, blocks, step.read)
    if step.read:
        splits = (Split(block, step.read.separator) for block in blocks)
        if (separator := step.joined_by) is None:
            blocks = (lines_of([values], len(values)) for values in map(Split.values, splits))
        else:
            blocks = (split.rejoined(separator) for split in splits)
    return _handed_on(step, _run_program(step, blocks, task), step.printed)


def as_lines(chunks: Iterator[Groups], separator: bytes) -> Iterator[bytes]:
    rows = (row for chunk in chunks for row in rows_of(chunk))
    return (lines_of([keys, separator, values], len(keys)) for keys, values in rows)


def _reduce(step: Step, chunks: Iterator[Groups], task: BlockTask) -> Generator[Block]:
    separator = (step.written_with if step.command == "identity" else step.joined_by) or b""
    lines = as_lines(chunks, separator)
    if step.command == "identity":
        yield from lines
    elif first := next(lines, None):
        yield from _handed_on(step, _run_program(step, chain([first], lines), task), step.printed)
    else:  # Hadoop runs a reducer that has no input, and drops what it prints and counts
        for _ in _run_program(step, lines, task, counts=False):
            pass


def _combine_within_parts(step: Step, share: Groups, task: BlockTask) -> Iterator[Groups]:
    """Hadoop runs a combiner for each part. One run will do for them all, if it prints no new key."""

    def parts_of(groups: Groups) -> Ints:
        return _hashed(step.keys, strings_of(as_printed(step.keys, groups).keys), step.keys.pinned_among)

    def combined(groups: Groups) -> Generator[Any]:
        return _reduce(step, iter([as_printed(step.keys, groups)]), task)

    counters = task.activity.user_counters[task.step]
    before, room = counters.copy(), Budget(task.site.memory).spill
    held: list[Groups] = []
    with closing(combined(share)) as blocks:
        for block in blocks:
            held.append(block)
            if (room := room - block.weight()) < 0:
                break
    if room >= 0 and _has_every_key(share, held):
        yield from (_pinned(block, parts_of(block)) for block in held)
        return
    held.clear()
    counters.clear()
    counters.update(before)
    parts = parts_of(share)
    for part in np.flatnonzero(np.bincount(parts)):
        for block in combined(share.take(np.flatnonzero(parts == part))):
            yield _pinned(block, np.full(len(block), part))


def _has_every_key(share: Groups, blocks: list[Groups]) -> bool:
    keys = Strings.concat([strings_of(each.keys) for each in (share, *blocks)])
    return len(keys.distinct()[0]) == len(share)


def _handed_on(step: Step, blocks: Iterator[bytes], cut: Cut | None) -> Iterator[Block]:
    for block in blocks:
        if cut is None:
            yield block
            continue
        split = Split(block, cut.separator, cut.n)
        if step.written_with is None:
            yield for_shuffle(step.keys, split.keys(), split.values())
        else:
            yield split.rejoined(step.written_with)


def for_shuffle(order: Keys, keys: Strings, values: Strings) -> Groups:
    forms = sort_forms(keys, order.compared_by, order.separator) if order.compared_by else keys
    return Groups(raw(forms), raw(values))


def _run_program(
    step: Step, blocks: Iterator[bytes], task: BlockTask, counts: bool = True
) -> Iterator[bytes]:
    around = step.surroundings
    with working_folder(task, around.luggage) as folder, refusing_side_files(task) as side_files:
        own = task_variables(task, step.role != "reducer", local_scheme="file:")
        program = Program(
            step.role,
            step.command,
            around.folder if around.folder and os.path.isdir(around.folder) else folder,
            environment(around.variables, own, side_files, {"TMPDIR": folder}, around.cmdenv),
            Reporter(task, around.reporter_prefix, counts),
            range(1) if around.must_succeed else range(-255, 256),
        )
        yield from piped(program, blocks, task, HadoopLines)
