"""Each kind of key and value, each feature, and each format and codec, beside a plain loop and PySpark."""

from msgspec.structs import replace

from benchmarks import programs
from benchmarks.harness import Bench
from benchmarks.jobs.wide import CASES
from benchmarks.programs import InSession, SparkSession
from benchmarks.results import Row

TINY = 1 / 2000  # of a large input
NOT_IN_SPARK = {"in/xz", "in/zstd", "out/xz", "out/zstd", "out/binary"}  # RDDs have no reader or writer
NOT_IN_COMMAND = {"features/collect", "features/stream", "in/items"}


def _race(bench: Bench, session: SparkSession, label: str) -> Row:
    size, name = label.split("/", 1)
    case, shape = f"wide:{name}", CASES[name]
    rows = max(8, int(shape.rows * (TINY if size == "tiny" else bench.scale)))
    source = bench.data.table(rows, shape.suffix, min(shape.files, rows // 2))
    entrants = {"mapfold": programs.api(case, source)}
    if name not in NOT_IN_COMMAND:
        entrants["mapfold run"] = programs.command(case, source)
    entrants["plain loop"] = programs.loop(case, source)
    if name not in NOT_IN_SPARK:
        entrants["warm PySpark"] = InSession(
            (case, str(source)), "spark", sorted_by=shape.sorted_by, session=session
        )
    row = bench.race(label, entrants)
    if warm := row.get("warm PySpark"):
        row["with its start-up"] = replace(warm, seconds=[time + session.start_up for time in warm.seconds])
    return row


def run(bench: Bench) -> None:
    with programs.spark_session(bench) as session:
        for size in ("tiny", "large"):
            table = bench.table(f"Every feature, on {size} input")
            for label in bench.chosen(f"{size}/{name}" for name in CASES):
                table.rows[label.removeprefix(f"{size}/")] = _race(bench, session, label)
                if session.start_up:
                    table.note = (
                        f"PySpark ran all cases in one session, which took {session.start_up:.1f} s to start."
                    )
