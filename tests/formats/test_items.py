"""`mf.items` gives what a loop over the iterable would have seen."""

import io
import pickle
import threading
import tracemalloc
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reading import placed, records

import mapfold as mf
from mapfold.formats.items import Items


@dataclass
class Box:
    n: int = 0


class Cursor:
    def __init__(self):
        self.n, self.lock = 0, threading.Lock()


def set_key(holder, n):
    holder[0] = n


def set_attribute(holder, n):
    holder.n = n


@pytest.mark.parametrize(
    ("holder", "change", "read"),
    [
        *((holder, set_key, lambda it: it[0]) for holder in ({}, [0], bytearray(1), np.zeros(5000))),
        *((holder, set_attribute, lambda it: it.n) for holder in (Box(), Cursor())),
    ],
)
@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda it: it, lambda it: it),
        (lambda it: ("key", it), lambda it: it[1]),
        (lambda it: {"a": [it]}, lambda it: it["a"][0]),
    ],
)
def test_an_object_that_is_changed_and_yielded_again(holder, change, read, wrap, unwrap):
    def reusing():
        for n in range(3):
            change(holder, n)
            yield wrap(holder)

    source = Items(reusing())
    change(holder, 9)
    assert [read(unwrap(item)) for item in records(source)] == [0, 1, 2]


def test_elements_that_are_cleared_after_the_yield(settings):
    def titles():
        for _, element in ElementTree.iterparse(io.StringIO("<r><t>a</t><t>b</t></r>")):
            if element.tag == "t":
                yield element
                element.clear()

    assert mf.items(titles()).map(lambda element: element.text).collect(**settings) == ["a", "b"]


def test_a_list_is_taken_as_it_is_now():
    options, sources = {"sizes": []}, []
    for n in range(3):
        options["sizes"].append(n)
        sources.append(Items([options]))
    assert [records(source) for source in sources] == [[{"sizes": list(range(n))}] for n in (1, 2, 3)]


@pytest.mark.parametrize("collect", [list, iter])
def test_what_has_not_changed_stays_the_same_object(collect):
    sentinel, cursor, log = object(), Cursor(), []
    source = Items(collect([sentinel, (1, cursor), {"by": cursor, "log": log}]))
    log.append("later")
    first, second, third = records(source)
    assert (first is sentinel, second[1] is cursor, third["by"] is cursor, third["log"]) == (True,) * 3 + (
        [],
    )


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch])
def test_a_table_does_not_pass_for_its_columns(make):
    with pytest.raises(mf.MapfoldError, match=r"not its rows.*to_dict"):
        mf.items(make({"a": [1, 2], "b": [3, 4]}))


def test_a_column_gives_its_values():
    assert records(Items(pd.Series([1, 2]))) == records(Items(pl.Series([1, 2]))) == [1, 2]


@pytest.mark.parametrize("wrap", [str, Box, lambda text: {"a": (1, [text])}])
def test_heavy_items_among_light_ones_get_splits_of_their_own(wrap):
    items = [wrap(f"{n:>{300_000 if 5001 <= n < 5101 else 1}}") for n in range(20_000)]
    source = Items(items)
    assert (
        max(
            sum(5001 <= first + n < 5101 for n in range(len(part)))
            for first, part, _ in source.splits(1 << 30)
        )
        < 30
    )
    assert placed(source) == list(enumerate(items))


def test_a_large_object_that_all_items_share_does_not_multiply_the_splits():
    table = np.zeros(2 << 20)
    assert len(Items([(n, table) for n in range(50)]).splits(1 << 40)) == 1


def test_items_that_hold_each_other_are_weighed_once():
    nodes = [[] for _ in range(15)]
    for node in nodes:
        node.extend(nodes)
    assert Items(nodes).size() < 1 << 20


@pytest.mark.parametrize("shared", [np.zeros((500, 500), order="F"), dict.fromkeys(range(100_000), 0.5)])
def test_an_object_that_yielded_items_share_is_not_held_once_for_each(shared):
    tracemalloc.start()
    try:
        source = Items([n, shared] for n in range(50))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 3 * len(pickle.dumps(shared))
    assert [(n, found is shared) for n, found in records(source)] == [(n, True) for n in range(50)]


def test_a_large_array_that_is_reused_comes_as_it_was_each_time():
    def grids():
        grid = np.arange(40_000).reshape((400, 100), order="F")
        for n in range(3):
            grid[0, 0] = n
            yield grid

    assert [(grid[0, 0], grid[1, 0], grid[0, 1]) for grid in records(Items(grids()))] == [
        (n, 1, 400) for n in range(3)
    ]
