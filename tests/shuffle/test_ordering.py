import random

import numpy as np
import pytest

from mapfold.shuffle.ordering import Grouping, hashes, sort_forms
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
    partitions = (hashes(forms) % np.uint64(seed % 5 + 1)).astype(np.int32)
    keyed = list(zip(partitions.tolist(), strings, strict=True))
    expected = sorted(range(len(keyed)), key=keyed.__getitem__)
    order, new_key = sort_forms(forms, partitions if seed % 5 else None)
    assert order.tolist() == expected
    assert new_key.tolist() == [
        place == 0 or keyed[row] != keyed[expected[place - 1]] for place, row in enumerate(expected)
    ]
    sorting, hashing = Grouping(forms), Grouping(forms, hash_first=True)
    for part in ("firsts", "groups", "order", "starts"):
        assert getattr(sorting, part).tolist() == getattr(hashing, part).tolist()


def test_a_hash_depends_on_the_string_alone():
    strings = sorted({string for seed in range(8) for string in awkward_strings(seed)[:50]})
    assert hashes(Strings.of(strings)).tolist() == [
        int(hashes(Strings.of([string]))[0]) for string in strings
    ]


@pytest.mark.parametrize("pattern", ["%d", "user-%012d", "https://example.org/a/long/shared/prefix/%d/page"])
def test_hashes_spread_similar_keys_evenly(pattern):
    sizes = np.bincount(hashes(Strings.of([(pattern % n).encode() for n in range(64_000)])) >> np.uint64(26))
    assert sizes.min() > 850
    assert sizes.max() < 1150
