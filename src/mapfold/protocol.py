"""What the scheduler is told (events) and what it asks for (commands).

All of it is plain data that the event log stores as JSON. Times are seconds since the job started,
or ticks in a simulation; the driver stamps an event as it hands it to the scheduler.
"""

from typing import Any, Literal

from msgspec import Struct


class Task(Struct, frozen=True, order=True, array_like=True):
    stage: int
    index: int


class Attempt(Struct, frozen=True, order=True, array_like=True):
    """One try at a task. Numbers start at 0 and are never reused within a run."""

    task: Task
    number: int


class Need(Struct, frozen=True):
    """A stage's dependency: each task reads `all` tasks of `stage`, or the `one` with its own index."""

    stage: int
    reads: Literal["all", "one"]


class StageShape(Struct, frozen=True):
    """What the scheduler and the reports know of a stage. Stages are listed after those they need."""

    name: str  # "map", "reduce", "map 2", ...
    kind: Literal["map", "reduce"]  # a reduce reads a shuffle
    step: int
    tasks: int
    needs: tuple[Need, ...] = ()
    final: bool = False  # its output is (part of) the job's result
    durable: bool = False  # its output outlives the node that made it
    hosts: tuple[tuple[str, ...], ...] = ()  # for each task, the hosts that hold its input
    sizes: tuple[int, ...] = ()  # for each task, its input bytes, where known in advance


class Policy(Struct, frozen=True):
    attempts: int = 4
    timeout: float | None = 600.0
    speculate: bool = False
    skip_bad_records: int = 0


class Place(Struct, frozen=True, omit_defaults=True):
    """The record, or the key, that an attempt was working on."""

    ordinal: int | None = None  # counts the task's input records from 0; None after a reduce
    path: str | None = None
    position: int | None = None
    key: str | None = None
    start: str | None = None  # the first characters of the record
    exact: bool = True  # False: this record or one shortly after it


class Skipped(Struct, frozen=True):
    place: Place
    error: str


class RunRef(Struct, frozen=True):
    """Where a run file is, and enough about it to read any partition without opening the rest."""

    node: str
    path: str
    size: int
    partitions: int
    digest: int  # equal for runs that hold the same bytes


Sample = tuple[bytes, int, int, int]  # key form, spill, row, and how many records it stands for


class HotKey(Struct, frozen=True):
    key: str
    values: int


class Dependency(Struct, frozen=True, array_like=True):
    """Something outside the job that user code read. If it changes, the task's output may too."""

    kind: Literal["file", "folder", "entry", "variable", "global"]  # an entry was tested, and not read
    name: str
    state: str  # a digest of what it was then


class Output(Struct, frozen=True, omit_defaults=True):
    """What a successful attempt made. Its size does not grow with the number of reducers."""

    run: RunRef | None = None  # a run file in a node's scratch folder, or
    part: str | None = None  # a part file in the output's staging area
    records: int = 0
    bytes: int = 0
    checksum: int = 0  # of a part file on a local or mounted disk
    counters: dict[int, dict[str, int]] = {}  # step -> name -> count
    heaviest: dict[int, int] = {}  # partition -> bytes, for the largest few partitions
    hot_keys: tuple[HotKey, ...] = ()  # a reduce task's largest groups
    skipped: tuple[Skipped, ...] = ()
    seconds: float = 0.0
    user_seconds: float = 0.0  # the share spent in the loops that call user code
    samples: tuple[Sample, ...] = ()  # of a map whose shuffle is ordered
    dependencies: tuple[Dependency, ...] = ()


class Message(Struct, frozen=True, tag=True, omit_defaults=True):
    """An event or a command."""


class WorkerJoined(Message, frozen=True):
    """A worker is ready for a task. A replacement joins under a new name."""

    worker: str
    node: str
    hosts: tuple[str, ...] = ()  # the names under which a file system knows this node


class WorkerLost(Message, frozen=True):
    """A worker's process has ended, by itself or after a `Kill`. Files on its node are intact."""

    worker: str
    reason: str  # "was killed by SIGSEGV", "exited with status 0"
    stack: str = ""
    place: Place | None = None
    signal: str = ""  # the name of the one that ended it, such as "SIGKILL"


class NodeLost(Message, frozen=True):
    """A node is gone, with its workers and its run files. If it comes back, it has a new name."""

    node: str
    reason: str = ""


class Progressed(Message, frozen=True):
    """An attempt has read or yielded a record, or counted something, since it last said so."""

    attempt: Attempt
    fraction: float
    records: int = 0


class Printed(Message, frozen=True):
    """A worker wrote to its stdout or stderr. The scheduler ignores it."""

    worker: str
    text: str
    attempt: Attempt | None = None


class Succeeded(Message, frozen=True):
    attempt: Attempt
    output: Output


RaisedCause = Literal["user", "system", "fatal", "internal"]


class Raised(Message, frozen=True):
    """An attempt ended with an exception, and its worker is free again.

    `user`: the user's code raised; it may be a passing fault, and the record may be skipped.
    `system`: I/O failed; another attempt may work. `fatal`: no attempt can work, so the job stops.
    `internal`: mapfold's own code is at fault, and the job stops.
    """

    attempt: Attempt
    cause: RaisedCause
    error: str  # "ValueError: no such thing", or a sentence of mapfold's own
    traceback: str = ""  # the user's frames only, unless the cause is `internal`
    place: Place | None = None
    skipped: int = 0  # how many records the attempt had skipped by then
    evidence: Any = None  # a `tasks.evidence.Evidence`. The driver takes it out before the event is logged


class InputLost(Message, frozen=True):
    """An attempt ended because a run file that it needs is missing or corrupt. Its worker is free again."""

    attempt: Attempt
    run: RunRef
    reason: str


class Restored(Message, frozen=True):
    """An earlier run of the job finished this task, and its output is still there.

    These come first, in stage order. A task is restored only if what it read agrees with the
    restored tasks that it needs. `read` has the digests of inputs that are *not* restored (one reader in
    each stage is enough to give them), so that their readers run again if one is made anew and differs.
    """

    task: Task
    output: Output
    read: tuple[tuple[Task, int], ...] = ()


class Tick(Message, frozen=True):
    """Time has passed. Tasks are handed out on any event; timeouts and backups are decided on this one."""


Event = (
    WorkerJoined
    | WorkerLost
    | NodeLost
    | Progressed
    | Printed
    | Succeeded
    | Raised
    | InputLost
    | Restored
    | Tick
)


class Launch(Message, frozen=True):
    """Start an attempt. It reads the outputs that stand accepted at this moment."""

    attempt: Attempt
    worker: str
    backup: bool = False
    local: bool = False  # the worker's node holds the task's input
    careful: bool = False  # note each record before touching it, so that a crash can be pinned on one
    skip: tuple[Skipped, ...] = ()  # records that earlier attempts died on
    may_skip: int = 0  # how many records the attempt may skip in all, those in `skip` included


class Kill(Message, frozen=True):
    """End a worker's process. The backend answers with `WorkerLost`, and replaces the worker."""

    attempt: Attempt
    worker: str
    reason: Literal["timeout", "rival won", "input changed"]


class Accept(Message, frozen=True):
    """This attempt has won: its output and counters are the task's."""

    attempt: Attempt
    output: Output


class Discard(Message, frozen=True):
    """This attempt finished too late, or on stale input: nothing will read its output."""

    attempt: Attempt
    output: Output


class Reopen(Message, frozen=True):
    """A completed task's output and counters no longer stand."""

    task: Task
    reason: str


class Release(Message, frozen=True):
    """Every task that reads these runs has finished: delete them. The tasks that made them still stand."""

    runs: tuple[RunRef, ...]


class Avoid(Message, frozen=True):
    """No more tasks go to this node, unless the job is left with no other."""

    node: str
    reason: str


class Finish(Message, frozen=True):
    """Every task has an accepted output, and no final task's is known to be lost."""


# `killed` is by SIGKILL, `crashed` any other death of a worker, and `lost` the loss of a node or a run file.
Cause = Literal[RaisedCause, "crashed", "killed", "timeout", "lost", "skips"]


class Abort(Message, frozen=True):
    """The job has failed."""

    task: Task | None
    reason: str  # "failed twice at the same record", "failed 4 times"
    error: str
    traceback: str = ""
    place: Place | None = None
    cause: Cause = "user"


Command = Launch | Kill | Accept | Discard | Reopen | Release | Avoid | Finish | Abort
