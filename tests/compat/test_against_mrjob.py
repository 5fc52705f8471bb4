"""The same jobs on real mrjob's local runner. The parts, end to end, must hold the same bytes."""

import gzip
import lzma
import re
import shlex
from pathlib import Path

import pytest
from compat.running import MAPFOLD, TOOLS, parts, prose, put, run

pytestmark = pytest.mark.services

SCRIPT = Path(__file__).parent / "jobs" / "catalogue.py"
CASES = [
    ("WordCount", "a.txt b.txt.gz odd.txt"),
    ("WordCount", "-D mapreduce.job.reduces=5 -"),
    ("Lines", "odd.txt"),
    ("OnlyReducer", "a.txt"),
    ("Types", "a.txt"),
    ("Changing", "-D mapreduce.job.reduces=3 b.txt.gz a.txt"),
    ("TopWords", "-D mapred.reduce.tasks=4 a.txt b.txt.gz"),
    ("TopWords", "empty.txt"),
    ("Hooks", "a.txt b.txt.gz"),
    ("SortedValues", "-D mapreduce.job.reduces=4 a.txt"),
    ("Arguments", "--timeout 7 --pattern Z a.txt --pattern=.é --not-passed x --stop-words lists/stop.txt"),
    ("Shipped", "odd.txt"),
    ("Counters", "a.txt"),
    ("Surroundings", "-D my.flag=on --cmdenv GIVEN=yes a.txt b.txt.gz"),
    ("WholeFiles", "a.txt b.txt.gz empty.txt c.xz"),
    ("FileNames", "./odd.txt lists/ rec*.jsonl c*s/m*.conf"),
    ("Configured", "-c confs/main.conf -D c=switch --cmdenv PATH=/switch empty.txt"),
    ("Helpers", "empty.txt"),
    ("Commands", "a.txt"),
    ("Filters", "a.txt"),
    ("CombinerOnly", "odd.txt"),
    ("Pickled", "a.txt"),
    ("Tabs", "odd.txt"),
    ("Bytes", "-D mapreduce.job.reduces=9 odd.txt"),
    ("Records", "records.jsonl"),
    ("OwnProtocol", "a.txt"),
]


def counters(log):
    return sorted(re.findall(r"^\s+((?:long|short|7)=\d+)$", log, re.M))


@pytest.mark.parametrize(("job", "arguments"), CASES, ids=[job for job, _ in CASES])
def test_the_lines_are_mrjobs(tmp_path, job, arguments):
    python = TOOLS / "mrjob" / "bin" / "python"
    assert python.exists(), "run tools/install-mrjob"
    files = {
        "a.txt": prose(1, 600),
        "b.txt.gz": gzip.compress(prose(2, 200)),
        "empty.txt": b"",
        "odd.txt": b"\xef\xbb\xbfbom\r\n\ncaf\xe9\tx\ty\rlone\nca\tz\r\r\n\x7f\xff\n\x01\xff\n\xfe\xff\nz\n",
        "records.jsonl": "".join(f'{{"n": {n % 12}, "tag": "é{n}"}}\n' for n in range(50)),
        "lists/stop.txt": "Z ZZ",
        "c.xz": lzma.compress(b"mrjob leaves it packed"),
        "confs/lib/on_the_path.py": "NAME = 'found'",
        "confs/base.conf": '{"runners": {"local": {"cmdenv": {"PATH": "/base"}, "upload_files": ["a.txt"], '
        '"jobconf": {"a": "base", "d": true, "e": 1}}}}',
        "confs/main.conf": """
            include: base.conf
            runners:
              inline:
                cmdenv: {TZ: UTC}
              local:
                cmdenv: {TZ: JST-9, PATH: /main, PYTHONPATH: lib}
                jobconf: {a: main, b: main, e: !clear null}
                upload_files: !clear [lists/*.txt]
                upload_dirs: confs/lib
        """,
    }
    put(tmp_path, files)
    words = [SCRIPT, "-r", "local", "--no-conf", *shlex.split(arguments)]
    options = {"env": {"JOB": job, "LC_ALL": "C.UTF-8"}, "input": prose(3, 300)}
    quick = ["--num-cores", "1", "--no-bootstrap-mrjob", "--python-bin", python]
    log = run([python, *words, *quick, "-o", "theirs"], tmp_path, **options).stderr
    summary = run([*MAPFOLD, "mrjob", *words, "-o", "ours"], tmp_path, **options).stderr
    theirs, ours = (b"".join(parts(tmp_path / name).values()) for name in ("theirs", "ours"))
    assert theirs
    assert ours.split(b"\n") == theirs.split(b"\n")
    assert counters(summary) == counters(log)


BORROWING = """
    import mrjob.retry
    from mrjob.examples.mr_most_used_word import MRMostUsedWord
    from mrjob.examples.mr_word_freq_count import MRWordFreqCount
    from mrjob.parse import to_uri
    class Job(MRWordFreqCount):
        def reducer(self, word, counts):
            yield word, [sum(counts), to_uri("s3://b"), mrjob.retry.RetryWrapper.__name__]
    if __name__ == "__main__":
        %s.run()
"""


@pytest.mark.parametrize("job", ["Job", "MRMostUsedWord"])
def test_a_script_may_import_the_rest_of_an_installed_mrjob(tmp_path, job):
    put(tmp_path, {"job.py": BORROWING % job, "a.txt": "the cat and the dog\nthe cat\n"})
    (packages,) = TOOLS.glob("mrjob/lib/*/site-packages")
    theirs = run([TOOLS / "mrjob" / "bin" / "python", "job.py", "a.txt"], tmp_path).stdout
    ours = run([*MAPFOLD, "mrjob", "job.py", "a.txt"], tmp_path, env={"PYTHONPATH": str(packages)}).stdout
    assert b'"cat"' in theirs
    assert sorted(ours.splitlines()) == sorted(theirs.splitlines())
