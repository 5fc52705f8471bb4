"""Print the seconds that each task of a wide job with almost no data takes: SETTINGS MAPS REDUCES."""

import json
import sys
import time

import mapfold as mf


def timed(settings, maps, reduces):
    """Each map has something for each reducer."""
    pairs = mf.items(range(maps)).flat_map(lambda _: [(key, 1) for key in range(reduces)])
    start = time.perf_counter()
    counts = pairs.aggregate(sum, reducers=reduces, partitioner=lambda key, _: key).collect(
        split_size=1, **settings
    )
    assert counts == [(key, maps) for key in range(reduces)]
    return time.perf_counter() - start


def main(settings, maps, reduces):
    timed(json.loads(settings), 100, 2)  # connects, and starts the workers
    print(timed(json.loads(settings), int(maps), int(reduces)) / (int(maps) + int(reduces)))


if __name__ == "__main__":
    main(*sys.argv[1:])
