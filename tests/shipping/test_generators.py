"""Tasks draw their own random numbers, and set-up code draws the same ones everywhere."""

import random

import numpy as np
import pytest

import mapfold as mf

DRAWS = {
    "Random": lambda: random.Random(1).random,
    "default_rng": lambda: np.random.default_rng(1).random,
    "RandomState": lambda: np.random.RandomState(1).rand,
    "random": lambda: random.seed(1) or random.random,
    "numpy.random": lambda: np.random.seed(1) or np.random.rand,
}


@pytest.fixture(params=DRAWS)
def draw(request):
    yield DRAWS[request.param]()
    random.seed()
    np.random.seed()


def test_no_two_tasks_or_jobs_draw_the_same_numbers(draw, settings):
    job = mf.items(range(20)).map(lambda _: draw())
    assert len({number for _ in range(2) for number in job.collect(**settings, split_size=32)}) == 40


def test_loaders_draw_one_table_each_for_all_workers(draw):
    first, second = (mf.per_worker(lambda: (draw(), draw())) for _ in range(2))

    def tables(n):
        noise = draw()
        return (first(), second(), noise) if n % 2 else (noise, second(), first())[::-1]

    rows = mf.items(range(20)).map(tables).collect(workers=2, split_size=1)
    assert [len(set(column)) for column in zip(*rows, strict=True)] == [1, 1, 20]
    assert rows[0][0] != rows[0][1]


def test_a_table_filled_by_the_first_record_is_refused():
    rng, table = random.Random(1), []

    def salted(n):
        if not table:
            table.append(rng.random())
        return table[0]

    with pytest.raises(mf.JobFailed, match=r"drew random numbers and filled.*mf\.per_worker"):
        mf.items(range(4)).map(salted).collect(workers=2)


def test_generators_that_are_records_keep_their_state(workers):
    found = mf.items([random.Random(1), np.random.default_rng(1)]).map(lambda rng: rng.random())
    assert found.collect(workers=workers) == [random.Random(1).random(), np.random.default_rng(1).random()]
