import pytest
from faults.chaos import Chaos


@pytest.mark.parametrize(
    "seed", [3, 4, 5, *(pytest.param(n, marks=pytest.mark.services) for n in range(6, 20))]
)
def test_random_kills_change_nothing(seed, tmp_path):
    assert Chaos(seed, tmp_path).run(), "no fault struck"
