"""A job as plain data: the steps that the user declared, and the stages and tasks that workers run."""

from typing import Any, Literal

from msgspec import Struct

from mapfold.protocol import Launch, RunRef
from mapfold.shipping import Shipped
from mapfold.shipping.shipment import ModuleOutline


class Transform(Struct, frozen=True):
    """A step that needs no shuffle."""

    kind: Literal["flat_map", "map", "filter", "batch", "map_partitions", "blocks", "combine_blocks"]
    function: Shipped | None = None
    size: int = 0  # of a batch


class Reduce(Struct, frozen=True):
    function: Shipped
    combiner: Shipped | None = None
    sort_values: Shipped | bool = False


class Aggregate(Struct, frozen=True):
    fold: Shipped | Literal["sum", "min", "max", "len"]


class Sort(Struct, frozen=True):
    key: Shipped | None = None
    reverse: bool = False


class Blocks(Struct, frozen=True):
    """The records cross as whole columns (see `tasks.blocks`), and the partitioner takes a column of keys."""

    together_until: bytes = b""  # when ordered, keys that agree up to this byte stay in one part


class Exchange(Struct, frozen=True):
    """What a shuffle does with the records that cross it."""

    action: Reduce | Aggregate | Sort | Blocks
    reducers: int | None = None  # the planner fills in the default
    partitioner: Shipped | None = None
    ordered: bool = False


# The graph that datasets build. Nodes compare by identity: one that is used twice is computed once.


class Read(Struct, frozen=True, eq=False):
    source: Any  # a formats.Source


class Stored(Struct, frozen=True, eq=False):
    """The records that an earlier job left in run files."""

    runs: tuple[RunRef, ...]
    records: int
    classes: tuple[type, ...]  # those of the user's that the records may be instances of
    keeper: Any  # the files last as long as this object


class Apply(Struct, frozen=True, eq=False):
    parent: "Node"
    transform: Transform


class Shuffle(Struct, frozen=True, eq=False):
    parent: "Node"
    exchange: Exchange


class Union(Struct, frozen=True, eq=False):
    parents: "tuple[Node, ...]"


Node = Read | Stored | Apply | Shuffle | Union


# What workers get.


class FromSplit(Struct, frozen=True):
    source: Shipped


class FromRecords(Struct, frozen=True):
    """The task reads one run of stored records."""


class FromShuffle(Struct, frozen=True):
    exchange: Exchange
    step: int


class ToShuffle(Struct, frozen=True):
    exchange: Exchange
    samples: int = 0  # how many keys each task samples, for an ordered shuffle


class ToRecords(Struct, frozen=True):
    limit: int | None = None  # stop after this many
    keep_places: bool = False  # later steps can still ask for a record's path and position


class ToPart(Struct, frozen=True):
    sink: Shipped
    compression: str | None = None


class Stage(Struct, frozen=True):
    """One pass over records: an input, the transforms fused to it, and an output."""

    input: FromSplit | FromRecords | FromShuffle
    transforms: tuple[Transform, ...]
    output: ToShuffle | ToRecords | ToPart
    step: int  # the step whose counters the transforms feed
    counted: bool = True  # what enters and leaves the transforms is that step's map input and output


class JobSpec(Struct, frozen=True):
    """Sent to a worker once, before its first task of the job."""

    id: str  # the same when a job is resumed; names the job's scratch folder on each node
    run: str  # new for every run; part of each file's name
    stages: tuple[Stage, ...]
    shipments: tuple[Shipped, ...]  # all that the stages and their stored inputs refer to
    modules: tuple[ModuleOutline, ...]  # the user's, as the driver has them
    library_settings: Shipped
    setup: Shipped | None
    generators: dict[str, bytes]  # the states of `random` and `numpy.random`, if the code names them
    number: int  # among the program's jobs, so that no two draw the same random numbers
    timeout: float | None
    debugging: bool = False  # workers=0: always apply the combiner, and call functions just as written
    compress_runs: bool = False


Bound = tuple[bytes, int, int, int]  # where a part of a total order starts: key form, map task, spill, row


class TaskSpec(Struct, frozen=True):
    launch: Launch
    split: Shipped | None = None  # for FromSplit
    runs: tuple[RunRef, ...] = ()  # for FromRecords and FromShuffle, in input order
    bounds: tuple[Bound | None, Bound | None] = (None, None)  # for an ordered shuffle
    part: str = ""  # for ToPart: the path or URL to write; with none, the bytes go into a run file
