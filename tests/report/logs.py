"""Event logs written by hand, for cases that real jobs reach only by luck or at length."""

import io

from mapfold.eventlog import FORMAT, JobEnded, JobStarted, Noted, open_log, write_entry
from mapfold.protocol import (
    Accept,
    Attempt,
    Discard,
    HotKey,
    Kill,
    Launch,
    Need,
    NodeLost,
    Output,
    Place,
    Policy,
    Progressed,
    Raised,
    Reopen,
    Restored,
    Skipped,
    StageShape,
    Succeeded,
    Task,
    WorkerJoined,
    WorkerLost,
)
from mapfold.report.job_page import from_log

AWKWARD = '</script><img src=x onerror="alert(1)">\x1b[2J\udce9'
AWKWARD_SHOWN = r'</script><img src=x onerror="alert(1)">\x1b[2J\udce9'


def attempt(stage, index, number=0):
    return Attempt(Task(stage, index), number)


def started(maps=2, reduces=2, name="wordcount", sizes=(), output="counts"):
    stages = (
        StageShape("map", "map", 0, maps, sizes=sizes),
        StageShape("reduce", "reduce", 0, reduces, (Need(0, "all"),), final=True),
    )
    return 0.0, JobStarted(FORMAT, "1.0", name, 1.8e9, output, stages, Policy(timeout=2.0), 2, 1 << 30)


def mapped(records=100, skipped=(), **counters):
    counts = {"map_input_records": records, "skipped_records": len(skipped), **counters}
    return Output(records=records, counters={0: counts}, skipped=skipped, seconds=0.8, user_seconds=0.6)


def reduced(records=100, groups=100, hot=()):
    counts = {"reduce_input_records": records, "reduce_input_groups": groups}
    counts |= {"shuffle_records": records, "shuffle_bytes": 10 * records}
    hot_keys = tuple(HotKey(*key) for key in hot)
    return Output(records=groups, counters={0: counts}, hot_keys=hot_keys, seconds=0.8, user_seconds=0.2)


def won(which, worker, start, end, output, backup=False):
    return [
        (start, Launch(which, worker, backup)),
        (end, Succeeded(which, output)),
        (end, Accept(which, output)),
    ]


def eventful(text="the"):
    """A job that meets every kind of trouble and still succeeds. `text` stands wherever users' text can."""
    place = Place(3, text, 1234, start=text)
    return [
        started(maps=5, name=text, output=text),
        (0.0, Noted(text)),
        (0.0, Restored(Task(0, 4), mapped(**{text: 1}))),
        *((0.0, WorkerJoined(f"w{n}", f"node{n // 4}")) for n in range(6)),
        (0.0, Launch(attempt(0, 0), "w0")),
        (0.0, Launch(attempt(0, 1), "w1")),
        (0.0, Launch(attempt(0, 2), "w2")),
        *won(attempt(0, 3), "w4", 0.0, 1.0, mapped(7000, **{text: 50})),
        (1.0, Progressed(attempt(0, 1), 0.5, 50)),
        (1.0, Raised(attempt(0, 0), "user", f"ValueError: {text}", f"in mapper\n  {text}", place)),
        *won(attempt(0, 0, 1), "w0", 1.0, 2.0, mapped(skipped=(Skipped(place, text),))),
        (2.0, Kill(attempt(0, 2), "w2", "timeout")),
        (2.0, WorkerLost("w2", "was killed by SIGKILL", "in spin", place)),
        *won(attempt(0, 1, 1), "w3", 2.0, 3.0, mapped(), backup=True),
        (3.0, Kill(attempt(0, 1), "w1", "rival won")),
        (3.0, Succeeded(attempt(0, 1), mapped())),
        (3.0, Discard(attempt(0, 1), mapped())),
        (3.0, WorkerLost("w1", "was killed by SIGKILL")),
        (3.0, Launch(attempt(0, 2, 1), "w5")),
        (4.0, NodeLost("node1", text)),
        (4.0, Reopen(Task(0, 3), "its node was lost")),
        *won(attempt(0, 2, 2), "w0", 4.0, 5.0, mapped()),
        *won(attempt(0, 3, 1), "w3", 5.0, 6.0, mapped(**{text: 2**70})),
        *won(attempt(1, 0), "w0", 6.0, 7.0, reduced()),
        *won(attempt(1, 1), "w3", 7.0, 9.0, reduced(900, hot=[(text, 800)])),
        (9.0, JobEnded("succeeded")),
    ]


def large(maps, reduces, workers):
    """Every thousandth map fails once."""
    yield started(maps, reduces)
    for stage, tasks, output in (0, maps, mapped()), (1, reduces, reduced(hot=[("a", 2)])):
        for index in range(tasks):
            worker, at, number = f"w{index % workers}", float(index // workers + stage * maps // workers), 0
            if stage == 0 and index % 1000 == 999:
                yield at, Launch(attempt(stage, index), worker)
                yield at + 0.1, Raised(attempt(stage, index), "system", "OSError: timed out")
                at, number = at + 0.1, 1
            yield from won(attempt(stage, index, number), worker, at, at + 0.9, output)
    yield at + 1, JobEnded("succeeded")


def as_lines(entries):
    log = io.StringIO()
    for at, entry in entries:
        write_entry(log, at, entry)
    return log.getvalue().splitlines(keepends=True)


def page_of(lines):
    return from_log(open_log(lines, "log"))
