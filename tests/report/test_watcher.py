"""What reaches stderr where it is no terminal."""

import contextlib
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report import logs

from mapfold import report
from mapfold.eventlog import JobEnded, Noted
from mapfold.protocol import Launch, Printed, Progressed, Restored, Task, Tick
from mapfold.report import wording
from mapfold.settings import resolve

FIRST = logs.attempt(0, 0)


@pytest.fixture
def stderr_of(capsys):
    def watch(entries, **given):
        watcher = report.watch(resolve(given))
        for at, entry in entries:
            watcher.show(at, entry)
        watcher.close()
        captured = capsys.readouterr()
        assert captured.out == ""
        return captured.err.splitlines()

    return watch


def finished(*reduces, map_output=None):
    entries = [logs.started(1, len(reduces)), *logs.won(FIRST, "w", 0.0, 0.1, map_output or logs.mapped())]
    for index, output in enumerate(reduces):
        entries += logs.won(logs.attempt(1, index), "w", 0.1, 0.2, output)
    return [*entries, (0.25, JobEnded("succeeded"))]


def test_a_short_job_gets_the_summary_alone(stderr_of):
    combined = logs.mapped(map_output_records=800, combine_input_records=800, combine_output_records=200)
    assert stderr_of(finished(logs.reduced(200, 90), map_output=combined), progress=True) == [
        "Job finished in 0.25 s",
        "  records  100 read, 90 written, in counts",
        "  shuffle  2.0 KB in 200 records; the combiner saved 75% of the map output",
        "  work     2 tasks, 0 retries",
    ]


def test_the_summary_counts_only_outputs_that_stand(stderr_of):
    assert stderr_of(logs.eventful("'the'"), progress=True)[-8:] == [
        "Job finished in 9.0 s",
        "  records  500 read, 200 written, in 'the'",
        "  shuffle  9.8 KB in 1,000 records",
        "  work     7 tasks, 1 reused from an earlier run, 4 retries, 1 backup",
        "  skipped  1 bad record; `mapfold report` lists each",
        "           'the', position 1,234: 'the'",
        "  skew     hot key 'the' has 800 values, 80% of the input to reduce:",
        "           shrink it with a combiner or aggregate(), or spread it by salting the key",
    ]


@pytest.mark.parametrize(
    ("reduces", "expected"),
    [
        ([logs.reduced(6000, 1001, [("k", 5000)])], "hot key k"),
        ([logs.reduced(3000, 900, [("k", 2000)]), *[logs.reduced(1000, 900)] * 19], "hot key k"),
        ([logs.reduced(50_000, 50_000), logs.reduced(0, 0)], "partition 0 of 2 has 100%"),
        ([logs.reduced(12, 3, [("k", 10)])], None),  # too small to matter
        ([logs.reduced(90_000, 3, [("k", 31_000)])], None),  # a few keys of like size
        ([logs.reduced(90_000, 9000, [("k", 5000)])] * 2, None),  # "the" in English text
        ([logs.reduced(0, 0)], None),
    ],
)
def test_skew_is_named_only_where_it_matters(stderr_of, reduces, expected):
    lines = [line for line in stderr_of(finished(*reduces), progress=True) if "skew" in line]
    assert [expected in line for line in lines] == ([True] if expected else [])


def test_progress_weighs_tasks_by_size_and_moves_inside_them(stderr_of):
    entries = [
        logs.started(sizes=(8999, 999)),
        (0.0, Launch(FIRST, "w")),
        (9.0, Progressed(FIRST, 0.5, 18_000)),
    ]
    assert stderr_of(entries, progress=True) == ["map  45%  0/2 tasks, 2.0k records/s, 11.0 s left"]


def test_a_backup_does_not_count_twice(stderr_of):
    backup = logs.attempt(0, 0, 1)
    entries = [logs.started(maps=1), (0.0, Launch(FIRST, "w")), (0.0, Launch(backup, "v", backup=True))]
    entries += [(0.1, Progressed(FIRST, 0.5, 10)), (1.0, Progressed(backup, 0.25, 5))]
    assert stderr_of(entries, progress=True) == ["map  50%  0/1 tasks, 10 records/s, 1.0 s left"]


def test_reused_tasks_do_not_flatter_the_pace(stderr_of):
    entries = [logs.started(), (0.0, Restored(Task(0, 1), logs.mapped())), (0.0, Launch(FIRST, "w"))]
    lines = stderr_of([*entries, (10.0, Progressed(FIRST, 0.5, 50))], progress=True)
    assert lines == ["map  75%  1/2 tasks, 5 records/s, 10.0 s left"]


def test_plain_lines_thin_out_in_a_long_job(stderr_of):
    entries = [logs.started(), (0.0, Launch(FIRST, "w")), *((at / 4, Tick()) for at in range(4 * 3600))]
    assert 60 < len(stderr_of(entries, progress=True)) < 90


def test_a_failed_job_gets_no_summary(stderr_of):
    assert stderr_of([logs.started(), (0.1, JobEnded("failed", "why"))], progress=True) == []


@pytest.mark.parametrize(("progress", "expected"), [(None, ["recomputing"]), (False, [])])
def test_notes_are_shown_unless_quiet(stderr_of, progress, expected):
    entries = [(0.0, Noted("recomputing")), logs.started(), (5.0, JobEnded("succeeded"))]
    assert stderr_of(entries, progress=progress) == expected


def test_prints_become_whole_lines_labelled_by_task_even_when_quiet(stderr_of):
    prints = [
        Printed("w1", "one\r\n\ntw", FIRST),
        Printed("w2", "other\n", logs.attempt(1, 1, 1)),
        Printed("w1", "o\nunfinished", FIRST),
        Printed("w1", "idle"),
    ]
    assert stderr_of([logs.started(), *((0.0, printed) for printed in prints)], progress=False) == [
        "[map #0] one",
        "[map #0] ",
        "[reduce #1, attempt 1] other",
        "[map #0] two",
        "[map #0] unfinished",
        "[w1] idle",
    ]


def test_half_a_line_is_not_held_back_for_long(capsys):
    watcher = report.watch(resolve({}))
    for entry in logs.started(), (0.0, Printed("w", "loading...", FIRST)), (1.0, Tick()):
        watcher.show(*entry)
    assert capsys.readouterr().err == "[map #0] loading...\n"


def test_terminal_escapes_are_spelt_out(stderr_of):
    entries = logs.eventful(logs.AWKWARD)
    entries.insert(1, (0.0, Printed("w", logs.AWKWARD, FIRST)))
    lines = stderr_of(entries, progress=True)
    assert all(line.isprintable() for line in lines)
    assert sum(logs.AWKWARD_SHOWN in line for line in lines) == 5  # print, note, output, skip, hot key


@settings(derandomize=True, database=None)
@given(st.text(st.characters(categories=["Cc", "Cs", "Zl", "Zp", "Lo"], exclude_characters="\t\n")))
def test_visible_text_is_printable(text):
    assert wording.visible(text).isprintable()
    assert wording.visible(text) == text or not text.isprintable()


def test_amounts_round_into_the_next_unit():
    assert [wording.size(n) for n in (0, 999, 1023, 150 << 20)] == ["0 B", "999 B", "1.0 KB", "150 MB"]
    assert [wording.duration(n) for n in (0.999, 59.99, 3599.9)] == ["1.0 s", "1 min 0 s", "1 h 0 min"]


@pytest.mark.parametrize("broken", ["absent", "closed", "no reader"])
def test_a_broken_stderr_neither_fails_the_job_nor_diverts_to_stdout(stderr_of, monkeypatch, broken):
    reader, writer = os.pipe()
    os.close(reader)
    with contextlib.suppress(BrokenPipeError), open(writer, "w") as stream, monkeypatch.context() as patch:
        if broken == "closed":
            stream.close()
        patch.setattr(sys, "stderr", None if broken == "absent" else stream)
        lines = stderr_of(logs.eventful(), progress=True)
    assert lines == []


def test_the_default_path_imports_no_display():
    code = "import sys, mapfold as mf; mf.items([1]).collect(workers=0); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name for name in modules if name.startswith("mapfold.report.")} == {
        "mapfold.report.watcher",
        "mapfold.report.wording",
    }
