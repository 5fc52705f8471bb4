"""What an attempt needs from the worker that runs it."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from mapfold.protocol import Place, Progressed, RunRef


class Site(Struct, frozen=True):
    node: str
    folder: str  # the job's private scratch folder on this node
    memory: int  # this worker's share of the budget
    # Reads (run, offset, length) ranges, wherever they are. Raises `shuffle.runfile.RunLost`.
    read_ranges: Callable[[Sequence[tuple[RunRef, int, int]]], list[bytes]]
    # Called from a second thread, a few times a second, for as long as the attempt moves.
    report: Callable[[Progressed], None]
    # Leaves word of the current record where it outlives a crash. Called for each block, and
    # for each record in a careful attempt.
    note: Callable[[Place], None]
    # Loads the job's code and calls its `setup`, unless that is done.
    prepare: Callable[[], None] = lambda: None
