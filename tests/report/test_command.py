"""`mapfold report` and `--ui`, on real jobs."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import fsspec
import pytest
from faults.props import log_of

import mapfold as mf
from mapfold.cli import report as command
from mapfold.errors import MapfoldError, UsageError

JOB = """
import os, time

def mapper(line):
    while line == "wait" and not os.path.exists("go"):
        time.sleep(0.01)
    yield line, 1

def reducer(word, counts):
    yield word, sum(counts)
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.py").write_text(JOB)
    Path("input").write_text("a\nwait\na\n")


def succeed(**settings):
    mf.items(range(5)).map(lambda n: (n % 2, n)).aggregate(sum).write("out", workers=0, **settings)


def fail(**settings):
    with pytest.raises(mf.JobFailed):
        mf.items([0]).map(lambda n: 1 / n).write("out", workers=0, **settings)


def data_in(html):
    return json.loads(re.search(r'<script id="data".*?>(.*?)</script>', html)[1])


def report(*arguments):
    assert command.main([*arguments, "-o", "page.html"]) == 0
    return data_in(Path("page.html").read_text("utf-8"))


@pytest.fixture
def waiting_job():
    run = [
        Path(sys.executable).with_name("mapfold"),
        "run",
        "job.py",
        "input",
        "-o",
        "out",
        "--ui",
        "--quiet",
    ]
    with subprocess.Popen(run, stderr=subprocess.PIPE, text=True) as process:
        yield process, re.search(r"http://\S+", process.stderr.readline())[0]
        process.kill()


def fetch(address):
    with build_opener(ProxyHandler({})).open(address) as reply:
        return reply.read().decode()


def test_the_report_is_one_file_named_for_the_output(capsys):
    succeed()
    assert command.main(["out/"]) == 0
    assert capsys.readouterr().out == "out-report.html\n"
    html = Path("out-report.html").read_text("utf-8")
    assert re.findall(r'(?:src|href)="(.*?)"', html) == ["data:,"]
    assert data_in(html)["outcome"] == "succeeded"
    assert ["map_input_records", "5"] in data_in(html)["counters"]["rows"]
    command.main(["out", "-o", "-"])
    assert capsys.readouterr().out == html


@pytest.mark.parametrize("existing", [False, True])
def test_the_report_is_for_its_owner_alone(existing):
    succeed()
    if existing:
        Path("page.html").write_text("earlier")
        Path("page.html").chmod(0o644)
    report("out")
    assert Path("page.html").stat().st_mode & 0o777 == 0o600


def test_a_log_is_read_from_a_file_or_a_url(tmp_path):
    succeed()
    url = f"memory://{tmp_path.name}/copy.jsonl"
    fsspec.filesystem("memory").pipe(url, log_of("out").read_bytes())
    assert report("out") == report(str(log_of("out"))) == report(url)


def test_the_log_inside_an_output_of_0_2_0_opens_until_a_later_job_replaces_it(tmp_path):
    log = Path(__file__).with_name("format_1.jsonl").read_bytes()
    Path("out/.mapfold").mkdir(parents=True)
    Path("out/.mapfold/events.jsonl").write_bytes(log)
    Path("out/_SUCCESS").touch()
    fsspec.filesystem("memory").pipe(f"{tmp_path.name}/out/.mapfold/events.jsonl", log)
    data = report("out")
    assert (data["version"], data["outcome"], len(data["rows"])) == ("0.2.0", "succeeded", 5)
    assert {"map_input_records": "3", "skipped_records": "1"}.items() <= dict(
        data["counters"]["rows"]
    ).items()
    assert report(f"memory://{tmp_path.name}/out") == data
    assert report(str(Path(__file__).with_name("format_1_failed.jsonl")))["outcome"] == "failed"
    succeed(overwrite=True)
    assert ["map_input_records", "5"] in report("out")["counters"]["rows"]


@pytest.mark.parametrize("log_dir", ["logs", "memory://{}/logs/"])
@pytest.mark.parametrize(("run", "outcome"), [(succeed, "succeeded"), (fail, "failed")])
def test_a_job_is_found_in_the_log_dir_that_it_set(run, outcome, log_dir, tmp_path):
    run(log_dir=(log_dir := log_dir.format(tmp_path.name)))
    with pytest.raises(UsageError, match="give --log-dir"):
        report("out")
    assert report("out", "--log-dir", log_dir)["outcome"] == outcome


def test_the_latest_run_is_the_one_reported():
    succeed()
    fail(overwrite=True, scratch="elsewhere")
    data = report("out")
    assert data["outcome"] == "failed"
    assert "ZeroDivisionError" in data["failure"]["traceback"]
    succeed(overwrite=True)
    assert report("out")["outcome"] == "succeeded"


def test_a_failed_job_that_left_no_log_is_found_in_its_scratch():
    with pytest.raises(mf.JobFailed, match="Kept 1 finished task"):
        mf.items([1, 0]).map(lambda n: 1 / n).write("out", workers=0, scratch="elsewhere", log_dir="input")
    assert report("out", "--scratch", "elsewhere")["outcome"] == "failed"


def test_nothing_is_overwritten_by_a_wrong_call():
    succeed()
    Path("page.html").write_text("earlier")
    Path("binary").write_bytes(bytes(range(256)))
    with pytest.raises(MapfoldError, match="line 1, is not part of a mapfold log"):
        report("binary")
    assert Path("page.html").read_text() == "earlier"
    with pytest.raises(UsageError, match="is the job's log"):
        command.main(["out", "-o", str(log_of("out"))])


def test_a_running_job_serves_its_page(waiting_job):
    process, address = waiting_job
    assert data_in(fetch(address))["outcome"] is None
    Path("go").touch()
    while not (state := json.loads(fetch(f"{address}state?since=0")))["outcome"]:
        time.sleep(0.02)
    assert process.wait() == 0
    assert process.stderr.read() == ""
    assert state["rows"] and state["counters"] == report("out")["counters"]


def test_a_killed_job_has_a_report(waiting_job):
    process, address = waiting_job
    while not data_in(fetch(address))["rows"]:
        time.sleep(0.02)
    process.kill()
    process.wait()
    data = report("out")
    assert data["outcome"] is None
    assert len(data["rows"]) == 1


def test_many_skipped_records_are_summed_up_by_kind(tmp_path):
    (tmp_path / "job.py").write_text("def mapper(line):\n    yield {1: 1}[int(line)]\n")
    command = [sys.executable, "-m", "mapfold", "run", "job.py", "--skip-bad-records=9", "--workers=0"]
    done = subprocess.run(command, cwd=tmp_path, input=b"0\n\xff\n\xfe\na\nb\nc\n1\n", capture_output=True)
    assert [line.strip()[:60] for line in done.stderr.decode().splitlines()[-4:]] == [
        "skipped  6 bad records",
        "3 like standard input, position 6: ValueError: invalid liter",
        "2 like standard input, position 2: byte 0xFF is not valid ut",
        "standard input, position 0: KeyError: 0",
    ]
