"""The same Streaming scripts on Hadoop, and the same mrjob script on mrjob's local runner."""

import sys

from benchmarks.harness import OUT, Bench, Program
from benchmarks.process import ROOT
from benchmarks.programs import HADOOP_JARS, MAPFOLD
from mapfold.settings import usable_cores

SCRIPTS = ROOT / "benchmarks" / "jobs" / "compat"
MRJOB_PYTHON = ROOT / ".tools" / "mrjob" / "bin" / "python"
BUFFERED = ("env", "-u", "PYTHONUNBUFFERED")  # or the scripts would spend their time in system calls
MRJOB_SHARE = 0.11  # of the usual text, or 20 MB: mrjob takes minutes for all of it

# Each case's input, mapper and reducer.
STREAMING = {
    "streaming wordcount": (
        "text",
        f"{sys.executable} {SCRIPTS / 'mapper.py'}",
        f"{sys.executable} {SCRIPTS / 'reducer.py'}",
    ),
    "streaming sort": ("records", "cat", "cat"),
}
MRJOB = {"mrjob wordcount": "mr_wordcount.py", "mrjob wordcount by regex": "mr_regex_count.py"}


def _streaming(bench: Bench, case: str) -> dict[str, Program]:
    data, mapper, reducer = STREAMING[case]
    cores = usable_cores()
    job = ("-input", str(bench.data.yardstick(data, bench.scale)), "-output", OUT)
    job += ("-mapper", mapper, "-reducer", reducer, "-numReduceTasks", str(cores))
    hadoop = ("java", "-Xmx4g", "-cp", f"{HADOOP_JARS}/*", "org.apache.hadoop.streaming.HadoopStreaming")
    # Left to itself, local mode runs one task at a time.
    tuned = [f"-Dmapreduce.local.{kind}.tasks.maximum={cores}" for kind in ("map", "reduce")]
    return {
        "mapfold": Program((*BUFFERED, MAPFOLD, "streaming", *job)),
        "Hadoop": Program((*BUFFERED, *hadoop, *job), "hadoop"),
        "Hadoop, every core": Program((*BUFFERED, *hadoop, *tuned, *job), "hadoop"),
    }


def run(bench: Bench) -> None:
    table = bench.table("Hadoop Streaming", "The same command line; Hadoop is in local mode.")
    for case in bench.chosen(STREAMING):
        table.rows[case] = bench.race(case, _streaming(bench, case))

    table = bench.table("mrjob", f"The same script, on {MRJOB_SHARE:.0%} of the text.")
    for case in bench.chosen(MRJOB):
        if bench.wants("mrjob") and not MRJOB_PYTHON.exists():
            raise SystemExit("mrjob is missing: run tools/install-mrjob, or leave it out of --peers")
        text = bench.data.yardstick("text", bench.scale * MRJOB_SHARE)
        job = (str(SCRIPTS / MRJOB[case]), "-r", "local", "-o", OUT, str(text))
        entrants = {
            "mapfold": Program((*BUFFERED, MAPFOLD, "mrjob", *job)),
            "mrjob": Program((*BUFFERED, str(MRJOB_PYTHON), *job), "mrjob"),
        }
        table.rows[case] = bench.race(case, entrants)
