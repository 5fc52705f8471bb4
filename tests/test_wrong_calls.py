import pytest
from hypothesis import given
from hypothesis import strategies as st

import mapfold as mf
from mapfold.settings import parse_size

pairs = mf.items([(1, 1)])


def total(key, values):
    yield key, sum(values)


def words(line):
    yield from line.split()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pairs.reduce(sum), r"aggregate\(sum\)"),
        (lambda: pairs.reduce(total, combiner=max), r"aggregate\(max\)"),
        (lambda: pairs.aggregate(total), "use `reduce`"),
        (lambda: pairs.map(words), "flat_map"),
        (lambda: pairs.filter(words), "flat_map"),
        (lambda: pairs.flat_map(total), r"called with \(record\), but total takes \(key, values\)"),
        (lambda: pairs.map("upper"), "must be a function"),
        (lambda: pairs.reduce(total, combiner=total, sort_values=True), "excludes a combiner"),
        (lambda: pairs.reduce(total, ordered=True, partitioner=min), "excludes a partitioner"),
        (lambda: pairs.reduce(total, reducers=0), "1 or more"),
        (lambda: pairs.sort(reducers=10**9), "at most 100,000"),
        (lambda: pairs.batch(0), "1 or more"),
        (lambda: pairs.collect(worker=2), "did you mean 'workers'"),
        (lambda: pairs.stream(memory="lots"), "512MB"),
        (lambda: pairs.take(0, workers=-1), "0 or more"),
        (lambda: pairs.collect(timeout=float("nan")), "seconds"),
        (lambda: pairs.collect(scratch="/dev/null/x"), "scratch cannot be"),
        (lambda: mf.union([pairs, pairs]), r"union\(\*many\)"),
        (lambda: mf.read([1]), "mf.Source"),
        (lambda: mf.Fold(0, max, max), "start must be a function"),
        (lambda: list(pairs), "stream"),
    ],
)
def test_a_wrong_call_names_its_remedy(call, message):
    with pytest.raises(mf.MapfoldError, match=message):
        call()


def test_scratch_that_others_can_write_is_refused(tmp_path):
    pairs.collect(scratch=tmp_path, workers=0)
    next(tmp_path.iterdir()).chmod(0o777)
    with pytest.raises(mf.MapfoldError, match="private"):
        pairs.collect(scratch=tmp_path, workers=0)


@pytest.mark.parametrize(
    ("text", "size"), [("4GB", 4 << 30), (" 1.5 kib", 1536), ("512M", 512 << 20), ("100", 100), (2e3, 2000)]
)
def test_sizes(text, size):
    assert parse_size("memory", text) == size


@given(st.text("0123456789.kKMGiIbB e-\u212a\u0663", max_size=8) | st.floats() | st.integers())
def test_any_size_is_positive_or_refused(value):
    try:
        assert parse_size("memory", value) > 0
    except mf.MapfoldError as error:
        assert "memory must be" in str(error)
