"""Functions, and what they refer to, behave in a job as they did when the step was declared."""

import contextlib
import functools
import operator
import os
import sys
import threading
import xml.dom.minidom
from os import environ
from random import random

import pytest

import mapfold as mf
from mapfold.shipping import ship

LIMIT = 1
SKIP = object()
LINES = (line for line in "ab")


def over_limit(number):
    return number > LIMIT


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@functools.singledispatch
def describe(value):
    return "other"


@describe.register
def _(value: int):
    return "int"


@contextlib.contextmanager
def doubled(value):
    yield value * 2


def test_each_step_keeps_the_globals_and_closures_of_its_declaration(workers, monkeypatch):
    numbers = mf.items(range(6))
    few = numbers.filter(over_limit)
    monkeypatch.setitem(globals(), "LIMIT", 3)
    table = {"add": 10}
    fewer = numbers.filter(over_limit).map(lambda n: n + table["add"])
    table["add"] = 20
    assert mf.union(few, fewer).collect(workers=workers) == [2, 3, 4, 5, 14, 15]


def test_cached_and_decorated_functions(apply):
    def use(value):
        with doubled(value) as twice:
            return fibonacci(80), describe(value), twice

    describe(1)
    assert apply(use, 2, "a") == [(23416728348467685, "int", 4), (23416728348467685, "other", "aa")]
    assert apply(fibonacci, 10) == [55]
    assert apply(functools.partial(operator.mul, 3), 2) == [6]


def test_closures_share_their_cells(apply):
    def counter():
        total = 0

        def add(n):
            nonlocal total
            total += n

        return add, lambda: total

    add, read = counter()
    assert apply(lambda n: (add(n), read())[1], 5) == [5]
    assert read() == 0


def test_data_nested_past_the_recursion_limit_is_refused():
    nest = functools.reduce(lambda inner, _: [inner], range(100_000), [])
    with pytest.raises(mf.MapfoldError, match="the variable 'nest' is nested too deeply"):
        ship(lambda _: nest, "the mapper")


def test_a_sentinel_is_one_object_in_every_step_and_in_the_driver(workers):
    marked = mf.items(range(4)).map(lambda n: SKIP if n % 2 else n)
    assert marked.filter(lambda n: n is not SKIP).collect(workers=workers) == [0, 2]
    assert marked.collect(workers=workers)[1] is SKIP


class Absent:
    def __reduce__(self):
        return "ABSENT"


ABSENT = Absent()


def test_a_singleton_that_pickles_by_name(apply):
    assert apply(lambda _: ABSENT)[0] is ABSENT


def test_a_job_inside_a_task(apply):
    class Box(int):
        pass

    (box,) = apply(lambda n: mf.items([n]).map(Box).collect(workers=0)[0], 3)
    assert (box, type(box)) == (3, Box)


def test_a_library_s_own_objects_are_the_worker_s(apply):
    def use(_):
        return environ is os.environ, random.__self__ is sys.modules["random"].random.__self__

    assert apply(use) == [(True, True)]


def test_objects_that_cython_code_rebuilds(apply):
    import pyarrow

    schema = pyarrow.schema({"a": "int64"})
    assert apply(lambda _: schema) == [schema]


def test_submodules_of_a_library_are_imported(apply):
    assert apply(lambda text: xml.dom.minidom.parseString(text).firstChild.tagName, "<a/>") == ["a"]


def test_a_function_found_through_globals(apply):
    assert apply(lambda name: globals()[name](10), "fibonacci") == [55]


def test_per_worker_loads_once_for_all_steps_of_a_job(workers, tmp_path):
    def load():
        with open(tmp_path / "loads", "a") as log:
            log.write("x")
        return threading.Lock(), 7

    model = mf.per_worker(load)
    pairs = mf.items(range(9)).map(lambda n: (n % 2, model()[1]))
    sums = pairs.reduce(lambda key, values: [sum(values) + model()[1]], reducers=1)
    assert sums.collect(workers=workers, split_size=1) == [42, 35]
    assert (tmp_path / "loads").read_text() == "x"


class Client:
    def __init__(self):
        self.guard = (line for line in "ab")

    def __call__(self, record):
        return record


def closure_over(guard):
    return lambda record: guard


@pytest.mark.parametrize(
    ("function", "culprit"),
    [
        (lambda record: LINES, "the variable 'LINES'"),
        (closure_over([LINES]), "the variable 'guard'"),
        (lambda record, guard=LINES: guard, "a default argument of <lambda>"),
        (Client(), "the attribute 'guard' of its Client"),
        (closure_over(Client()), "the attribute 'guard' of the variable 'guard'"),
    ],
)
def test_what_cannot_be_copied_is_named(function, culprit, monkeypatch):
    monkeypatch.setitem(globals(), "__spec__", None)  # as in a script
    with pytest.raises(mf.MapfoldError, match=f"the mapper cannot be copied.*{culprit}.*per_worker"):
        ship(function, "the mapper")
