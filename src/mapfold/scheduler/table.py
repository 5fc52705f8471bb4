"""The task table: each task is idle, in progress on some workers, or completed.

Dependencies are counted by stage, never by pair of tasks. In place of what each reader saw, a task keeps
the one digest that all its readers saw; when a re-run differs from it, they all start again.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from mapfold.protocol import Output, RunRef, StageShape, Task
from mapfold.scheduler.failures import History
from mapfold.scheduler.waiting import Waiting, partition_order, partition_sizes, split_order
from mapfold.scheduler.workers import Running


class Row(Struct, eq=False):
    task: Task
    output: Output | None = None  # completed
    running: tuple[Running, ...] = ()  # in progress
    runs: tuple[RunRef, ...] = ()  # accepted and not yet released, those of outdated attempts too
    launched: int = 0
    reported: int = 0  # a bit for each attempt whose output was accepted or discarded
    digests_read: tuple[int | None, ...] = ()  # more than one only if restored readers disagree
    history: History | None = None

    def troubles(self) -> History:
        self.history = self.history or History()
        return self.history


class Stage:
    def __init__(self, number: int, shape: StageShape) -> None:
        self.shape = shape
        self.rows = [Row(Task(number, index)) for index in range(shape.tasks)]
        self.incomplete = shape.tasks
        self.reads_all: list[Stage] = []
        self.reads_one: list[Stage] = []
        self.read_whole_by: list[Stage] = []
        self.read_singly_by: list[Stage] = []
        self.gone: set[int] = set()  # completed, and released since nothing needs their output
        self.touched: set[int] = set()  # started since their input last changed
        self.sizes: Sequence[int] = shape.sizes
        self.waiting: Waiting | None = None  # made when the stage first opens, and sizes are known
        self.retries: dict[int, Row] = {}  # waiting too, but particular about their node

    def is_open(self) -> bool:
        return not any(needed.incomplete for needed in self.reads_all)

    def has_own_inputs(self, index: int) -> bool:
        return all(needed.rows[index].output is not None for needed in self.reads_one)

    def holders(self, index: int) -> tuple[str, ...]:
        """The hosts and nodes that hold a task's input."""
        hosts = self.shape.hosts[index] if self.shape.hosts else ()
        for needed in self.reads_one:
            if (output := needed.rows[index].output) and output.run:
                hosts += (output.run.node,)
        return hosts

    def offer(self, row: Row) -> None:
        """Let a task wait for a worker, if it is idle and could start."""
        index = row.task.index
        if self.waiting is None or row.output is not None or row.running or not self.has_own_inputs(index):
            return
        if row.history and row.history.shunned:
            self.retries[index] = row
        else:
            self.waiting.add(index, self.holders(index))

    def withdraw(self, index: int) -> None:
        self.retries.pop(index, None)
        if self.waiting is not None:
            self.waiting.discard(index)

    def open(self) -> Waiting:
        if self.waiting is None:
            if self.sizes:
                order = split_order(self.sizes)
            else:
                inputs = (row.output for needed in self.reads_all for row in needed.rows if row.output)
                self.sizes = partition_sizes(inputs, len(self.rows))
                order = partition_order(self.sizes)
            self.waiting = Waiting(order)
            for row in self.rows:
                self.offer(row)
        return self.waiting


class Table:
    def __init__(self, shapes: Sequence[StageShape]) -> None:
        self.stages = [Stage(number, shape) for number, shape in enumerate(shapes)]
        for stage in self.stages:
            for need in stage.shape.needs:
                needed = self.stages[need.stage]
                (stage.reads_all if need.reads == "all" else stage.reads_one).append(needed)
                (needed.read_whole_by if need.reads == "all" else needed.read_singly_by).append(stage)
        self.incomplete = sum(shape.tasks for shape in shapes)
        self.skipped = 0  # records, by the attempts that stand accepted
        self._makers: dict[str, dict[str, Row]] = {}  # node -> path -> task, for every run ever accepted
        self._released: list[RunRef] = []

    def __getitem__(self, task: Task) -> Row:
        return self.stages[task.stage].rows[task.index]

    def is_ready(self, task: Task) -> bool:
        stage = self.stages[task.stage]
        return stage.is_open() and stage.has_own_inputs(task.index)

    def maker_of(self, run: RunRef) -> Row | None:
        return self._makers.get(run.node, {}).get(run.path)

    def kept_on(self, node: str) -> list[Row]:
        """The completed tasks whose output would not outlive this node."""
        return [
            row
            for path, row in self._makers.get(node, {}).items()
            if (run := row.output and row.output.run)
            and (run.node, run.path) == (node, path)
            and not self.stages[row.task.stage].shape.durable
        ]

    def complete(self, row: Row, output: Output) -> None:
        stage, index = self.stages[row.task.stage], row.task.index
        row.output = output
        row.digests_read = (output.run.digest if output.run else None,)
        stage.withdraw(index)
        stage.touched.add(index)
        stage.incomplete -= 1
        self.incomplete -= 1
        self.skipped += len(output.skipped)
        if output.run:
            row.runs += (output.run,)
            self._makers.setdefault(output.run.node, {})[output.run.path] = row
        for reader in stage.read_singly_by:
            reader.offer(reader.rows[index])
        self._release_unneeded([row, *(needed.rows[index] for needed in stage.reads_one)])
        if not stage.incomplete:
            self._release_unneeded(row for needed in stage.reads_all for row in needed.rows)

    def is_needed(self, row: Row) -> bool:
        """Whether its output is part of the result, or a task that reads it has yet to finish."""
        stage, index = self.stages[row.task.stage], row.task.index
        return (
            stage.shape.final
            or any(reader.incomplete for reader in stage.read_whole_by)
            or any(reader.rows[index].output is None for reader in stage.read_singly_by)
        )

    def _release_unneeded(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if row.output is not None and not self.is_needed(row):
                self.stages[row.task.stage].gone.add(row.task.index)
                self._released += row.runs
                row.runs = ()

    def take_released(self) -> tuple[RunRef, ...]:
        """The runs that have ceased to be needed since this was last asked."""
        released, self._released = tuple(self._released), []
        return released

    def reopen(self, first: Row) -> list[Row]:
        """Make a completed task idle, and each released input that it needs, through earlier stages."""
        reopened = []
        pending = [first]
        while pending:
            row = pending.pop()
            if row.output is None:
                continue
            stage, index = self.stages[row.task.stage], row.task.index
            self.skipped -= len(row.output.skipped)
            row.output = None
            stage.gone.discard(index)
            stage.incomplete += 1
            self.incomplete += 1
            stage.offer(row)
            reopened.append(row)
            for reader in stage.read_singly_by:
                reader.withdraw(index)
            for needed in stage.reads_all:
                pending += [needed.rows[gone] for gone in sorted(needed.gone)]
                needed.gone.clear()
            pending += [needed.rows[index] for needed in stage.reads_one if index in needed.gone]
        return reopened

    def outdated_by(self, row: Row, output: Output) -> Iterator[Row]:
        """The tasks that have read, at any remove, something other than this new output of the task."""
        pending = [] if row.digests_read == (output.run.digest if output.run else None,) else [row]
        while pending:
            task = pending.pop().task
            stage = self.stages[task.stage]
            readers = [(reader, sorted(reader.touched)) for reader in stage.read_whole_by]
            readers += [(reader, [task.index]) for reader in stage.read_singly_by]
            for reader, indexes in readers:
                for index in indexes:
                    if index in reader.touched:
                        reader.touched.remove(index)
                        pending.append(reader.rows[index])
                        yield reader.rows[index]
                if not reader.touched:
                    reader.touched.clear()  # an emptied set keeps its table, and is as slow to walk
