"""Steps share one copy of the program, and each still sees what it saw when it was declared."""

import dataclasses
import functools
import gc
import sys
import typing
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


class Order:
    def __init__(self, count):
        self.count = count

    def total(self):
        return self.count * RATE

    def scaled(self):
        return Order(self.total())


def test_a_record_s_method_sees_what_the_step_that_calls_it_saw(workers, set_rate):
    orders = mf.items([1, 2]).map(Order)
    for rate in (10, 100):
        set_rate(rate)
        assert orders.map(lambda order: order.total()).collect(workers=workers) == [rate, 2 * rate]


@pytest.mark.parametrize(
    "orders",
    [
        lambda: mf.items([1]).map(Order),
        lambda: mf.items([Order(1)]),
        lambda: mf.items(map(Order, [1])),
        lambda: mf.union(
            mf.items([(0, 1)]).reduce(lambda _, counts: map(Order, counts)).materialize(workers=0)
        ),
    ],
    ids=["map", "list", "iterator", "materialized"],
)
def test_so_it_does_when_the_steps_are_declared_in_a_loop(orders, workers, set_rate):
    orders = orders()
    for rate in (10, 100):
        set_rate(rate)
        orders = orders.map(lambda order: order.scaled())
    assert [order.count for order in orders.collect(workers=workers)] == [1000]


def times_rate(n):
    return n * RATE


@pytest.mark.parametrize(
    "wrap",
    [
        lambda: functools.partial(times_rate),
        lambda: lambda n, step=times_rate: step(n),
        lambda: lambda n, table={"rate": [times_rate]}: table["rate"][0](n),
    ],
    ids=["partial", "default", "table"],
)
def test_a_step_s_function_that_another_step_holds(wrap, workers, set_rate):
    numbers = mf.items([1])
    for rate, make in (7, wrap), (10, lambda: times_rate), (100, wrap):
        set_rate(rate)
        numbers = numbers.map(make())
    assert numbers.collect(workers=workers) == [7000]


def count_from_rate(n):
    import pandas

    return len(pandas.DataFrame({"x": range(n)}).query("x >= @RATE"))


def test_a_helper_s_query_names_the_step_s_variable(workers, set_rate):
    numbers = mf.items([100])
    for rate in (1, 10):
        set_rate(rate)
        numbers = numbers.map(lambda n: count_from_rate(n))
    assert numbers.collect(workers=workers) == [89]


OFFSET = 0


def set_offset(n):
    global OFFSET
    OFFSET = 5
    return n


def set_offset_in_the_module(n):
    sys.modules[__name__].OFFSET = 5
    return n


@pytest.mark.parametrize("first", [set_offset, set_offset_in_the_module])
def test_steps_that_differ_see_what_an_earlier_one_assigns(first, workers, set_rate):
    numbers = mf.items([1]).map(first)
    for rate in (10, 100):
        set_rate(rate)
        numbers = numbers.map(lambda n: n * RATE + OFFSET)
    assert numbers.collect(workers=workers) == [1505]


@pytest.mark.parametrize("through", [lambda n: n * RATE, lambda n: scaled(n)], ids=["itself", "a-helper"])
def test_a_lazy_result_keeps_its_step_s_values(through, workers, set_rate):
    numbered = mf.items([(1, 2)]).flat_map(lambda pair: enumerate(through(n) for n in pair))
    set_rate(1000)
    assert numbered.map(lambda pair: pair[1] + RATE).collect(workers=workers) == [1001, 1002]


def test_a_generator_inside_a_record_keeps_its_step_s_values(workers, set_rate):
    pairs = mf.items([1]).map(lambda n: (n, (m * RATE for m in (1, 2))))
    set_rate(100)
    assert pairs.map(lambda pair: sum(pair[1]) + RATE).collect(workers=workers) == [103]


def test_parts_of_a_table_stay_shared_when_another_variable_changes(workers, set_rate):
    table = {"a": [1]}
    first = table["a"]
    found = mf.items([1]).map(lambda _: RATE and table["a"])
    set_rate(5)
    assert found.map(lambda part: part is first).collect(workers=workers) == [True]


def test_what_setup_fills_is_there_for_steps_that_differ(workers, set_rate):
    stop = set()
    words = mf.items(["a", "bb", "the", "cccc"])
    for least in (1, 2):
        set_rate(least)
        words = words.filter(lambda word: len(word) >= RATE and word not in stop)
    assert words.collect(workers=workers, setup=lambda: stop.add("the")) == ["bb", "cccc"]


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


def test_threads_see_the_variables_of_their_own_step(workers, set_rate):
    def in_threads(records):
        with ThreadPoolExecutor(2) as pool:
            yield from pool.map(lambda n: n * RATE, records)

    first = mf.items([1, 2]).map_partitions(in_threads)
    set_rate(10)
    assert first.map(lambda n: n * RATE).collect(workers=workers) == [10, 20]


def scaled(n):
    return n * RATE


def test_threads_in_a_helper_that_two_steps_see_differently_are_refused(workers, set_rate):
    def in_threads(records):
        with ThreadPoolExecutor(2) as pool:
            yield from pool.map(scaled, records)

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


def test_objects_with_slots_that_refer_to_each_other_are_freed():
    class Node:
        __slots__ = ("other",)

    for _ in range(5):
        one, other = Node(), Node()
        one.other, other.other = other, one
        mf.items([0]).map(lambda _, node=one: node.other is node).collect(workers=1)
    del one, other
    for _ in range(2):
        gc.collect()
        mf.items([0]).collect(workers=1)
    gc.collect()
    assert not [obj for obj in gc.get_objects() if type(obj) is Node]


def test_a_worker_lets_go_of_classes_that_annotations_name():
    class Parcel:
        pass

    def count_copies(_) -> typing.Optional[Parcel]:  # noqa: UP045
        gc.collect()
        return sum(type(obj) is type and obj.__name__ == Parcel.__name__ for obj in gc.get_objects())

    counts = [mf.items([0]).map(count_copies).collect(workers=1)[0] for _ in range(5)]
    assert max(counts) <= 2
