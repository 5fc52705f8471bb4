"""`resume` runs a task again if anything that it read from outside the job has changed, and only then."""

import os
import sqlite3
import subprocess
import sys

import pytest

PROGRAM = """
import os, sys, mapfold as mf
{top}
def mapper(n):
    with open("calls", "a") as calls:
        calls.write("x")
    return 0, f(n)
def reducer(key, values):
    assert not os.path.exists("trap")
    yield from values
job = mf.items([1, 2]).map(mapper).reduce(reducer)
found = job.collect(resume=True, attempts=1, workers=int(os.environ["WORKERS"]))
assert found == [f(1), f(2)], found
"""
FILE = 'int(open("rate").read())'
# Each program gets a number from the file `rate`, the variable RATE or its argument.
READERS = {
    "file": f"def f(n): return n * {FILE}",
    "file-kept-by-a-worker": f"rate = mf.per_worker(lambda: {FILE})\ndef f(n): return n * rate()",
    "file-read-by-a-library": "import pathlib\n"
    "rate = mf.per_worker(pathlib.Path('rate').read_text)\nf = lambda n: rate()",
    "file-read-in-a-thread": "import concurrent.futures as c, pathlib\n"
    "def f(n): return c.ThreadPoolExecutor().submit(pathlib.Path('rate').read_text).result()",
    "file-read-by-a-program": "import subprocess\n"
    "def f(n): return subprocess.check_output('cat rate', shell=True)",
    "file-read-by-arrow": "import pyarrow.csv\n"
    "def f(n): return pyarrow.csv.read_csv('rate.csv').column_names",
    "computed-name-read-by-arrow": "import pyarrow.csv\n"
    "def f(n): return pyarrow.csv.read_csv('.'.join(['rate', 'csv'])).column_names",
    "computed-name-read-by-polars": "import polars\n"
    "def f(n): return polars.scan_csv('.'.join(['rate', 'csv'])).collect().columns",
    "whether-a-file-exists": "def f(n): return os.path.exists('marks/3')",
    "whether-a-path-is-a-file": "import pathlib\ndef f(n): return pathlib.Path('marks/3').is_file()",
    "time-of-a-file": "def f(n): return os.path.getmtime('rate')",
    "time-by-an-imported-name": "from os import stat\ndef f(n): return stat('rate').st_mtime_ns",
    "time-of-an-entry": "def f(n): return [entry.stat().st_mtime_ns for entry in os.scandir('tables')]",
    "glob-of-one-name": "import pathlib\ndef f(n): return list(pathlib.Path('marks').glob('3'))",
    "folder-read-by-arrow": "import pyarrow.dataset as d\n"
    "def f(n): return d.dataset('tables', format='csv').schema.names",
    "glob-read-by-polars": "import polars\ndef f(n): return polars.scan_csv('tab*/*').collect().columns",
    "link": "def f(n): return os.readlink('latest')",
    "folder": "import glob\ndef f(n): return glob.glob('marks/*')",
    "folder-that-tasks-make": "def f(n): return os.makedirs('marks', exist_ok=True), os.listdir('marks')",
    "line-of-a-file": "import linecache\ndef f(n): return linecache.getline('rate', 1)",
    "variable-read-by-a-shell": "import subprocess\ndef f(n): return subprocess.getoutput('echo $RATE')",
    "pydantic": f"import pydantic\nclass Row(pydantic.BaseModel): n: int = {FILE}\nf = lambda n: Row().n",
    "attrs-class": f"import attrs\n@attrs.frozen\nclass Row: n: int = {FILE}\nf = lambda n: Row().n",
    "database": "import sqlite3\n"
    "def f(n): return sqlite3.connect('rate.db').execute('pragma user_version').fetchone()",
    "variable": "def f(n): return os.getenv('RATE')",
    "all-variables": "def f(n): return [value for name, value in os.environ.items() if name == 'RATE']",
    "argument": "def f(n): return sys.argv[1]",
    "decimal": f"import decimal\ndecimal.getcontext().prec = {FILE}\ndef f(n): return decimal.Decimal(n) / 7",
    "global-by-name": f"RATE = {FILE}\ndef f(n): return getattr(sys.modules[__name__], 'RA' + 'TE')",
    "module-by-name": "import importlib\ndef f(n): return importlib.import_module('rate' + 's').RATE",
    "seed": f"import random\nrandom.seed({FILE})\nsalt = mf.per_worker(random.random)\nf = lambda n: salt()",
}


class Program:
    def __init__(self, folder, top, workers):
        self.folder, self.workers, self.rate = folder, workers, None
        (folder / "program.py").write_text(PROGRAM.format(top=top))
        (folder / "marks").mkdir()
        (folder / "tables").mkdir()

    def set_rate(self, rate):
        self.rate = str(rate)
        for name in ("rate", "rate.csv", "tables/rate", f"marks/{rate}"):
            (self.folder / name).write_text(f"{rate}\n")
        (self.folder / "rates.py").write_text(f"RATE = {rate}")
        (self.folder / "latest").unlink(missing_ok=True)
        (self.folder / "latest").symlink_to(f"marks/{rate}")
        database = sqlite3.connect(self.folder / "rate.db")
        database.execute(f"pragma user_version = {rate}")
        database.close()

    def run(self, trapped, workers=None):
        """Gives how many records the job mapped."""
        (calls := self.folder / "calls").write_text("")
        (trap := self.folder / "trap").touch()
        if not trapped:
            trap.unlink()
        variables = {"RATE": self.rate, "WORKERS": str(self.workers if workers is None else workers)}
        command = [sys.executable, "-B", "program.py", self.rate]
        done = subprocess.run(
            command, cwd=self.folder, env=os.environ | variables, capture_output=True, text=True
        )
        assert ("in reducer" in done.stderr) if trapped else not done.returncode, done.stderr
        return len(calls.read_text())


ALSO_IN_PROCESS = [
    "file-kept-by-a-worker",
    "file-read-in-a-thread",
    "whether-a-file-exists",
    "variable",
    "global-by-name",
]


@pytest.mark.parametrize(
    ("reader", "workers"), [*((name, 1) for name in READERS), *((name, 0) for name in ALSO_IN_PROCESS)]
)
def test_maps_are_reused_until_what_they_read_changes(reader, workers, tmp_path):
    program = Program(tmp_path, READERS[reader], workers)
    program.set_rate(2)
    assert [program.run(trapped=True) for _ in range(2)] == [2, 0]
    program.set_rate(3)
    assert program.run(trapped=False) == 2


def test_what_tasks_did_not_read_or_wrote_themselves_does_not_count(tmp_path):
    top = (
        "import tempfile\n"
        "def f(n):\n"
        "    os.makedirs('side/output', exist_ok=True)\n"
        "    assert os.path.isdir(os.path.realpath('marks'))\n"
        "    with tempfile.TemporaryDirectory() as folder:\n"
        "        open(f'{folder}/n', 'w').close()\n"
        "        return open(f'{folder}/n').read(), os.listdir(folder)"
    )
    program = Program(tmp_path, top, workers=1)
    program.set_rate(2)
    program.run(trapped=True)
    program.set_rate(3)
    assert program.run(trapped=False) == 0


def test_hashes_are_not_reused_under_another_seed(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    program = Program(tmp_path, "def f(n): return hash(str(n))", workers=1)
    program.set_rate(2)
    program.run(trapped=True)
    assert program.run(trapped=False, workers=0) == 2
