import random

import numpy as np
import pytest

from mapfold.shuffle.hashing import hashes
from mapfold.shuffle.keyform import form_of
from mapfold.shuffle.keys import key_column
from mapfold.shuffle.ordering import Grouping, sort_keys
from mapfold.shuffle.radix import sort_integers, sort_strings
from mapfold.shuffle.strings import Strings


def awkward_strings(seed):
    """Few letters, shared prefixes and strings that begin one another, so that ties last many rounds."""
    rng = random.Random(seed)
    letters = rng.choice([b"\0\1", b"\0a\xff", bytes(range(256))])
    prefixes = [
        bytes(rng.choices(letters, k=rng.choice([0, 1, 7, 8, 9, 40, 300])))
        for _ in range(rng.choice([1, 3, 200]))
    ]
    longest = rng.choice([0, 3, 12, 70])
    pool = [
        rng.choice(prefixes) + bytes(rng.choices(letters, k=rng.randint(0, longest)))
        for _ in range(rng.choice([1, 50, 3000]))
    ]
    return rng.choices(pool, k=rng.choice([1, 200, 1000, 20_000]))


@pytest.mark.parametrize("seed", range(80))
def test_radix_sort_is_pythons_stable_sort(seed):
    strings = awkward_strings(seed)
    forms = Strings.of(strings)
    partitions = np.arange(len(strings)) * (seed % 5 * 40) // len(strings)
    keyed = list(zip(partitions.tolist(), strings, strict=True))
    expected = sorted(range(len(keyed)), key=keyed.__getitem__)
    order, new_key = sort_strings(forms, partitions if seed % 5 else None)
    assert order.tolist() == expected
    assert new_key.tolist() == [
        place == 0 or keyed[row] != keyed[expected[place - 1]] for place, row in enumerate(expected)
    ]


def test_integers_too_wide_to_pack_with_their_runs():
    rng = np.random.default_rng(0)
    numbers, runs = rng.integers(4, size=5000) << 30, np.sort(rng.integers(4, size=5000)) << 29
    order, new_key = sort_integers(numbers, runs)
    assert order.tolist() == np.lexsort((numbers, runs)).tolist()
    assert new_key.sum() == 16


FIELDS = [
    lambda rng: rng.randrange(-3, 4),
    lambda rng: rng.randrange(-(2**63), 2**63),
    lambda rng: rng.choice([-128, 127]),
    lambda rng: f"w{rng.randrange(50)}",
    lambda rng: f"w{rng.randrange(10**5)}",
    lambda rng: rng.choice([None, 1, 1.0, 2.5, "1", b"1", (1,)]),
]


@pytest.mark.parametrize("seed", range(24))
def test_sorting_field_by_field_is_sorting_by_form(seed):
    rng = random.Random(seed)
    fields = rng.choices(FIELDS, k=seed % 3 + 1)
    keys = [tuple(field(rng) for field in fields) for _ in range(17_000)]
    column, forms = key_column(keys), list(map(form_of, keys))
    reverse = bool(seed % 2)
    assert sort_keys(column, reverse)[0].tolist() == sorted(
        range(len(keys)), key=forms.__getitem__, reverse=reverse
    )
    grouping, order = Grouping(column), sorted(range(len(keys)), key=forms.__getitem__)
    numbers = {form: number for number, form in enumerate(sorted(set(forms)))}
    assert grouping.groups.tolist() == [numbers[form] for form in forms]
    assert grouping.order.tolist() == order
    assert grouping.firsts.tolist() == [order[start] for start in grouping.starts[:-1]]


def test_a_hash_depends_on_the_string_alone():
    strings = sorted({string for seed in range(8) for string in awkward_strings(seed)[:50]})
    assert hashes(Strings.of(strings)).tolist() == [
        int(hashes(Strings.of([string]))[0]) for string in strings
    ]


@pytest.mark.parametrize("pattern", ["%d", "user-%012d", "https://example.org/a/long/shared/prefix/%d/page"])
def test_hashes_spread_similar_keys_evenly(pattern):
    sizes = np.bincount(
        hashes(Strings.of([(pattern % n).encode() for n in range(64_000)])).astype(np.int64) >> 26
    )
    assert sizes.min() > 850
    assert sizes.max() < 1150
