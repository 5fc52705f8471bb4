"""Where logs go, who can read them, and how large they get."""

import os
import pwd
import resource
from pathlib import Path

import fsspec
import pytest
from faults.props import command, entries, lines, log_of
from report import logs

import mapfold as mf
from mapfold.driver import log_dir, report_log
from mapfold.errors import UsageError
from mapfold.eventlog import JobEnded, Noted, Truncated
from mapfold.protocol import Accept


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def write(output="out", **settings):
    mf.items([1, 2]).write(output, workers=0, overwrite=True, **settings)
    assert lines(output) == ["1", "2"]


def test_keys_reach_only_a_log_that_is_private(settings, tmp_path):
    rows = [(f"patient{n % 50}@example.com", 1) for n in range(1000)]
    umask = os.umask(0)
    try:
        mf.items(rows).reduce(lambda key, values: [len(values)], ordered=True).write(
            tmp_path / "out", **settings
        )
    finally:
        os.umask(umask)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    [log] = [path for path in files if b"@example.com" in path.read_bytes()]
    assert log.parent == tmp_path / "state/mapfold/logs"
    assert [path.stat().st_mode & 0o777 for path in (log, log.parent)] == [0o600, 0o700]
    assert not any(accept.output.samples for accept in entries("out", Accept))


@pytest.mark.parametrize("state", ["", "relative"])
def test_the_default_is_under_the_home_folder(state, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", state)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write()
    assert log_of("out").parent == tmp_path / "home/.local/state/mapfold/logs"


def test_a_user_with_no_home_gets_no_log_and_no_complaint(monkeypatch, capsys):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    write()
    monkeypatch.setenv("HOME", "/dev/null")
    write()
    assert (os.listdir(), capsys.readouterr().err) == (["out"], "")


@pytest.mark.parametrize("folder", ["/dev/null/logs", "/proc/logs", "nowhere://logs"])
def test_a_log_dir_that_cannot_be_written_is_named_and_fails_no_job(folder, capsys):
    write(log_dir=folder)
    said = capsys.readouterr().err
    assert said.startswith("The job's log could not be written in log_dir: ")
    assert folder in said


def test_a_log_that_stops_taking_lines_says_why_and_raises_nothing():
    log = report_log.ReportLog("logs", ".", "0" * 16)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
    try:
        for at, entry in logs.eventful():
            log.write(at, entry)
        log.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert "too large" in log.trouble


@pytest.mark.parametrize("setting", ["log_dir", "scratch"])
@pytest.mark.parametrize("folder", ["out", "./out/inner"])
def test_mapfolds_own_folders_cannot_be_inside_the_output(setting, folder):
    with pytest.raises(UsageError, match=f"{setting} cannot be .*inside the output"):
        write(**{setting: folder})
    assert os.listdir() == []
    write(**{setting: "out-more"})


def test_the_flag():
    Path("job.py").write_text("def mapper(line): yield line")
    assert (
        command("run", "job.py", "job.py", "-o", "out", "--log-dir", "logs", "--workers", 0).returncode == 0
    )
    assert (len(os.listdir("logs")), os.path.exists("state")) == (1, False)


@pytest.mark.parametrize("scheme", ["file", "memory"])
@pytest.mark.parametrize("limit", ["MOST_LOGS", "LARGEST_FOLDER"])
def test_the_oldest_logs_make_room_and_other_files_stay(limit, scheme, monkeypatch, tmp_path):
    store, folder = fsspec.filesystem(scheme), f"{scheme}://{tmp_path}/logs"
    write("out0", log_dir=folder)
    [size] = store.du(folder, total=False).values()
    store.pipe(f"{folder}/0-notes.jsonl", bytes(10 * size))
    monkeypatch.setattr(log_dir, limit, 3 if limit == "MOST_LOGS" else log_dir.LARGEST_LOG + 2.5 * size)
    for number in range(1, 6):
        write(f"out{number}", log_dir=folder)
    notes, *kept = map(store.cat, sorted(store.ls(folder, detail=False)))
    assert notes == bytes(10 * size)
    assert [b'/out%d"' % number in log for number, log in zip((3, 4, 5), kept, strict=True)] == [True] * 3


@pytest.fixture
def largest(monkeypatch):
    monkeypatch.setattr(report_log, "_ROOM_FOR_THE_END", 2000)
    monkeypatch.setattr(report_log, "LARGEST_LOG", 20_000)
    return 20_000


def test_a_full_log_keeps_its_ending_and_its_report_says_that_it_is_cut(largest):
    with pytest.raises(mf.JobFailed):
        mf.items(range(100)).map(lambda n: 1 / (99 - n)).write("out", workers=0, split_size=1)
    assert largest - 3000 < log_of("out").stat().st_size <= largest
    *_, truncated, ended = entries("out")
    assert (truncated, ended.outcome, "ZeroDivisionError" in ended.report) == (Truncated(), "failed", True)
    assert '"truncated":true' in logs.page_of(log_of("out").read_text().splitlines(keepends=True))


def test_a_flood_of_skipped_records_leaves_the_totals_true(largest):
    mf.items(["x"] * 1000).map(int).write("out", workers=0, skip_bad_records=1000)
    assert log_of("out").stat().st_size <= largest
    assert sum(accept.output.counters[0]["skipped_records"] for accept in entries("out", Accept)) == 1000
    assert "counted but not listed" in entries("out", Noted)[0].text
    assert entries("out", (Truncated, JobEnded)) == [JobEnded("succeeded")]
