"""Run a yardstick job on Dask bag: JOB OUT INPUT. Its sort only groups."""

import operator
import sys

import dask.bag

from benchmarks.jobs.case import CORES, REDUCERS, files_in, pair_text
from benchmarks.jobs.yardstick import JOBS


def main(name, out, folder):
    job, key = JOBS[name], operator.itemgetter(0)
    pairs = dask.bag.read_text(files_in(folder)).map(lambda line: list(job.mapper(line[:-1]))).flatten()
    if job.combines:
        pairs = pairs.foldby(key, lambda count, pair: count + pair[1], 0, operator.add, 0)
    else:
        groups = pairs.groupby(key, shuffle="disk", npartitions=REDUCERS)
        pairs = groups.map(
            lambda group: list(job.reducer(group[0], [pair[1] for pair in group[1]]))
        ).flatten()
    pairs.map(pair_text).to_textfiles(f"{out}/part-*", num_workers=CORES)


if __name__ == "__main__":
    main(*sys.argv[1:])
