import gzip
import subprocess
import sys

import pytest

import mapfold as mf

WORDCOUNT = """
def mapper(line):
    for word in line.split():
        yield word, 1

def reducer(word, counts):
    yield word, sum(counts)
"""


@pytest.fixture
def mapfold(tmp_path):
    def run(*arguments, job=WORDCOUNT, stdin="b a\nb\n", python=()):
        (tmp_path / "job.py").write_text(job)
        (tmp_path / "in.txt").write_text("x y x\n")
        done = subprocess.run(
            [sys.executable, *python, "-m", "mapfold", *arguments],
            cwd=tmp_path,
            input=stdin,
            capture_output=True,
            text=True,
        )
        assert "mapfold/" not in done.stderr.replace(".mapfold/", "")
        return done

    return run


def test_help_and_version(mapfold):
    assert mapfold("--version").stdout == f"mapfold {mf.__version__}\n"
    assert "streaming" in mapfold("--help").stdout
    assert "--split-size" in mapfold("run", "--help").stdout


def test_files_to_a_folder_and_again_with_overwrite(mapfold, tmp_path):
    assert mapfold("run", "job.py", "*.txt", "-o", "out").returncode == 0
    assert (tmp_path / "out/part-r-00000").read_text() == "x\t2\ny\t1\n"
    assert mapfold("run", "job.py", "in.txt", "-o", "out").returncode == 2
    mapfold("run", "job.py", "-o", "out", "--overwrite", "in.txt", "-", "--compression", "gzip")
    assert gzip.decompress((tmp_path / "out/part-r-00000.gz").read_bytes()) == b"a\t1\nb\t2\nx\t2\ny\t1\n"


@pytest.mark.parametrize("workers", ["0", "2"])
def test_stdout_carries_data_only(mapfold, workers):
    job = (
        f"print('loading')\nif __name__ == '__main__':\n    print('guarded')\n{WORDCOUNT}    "
        "print('reducing')"
    )
    done = mapfold("run", "job.py", "--workers", workers, "--quiet", job=job)
    assert done.stdout == "a\t1\nb\t2\n"
    assert [done.stderr.count(word) for word in ("loading", "guarded", "reducing")] == [1, 0, 2]


def test_map_only_and_reduce_only(mapfold):
    assert mapfold("run", "job.py", job="def mapper(line):\n    yield line.upper()").stdout == "B A\nB\n"
    job = (
        "import mapfold as mf\ndef job():\n    return mf.items([(1, 2), (1, 3)]).reduce(lambda k, v: "
        "[sum(v)])"
    )
    assert mapfold("run", "job.py", job=job).stdout == "5\n"
    reducer = "def reducer(key, values):\n    yield key, sum(values)"
    assert (
        mapfold("run", "job.py", "--input-format", "jsonl", job=reducer, stdin='["a", 1]\n["a", 2]').stdout
        == "a\t3\n"
    )
    reducer = "def reducer(key, values):\n    yield key, '+'.join(values)"
    assert mapfold("run", "job.py", job=reducer, stdin="a\t1\t2\na\n").stdout == "a\t1\t2+\n"
    job = "import mapfold as mf\ndef job(n):\n    return mf.items(range(int(n)))"
    assert mapfold("run", "job.py", "--param", "n=2", job=job).stdout == "0\n1\n"


def test_job_gets_each_input_and_its_params(mapfold):
    job = (
        "import mapfold as mf\ndef job(a, b, *, tag):\n    return mf.union(b, a).map(lambda line: "
        "{tag: line})"
    )
    done = mapfold(
        "run", "job.py", "in.txt", "-", "--param", "tag=a=b", "--format", "jsonl", job=job, stdin="z\n"
    )
    assert done.stdout.replace(": ", ":") == '{"a=b":"z"}\n{"a=b":"x y x"}\n'


def test_flags_reach_the_jobs_that_job_runs_itself(mapfold):
    job = (
        "import os, mapfold as mf\ndef job(lines):\n    return mf.items([lines.map(lambda _: "
        "os.getpid()).take(1) == [os.getpid()]])"
    )
    assert mapfold("run", "job.py", "--workers", "0", job=job).stdout == "True\n"


@pytest.mark.parametrize(
    ("arguments", "job", "message"),
    [
        (["job.py"], WORDCOUNT, "did you mean `mapfold run job.py`"),
        (["run", "nothing.py"], WORDCOUNT, "cannot read the job file"),
        (["run", "job.py", "*.log"], WORDCOUNT, "*.log"),
        (["run", "job.py", "--memory", "much"], WORDCOUNT, "memory must be"),
        (["run", "job.py", "--worker", "2"], WORDCOUNT, "unrecognized"),
        (["run", "job.py", "--param", "a=1"], WORDCOUNT, "does not define"),
        (["run", "job.py", "--columns", "a"], WORDCOUNT, "does not apply"),
        (["run", "job.py", "--compression", "gzip"], WORDCOUNT, "-o"),
        (["run", "job.py"], "def map(line): pass", "must define"),
        (["run", "job.py"], "def mapper(line) pass", "SyntaxError"),
        (["run", "job.py", "in.txt"], "def job(a, b): pass", "given 1 input"),
        (["run", "job.py"], "def job(a): pass", "must return a dataset"),
    ],
)
def test_a_wrong_call_exits_2(mapfold, arguments, job, message):
    done = mapfold(*arguments, job=job)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_failed_job_exits_1_with_the_users_traceback(mapfold, tmp_path):
    done = mapfold("run", "job.py", "in.txt", "-o", "out", job="def mapper(line):\n    yield int(line)")
    assert done.returncode == 1
    for part in (
        "in.txt, line 1",
        "'x y x'",
        'job.py", line 2, in mapper',
        "ValueError: invalid literal",
        "--skip-bad-records",
    ):
        assert part in done.stderr
    assert not (tmp_path / "out").exists()


def test_the_driver_loads_no_heavy_library(mapfold):
    job = (
        "import atexit, sys\natexit.register(lambda: "
        f"print(sorted({{'numpy', 'pyarrow', 'ray', 'fsspec'}} & set(sys.modules))))\n{WORDCOUNT}"
    )
    assert mapfold("run", "job.py", "in.txt", "-o", "out", job=job).stdout == "[]\n"


def test_json_read_as_text_names_the_option(mapfold):
    done = mapfold("run", "job.py", job="def mapper(post):\n    yield post['id']", stdin='{"id": 1}\n')
    assert "--input-format jsonl" in done.stderr
