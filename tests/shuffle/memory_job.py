"""Jobs whose records are narrow, then a thousand times wider. Usage: ROUTE SEED MEMORY FOLDER."""

import random
import sys

import mapfold as mf

route, seed, memory, folder = sys.argv[1:]
rng = random.Random(seed)
NARROW = rng.choice([20, 100, 1000])
WIDE_COUNT = 240_000 // NARROW  # 240 MB in all
# (how many records, how wide): the width jumps up and down twice within the one task.
STRETCHES = [(rng.randrange(20_000, 40_000), NARROW), (WIDE_COUNT // 2, 1000 * NARROW)] * 2
COUNT = sum(count for count, _ in STRETCHES)
BYTES = sum(count * width for count, width in STRETCHES)
SETS = 6000 * 300
SETTINGS = {"memory": memory, "workers": 1}


def widths(_):
    for count, width in STRETCHES:
        yield from [width] * count


def texts(_):
    for number, width in enumerate(widths(_)):
        yield str(number).rjust(width, "k")  # wide ones share a long beginning


def pairs(keys):
    def numbered(_):
        for number, text in enumerate(texts(_)):
            yield number % keys, text

    return mf.items([0]).flat_map(numbered)


def size(key, values):
    yield sum(map(len, values))


def same(key, values):
    for value in values:
        yield key, value


def widened(key, values):
    for width in values:
        yield key, "k" * width if isinstance(width, int) else width


def fanned_out(_):
    for count, width in STRETCHES:
        text = "k" * width
        for key in list(range(count)):
            yield key, text


def total(dataset):
    return sum(dataset.stream(**SETTINGS))


class Lengths(mf.Sink):
    def write(self, records, file):
        file.write(b"%d" % sum(len(text) for _, text in records))


def written(dataset, format):
    return dataset.write(f"{folder}/out", format, **SETTINGS).counters["reduce_output_records"]


one = mf.items([0])
records, keyed = one.flat_map(texts), one.flat_map(texts).map(lambda text: (text, 1))
numbered_widths = one.flat_map(lambda _: enumerate(widths(_)))
sets = one.flat_map(lambda _: ((0, [set() for _ in range(300)]) for _ in range(6000)))
short_keys = one.flat_map(lambda _: ((1, str(n).rjust(110, "k")) for n in range(1_500_000)))
sketch = mf.Fold(bytes, lambda _, width: b"k" * width, max, len)
late_sketch = mf.Fold(int, max, max, lambda width: "k" * width)

ROUTES = {
    "many keys": lambda: total(pairs(10_000).reduce(size)) == BYTES,
    "one key": lambda: total(pairs(1).reduce(size)) == BYTES,
    "one value under many keys": lambda: total(one.flat_map(fanned_out).reduce(size)) == BYTES,
    "combiner": lambda: total(pairs(100).reduce(size, combiner=same)) == BYTES,
    "wide accumulators": lambda: total(numbered_widths.aggregate(sketch).map(lambda pair: pair[1])) == BYTES,
    "wide results": lambda: total(numbered_widths.aggregate(late_sketch).map(lambda p: len(p[1]))) == BYTES,
    "wide reducer output": lambda: total(numbered_widths.reduce(widened).reduce(size)) == BYTES,
    "sort_values": lambda: total(pairs(1).reduce(size, sort_values=len)) == BYTES,
    "keys": lambda: total(keyed.aggregate(sum).map(lambda pair: len(pair[0]))) == BYTES,
    "ordered keys": lambda: total(keyed.reduce(lambda k, _: [len(k)], ordered=True, reducers=8)) == BYTES,
    "partitioned keys": lambda: (
        total(keyed.reduce(lambda k, _: [len(k)], reducers=3, partitioner=lambda k, n: len(k) % n)) == BYTES
    ),
    "tuple keys": lambda: (
        total(records.map(lambda text: (1, text)).sort(reverse=True, reducers=3).map(lambda r: len(r[1])))
        == BYTES
    ),
    "short keys alike": lambda: (
        total(short_keys.sort(reverse=True, reducers=2).map_partitions(lambda keys: [sum(1 for _ in keys)]))
        == 1_500_000
    ),
    "stream": lambda: sum(map(len, records.stream(**SETTINGS))) == BYTES,
    "materialize": lambda: (
        total(records.map(lambda t: [t]).materialize(**SETTINGS).map(lambda r: len(*r))) == BYTES
    ),
    "text output": lambda: written(pairs(50).reduce(same), "text") == COUNT,
    "own sink": lambda: written(pairs(50).reduce(same), Lengths()) == COUNT,
    "values that expand": lambda: total(sets.reduce(size)) == SETS,
    "groups that expand": lambda: (
        total(sets.map_partitions(lambda ps: ((n // 9, p[1]) for n, p in enumerate(ps))).reduce(size)) == SETS
    ),
    "sorted values that expand": lambda: total(sets.reduce(size, sort_values=len)) == SETS,
    "stored records that expand": lambda: (
        total(sets.materialize(**SETTINGS).map(lambda pair: len(pair[1]))) == SETS
    ),
}
print(ROUTES[route]())
