"""The command line that runs a case on each engine. A case is named like "yardstick:sort"."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import OUT, Bench, Program
from benchmarks.jobs.case import RECORD_SIZE, find
from benchmarks.process import ENVIRONMENT, ROOT, RunFailed, Sample, last_words
from benchmarks.sync import sync_output

MAPFOLD = str(Path(sys.executable).with_name("mapfold"))
HADOOP_JARS = ROOT / ".tools" / "hadoop" / "streaming"


def engine(name: str, *arguments: object, python: str = sys.executable) -> tuple[str, ...]:
    return (python, "-m", f"benchmarks.engines.{name}", *map(str, arguments))


def api(case: str, *inputs: Path, **settings: object) -> Program:
    command = engine("with_mapfold", case, json.dumps(settings), OUT, *inputs)
    return Program(command, sorted_by=find(case).sorted_by)


def command(case: str, *inputs: Path) -> Program:
    found = find(case)
    words = [MAPFOLD, "run", "benchmarks/engines/with_mapfold.py", *map(str, inputs), "-o", OUT]
    words += ["--param", f"case={case}", "--input-format", found.source, "--format", found.output]
    if found.source == "binary":
        words += ["--record-size", str(RECORD_SIZE)]
    if found.compression:
        words += ["--compression", found.compression]
    return Program(tuple(words), "command", sorted_by=found.sorted_by)


def loop(case: str, *inputs: Path) -> Program:
    return Program(engine("with_loop", case, OUT, *inputs), "loop", sorted_by=find(case).sorted_by)


def pool(job: str, source: Path) -> Program:
    sorted_by = find(f"yardstick:{job}").sorted_by
    return Program(engine("with_pool", "pool", job, OUT, source), "pool", sorted_by=sorted_by)


def spark(bench: Bench, case: str, *inputs: Path) -> Program:
    words = engine("with_spark", case, OUT, *inputs, python=bench.peer_python)
    return Program(words, "spark", sorted_by=find(case).sorted_by)


def hadoop(bench: Bench, job: str, source: Path) -> Program:
    java = ROOT / "benchmarks" / "engines" / "WithHadoop.java"
    jars = ":".join(map(str, sorted(HADOOP_JARS.glob("*.jar"))))
    if not jars:
        raise SystemExit("Hadoop is missing: run tools/install-hadoop, or leave it out of --peers")
    classes = bench.data.folder(
        f"classes/{java.stat().st_mtime_ns}",
        lambda folder, _: subprocess.run(
            ["javac", "-proc:none", "-cp", jars, "-d", folder, java], check=True
        ),
    )
    return Program(
        ("java", "-Xmx4g", "-cp", f"{classes}:{jars}", "WithHadoop", job, OUT, str(source)), "hadoop"
    )


class SparkSession:
    """One PySpark process for many cases, started when the first is run."""

    def __init__(self, python: str, log: Path) -> None:
        self.python, self.log = python, log
        self.process: subprocess.Popen[str] | None = None
        self.start_up = 0.0  # from a cold shell to the end of a one-record job

    def _await(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        if process.stdout.readline() != "done\n":
            raise RunFailed(last_words(self.log))

    def time(self, case: str, out: Path, inputs: list[str]) -> float:
        if self.process is None:
            start = time.perf_counter()
            with open(self.log, "w") as log:
                self.process = subprocess.Popen(
                    engine("with_spark", python=self.python),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                    env=ENVIRONMENT,
                )
            self._await(self.process)
            self.start_up = time.perf_counter() - start
        start = time.perf_counter()
        print(json.dumps([case, str(out), *inputs]), file=self.process.stdin, flush=True)
        self._await(self.process)
        sync_output(out)
        return time.perf_counter() - start


@contextmanager
def spark_session(bench: Bench) -> Iterator[SparkSession]:
    session = SparkSession(bench.peer_python, bench.data.root / "spark.log")
    try:
        yield session
    finally:
        if session.process:
            session.process.communicate()


class InSession(Program, frozen=True, kw_only=True):
    """A case for a running PySpark. `command` is the case and its inputs."""

    session: SparkSession

    def run(self, out: Path, log: Path) -> Sample:
        case, *inputs = self.command
        return Sample(self.session.time(case, out, inputs))
