"""Reads a demo's log back as one frame a tick: what happened in words, and what there is to draw."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mapfold import protocol as p
from mapfold.driver.demo import MAP, REDUCE, Performance, Record, add_up, machine_of, size_of
from mapfold.eventlog import Entry, JobEnded
from mapfold.report.wording import count, visible

Tone = Literal["", "accent", "good", "warn", "bad"]


class Line(Struct):
    text: str
    tone: Tone = ""


class Signal(Struct):
    """A message between the master and a worker."""

    worker: str
    kind: Literal["task", "done", "failed", "kill", "ping", "silence"]
    task: str = ""


class Effort(Struct):
    """An attempt, as it really stands: the master may know less."""

    task: p.Task
    worker: str
    backup: bool
    sources: dict[int, str]  # for a reducer: map -> the worker that has its output
    state: Literal["running", "won", "lost"] = "running"
    fraction: float = 0.0
    records: int = 0  # read so far
    fetched: int | None = None  # the tick at which a reducer had its input

    def __str__(self) -> str:
        return f"{name_of(self.task)} on {self.worker}"


class Counts(Struct):
    """As with a real job's counters, each task counts once, however often it ran."""

    map_records: int
    transfers: int
    shuffle_records: int
    shuffle_bytes: int
    output_records: int


class Frame(Struct):
    """The state at the end of a tick."""

    tick: int
    story: list[Line]
    signals: list[Signal]
    efforts: list[Effort]  # those in progress, and the winners that stand
    crashed: list[str]
    noticed: list[str]
    parts: list[list[Record]]  # what each reducer has written so far
    counts: Counts


def name_of(task: p.Task) -> str:
    return f"{'MR'[task.stage]}{task.index}"


def listed(names: Iterable[str]) -> str:
    *rest, last = names
    return f"{', '.join(rest)} and {last}" if rest else last


def setting(performance: Performance) -> str:
    scenario = performance.scenario
    facts = [
        f"{count(len(scenario.splits), 'map')} and {count(scenario.reducers, 'reducer')} count words"
        + (", with a combiner." if scenario.combiner else "."),
        f"A word goes to reducer (sum of its letter codes) mod {scenario.reducers}.",
        *(
            f"{worker} takes {factor} times as long."
            for worker, factor in scenario.slowness.items()
            if factor > 1
        ),
        *(f"{worker} will crash at t={tick}." for worker, tick in scenario.crashes.items()),
    ]
    return " ".join(facts if scenario.speculate else [*facts, "Backup tasks are off."])


def frames_of(performance: Performance) -> list[Frame]:
    by_tick = defaultdict(list)
    for time, entry in performance.log:
        by_tick[int(time)].append(entry)
    narrator = _Narrator(performance)
    return [narrator.frame(tick, by_tick[tick]) for tick in range(max(by_tick) + 1)]


def _finished_groups(records: Sequence[Record], read: int) -> list[Record]:
    unread = {word for word, _ in records[read:]}
    return [total for total in add_up(records[:read]) if total[0] not in unread]


class _Narrator:
    def __init__(self, performance: Performance) -> None:
        self._performance = performance
        self._scenario = performance.scenario
        self._efforts: dict[p.Attempt, Effort] = {}
        self._noticed: list[str] = []
        self._tick = 0
        self._story: list[Line] = []
        self._signals: list[Signal] = []
        self._mapping: list[str] = []

    def frame(self, tick: int, entries: Sequence[Entry]) -> Frame:
        self._tick, self._story, self._signals, self._mapping = tick, [], [], []
        crashed = [worker for worker, when in self._scenario.crashes.items() if when <= tick]
        for worker in crashed:
            if self._scenario.crashes[worker] == tick:
                self._say(f"{worker} crashes, and its disk with it. The master does not know yet.", "bad")
        for entry in entries:
            self._read(entry)
        if not self._story:
            self._say("The tasks in progress have nothing to report.")
        for worker in self._scenario.workers:
            if worker not in self._noticed:
                self._signals.append(Signal(worker, "silence" if worker in crashed else "ping"))
        efforts = [replace(effort) for effort in self._efforts.values() if effort.state != "lost"]
        parts = [self._written_by(reducer) for reducer in range(self._scenario.reducers)]
        counts = self._counts(sum(map(len, parts)))
        return Frame(tick, self._story, self._signals, efforts, crashed, list(self._noticed), parts, counts)

    def _read(self, entry: Entry) -> None:
        match entry:
            case p.Launch():
                self._launched(entry)
            case p.Progressed():
                self._progressed(self._efforts[entry.attempt], entry.fraction, entry.records)
            case p.Succeeded() if self._efforts[entry.attempt].state == "running":
                self._succeeded(self._efforts[entry.attempt], entry.output)
            case p.Accept():
                self._efforts[entry.attempt].state = "won"
            case p.Kill():
                effort = self._end(entry.attempt, "kill")
                self._say(
                    f"The master kills the other attempt at {name_of(effort.task)}, on {effort.worker}.",
                    "warn",
                )
            case p.InputLost():
                self._say(
                    f"{self._end(entry.attempt, 'failed')} cannot fetch from {entry.run.node}, and gives up.",
                    "bad",
                )
            case p.Raised():
                self._say(f"{self._end(entry.attempt, 'failed')} cannot read its input.", "bad")
            case p.Tick() if self._mapping:
                self._say(f"{listed(self._mapping)}.")
            case p.NodeLost():
                self._node_lost(entry.node)
            case p.Reopen():
                for effort in self._in_state("won"):
                    if effort.task == entry.task:
                        effort.state = "lost"
                        self._say(
                            f"The output of {effort} is gone, and a reducer may need it: it must run again.",
                            "warn",
                        )
            case JobEnded(outcome="succeeded"):
                self._say("Every task is completed. The part files are committed, all at once.", "good")
            case JobEnded():
                self._say(f"The job fails: {entry.report}. Nothing is committed.", "bad")

    def _launched(self, launch: p.Launch) -> None:
        task, worker = launch.attempt.task, machine_of(launch.worker)
        name = name_of(task)
        maps = (effort for effort in self._in_state("won") if effort.task.stage == MAP)
        sources = {effort.task.index: effort.worker for effort in maps} if task.stage == REDUCE else {}
        self._efforts[launch.attempt] = Effort(task, worker, launch.backup, sources)
        self._signals.append(Signal(worker, "task", name))
        if task.stage == REDUCE:
            how = f"fetches from {listed(sorted(set(sources.values())))}"
        else:
            how = f"{'holds a replica of' if launch.local else 'has to fetch'} split {task.index}"
        if launch.backup:
            self._say(
                f"{name} lags and no task is waiting, so a backup goes to {worker}, which {how}.", "warn"
            )
        else:
            gives = f"starts {name} again on" if launch.attempt.number else f"gives {name} to"
            self._say(f"The master {gives} {worker}, which {how}.", "accent")

    def _progressed(self, effort: Effort, fraction: float, read: int) -> None:
        if effort.state != "running":
            return
        before, effort.fraction, effort.records = effort.records, fraction, read
        if effort.task.stage == MAP:
            if fraction < 1:
                self._mapping.append(f"{effort} is at {fraction:.0%}")
            return
        records = self._performance.reduce_inputs[effort.task.index]
        if effort.fetched is None:
            effort.fetched = self._tick
            self._say(
                f"{effort} has fetched and sorted {count(len(records), 'record')} ({size_of(records)} bytes)."
            )
        if read > before:
            word, number = records[read - 1]
            total = dict(_finished_groups(records, read)).get(word)
            writes = f" and writes ({word}, {total})" if total else ""
            self._say(f"{effort} reads ({word}, {number}){writes}.")

    def _succeeded(self, effort: Effort, output: p.Output) -> None:
        name, counters = name_of(effort.task), output.counters[0]
        self._signals.append(Signal(effort.worker, "done", name))
        finishes = f"{effort.worker} finishes {'the backup of ' if effort.backup else ''}{name}"
        if effort.task.stage == REDUCE:
            self._progressed(effort, 1, counters["shuffle_records"])
            self._say(f"{finishes}: {output.part} has {count(output.records, 'record')}.", "good")
            return
        self._progressed(effort, 1, emitted := counters["map_output_records"])
        partitions = self._performance.map_outputs[effort.task.index]
        shares = listed(f"{len(records)} for R{reducer}" for reducer, records in enumerate(partitions))
        combined = f", combined into {output.records}" if self._scenario.combiner else ""
        self._say(f"{finishes}. {count(emitted, 'record')}{combined}: {shares}.", "good")

    def _node_lost(self, worker: str) -> None:
        self._noticed.append(worker)
        self._say(f"{worker} has not answered its ping: the master marks it dead.", "bad")
        for effort in self._in_state("running"):
            if effort.worker == worker:
                effort.state = "lost"
                self._say(f"{effort} will never finish.", "warn")

    def _end(self, attempt: p.Attempt, kind: Literal["kill", "failed"]) -> Effort:
        effort = self._efforts[attempt]
        effort.state = "lost"
        self._signals.append(Signal(effort.worker, kind, name_of(effort.task)))
        return effort

    def _in_state(self, *states: str) -> list[Effort]:
        return [effort for effort in self._efforts.values() if effort.state in states]

    def _say(self, text: str, tone: Tone = "") -> None:
        self._story.append(Line(visible(text), tone))

    def _fed_attempts_at(self, reducer: int) -> list[Effort]:
        task = p.Task(REDUCE, reducer)
        return [e for e in self._in_state("running", "won") if e.task == task and e.fetched is not None]

    def _written_by(self, reducer: int) -> list[Record]:
        read = max((effort.records for effort in self._fed_attempts_at(reducer)), default=0)
        return _finished_groups(self._performance.reduce_inputs.get(reducer, []), read)

    def _counts(self, output_records: int) -> Counts:
        outputs = self._performance.map_outputs
        kept = [outputs[effort.task.index] for effort in self._in_state("won") if effort.task.stage == MAP]
        fed = [reducer for reducer in range(self._scenario.reducers) if self._fed_attempts_at(reducer)]
        sent = [output[reducer] for output in outputs.values() for reducer in fed if output[reducer]]
        written = sum(len(records) for output in kept for records in output)
        return Counts(written, len(sent), sum(map(len, sent)), sum(map(size_of, sent)), output_records)
