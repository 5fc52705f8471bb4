"""The engine against a loop over a dict, on every backend."""

import operator
import random

import model
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

import mapfold as mf

few = hypothesis_settings(max_examples=25)
# The smallest budgets spill every few records and merge in several passes.
budgets = st.fixed_dictionaries(
    {"memory": st.sampled_from(["16KB", "200KB", "1GB"]), "split_size": st.sampled_from([300, 2000, "1MB"])}
)


@st.composite
def pair_lists(draw, values=model.values):
    keys, pool = (
        draw(st.lists(model.keys, min_size=1, max_size=12)),
        draw(st.lists(values, min_size=1, max_size=6)),
    )
    rng = random.Random(draw(st.integers(0, 99)))
    return [(rng.choice(keys), rng.choice(pool)) for _ in range(draw(st.sampled_from([0, 5, 60, 400])))]


def listed(key, values):
    yield key, list(values)


def chained(key, lists):
    yield key, [item for items in lists for item in items]


def by_key(records):
    return sorted(records, key=lambda record: model.rank(record[0]))


@few
@given(pairs=pair_lists(), budget=budgets, reducers=st.integers(1, 4), ordered=st.booleans())
def test_groups_are_those_of_a_dict(settings, pairs, budget, reducers, ordered):
    found = mf.items(pairs).reduce(listed, reducers=reducers, ordered=ordered).collect(**settings, **budget)
    assert repr(found if ordered or reducers == 1 else by_key(found)) == repr(model.grouped(pairs))


@few
@given(pairs=pair_lists(), budget=budgets)
def test_a_combiner_changes_nothing(settings, pairs, budget):
    dataset = (
        mf.items(pairs).map(lambda pair: (pair[0], [pair[1]])).reduce(chained, combiner=chained, reducers=3)
    )
    assert repr(by_key(dataset.collect(**settings, **budget))) == repr(model.grouped(pairs))


numbers = st.sampled_from(
    [
        st.integers(-5, 5),
        st.integers(2**61, 2**63 - 1),
        st.integers(),
        st.booleans(),
        st.floats(),
        st.sampled_from([0.0, -0.0, 1.5]),
    ]
).flatmap(pair_lists)


@few
@given(pairs=numbers, budget=budgets, fold=st.sampled_from([sum, min, max, len]))
def test_built_in_folds_are_pythons(settings, pairs, budget, fold):
    found = mf.items(pairs).aggregate(fold, reducers=2, ordered=True).collect(**settings, **budget)
    assert repr(found) == repr([(key, fold(values)) for key, values in model.grouped(pairs)])


@few
@given(pairs=pair_lists(), budget=budgets)
def test_a_fold_merges_in_input_order(settings, pairs, budget):
    fold = mf.Fold(list, lambda items, item: [*items, item], operator.iadd, tuple)
    found = mf.items(pairs).aggregate(fold, reducers=2).collect(**settings, **budget)
    assert repr(by_key(found)) == repr([(key, tuple(values)) for key, values in model.grouped(pairs)])


@few
@given(pairs=pair_lists(), budget=budgets, reducers=st.integers(1, 5), reverse=st.booleans())
def test_sort_is_stable_and_total(settings, pairs, budget, reducers, reverse):
    records = [(key, number, value) for number, (key, value) in enumerate(pairs)]
    found = (
        mf.items(records)
        .sort(lambda record: record[0], reverse=reverse, reducers=reducers)
        .collect(**settings, **budget)
    )
    assert repr(found) == repr(sorted(records, key=lambda record: model.rank(record[0]), reverse=reverse))
    keys = [key for key, _ in pairs]
    found = mf.items(keys).sort(reverse=reverse, reducers=reducers).collect(**settings, **budget)
    assert repr(found) == repr(sorted(keys, key=model.rank, reverse=reverse))


@few
@given(
    pairs=pair_lists(st.tuples(st.integers(0, 3), st.text(max_size=3))),
    budget=budgets,
    order=st.sampled_from([True, operator.itemgetter(0)]),
)
def test_secondary_sort_is_stable(settings, pairs, budget, order):
    found = mf.items(pairs).reduce(listed, sort_values=order, reducers=1).collect(**settings, **budget)
    expected = [
        (key, sorted(values, key=None if order is True else order)) for key, values in model.grouped(pairs)
    ]
    assert repr(found) == repr(expected)


def postings(line):
    number, *words = line.split()
    for word in words:
        yield (word, len(word)), (int(number), word)


def span(key, places):
    yield *key, len(places), places[0][0], places[-1][0], sum(number for number, _ in places)


def test_part_files_do_not_depend_on_the_settings(settings, tmp_path):
    rng = random.Random(1)
    lines = [
        f"{n} {' '.join(f'é{int(rng.paretovariate(0.3)) % 9000}' for _ in range(8))}" for n in range(6000)
    ]
    (tmp_path / "in.txt").write_text("\n".join(lines))
    job = mf.text(tmp_path / "in.txt").flat_map(postings).reduce(span, reducers=3)
    exact = ("map_input_records", "map_output_records", "reduce_input_groups", "reduce_output_records")
    groups = model.grouped(pair for line in lines for pair in postings(line))
    runs = []
    for number, varied in enumerate(
        [{}, {"memory": "500KB", "split_size": "9KB"}, {"memory": "20MB", "compress_runs": True}]
    ):
        result = job.write(tmp_path / str(number), **settings, **varied)
        assert [result.counters[name] for name in exact] == [6000, 48_000, len(groups), len(groups)]
        assert (result.counters["spilled_records"] > 48_000) == (number == 1)
        runs.append(model.parts(tmp_path / str(number)))
    assert runs[0] == runs[1] == runs[2]
    assert sorted(line for part in runs[0] for line in part) == sorted(
        "\t".join(map(str, *span(*group))) for group in groups
    )


@pytest.mark.parametrize("shape", ["random", "sorted", "all equal", "skewed"])
def test_a_total_sort_has_even_parts_and_maps_once(settings, tmp_path, shape):
    rng = random.Random(2)
    make = {
        "random": lambda n: rng.randrange(10**9),
        "sorted": lambda n: n,
        "all equal": lambda n: 7,
        "skewed": lambda n: int(rng.paretovariate(1)),
    }
    numbers = [make[shape](n) for n in range(24_000)]

    def counted(number):
        mf.increment("calls")
        return number

    result = mf.items(numbers).map(counted).sort(reducers=6).write(tmp_path / "out", **settings)
    parts = model.parts(tmp_path / "out")
    assert [int(line) for part in parts for line in part] == sorted(numbers)
    assert [3400 < len(part) < 4600 for part in parts] == [True] * 6
    assert result.counters["calls"] == 24_000


def test_one_heavy_key_does_not_unbalance_the_other_ordered_parts(settings, tmp_path):
    pairs = [(0, 1)] * 20_000 + [(n, 1) for n in range(1, 3001)]
    mf.items(pairs).reduce(lambda key, values: [key], ordered=True, reducers=4).write(
        tmp_path / "out", **settings
    )
    first, *others = map(len, model.parts(tmp_path / "out"))
    assert first < 200
    assert [700 < size < 1300 for size in others] == [True] * 3
