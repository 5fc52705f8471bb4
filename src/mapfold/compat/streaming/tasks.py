"""What a worker does for a Streaming mapper, combiner or reducer."""

import os
from collections.abc import Iterator
from itertools import chain
from typing import Any

from mapfold.compat.child import Program, piped
from mapfold.compat.fields import Split, lines_of, rows_of
from mapfold.compat.lines import HadoopLines
from mapfold.compat.streaming import aggregate
from mapfold.compat.streaming.keyfields import field_partitions, hash_partitions, keys_in, sort_forms
from mapfold.compat.streaming.spec import Cut, Keys, Step
from mapfold.compat.workplace import Reporter, environment, task_variables, working_folder
from mapfold.shuffle.columns import Column
from mapfold.shuffle.groups import Groups
from mapfold.shuffle.strings import Ints, Strings
from mapfold.tasks.blocks import Block, BlockTask, raw, strings_of


def partitions(keys: Keys, column: Column, reducers: int) -> Ints:
    strings = keys_in(strings_of(column)) if keys.compared_by else strings_of(column)
    if keys.partitioned_by is None:
        return hash_partitions(strings, reducers)
    return field_partitions(strings, keys.partitioned_by, keys.separator, reducers)


def run_step(step: Step, blocks: Iterator[Any], task: BlockTask) -> Iterator[Block]:
    if step.role == "mapper":
        return _map(step, blocks, task)
    if step.keys.compared_by:
        blocks = (Groups(raw(keys_in(strings_of(each.keys))), each.values, each.starts) for each in blocks)
    if step.command == "aggregate":
        if step.written_with is not None:
            return aggregate.reports(blocks, step.written_with)
        rows = chain.from_iterable(map(aggregate.combined, blocks))
        return (_for_shuffle(step.keys, Strings.of(keys), Strings.of(values)) for keys, values in rows)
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


def _reduce(step: Step, chunks: Iterator[Groups], task: BlockTask) -> Iterator[Block]:
    separator = (step.written_with if step.command == "identity" else step.joined_by) or b""
    lines = (
        lines_of([keys, separator, values], len(keys)) for chunk in chunks for keys, values in rows_of(chunk)
    )
    if step.command == "identity":
        yield from lines
    elif first := next(lines, None):
        yield from _handed_on(step, _run_program(step, chain([first], lines), task), step.printed)
    else:  # Hadoop runs a reducer that has no input, and drops what it prints and counts
        for _ in _run_program(step, lines, task, counts=False):
            pass


def _handed_on(step: Step, blocks: Iterator[bytes], cut: Cut | None) -> Iterator[Block]:
    for block in blocks:
        if cut is None:
            yield block
            continue
        split = Split(block, cut.separator, cut.n)
        if step.written_with is None:
            yield _for_shuffle(step.keys, split.keys(), split.values())
        else:
            yield split.rejoined(step.written_with)


def _for_shuffle(order: Keys, keys: Strings, values: Strings) -> Groups:
    forms = sort_forms(keys, order.compared_by, order.separator) if order.compared_by else keys
    return Groups(raw(forms), raw(values))


def _run_program(
    step: Step, blocks: Iterator[bytes], task: BlockTask, counts: bool = True
) -> Iterator[bytes]:
    around = step.surroundings
    with working_folder(task, around.luggage) as folder:
        own = task_variables(task, step.role != "reducer", local_scheme="file:")
        program = Program(
            step.role,
            step.command,
            around.folder if around.folder and os.path.isdir(around.folder) else folder,
            environment(around.variables, own, {"TMPDIR": folder}, around.cmdenv),
            Reporter(task, around.reporter_prefix, counts),
            range(1) if around.must_succeed else range(-255, 256),
        )
        yield from piped(program, blocks, task, HadoopLines)
