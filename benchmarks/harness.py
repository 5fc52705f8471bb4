"""Run programs in turn, and check that their answers agree.

A suite is a module with `run(bench)`. It asks `bench.table` for a table, and fills a row with `bench.race`.
"""

import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct

from benchmarks.answers import Digest, OutOfOrder, digest, lines_in
from benchmarks.data import Data
from benchmarks.process import RunFailed, Sample, last_words, measure
from benchmarks.results import Outcome, Report, Row, Table

OUT = "{out}"  # in a command, the folder that the program makes and writes its answer to


class Program(Struct, frozen=True):
    command: tuple[str, ...]
    peer: str | None = None  # the name by which --peers selects it; None always runs
    answers: bool = True  # False: it writes nothing to compare
    sorted_by: int = 0  # its lines must be sorted by this many leading bytes
    times_itself: bool = False  # the last word that it prints is its time
    terminal: bool = False  # it writes to a terminal rather than a file
    kill_worker_at: float | None = None

    def run(self, out: Path, log: Path) -> Sample:
        command = [word.replace(OUT, str(out)) for word in self.command]
        sample = measure(command, out, log, terminal=self.terminal, kill_worker_at=self.kill_worker_at)
        return Sample(float(last_words(log).split()[-1]), sample.memory) if self.times_itself else sample


class Bench(Struct, kw_only=True):
    data: Data
    report: Report
    scale: float = 1.0
    runs: int = 3
    peer_runs: int = 3
    peers: frozenset[str] | None = None  # None: the usual ones
    only: str = ""
    peer_python: str = sys.executable
    _outcomes: dict[Program, Outcome] = {}  # a program that several tables share runs once
    _answers: dict[Program, Digest] = {}

    def chosen(self, cases: Iterable[str]) -> list[str]:
        return [case for case in cases if re.search(self.only, case)]

    def wants(self, peer: str | None) -> bool:
        return peer is None or self.peers is None or peer in self.peers

    def table(self, title: str, note: str = "") -> Table:
        self.report.tables.append(Table(title, note))
        return self.report.tables[-1]

    def race(self, case: str, programs: Mapping[str, Program], expected: Digest | None = None) -> Row:
        """Time each program, in turn and several times. Their first answers must agree."""
        entrants = {name: program for name, program in programs.items() if self.wants(program.peer)}
        fresh = {name: program for name, program in entrants.items() if program not in self._outcomes}
        self._outcomes.update({program: Outcome() for program in fresh.values()})
        for turn in range(max(self.runs, self.peer_runs)):
            for name, program in fresh.items():
                runs = self.runs if program.peer in (None, "command") else self.peer_runs
                if turn < runs and not self._outcomes[program].fault:
                    print(f"{case}: {name}: {self._run(program)}", file=sys.stderr)
        self._judge(case, entrants, expected)
        return {name: self._outcomes[program] for name, program in entrants.items()}

    def _run(self, program: Program) -> str:
        outcome = self._outcomes[program]
        self.data.root.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="run-", dir=self.data.root))
        try:
            sample = program.run(folder / "out", folder / "log")
            if program.answers and not outcome.seconds:
                self._answers[program] = digest(lines_in(folder / "out"), program.sorted_by)
        except (RunFailed, OutOfOrder, OSError) as error:
            outcome.fault = "wrong answer" if isinstance(error, OutOfOrder) else "failed"
            return f"{outcome.fault}: {error}"
        finally:
            shutil.rmtree(folder)
        outcome.seconds.append(sample.seconds)
        outcome.memory = max(outcome.memory, sample.memory)
        return f"{sample.seconds:.3f} s, {sample.memory >> 20} MB"

    def _judge(self, case: str, entrants: Mapping[str, Program], expected: Digest | None) -> None:
        """The right answer is the expected one. Failing that it is the peers' most common, then anyone's."""
        answered = {name: program for name, program in entrants.items() if program in self._answers}
        peers = [program for program in answered.values() if program.peer not in (None, "command")]
        votes = Counter(self._answers[program] for program in peers or answered.values())
        for name, program in answered.items():
            answer, right = self._answers[program], expected or votes.most_common(1)[0][0]
            if answer != right:
                self._outcomes[program].fault = "wrong answer"
                print(f"{case}: {name}: wrong answer: {answer}, not {right}", file=sys.stderr)
            elif expected or len(answered) > 1:
                self._outcomes[program].checked = True
