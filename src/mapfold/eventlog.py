"""The job's log: one JSON object a line. It is the journal for `resume` and the source of every report."""

import json
from collections.abc import Iterable, Iterator
from typing import Literal, TextIO

import msgspec

from mapfold.errors import MapfoldError
from mapfold.protocol import Command, Event, Message, Policy, StageShape

FORMAT = 2  # format 1 is the same, less some entries and some fields that have defaults
LOG_FILE = "events.jsonl"  # the journal, in a job's scratch folder


class JobStarted(Message, frozen=True):
    """The first entry."""

    format: int
    version: str
    name: str
    started: float  # seconds since the epoch
    output: str | None
    stages: tuple[StageShape, ...]
    policy: Policy
    workers: int
    memory: int


class Recipe(msgspec.Struct, frozen=True):
    """All that shapes a stage's output, apart from the output of earlier stages."""

    parts: tuple[tuple[str, str], ...]  # (what the user calls it, its value or fingerprint)
    inputs: tuple[str, ...]  # for each task, the fingerprint of its split or stored run


class Planned(Message, frozen=True):
    """What `resume` compares with the job as it is then."""

    recipes: tuple[Recipe, ...]
    cuts: tuple[tuple[int | None, int], ...]  # for each source, its size and its split size


class Bounded(Message, frozen=True):
    """Where the parts of an ordered stage start. A resumed run keeps them, so that its parts fit the old."""

    stage: int
    edges: tuple[tuple[bytes, int, int, int] | None, ...]


class Noted(Message, frozen=True):
    """Something that the user should be told, such as why `resume` recomputes a stage."""

    text: str


class Truncated(Message, frozen=True):
    """The log has reached its largest size. Only `JobEnded` follows."""


class JobEnded(Message, frozen=True):
    """The last entry, unless the driver was killed."""

    outcome: Literal["succeeded", "failed", "interrupted"]
    report: str = ""  # the failure as the user saw it


Entry = JobStarted | Planned | Bounded | Noted | Truncated | JobEnded | Event | Command


class _Line(msgspec.Struct):
    at: float
    entry: Entry


def line_of(at: float, entry: Entry) -> str:
    # msgspec's own JSON refuses the lone surrogates that stand for undecodable file names.
    return json.dumps(msgspec.to_builtins(_Line(round(at, 4), entry))) + "\n"


def write_entry(log: TextIO, at: float, entry: Entry) -> None:
    log.write(line_of(at, entry))


def read_entries(lines: Iterable[str], name: str) -> Iterator[tuple[float, Entry]]:
    """Yield (time, entry). A last line with no ending is one that a killed driver did not finish."""
    for number, text in enumerate(lines, 1):
        if not text.endswith("\n"):
            return
        try:
            fields = json.loads(text)
            if number == 1 and (found := fields["entry"]["format"]) not in range(1, FORMAT + 1):
                raise MapfoldError(
                    f"{name} has log format {found!r}, and this mapfold reads up to {FORMAT}: upgrade it"
                )
            line = msgspec.convert(fields, _Line, str_keys=True)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise MapfoldError(f"{name}, line {number}, is not part of a mapfold log: {error}") from None
        yield line.at, line.entry


class Log(msgspec.Struct):
    name: str
    job: JobStarted
    entries: Iterator[tuple[float, Entry]]  # those after `job`, read on demand


def open_log(lines: Iterable[str], name: str) -> Log:
    entries = read_entries(lines, name)
    _, job = next(entries, (0.0, None))
    if not isinstance(job, JobStarted):
        raise MapfoldError(f"{name} does not start as a mapfold log does")
    return Log(name, job, entries)
