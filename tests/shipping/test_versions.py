"""Steps share one copy of the program, and each still sees what it saw when it was declared."""

import dataclasses
import functools
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import mapfold as mf

RATE = 1
MEMO = {}


class Plan:
    def __init__(self, price):
        self.price = price


@dataclasses.dataclass
class Unit:
    name: str


FREE, METRE = Plan(0), Unit("m")


@pytest.fixture
def set_rate(monkeypatch):
    return lambda rate: monkeypatch.setitem(globals(), "RATE", rate)


def test_sentinels_stay_themselves_when_another_variable_changes(workers, set_rate):
    marked = mf.items([1]).map(lambda n: (n * RATE, FREE, METRE))
    set_rate(10)
    checked = marked.map(lambda row: (row[0] * RATE, row[1] is FREE, row[2] is METRE))
    assert checked.collect(workers=workers) == [(10, True, True)]


def test_an_instance_changed_between_steps_is_as_each_saw_it(workers):
    plan = Plan(1)
    first = mf.items([1, 2]).map(lambda n: (n * plan.price, hasattr(plan, "extra")))
    plan.price, plan.extra = 10, 5
    second = first.map(lambda row: (row[0] * plan.price + plan.extra, row[1]))
    plan.price = 100
    assert second.collect(workers=workers) == [(15, False), (25, False)]


def remembered(n):
    return MEMO.setdefault(n, n * RATE)


@functools.cache
def cached(n):
    return n * RATE


@pytest.mark.parametrize("scale", [remembered, cached])
def test_steps_that_differ_do_not_share_a_cache(scale, workers, set_rate):
    numbers = mf.items([1, 2])
    for rate in (1, 10):
        set_rate(rate)
        numbers = numbers.map(scale)
    assert numbers.collect(workers=workers, split_size="1MB") == [10, 20]


def test_every_kind_of_step_keeps_its_own_values(workers, set_rate):
    def each_twice(records):
        for n in records:
            yield n + RATE
            yield n + RATE
        yield RATE

    numbers = mf.items([0]).flat_map(lambda n: map(lambda m: m + RATE, [n, n]))  # noqa: C417
    set_rate(10)
    numbers = numbers.map_partitions(each_twice)
    set_rate(100)
    pairs = numbers.map(lambda n: (n, RATE))
    set_rate(1000)
    fold = mf.Fold(lambda: RATE, lambda a, b: a + b, lambda a, b: a + b, lambda total: total * RATE)
    totals = pairs.aggregate(fold)
    set_rate(-1)
    assert totals.collect(workers=workers) == [(10, 1_100_000), (11, 1_400_000)]


def test_threads_beside_a_step_with_another_value_are_refused(workers, set_rate):
    def in_threads(records):
        with ThreadPoolExecutor(2) as pool:
            yield from pool.map(lambda n: n * RATE, records)

    alone = mf.items([1, 2]).map_partitions(in_threads)
    set_rate(10)
    assert mf.union(alone, mf.items([3]).map_partitions(in_threads)).collect(workers=workers) == [1, 2, 30]
    with pytest.raises(mf.JobFailed, match="in_threads uses threads, and 'RATE' had another value"):
        alone.map(lambda n: n * RATE).collect(workers=workers)


def test_an_instance_comes_back_as_itself_unless_the_task_changed_it(workers):
    plan = Plan([])

    def change(n):
        yield plan
        plan.price.append(n)
        yield plan

    same, changed = mf.items([7]).flat_map(change).collect(workers=workers)
    assert (same is plan, changed.price, plan.price) == (True, [7], [])


def test_the_driver_lets_go_of_what_it_has_shipped(workers):
    class Table:
        pass

    class Scorer:
        __slots__ = ("table",)

        def score(self, n):
            return type(self)()

    scorer = Scorer()
    scorer.table = Table()
    shipped = [weakref.ref(Scorer), weakref.ref(scorer.table)]
    mf.items([0]).map(scorer.score).collect(workers=workers)
    del scorer, Scorer, Table
    for _ in range(2):
        gc.collect()
        mf.items([0]).collect(workers=workers)
    gc.collect()
    assert [reference() for reference in shipped] == [None, None]
