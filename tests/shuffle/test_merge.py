import itertools
import random

import pytest

from mapfold.shuffle.budget import Budget
from mapfold.shuffle.columns import Nones
from mapfold.shuffle.groups import Groups
from mapfold.shuffle.keyform import form_of
from mapfold.shuffle.keys import key_column
from mapfold.shuffle.merge import Merge
from mapfold.shuffle.runfile import RunWriter, read_local
from mapfold.shuffle.spill import MapBuffer


@pytest.mark.parametrize("seed", range(20))
def test_any_bounds_cut_the_runs_into_one_sorted_whole(tmp_path, seed):
    """Bounds are fixed once, and a map that runs again may then have other keys at their rows."""
    rng, budget, names = random.Random(seed), Budget(30_000), itertools.count()

    def new_run():
        return RunWriter("here", str(tmp_path / str(next(names))))

    keys, runs = [], []
    for _ in range(4):
        with new_run() as run:
            buffer = MapBuffer(run, budget, grouped=False)
            for _ in range(3):
                keys += (spill := [rng.randrange(12) for _ in range(100)])
                buffer.add(Groups(key_column(spill), Nones(100)))
                buffer.spill()
            runs.append(run.finish())
    bounds = sorted(
        (form_of(rng.randrange(12)), rng.randrange(4), rng.randrange(3), rng.randrange(100)) for _ in range(5)
    )
    merged = []
    for edges in itertools.pairwise([None, *bounds, None]):
        merge = Merge(read_local, budget, new_run, lambda _: None, grouped=False, bounds=edges)
        merged += [key for chunk in merge.chunks(runs, 0) for key in chunk.keys.objects()]
    assert merged == sorted(keys)
    assert len(list(tmp_path.iterdir())) == 4
