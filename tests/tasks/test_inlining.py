"""An inlined function against the generator that it came from: same records, errors and tracebacks."""

import importlib.util
import random
import traceback

import pytest

from mapfold.errors import DataError
from mapfold.shuffle.snapshots import thaw
from mapfold.tasks.inlining import inline
from mapfold.tasks.loops import Call, LoopWriter
from mapfold.tasks.pairs_out import PairOutlet

SIMPLE = [
    "yield word, 1",
    "yield word, n",
    "yield (word, n), 1",
    "yield word, (n, items, 'x')",
    "yield word, (items, items.append(n))",
    "yield n, items",
    "yield pair",
    "yield *pair,",
    "yield word, n, n",
    "yield 'same', None",
    "yield word, 10 // (n - 3)",
    "yield word, next(iter(items))",
    "yield word, limit",
    "yield word, (n := n + 1)",
    "items.append(n)",
    "n += 1",
    "del word",
    "type = len = tuple = None",
    "return",
    "yield word, [other for other in items if other < n]",
    "yield word, (lambda: n)()",
    "yield word, sum(1 for _ in mapper('')) if line else 0",
]
BLOCKS = [
    "for word in line.split():",
    "for each in line.split():",
    "for word in set(line):",
    "for n in range(n):",
    "if n % 2:",
]
BULK = [
    "for w in line.split():\n{0} yield w, 1",
    "for w in items:\n{0} yield (w, n), items",
    "for w in iter(items):\n{0} yield w, n",
]
LINES = ["a b", "", "c c d", "eee", "f"]


def statements(rng, indent):
    for _ in range(rng.randint(1, 3)):
        choice = rng.random()
        if choice < 0.3 and len(indent) < 5:
            yield indent + rng.choice(BLOCKS)
            yield from statements(rng, indent + " ")
        else:
            yield indent + (rng.choice(BULK).format(indent) if choice < 0.5 else rng.choice(SIMPLE))


def mapper_from(tmp_path, body):
    source = (
        f"def make(limit):\n def mapper(line, n=2):\n  word, items, pair = line, [1], (line, 2)\n{body}\n "
        "return mapper\n"
    )
    (tmp_path / "job.py").write_text(source)
    spec = importlib.util.spec_from_file_location("job", tmp_path / "job.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.make(7)


class Gathered(PairOutlet):
    def __init__(self):
        super().__init__(100)
        self.pairs = []

    def take(self):
        self.pairs += zip(self.keys(), thaw(self.value_column().objects()), strict=True)
        return 1


def outcome(mapper, may_inline):
    """What each line gives: its pairs, or the error with the user's frames."""
    outlet = Gathered()
    loop = LoopWriter({"flush": outlet.drain, "mark": lambda count: None}, may_inline).write(
        [Call("flat_map", mapper)], outlet, marks=True
    )
    try:
        loop(iter(LINES))
    except Exception as raised:
        error = raised.__cause__ if isinstance(raised.__cause__, StopIteration) else raised
        frames = [
            (frame.name, frame.lineno, frame.colno)
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename.endswith("job.py")
        ]
        # A DataError is reported without frames. For an unbound variable, Python 3.11 itself gives this
        # line or the one before, depending on how warm the code is.
        return type(error), str(error), [] if isinstance(error, DataError | UnboundLocalError) else frames
    outlet.drain()
    return outlet.pairs


def is_inlined(mapper):
    outlet = Gathered()
    writer = LoopWriter({"flush": None}, may_inline=True)
    return inline(mapper, outlet, lambda: writer.cells_for(outlet)) is not None


@pytest.mark.parametrize("seed", range(12))
def test_random_mappers_behave_the_same_inlined(tmp_path, seed):
    rng, inlined = random.Random(seed), 0
    for number in range(25):
        (folder := tmp_path / str(number)).mkdir()
        body = "\n".join(statements(rng, "  "))
        mapper = mapper_from(folder, body)
        inlined += is_inlined(mapper)
        assert outcome(mapper, may_inline=True) == outcome(mapper, may_inline=False), body
    assert inlined > 15


@pytest.mark.parametrize(
    "body",
    [
        "  try:\n   yield word, 1\n  except Exception:\n   pass",
        "  with open(line):\n   yield word, 1",
        "  got = yield word, 1",
        "  yield from items",
        "  yield word, len(locals())",
    ],
)
def test_functions_that_could_tell_are_left_alone(tmp_path, body):
    assert not is_inlined(mapper_from(tmp_path, body))


def test_source_that_has_changed_on_disk_is_not_used(tmp_path):
    mapper = mapper_from(tmp_path, "  yield word, 'as loaded'")
    (tmp_path / "job.py").write_text((tmp_path / "job.py").read_text().replace("as loaded", "as edited"))
    assert outcome(mapper, may_inline=True) == [(line, "as loaded") for line in LINES]
