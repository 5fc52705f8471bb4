import json
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import placed, records, saved

from mapfold.errors import DataError
from mapfold.formats.base import BadRecord, Encoded
from mapfold.formats.jsonl import JsonlSink, JsonlSource

strings = st.text(st.characters() | st.sampled_from('\ud800\u2028\n"'), max_size=4) | st.just("\0\1")
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | strings,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(strings, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=150)
@given(st.lists(values, max_size=5), st.integers(1, 60))
def test_what_is_written_is_read_back_as_json_would(tmp_path_factory, written, split_size):
    path = saved(tmp_path_factory.getbasetemp() / "part-m-00000.jsonl", JsonlSink().encode(written))
    assert repr(records(JsonlSource(path), split_size)) == repr(json.loads(json.dumps(written)))


@pytest.mark.parametrize(
    "line",
    [
        *[
            "-0",
            "-0.0",
            "1e400",
            "1E2",
            "1e-400",
            "0.1000000000000000055511151231257827",
            "2.2250738585072011e-308",
        ],
        *["18446744073709551616", "-9223372036854775809", "-18446744073709551615", "1" + "0" * 400],
        *["NaN", "[-Infinity]", '"\\ud800"', '"\\ud83d\\ude00"', '"\\u0000\x7f"', '{"a":1,"b":2,"a":3}'],
    ],
)
def test_awkward_values_equal_those_of_json_loads(tmp_path, line):
    assert repr(records(JsonlSource(saved(tmp_path / "a.jsonl", line)))) == repr([json.loads(line)])


def test_blank_rows_and_boms(tmp_path):
    path = saved(tmp_path / "a.jsonl", '\ufeff\r\n{"a": 1}\r\n \t\r\n\r\n\ufeff[2]\r\n3')
    for size in range(1, 32):
        assert placed(JsonlSource(path), size) == [(5, {"a": 1}), (21, [2]), (29, 3)]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (b"1 2", "Extra data"),
        (b'{"a":\n1}', "not valid JSON"),
        (b'"caf\xe9"', "0xE9 is not valid utf-8"),
        (b"[" * 100_000 + b"]" * 100_000, "nested"),
        (b"9" * 5000, "4300 digits"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_line_is_named_and_the_rest_survive(tmp_path, bad, message):
    path = saved(tmp_path / "a.jsonl", b"0\n" + bad + b"\n7\n")
    first, *middle, last = [record for _, record in placed(JsonlSource(path))]
    assert (first, set(map(type, middle)), last) == (0, {BadRecord}, 7)
    with pytest.raises(DataError, match=rf"a\.jsonl, line 2 .*{message}"):
        records(JsonlSource(path))


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_a_json_array_is_refused(tmp_path, indent):
    path = saved(tmp_path / "a.jsonl", json.dumps([{"a": 1}, {"a": 2}], indent=indent) + "\n\n")
    with pytest.raises(DataError, match=r"line 1, .*JSON array.*mf\.files"):
        placed(JsonlSource(path), 3)


def test_lines_that_are_arrays_of_objects_are_records(tmp_path):
    assert records(JsonlSource(saved(tmp_path / "a.jsonl", '[{"a": 1}]\n\n[]')), 3) == [[{"a": 1}], []]


def test_writing():
    block = [("é", 1.0), Encoded(b"done\n"), {"n": np.int64(3)}, date(2020, 1, 2)]
    assert JsonlSink().encode(block).decode() == '["é", 1.0]\ndone\n{"n": 3}\n"2020-01-02"\n'
    with pytest.raises(DataError, match="no form for set") as failure:
        JsonlSink().encode([1, 2, {"tags": {3}}])
    assert failure.value.index == 2
