"""The user's own modules give a job the answer that they give a plain loop."""

import builtins
import importlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import mapfold as mf

CONFIG = """
LIMIT = 1
def limit():
    return LIMIT
def raise_limit():
    global LIMIT
    LIMIT += 1
"""
LOCKED = """
import threading, config
from dataclasses import dataclass
LOCK, SCALE, _ready = threading.Lock(), 1, False
@dataclass
class Box:
    n: int
def prepare():
    global _ready
    _ready = True
def box(n):
    with LOCK:
        return Box(n * SCALE + config.LIMIT)
"""


def test_attributes_and_globals_are_one_namespace(modules, apply):
    modules(config=CONFIG)
    import config

    config.LIMIT = 5
    assert apply(lambda _: (config.limit(), config.raise_limit(), config.LIMIT)) == [(5, None, 6)]
    assert apply(lambda name: getattr(config, name), "LIMIT") == [5]
    assert config.LIMIT == 5


def test_imports_inside_a_function_see_the_driver_s_module(modules, apply):
    modules(config=CONFIG, pack__INIT="", pack__inner="def get():\n from . import values\n return values.N")
    modules(pack__values="N = 1")
    for name in ("config", "pack.inner", "pack.values"):
        importlib.import_module(name).LIMIT = 5
    sys.modules["pack.values"].N = 7

    def use(_):
        import pack.inner
        from config import limit

        return limit(), pack.inner.get()

    assert apply(use) == [(5, 7)]


def test_a_reload_counts_and_an_edit_alone_does_not(modules, apply):
    modules(config=CONFIG)
    import config

    modules(config=CONFIG.replace("= 1\ndef", "= 2\ndef"))
    assert apply(lambda _: config.limit()) == [1]
    importlib.reload(config)
    assert apply(lambda _: config.limit()) == [2]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_warm_worker_sees_edits_to_a_module_that_only_it_imports(modules, dynamic):
    def by_statement(_):
        from space.deep.leaf import N

        return N

    use = (lambda _: importlib.import_module("space.deep.leaf").N) if dynamic else by_statement
    for n in (1, 22):
        modules(space__deep__leaf="from other import N", other=f"N = {n}")
        assert mf.items([0]).map(use).collect(workers=1) == [n]
    assert "other" not in sys.modules


def test_a_module_with_a_lock_is_copied_with_its_settings(modules, workers):
    modules(config=CONFIG, locked=LOCKED)
    import config
    import locked

    locked.SCALE, config.LIMIT = 10, 5
    boxes = mf.items([1]).map(lambda n: (0, locked.box(n)))
    checked = boxes.reduce(lambda _, boxes: [(boxes[0], isinstance(boxes[0], locked.Box))])
    assert checked.collect(workers=workers) == [(locked.Box(15), True)]


def test_a_module_s_private_state_travels_and_a_held_lock_is_new(modules, apply):
    modules(config=CONFIG, locked=LOCKED)
    import locked

    locked.prepare()
    with locked.LOCK:
        assert apply(lambda _: (locked.LOCK.locked(), locked._ready)) == [(False, True)]


def test_imported_modules_travel_with_the_job(modules, tmp_path):
    modules(config=CONFIG, locked=LOCKED, space__leaf="N = 3")
    import locked

    def use(n):
        from space import leaf

        return locked.box(n).n + leaf.N

    job = mf.items([1]).map(use)
    for path in tmp_path.rglob("*.py"):
        path.unlink()
    assert job.collect(workers=1) == [5]


def test_a_traceback_shows_lines_from_a_file_that_workers_cannot_read(modules, tmp_path):
    modules(config="def divide(n):\n    return 1 / n")
    job = mf.items([0]).map(importlib.import_module("config").divide)
    (tmp_path / "config.py").unlink()
    with pytest.raises(mf.JobFailed, match="return 1 / n"):
        job.collect(workers=1)


def test_a_script_with_no_guard_runs_once():
    script = """if True:
        import dataclasses, pickle, mapfold as mf
        print("top")
        @dataclasses.dataclass
        class Box:
            n: int
        saved = pickle.dumps(Box(1))
        boxes = mf.items([1, 2]).map(lambda n: Box(n + pickle.loads(saved).n)).collect(workers=2)
        print(boxes == [Box(2), Box(3)])
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("top\nTrue\n", "")


def test_what_a_task_looks_up_and_cannot_have_fails_the_job_even_if_it_is_caught(modules, workers):
    modules(audit="import sqlite3\nDB = sqlite3.connect(':memory:')")
    importlib.import_module("audit")

    def use(_):
        try:
            return importlib.import_module("audit").DB
        except Exception:
            return "default"

    with pytest.raises(mf.JobFailed, match=r"the variable 'DB' of the module audit.*import_in_workers"):
        mf.items([0]).map(use).collect(workers=workers, skip_bad_records=1)


def test_a_class_that_one_worker_looked_up_is_known_to_the_others(modules):
    modules(shapes="class Square:\n    def __init__(self, side): self.side = side")
    square = importlib.import_module("shapes").Square
    pairs = (
        mf.items([3]).map(lambda n: (0, importlib.import_module("shapes").Square(n))).materialize(workers=1)
    )
    (found,) = pairs.reduce(lambda _, squares: list(squares)).collect(workers=2)
    assert (type(found), found.side) == (square, 3)


def test_only_what_was_installed_into_the_project_s_folder_is_a_library(modules, tmp_path, apply):
    (tmp_path / "vendored-1.dist-info").mkdir()
    (tmp_path / "vendored-1.dist-info/RECORD").write_text("vendored/__init__.py,,\n")
    modules(config=CONFIG, vendored__INIT="import os\nPID = os.getpid()")
    import config
    import vendored

    config.LIMIT = 9
    assert apply(lambda _: (config.limit(), os.getpid() - vendored.PID)) == [(9, 0)]


def test_a_script_cannot_be_imported_in_workers():
    with pytest.raises(mf.MapfoldError, match="move the code to a module"):
        mf.import_in_workers("__main__")


def test_the_rest_of_a_program_keeps_its_modules_during_a_job_in_this_process(modules):
    modules(config=CONFIG)
    import config

    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(int).result()
        builtins.ask_the_program = [lambda: other_thread.submit(lambda: sys.modules["config"].LIMIT).result()]

        def use(_):
            sys.modules["config"].LIMIT = 2
            return config.limit(), builtins.ask_the_program[0]()

        try:
            assert mf.items([0]).map(use).collect(workers=0) == [(2, 1)]
        finally:
            del builtins.ask_the_program
    assert (config.LIMIT, type(config)) == (1, type(sys))
