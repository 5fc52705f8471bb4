"""A fingerprint follows what a function would do, and nothing else."""

import os
import subprocess
import sys

import pytest

from mapfold.shipping import ship

JOB = """
import abc, dataclasses, enum, typing, mapfold as mf, config
T = typing.TypeVar("T")
STOP = {"a", "an", "the", "of"}
MIXED = {"table": frozenset({("x", 1), None, "y", b"z"})}
ABSENT = object()
model = mf.per_worker(lambda: 100)
class Kind(enum.Enum):
    WORD = "word"
class Base(abc.ABC, typing.Generic[T]):
    @abc.abstractmethod
    def size(self): ...
    @abc.abstractmethod
    def weight(self): ...
@dataclasses.dataclass
class Token(Base):
    text: object = ABSENT
    def size(self):
        return 200
def helper(word, extra=300):
    return word not in STOP and word in {"p", "q", "r"} and MIXED
def make(bonus):
    def mapper(line):
        import later
        yield helper(line), Token(), Kind.WORD, bonus, config.USED, model()
    return mapper
mapper = make(400)
def reducer(key, values):
    yield 500
"""
FILES = {"job": JOB, "config": "USED = 600\nUNUSED = 700", "later": "import deeper", "deeper": "N = 800"}
PRINT = "import job; from mapfold.shipping import ship; print(ship(job.mapper, '').fingerprint)"


@pytest.fixture
def fingerprint(modules, tmp_path):
    def of_edited(old="", new="", seed=1):
        assert any(old in source for source in FILES.values())
        modules(**{name: source.replace(old, new) for name, source in FILES.items()})
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        return subprocess.check_output([sys.executable, "-Bc", PRINT], cwd=tmp_path, env=environment)

    return of_edited


def test_it_ignores_hash_seeds_line_numbers_and_code_that_is_not_reached(fingerprint):
    edits = [("", ""), ("\nT =", "\n\n# moved\nT ="), ("500", "501"), ("700", "701"), ("N = 8", "\nN = 8")]
    assert len({fingerprint(*edit, seed=seed) for seed, edit in enumerate(edits)}) == 1


def test_it_changes_with_all_that_is_reached(fingerprint):
    reached = ["100", "200", "300", "400", "600", "800"]
    edits = [("", ""), *((old, "9") for old in reached), ('"the"', '"it"'), ('"q"', '"s"'), ("not in", "in")]
    assert len({fingerprint(*edit) for edit in edits}) == len(edits)


def test_it_changes_when_two_helpers_change_places():
    def pair(first, second):
        return ship(lambda n: first(second(n)), "it").fingerprint

    double, negate = (lambda n: 2 * n), (lambda n: -n)
    assert pair(double, negate) == pair(double, negate) != pair(negate, double)


def test_it_changes_when_a_library_is_upgraded(modules, tmp_path):
    def use(_):
        import library

        return library

    (tmp_path / "library-1.dist-info").mkdir()
    (tmp_path / "library-1.dist-info/RECORD").write_text("library.py,,\n")
    modules(library="VERSION = 1")
    before = ship(use, "it")
    modules(library="VERSION = 10")
    assert not before.original.payload.modules
    assert ship(use, "it").fingerprint != before.fingerprint
