"""A worker takes on the driver's settings for each job, and keeps none from the job before."""

import calendar
import csv
import decimal
import logging
import os
import pickle
import random
import subprocess
import sys
import urllib.error
import warnings

import numpy as np
import pytest

import mapfold as mf
from mapfold.settings import usable_cores


def in_worker(function, **settings):
    (result,) = mf.items([0]).map(lambda _: function()).collect(**{"workers": 1} | settings)
    return result


def python(script, *arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"} | variables
    done = subprocess.run(
        [sys.executable, *script, *arguments], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_job_leaves_no_setting_to_the_next():
    def observe():
        return (
            calendar.firstweekday(),
            csv.field_size_limit(),
            "plum" in csv.list_dialects(),
            decimal.getcontext().prec,
            np.geterr(),
            np.get_printoptions()["precision"],
            logging.getLogger("plum").level,
            warnings.filters[0][0],
        )

    def meddle():
        calendar.setfirstweekday(3)
        csv.field_size_limit(5)
        csv.register_dialect("plum")
        decimal.getcontext().prec = 2
        np.seterr(all="raise")
        np.set_printoptions(precision=1)
        logging.getLogger("plum").setLevel(1)
        warnings.simplefilter("once")
        __import__("random").seed(0)
        return os.getpid()

    pid = in_worker(meddle)
    assert in_worker(lambda: (os.getpid(), observe())) == (pid, observe())
    assert in_worker(meddle) == pid
    assert in_worker(lambda: __import__("random").uniform(0, 1)) != random.Random(0).uniform(0, 1)


def test_log_records_reach_the_driver_s_handlers(settings, caplog):
    class Hide(logging.Filter):
        def filter(self, record):
            return "secret" not in record.getMessage()

    log = logging.getLogger("orchard.plums")

    def count(n):
        log.debug("too fine")
        log.info("a secret")
        log.info("saw %d", n, extra={"sizes": {n}})
        try:
            return 1 / n
        except ZeroDivisionError:
            log.exception("none")

    log.addFilter(hide := Hide())
    with caplog.at_level(logging.INFO, "orchard"):
        mf.items([0]).map(count).collect(**settings)
    log.removeFilter(hide)
    saw, none = [record for record in caplog.records if record.name == log.name]
    assert (saw.getMessage(), saw.sizes, saw.funcName, none.levelname) == ("saw 0", {0}, "count", "ERROR")
    assert "ZeroDivisionError" in caplog.text


def test_handlers_get_a_record_s_parts_as_they_were_logged(settings, caplog):
    def complain(login):
        logging.warning("refused %s", login)  # a filter may hide the password
        logging.warning({"event": "retry"})
        error = urllib.error.ContentTooShortError("cut off", b"")  # it pickles, but does not unpickle
        logging.log(25, "failed", extra={"error": error}, exc_info=KeyError("plum"))
        return logging.getLevelName(25)

    logging.addLevelName(25, "NOTICE")
    with caplog.at_level(logging.INFO):
        assert mf.items([{"password": "x"}]).map(complain).collect(**settings) == ["NOTICE"]
    refused, retry, failed = [record for record in caplog.records if record.name == "root"]
    assert (refused.args, retry.msg) == ({"password": "x"}, {"event": "retry"})
    assert (failed.exc_info[0], "cut off" in str(failed.error)) == (KeyError, True)


def test_an_argument_that_cannot_be_copied_is_logged_as_it_prints(caplog):
    in_worker(lambda: logging.warning("%r", (n for n in "ab")))
    assert caplog.messages[0].startswith("<generator object")


@pytest.mark.parametrize("workers", [0, 1])
def test_watched_functions_work_as_the_plain_ones(workers, tmp_path, monkeypatch):
    def use(_):
        os.mkdir("gone")
        os.chdir("gone")
        os.rmdir("../gone")
        found = os.access("plum", os.F_OK), pickle.loads(pickle.dumps(os.stat)) is os.stat
        os.chdir(tmp_path)
        return *found, os.stat in os.supports_dir_fd

    monkeypatch.chdir(tmp_path)
    plain = os.stat
    assert mf.items([0]).map(use).collect(workers=workers) == [(False, True, True)]
    assert os.stat is plain


def test_what_setup_did_does_not_reach_the_next_job():
    def configure():
        calendar.month_name = ["changed"]

    january = mf.items([0]).map(lambda _: calendar.month_name[-1])
    assert january.collect(workers=1, setup=configure) == ["changed"]
    assert january.collect(workers=1) == ["December"]


def test_setup_runs_once_in_each_worker_before_its_tasks(settings):
    calls = []
    job = mf.items(range(8)).map(lambda _: len(calls))
    assert job.collect(**settings, setup=lambda: calls.append(1), split_size=1) == [1] * 8
    assert not calls


def test_a_setup_that_fails_shows_its_traceback(settings):
    def configure():
        raise LookupError("no such model")

    with pytest.raises(mf.JobFailed, match=r"(?s)in configure.*no such model") as failure:
        mf.items([0]).collect(**settings, setup=configure)
    assert "fault in mapfold" not in str(failure.value)


def test_a_job_file_has_its_setup_and_the_workers_hash_seed(tmp_path):
    (tmp_path / "in.txt").write_text("plum\nfig\n")
    (tmp_path / "job.py").write_text(
        "import yaml\n"
        "KNOWN = {hash('plum')}\n"
        "def setup():\n"
        "    yaml.SafeLoader.add_constructor('!big', lambda loader, node: node.value.upper())\n"
        "def mapper(line):\n"
        "    yield yaml.safe_load('!big ' + line), hash(line) in KNOWN\n"
    )
    assert (
        python(["-m", "mapfold", "run"], tmp_path / "job.py", tmp_path / "in.txt")
        == "PLUM\tTrue\nFIG\tFalse\n"
    )


def test_workers_share_the_cores_unless_the_user_has_said_otherwise(monkeypatch):
    def limits():
        return os.environ["OMP_NUM_THREADS"], os.environ["OPENBLAS_NUM_THREADS"]

    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    assert in_worker(limits, workers=1) == (str(usable_cores()),) * 2
    assert in_worker(limits, workers=usable_cores()) == ("1", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert in_worker(limits) == ("5", "5")


@pytest.mark.parametrize("retitled", ["never", "before", "after"])
def test_only_variables_that_the_program_set_are_for_a_cluster(retitled):
    script = f"""if True:
        import os
        def retitle(when):
            if when == {retitled!r}:
                __import__("setproctitle").setproctitle("celery worker " * 20)
        retitle("before")
        import mapfold
        retitle("after")
        os.environ["MODE"] = "fast"
        from mapfold.backends.surroundings import variables_set_by_program
        print(*variables_set_by_program().keys() - {{"LC_CTYPE"}})
    """
    assert python(["-c", script], SECRET="hunter2") == "MODE\n"


def test_naming_a_source_starts_no_process():
    script = "import mapfold, psutil; hasattr(mapfold, 'text'); print(psutil.Process().children())"
    assert python(["-c", script]) == "[]\n"
