"""A yardstick job on `multiprocessing`: pool|floor JOB OUT INPUT.

`pool` is the in-memory shuffle that a careful user writes by hand. `floor` runs the mappers alone.
"""

import gc
import multiprocessing
import pickle
import sys
from collections import defaultdict, deque
from itertools import chain
from pathlib import Path

from benchmarks.jobs.case import CORES, REDUCERS, files_in, pair_text
from benchmarks.jobs.yardstick import JOBS


def drain(name, path):
    with open(path) as lines:
        deque(chain.from_iterable(map(JOBS[name].mapper, lines)), maxlen=0)


def map_file(name, path, task, out):
    job = JOBS[name]
    groups, mapper = defaultdict(int if job.combines else list), job.mapper
    with open(path) as lines:
        if job.combines:
            for line in lines:
                for key, value in mapper(line[:-1]):
                    groups[key] += value
        else:
            for line in lines:
                for key, value in mapper(line[:-1]):
                    groups[key].append(value)
    parts = [[] for _ in range(REDUCERS)]
    for pair in groups.items():
        part = (ord(pair[0][0]) - 65) * REDUCERS // 26 if name == "sort" else hash(pair[0]) % REDUCERS
        parts[part].append(pair)
    for part, pairs in enumerate(parts):
        (out / f"_{task}-{part}").write_bytes(pickle.dumps(pairs, 5))


def reduce_part(name, part, tasks, out):
    job, groups = JOBS[name], defaultdict(list)
    add = list.append if job.combines else list.extend
    for task in range(tasks):
        for key, value in pickle.loads((out / f"_{task}-{part}").read_bytes()):
            add(groups[key], value)
    with open(out / f"part-{part:05}", "w") as file:
        file.writelines(pair_text(p) + "\n" for key in sorted(groups) for p in job.reducer(key, groups[key]))


def floor(name, out, files):
    with multiprocessing.get_context("fork").Pool(CORES) as workers:
        workers.starmap(drain, [(name, path) for path in files], 1)


def pool(name, out, files):
    out.mkdir()
    gc.disable()
    with multiprocessing.get_context("fork").Pool(CORES) as workers:
        workers.starmap(map_file, [(name, path, task, out) for task, path in enumerate(files)], 1)
        workers.starmap(reduce_part, [(name, part, len(files), out) for part in range(REDUCERS)], 1)


if __name__ == "__main__":
    method, name, out, folder = sys.argv[1:]
    {"floor": floor, "pool": pool}[method](name, Path(out), files_in(folder))
