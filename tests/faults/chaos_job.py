"""The job file that the chaos runner runs: `--param shape=NAME` chooses one of several jobs."""

import time

import mapfold as mf


def words(line):
    time.sleep(0.0002)  # so that faults land in the middle of tasks
    mf.increment("lines")
    for word in line.split():
        yield word, 1


def total(word, counts):
    yield word, sum(counts)


def listing(key, values):
    time.sleep(0.0002)
    mf.increment("groups")
    yield key, list(values)


def picky(line):
    yield from words(line)
    if line.startswith("w0 w0 "):
        raise ValueError(line)


def used_twice(lines):
    counts = lines.flat_map(words).aggregate(sum, reducers=2)
    return mf.union(counts, counts.map(lambda pair: (pair[0][:2], pair[1]))).reduce(listing, reducers=3)


SHAPES = {
    "map only": lambda lines: lines.flat_map(words),
    "combiner": lambda lines: lines.flat_map(words).reduce(total, combiner=total, reducers=4),
    "index": lambda lines: (
        lines.flat_map(words).map(lambda pair: (pair[0], mf.context().position)).reduce(listing, reducers=5)
    ),
    "sort": lambda lines: lines.flat_map(words).sort(lambda pair: len(pair[0]), reducers=4),
    "three steps": lambda lines: (
        lines.flat_map(words)
        .aggregate(sum, reducers=3)
        .map(lambda pair: pair[::-1])
        .reduce(listing, reducers=3, ordered=True)
        .sort(lambda pair: len(pair[1]), reverse=True, reducers=2)
    ),
    "used twice": used_twice,
    "skipping": lambda lines: lines.flat_map(picky).reduce(listing, reducers=3),
}


def job(lines, shape):
    return SHAPES[shape](lines)
