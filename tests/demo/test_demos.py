import io
import json
import subprocess
import sys
from collections import Counter
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mapfold import protocol as p
from mapfold.cli import main
from mapfold.driver import demo_views
from mapfold.driver.demo import SCENARIOS, Performance, Scenario
from mapfold.driver.demo_story import frames_of, name_of
from mapfold.eventlog import read_entries, write_entry

COUNTS = {"a": 2, "cat": 3, "dog": 2, "rat": 1, "the": 5}
SKEWED = {"cat": 1, "dog": 1, "the": 10}


@pytest.fixture
def demo(capsys):
    def run(*arguments, status=0):
        assert main(["demo", *arguments]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def timeline(name, kind):
    entries = Performance(SCENARIOS[name]).log
    return [(tick, entry) for tick, entry in entries if isinstance(entry, kind)]


@pytest.mark.parametrize(
    ("arguments", "ticks", "records", "size", "inputs", "output"),
    [
        ("basic", 12, 13, 74, [5, 8], COUNTS),
        ("combiner", 9, 9, 52, [5, 4], COUNTS),
        ("failure", 15, 13, 74, [5, 8], COUNTS),
        ("straggler", 15, 13, 74, [5, 8], COUNTS),
        ("straggler --no-speculate", 18, 13, 74, [5, 8], COUNTS),
        ("skew", 14, 12, 72, [2, 10], SKEWED),
        ("skew --combiner", 7, 5, 30, [2, 3], SKEWED),
        ("basic --crash W2@2", 15, 13, 74, [5, 8], COUNTS),
        ("basic --slow w3=3", 15, 13, 74, [5, 8], COUNTS),
        ("basic --crash W2@4", 17, 13, 74, [5, 8], COUNTS),
        ("basic --crash W6@5", 15, 13, 74, [5, 8], COUNTS),
        ("combiner --no-combiner --reducers 1", 17, 13, 74, [13], COUNTS),
        ("--split é --split b --split b --split b", 7, 4, 17, [3, 1], {"b": 3, "é": 1}),
    ],
)
def test_figures(demo, arguments, ticks, records, size, inputs, output):
    assert json.loads(demo(*arguments.split(), "--json")) == {
        "ticks": ticks,
        "shuffle_records": records,
        "shuffle_bytes": size,
        "reducer_inputs": inputs,
        "output": output,
    }


@pytest.mark.parametrize(
    ("name", "later"),
    [
        ("basic", [(3, "R0", "W5"), (3, "R1", "W6")]),
        ("skew", [(3, "R0", "W5"), (3, "R1", "W6")]),
        ("failure", [(3, "M1", "W4"), (6, "R0", "W5"), (6, "R1", "W6")]),
        ("straggler", [(3, "M2", "W4"), (6, "R0", "W5"), (6, "R1", "W6")]),
    ],
)
def test_where_and_when_each_task_starts(name, later):
    launches = timeline(name, p.Launch)
    started = [(tick, name_of(launch.attempt.task), launch.worker) for tick, launch in launches]
    assert started == [(0, "M0", "W1"), (0, "M1", "W2"), (0, "M2", "W3"), *later]
    assert all(launch.local for _, launch in launches)


def test_the_straggler_is_killed_and_the_idle_reducer_is_done_at_six():
    assert [(tick, kill.worker) for tick, kill in timeline("straggler", p.Kill)] == [(6, "W3")]
    assert (6, "R0") in [(tick, name_of(accept.attempt.task)) for tick, accept in timeline("skew", p.Accept)]


def test_the_story_tells_every_tick_and_a_lost_maps_second_run(demo):
    story = demo("basic", "--crash", "W2@4")
    assert [line.split()[0] for line in story.splitlines() if line.startswith("t=")] == [
        f"t={tick}" for tick in range(18)
    ]
    told = ["W2 finishes M1", "W2 crashes", "starts M1 again on W4", "cannot fetch from W2", "W4 finishes M1"]
    assert sorted(told, key=story.index) == told
    assert story.endswith("Shuffled 13 records (74 bytes) in 6 transfers. Reducer inputs: 5 and 8.\n")


def test_the_story_comes_from_a_log_that_a_real_job_could_have_written():
    performance = Performance(SCENARIOS["straggler"])
    frames, file = frames_of(performance), io.StringIO()
    for tick, entry in performance.log:
        write_entry(file, tick, entry)
    performance.log = list(read_entries(file.getvalue().splitlines(keepends=True), "demo"))
    assert frames_of(performance) == frames


@st.composite
def scenarios(draw):
    words = st.lists(st.sampled_from(["a", "b", "the", "cat", "é"]), max_size=6).map(" ".join)
    splits, reducers = tuple(draw(st.lists(words, min_size=1, max_size=4))), draw(st.integers(1, 3))
    workers = st.sampled_from(Scenario("", "", splits, reducers).workers)
    crashes, slowness = (
        st.dictionaries(workers, st.integers(0, 14)),
        st.dictionaries(workers, st.integers(1, 10)),
    )
    return Scenario(
        "", "", splits, reducers, *draw(st.tuples(st.booleans(), st.booleans(), crashes, slowness))
    )


@settings(max_examples=300, derandomize=True, deadline=None)
@given(scenarios())
def test_any_variation_counts_right_or_loses_every_replica(scenario):
    performance = Performance(scenario)
    story, last = list(demo_views.story(performance)), frames_of(performance)[-1]
    if performance.failure:
        assert performance.failure in story[-1]
        assert any({*scenario.replicas(split)} <= {*last.crashed} for split in range(len(scenario.splits)))
        return
    figures = demo_views.figures(performance)
    assert figures["output"] == Counter(" ".join(scenario.splits).split()) == dict(chain(*last.parts))
    assert last.counts.map_records == last.counts.shuffle_records == figures["shuffle_records"]
    assert last.counts.shuffle_bytes == figures["shuffle_bytes"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--crash", "W7@1"], 2, "there is no worker W7: this demo has W1 to W6"),
        (["--slow", "W1=0"], 2, "1 to 10 times as slow, not 0"),
        (["--reducers", "0"], 2, "1 to 6 reducers, not 0"),
        (["--reducers", str(10**12)], 2, "1 to 6 reducers"),
        (["--split", "a " * 121], 2, "0 to 120 words, not 121"),
        (["--split=a"] * 9, 2, "1 to 8 splits, not 9"),
        (["--html", "/dev/null/page.html"], 2, "cannot write /dev/null/page.html"),
        ([f"--crash=W{n}@1" for n in (1, 2, 4)], 1, "every replica of split 0 is on a crashed worker"),
        (["--json", *(f"--crash=W{n}@5" for n in range(1, 7))], 1, "every worker has crashed"),
    ],
)
def test_refusals_and_failed_jobs(demo, arguments, status, message):
    assert message in demo(*arguments, status=status)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [("nonesuch", "straggler"), ("--crash W2", "as in W2@4"), ("--slow W3=1.5", "whole")],
)
def test_a_wrong_call_says_what_was_expected(arguments, hint, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["demo", *arguments.split()])
    assert hint in capsys.readouterr().err


def test_escapes_and_undecodable_bytes_in_a_split_stay_text(tmp_path):
    program = "import sys; from mapfold.cli import main; sys.exit(main())"
    arguments = ["demo", "--split", b"\x1b[2J caf\xe9", "--html", tmp_path / "demo.html"]
    story = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, check=True
    ).stdout
    assert b"\x1b" not in story and rb"\x1b[2J 1" in story and rb"caf\udce9 1" in story
