"""Records whose width jumps. The jobs of test_memory.py import this too, so it imports little."""

import random

WIDE_BYTES = 200 << 20


def runs(seed):
    """(count, width, whether they differ) for runs of narrow, wide, narrow and again a few wide records."""
    chance = random.Random(seed)
    narrow = chance.choice([100, 300, 1000] if seed else [200])
    wide, differ = 1000 * narrow, seed % 2
    return [
        (chance.randrange(20_000, 40_000), narrow, differ),
        (WIDE_BYTES // wide, wide, differ),
        (chance.randrange(5000), narrow, differ),
        (chance.randrange(20), wide, differ),
    ]


def texts(seed):
    for count, width, differ in runs(seed):
        for n in range(count):
            yield str(n * differ).rjust(width, "x")


def total(seed):
    return sum(count * width for count, width, _ in runs(seed))
