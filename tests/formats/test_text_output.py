from collections import namedtuple

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mapfold.errors import DataError
from mapfold.formats.base import Encoded
from mapfold.formats.text import TextSink

encode = TextSink().encode
words = st.text("ab%é" * 4 + "\t\n\r\1", max_size=3)
atoms = words | st.integers() | st.floats() | st.booleans()
like_records = [words, words.map(str.encode), atoms, st.tuples(atoms, atoms), st.tuples(words)]
like_records += [st.tuples(st.tuples(words, atoms), atoms), st.tuples(st.just(()), words), st.just(())]


def outcome(records):
    try:
        return encode(records)
    except DataError as error:
        return error.index


@pytest.mark.parametrize(
    ("record", "line"),
    [
        (("a", 1, 1.0, None, True), b"a\t1\t1.0\t\tTrue"),
        ((("a", "b"), 2), b"a\tb\t2"),
        (namedtuple("Pair", "a b")(1, b"\xff"), b"1\t\xff"),
        (("k", {"é": [None, "\n"]}), 'k\t{"é": [null, "\\n"]}'.encode()),
        (("k", "tab\tin the last"), b"k\ttab\tin the last"),
        (None, b""),
        pytest.param(10**5000, b"1" + b"0" * 5000, id="huge"),
    ],
)
def test_a_record_is_a_line(record, line):
    assert encode([record] * 2) == encode([record, Encoded(line + b"\n")]) == (line + b"\n") * 2


@pytest.mark.parametrize("bad", ["a\nb", b"a\rb", ("a\tb", 1), (("a", "b\t"), 1), ("a", "\n"), "\ud800"])
def test_what_is_not_a_line_names_jsonl(bad):
    with pytest.raises(DataError, match='format="jsonl"') as failure:
        encode(["fine", bad])
    assert failure.value.index == 1


@settings(max_examples=300)
@given(st.one_of([st.lists(kind, max_size=4) for kind in like_records]))
def test_bulk_formatting_equals_one_record_at_a_time(records):
    assert outcome(records) == outcome([*records, Encoded(b"")])


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(words, st.integers(-(2**63), 2**63 - 1), words.map(str.encode)), min_size=1, max_size=3
    )
)
def test_arrow_columns_give_the_same_bytes(records):
    kinds = [pa.large_string(), pa.int64(), pa.large_binary()]
    columns = zip(*records[:1], *records, strict=True)
    lines = TextSink().encode_fields([pa.array(c, kind)[1:] for c, kind in zip(columns, kinds, strict=True)])
    expected = outcome(records)
    assert lines == (expected if isinstance(expected, bytes) else None)
