"""Run a case as a plain loop over a dict, in one process: CASE OUT INPUT..."""

import gc
import json
import os
import sys
from collections import defaultdict, namedtuple
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from types import SimpleNamespace

from benchmarks.jobs.case import RECORD_SIZE, SUFFIXES, files_in, find, open_file

Fold = namedtuple("Fold", "start add merge finish")


def batched(records, size):
    records = iter(records)
    while batch := list(islice(records, size)):
        yield batch


def _in_order(groups):
    with suppress(TypeError):  # Python has no order for keys of mixed types
        return sorted(groups)
    return groups


class Loop:
    """mapfold's steps on iterators. What only affects partitioning is ignored."""

    def __init__(self, records):
        self.records = records

    def flat_map(self, function):
        return Loop(chain.from_iterable(map(function, self.records)))

    def map(self, function):
        return Loop(map(function, self.records))

    def filter(self, function):
        return Loop(filter(function, self.records))

    def batch(self, size):
        return Loop(batched(self.records, size))

    def map_partitions(self, function):
        return Loop(function(self.records))

    def sort(self, key=None):
        return Loop(sorted(self.records, key=key))

    def reduce(self, reducer, sort_values=None, **_partitioning):
        groups = defaultdict(list)
        for key, value in self.records:
            groups[key].append(value)
        if sort_values:
            for values in groups.values():
                values.sort(key=sort_values)
        return Loop(record for key in _in_order(groups) for record in reducer(key, groups[key]))

    def aggregate(self, fold, **_partitioning):
        results = defaultdict(int)
        if fold is sum:
            for key, value in self.records:
                results[key] += value
        elif fold is len:
            for key, _ in self.records:
                results[key] += 1
        elif fold is max:
            for key, value in self.records:
                if key not in results or value > results[key]:
                    results[key] = value
        else:
            results, add = defaultdict(fold.start), fold.add
            for key, value in self.records:
                results[key] = add(results[key], value)
            results = {key: fold.finish(result) for key, result in results.items()}
        return Loop((key, results[key]) for key in _in_order(results))


def read_lines(paths):
    for path in paths:
        with open_file(path, "rt") as lines:
            for line in lines:
                yield line[:-1]


def read_csv(paths):
    import csv

    for path in paths:
        with open(path, newline="") as lines:
            yield from csv.DictReader(lines)


def read_parquet(paths):
    import pyarrow.parquet

    for path in paths:
        for batch in pyarrow.parquet.ParquetFile(path).iter_batches():
            yield from batch.to_pylist()


def read_binary(paths):
    for path in paths:
        with open(path, "rb") as file:
            yield from iter(partial(file.read, RECORD_SIZE), b"")


READERS = {
    "text": read_lines,
    "items": lambda paths: list(read_lines(paths)),
    "jsonl": lambda paths: map(json.loads, read_lines(paths)),
    "csv": read_csv,
    "parquet": read_parquet,
    "binary": read_binary,
    "files": lambda paths: (SimpleNamespace(open=partial(open, path, "rb")) for path in paths),
}


def write_lines(lines, out, compression=None):
    os.mkdir(out)
    with open_file(f"{out}/part{SUFFIXES[compression]}", "wt") as file:
        file.writelines("\n".join(batch) + "\n" for batch in batched(lines, 1000))


def write(case, records, out):
    if case.output == "parquet":
        import pyarrow.parquet

        os.mkdir(out)
        tables = [pyarrow.Table.from_pylist(batch) for batch in batched(records, 65_536)]
        pyarrow.parquet.write_table(pyarrow.concat_tables(tables), f"{out}/part.parquet")
    elif case.output == "binary":
        os.mkdir(out)
        with open(f"{out}/part", "wb") as file:
            file.writelines(records)
    else:
        records = list(records) if case.output == "collect" else records
        write_lines(map(json.dumps if case.output == "jsonl" else case.text, records), out, case.compression)


def main(name, out, *inputs):
    gc.disable()
    case, counters = find(name), defaultdict(int)

    def increment(counter):
        counters[counter] += 1

    mf = SimpleNamespace(Fold=Fold, increment=increment)
    datasets = (Loop(READERS[case.source](files_in(folder))) for folder in inputs)
    write(case, case.plan(mf, *datasets).records, out)


if __name__ == "__main__":
    main(*sys.argv[1:])
