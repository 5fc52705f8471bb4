"""As with mrjob's default runner, tasks see what a script sets before it calls `make_runner()`."""

import pytest
from compat.running import MAPFOLD, TOOLS, put, run

SCRIPT = """
import dataclasses, enum, functools, logging, random, re, threading
import config
from os import environ
from mrjob.job import MRJob
LIMIT, TABLE, MISSING, PATTERN, LOG = 1, {{}}, object(), re.compile("a"), logging.getLogger("job")
RANDOM, WORDS = random.Random(), set("abcdefgh")
RULES, LISTS = {{"stop": WORDS, "clean": lambda word: word}}, [WORDS]
class Colour(enum.Enum):
    RED = 1
@dataclasses.dataclass
class Model:
    weight: int = 1
    lock: object = None
    def scaled(self): return self.weight * LIMIT
MODEL, GUARDED = Model(), Model(lock=threading.Lock())
def double(n): return 2 * n
@functools.cache
def cached(): return LIMIT
class Base(MRJob):
    floor = 1
class Job(Base):
    factor, marker, colour = 1, MISSING, Colour.RED
    scale = staticmethod(lambda n: n)
    @property
    def limit(self): return LIMIT
    def mapper(self, _, line):
        yield None, {value}
if __name__ == "__main__":
    {change}
    job = Job()
    with job.make_runner() as runner:
        runner.run()
        print(*(value for _, value in job.parse_output(runner.cat_output())))
"""
CASES = [
    ("Job.factor = 5", "self.factor"),
    ("Base.floor = 5", "self.floor"),
    ("Job.floor = 5", "self.floor"),
    ("LIMIT = 5", "[LIMIT for _ in 'a'][0]"),
    ("LIMIT = 5", "self.limit"),
    ("LIMIT = 5", "cached()"),
    ("LIMIT = 5", "MODEL.scaled()"),
    ("NEW = 5", "NEW"),
    ("pass", "5 * ('mapreduce_task_id' in environ)"),
    ("pass", "len(RULES['stop']) - 3"),
    ("pass", "5 * (LISTS[0] is WORDS)"),
    ("WORDS.difference_update('abc')", "len(WORDS)"),
    ("TABLE['a'] = 5", "TABLE.get('a')"),
    ("TABLE['a'] = 1; Job.table = TABLE", "TABLE.update(a=5) or self.table['a']"),
    ("Job.factor = MISSING", "5 * (self.factor is MISSING)"),
    ("TABLE[MISSING] = 5", "TABLE.get(MISSING)"),
    ("WORDS.difference_update('abc')", "len(WORDS) * (LISTS[0] is WORDS)"),
    ("MODEL.weight = 5", "MODEL.weight"),
    ("config.SIZE = 5", "config.SIZE"),
    ("config.SIZE = 5", "config.size()"),
    ("cached = functools.partial(double, 2)", "cached() + 1"),
    ("Job.scale = staticmethod(double)", "self.scale(2) + 1"),
    ("PATTERN = re.compile('a{5}')", "int(PATTERN.pattern[2])"),
    (
        "pass",
        "(self.marker is MISSING) + (self.colour is Colour.RED) + GUARDED.weight + bool(LOG and WORDS) + 1",
    ),
]


def script(folder, change, value, command=(*MAPFOLD, "mrjob"), arguments=(), status=0):
    files = {"job.py": SCRIPT.format(change=change, value=value), "in.txt": "a"}
    put(folder, files | {"config.py": "SIZE = 1\ndef size(): return SIZE"})
    return run([*command, "job.py", "in.txt", *arguments], folder, status=status)


@pytest.mark.parametrize(("change", "value"), CASES)
def test_a_task_sees_the_change(tmp_path, change, value):
    assert script(tmp_path, change, value).stdout == b"5\n"


@pytest.mark.services
@pytest.mark.parametrize(("change", "value"), CASES)
def test_so_it_does_in_mrjob(tmp_path, change, value):
    assert script(tmp_path, change, value, command=[TOOLS / "mrjob" / "bin" / "python"]).stdout == b"5\n"


def test_with_the_local_runner_it_does_not(tmp_path):
    assert script(tmp_path, "Job.factor = 5", "self.factor", arguments=["-r", "local"]).stdout == b"1\n"


def test_tasks_do_not_draw_the_same_random_numbers(tmp_path):
    drawn = script(tmp_path, "pass", "RANDOM.random()", arguments=["in.txt", "in.txt"]).stdout.split()
    assert len(set(drawn)) == 3


@pytest.mark.parametrize(
    ("change", "value", "name"),
    [
        ("GUARDED.weight = 5", "GUARDED.weight", "__main__.GUARDED"),
        ("Job.scale = staticmethod(lambda n: 5)", "self.scale(1)", "Job.scale"),
    ],
)
def test_a_change_that_cannot_be_copied_is_refused_by_name(tmp_path, change, value, name):
    assert (
        f"{name} is not what the script's top level makes" in script(tmp_path, change, value, status=1).stderr
    )
