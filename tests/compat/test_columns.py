"""What is done for a whole column at once, against the same done line by line."""

import json
import re
from copy import deepcopy
from fractions import Fraction
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapfold.compat.fields import Split
from mapfold.compat.mrjob.pairs import Backlog, JsonOutlet, decoded_keys, json_texts
from mapfold.compat.streaming.aggregate import java_double
from mapfold.compat.streaming.keyfields import field_partitions, hash_partitions, keys_in, sort_forms
from mapfold.compat.streaming.keyspec import KeySpec, parse_key_specs
from mapfold.formats.json_blocks import json_lines
from mapfold.shuffle.strings import Strings
from mapfold.tasks.blocks import raw
from mapfold.tasks.loops import Call, LoopWriter

LINES = st.lists(
    st.lists(
        st.sampled_from([*(bytes([byte]) for byte in b"::\t-.0019a\0\1"), "é".encode()]), max_size=9
    ).map(b"".join),
    min_size=1,
    max_size=12,
)
MANY = st.sampled_from([1, 1, 300])  # past a few rows, Arrow does the work
SMALL = st.integers(0, 3)
SPECS = st.lists(
    st.builds(KeySpec, st.integers(1, 3), st.integers(1, 3), SMALL, SMALL, st.booleans(), st.booleans()),
    min_size=1,
    max_size=2,
)


def java_hash(data, start):
    for byte in data:
        start = (31 * start + byte - 256 * (byte > 127)) % 2**32
    return start & 0x7FFFFFFF


def selected(key, spec):
    fields = key.split(b":")
    starts = [len(b":".join([*fields[:n], b""])) for n in range(len(fields))]
    if spec.field > len(fields) or (start := starts[spec.field - 1] + spec.byte - 1) >= len(key):
        return None
    if not 0 < spec.end_field <= len(fields):
        return key[start:]
    return key[start : starts[spec.end_field - 1] + (spec.end_byte or len(fields[spec.end_field - 1]))]


def compare(one, other, specs):
    for spec in specs:
        ranks = []
        for text in (selected(one, spec), selected(other, spec)):
            if text is not None and spec.numeric:
                sign, whole, fraction = re.match(r"(-?)(\d*)(?:\.(\d*))?", text.decode("latin-1")).groups("")
                text = Fraction(f"{sign}0{whole}.{fraction}0")
            ranks.append(() if text is None else (text,))
        if ranks[0] != ranks[1]:
            return -1 if (ranks[0] < ranks[1]) != spec.reverse else 1
    return 0


@given(LINES, MANY, st.sampled_from([b"\t", b":", b"::", "é".encode()]), st.integers(1, 3))
def test_a_line_is_cut_at_its_nth_separator(lines, times, separator, n):
    split = Split(b"".join(line + b"\n" for line in lines) * times, separator, n)
    pieces = [line.split(separator, n) for line in lines] * times
    pairs = [(separator.join(piece[:n]), b"".join(piece[n:])) for piece in pieces]
    assert list(zip(split.keys().tolist(), split.values().tolist(), strict=True)) == pairs
    assert split.rejoined(b"\t") == b"".join(b"%b\t%b\n" % pair for pair in pairs)


def test_hashes_that_java_gives():
    keys = Strings.of([text.encode() for text in ("", "a", "hello", "hello world", "é", "日本語")])
    assert hash_partitions(keys, 7).tolist() == [1, 2, 5, 0, 0, 0]
    assert field_partitions(keys, parse_key_specs("-k1,1"), b"\t", 7).tolist() == [0, 6, 0, 4, 5, 6]


def test_hashes_of_more_bytes_than_are_taken_at_once():
    keys = [b"%d\xff" % n * (n % 9) for n in range(9000)] + [b"long" * 30_000, b""]
    assert hash_partitions(Strings.of(keys), 1009).tolist() == [java_hash(key, 1) % 1009 for key in keys]


@given(LINES, SPECS)
def test_the_field_partitioner_hashes_what_the_specs_select(keys, specs):
    expected = [java_hash(b"".join(selected(key, spec) or b"" for spec in specs), 0) % 101 for key in keys]
    assert field_partitions(Strings.of(keys), specs, b":", 101).tolist() == expected


@given(LINES, MANY, SPECS)
def test_forms_sort_as_the_comparator_does_and_keep_their_keys(keys, times, specs):
    forms = sort_forms(Strings.of(keys * times), specs, b":")
    assert keys_in(forms).tolist() == keys * times
    ordered = [key for _, key in sorted(zip(forms.tolist(), keys, strict=False))]
    assert all(compare(one, other, specs) <= 0 for one, other in pairwise(ordered))


@pytest.mark.parametrize(
    "text", ["3.0", "-0.0", "0.001", "9.99E-4", "9999999.0", "1.0E7", "-1.25E300", "Infinity"]
)
def test_doubles_print_as_in_java(text):
    assert java_double(float(text)) == text.encode()


TEXT = st.text(st.sampled_from('ab ,"\\\0\x7f\né\ud800u0'), max_size=4) | st.sampled_from(
    ["\\u0000", ', "\0", ']
)
PLAIN = TEXT | st.integers() | st.floats() | st.booleans() | st.none()


@given(
    st.one_of(st.lists(items, min_size=1) for items in (st.text("ab"), TEXT, PLAIN | st.tuples(PLAIN, PLAIN)))
)
def test_json_in_bulk_is_json(items):
    expected = [json.dumps(item).encode() for item in items]
    assert json_texts(items).tolist() == expected
    assert json_texts([*items, b"[1]"]).tolist() == [*expected, b"[1]"]


class Word(str):
    pass


MARKED = st.sampled_from(["\0\1", '"\0\1', '\0\1", ', ', "\\u0000\\u0001", '])
NESTED = st.recursive(
    PLAIN | MARKED,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT | MARKED, inner, max_size=2),
)
SIMPLE = st.text("ab ,", max_size=2)
ITEMS = st.one_of(
    st.lists(items, min_size=1, max_size=8)
    for items in (SIMPLE, SIMPLE | SIMPLE.map(Word), TEXT, SIMPLE | NESTED, st.integers() | st.booleans())
)


@given(ITEMS | st.lists(st.integers(-(2**70), 2**70), min_size=1))
def test_a_block_of_json_has_a_line_for_each_value_unless_one_holds_the_mark(values):
    expected = "".join(json.dumps(value) + "\n" for value in values)
    block = json_lines(values, json.dumps)
    assert block == expected.encode() or (block is None and json.dumps("\0\1") in expected)


@given(ITEMS, MANY, SMALL)
def test_keys_decode_in_bulk_as_they_do_alone(keys, times, skipped):
    texts = [json.dumps(key).encode() for key in keys] * times
    column = Strings.of([b'"\\""'] * skipped + texts + [b"1"]).slice(skipped, skipped + len(texts))
    assert repr(decoded_keys(raw(column))) == repr(list(map(json.loads, texts)))


def each_item(_, items):
    for item in items:
        yield item, 1


def lines_from_the_bulk_loop(lists):
    backlog = Backlog(1 << 30, "")
    outlet = JsonOutlet(backlog, 1 << 20, as_pairs=False)
    writer = LoopWriter({"activity": SimpleNamespace(), "flush": outlet.drain}, may_inline=True)
    loop = writer.write([Call("reduce", each_item)], outlet)
    assert any(
        "_mf_join" in getattr(cell.cell_contents, "__code__", loop.__code__).co_freevars
        for cell in loop.__closure__
    )
    loop((None, items) for items in lists)
    for item in (item for items in lists for item in items if isinstance(item, list | dict)):
        item.clear()  # too late to matter
    outlet.drain()
    return b"".join(backlog.emptied()).decode()


@given(st.lists(st.tuples(ITEMS, st.sampled_from([1, 1, 60]), st.sampled_from([list, tuple])), max_size=4))
def test_a_loop_over_items_yields_them_as_they_were(calls):
    lists = [kind(items * times) for items, times, kind in calls]
    expected = "".join(f"{json.dumps(item)}\t1\n" for items in lists for item in items)
    assert lines_from_the_bulk_loop(deepcopy(lists)) == expected


@pytest.mark.parametrize("items", [[b"1"], ["a", b"1"], ["a", {1}]])
def test_a_loop_over_items_refuses_what_json_does(items):
    with pytest.raises(TypeError, match="not JSON serializable"):
        lines_from_the_bulk_loop([items])
