import json
import random

import pytest
from report import logs

from mapfold.errors import MapfoldError
from mapfold.eventlog import read_entries
from mapfold.protocol import Output, RunRef, Succeeded

LINES = logs.as_lines(logs.eventful())
ODD_VALUES = [None, True, -1, 0, 1, 7, 10**400, -1e308, float("inf"), float("nan"), "", "Tick", [], [[]], {}]


def test_entries_come_back_as_they_were_written():
    output = Output(RunRef("n", "/r", 9, 2, 2**64 - 1), heaviest={1: 5}, samples=((b"\xff\0", 0, 3, 1),))
    entries = [*logs.eventful(logs.AWKWARD + "\u2028\n"), (9.5, Succeeded(logs.attempt(0, 0), output))]
    assert list(read_entries(logs.as_lines(entries), "log")) == entries


def test_a_log_cut_anywhere_gives_its_whole_lines():
    text = "".join(LINES)
    for cut in range(len(LINES[0]), len(text), 53):
        lines = text[:cut].splitlines(keepends=True)
        assert len(list(read_entries(lines, "log"))) == text[:cut].count("\n")
        assert '"outcome":null' in logs.page_of(lines)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "log does not start as a mapfold log does"),
        (["the\t3\n"], "log, line 1, is not part of a mapfold log"),
        ([LINES[0], "[" * 100_000 + "\n"], "log, line 2, is not part"),
        ([LINES[0].replace('"format": 2', '"format": 3')], "log format 3, and this mapfold reads up to 2"),
        ([line for line in LINES if '"Launch"' not in line], "log is damaged"),
    ],
)
def test_what_is_no_log_is_refused(lines, message):
    with pytest.raises(MapfoldError, match=message):
        logs.page_of(lines)


def spoil(value, chance):
    if not isinstance(value, dict | list) or not value or chance.random() < 0.1:
        return chance.choice(ODD_VALUES)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = spoil(value[key], chance)
    return value


def damaged(seed):
    chance = random.Random(seed)
    lines = list(LINES)
    at = chance.choice([0, *range(len(lines))])
    if chance.random() < 0.7:
        lines[at] = json.dumps(spoil(json.loads(lines[at]), chance)) + "\n"
    else:
        lines[at] = chance.choice(LINES)
    return lines


def test_a_damaged_log_gives_a_page_or_a_clear_error():
    outcomes = set()
    for seed in range(400):
        try:
            outcomes.add(logs.page_of(damaged(seed))[:9])
        except MapfoldError as error:
            outcomes.add(str(error)[:3])
    assert outcomes == {"<!doctype", "log"}
