"""One mapper, combiner or reducer of an mrjob job, as plain data for a worker."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from mapfold.compat.luggage import Item
from mapfold.compat.mrjob.script import Script

if TYPE_CHECKING:
    from mapfold.compat.mrjob.on_hadoop import Sorting


class Variable(Struct, frozen=True):
    """One of a module's or a class's, as the driver had it."""

    module: str
    owner: str  # the class's qualified name, or "" for the module itself
    name: str
    pickled: bytes  # empty with an obstacle
    digest: bytes
    obstacle: str  # why it cannot be copied, if so
    identity: int  # its place among the variables, or that of another which holds the same object


class Launch(Struct, frozen=True):
    """All that it takes to make the job again in a task."""

    script: Script
    argv: list[str]
    arguments: tuple[str, ...]  # less the inputs, of which there may be thousands
    spellings: dict[str, str]  # how the user wrote each input, or the folder that its pattern starts in
    file_options: dict[str, Any]  # the names that shipped file arguments have in the task's folder
    luggage: tuple[Item, ...]
    py_files: tuple[str, ...]
    cmdenv: dict[str, str]
    sort_values: bool
    home: str  # the folder that the job started in
    modules: tuple[str, ...]  # the user's own that the script imports
    fingerprint: str  # of their files, and the shipped ones
    state: tuple[Variable, ...]  # what tasks take from the driver, after they have run the script


class Station(Struct, frozen=True):
    launch: Launch
    step: int
    role: str
    counter_prefix: str
    variables: dict[str, str]
    command: tuple[str, ...]
    pre_filter: str | None
    # Where JSON is both written and read by Python, "pairs" cross with only their keys encoded.
    takes: Literal["lines", "keyed lines", "pairs"]
    gives: Literal["lines", "keyed lines", "pairs"]
    # Where Hadoop's properties order the keyed lines.
    takes_by: "Sorting | None" = None
    gives_by: "Sorting | None" = None
    fingerprint: str = ""  # of what the command and the pre-filter may read

    @property
    def __name__(self) -> str:
        """What `resume` calls it, when it has changed."""
        return self.role

    def __call__(self, blocks: Iterator[Any], task: Any) -> Iterator[Any]:
        from mapfold.compat.mrjob.tasks import run_station

        return run_station(self, blocks, task)
