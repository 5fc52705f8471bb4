import csv
import gzip
import io
import re
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import placed, records, saved

from mapfold.errors import DataError, UsageError
from mapfold.formats import csv as csv_format
from mapfold.formats import filesource, lines, quoting
from mapfold.formats.base import BadRecord
from mapfold.formats.csv import CsvSource

CLEAN = "name,note\nann,1\nbob,x y\n"
ROWS = [{"name": "ann", "note": "1"}, {"name": "bob", "note": "x y"}]

quoted = st.text('a,;"\n\r', max_size=6).map(lambda text: '"' + text.replace('"', '""') + '"')
bare = st.text('aé"', max_size=3).filter(lambda text: not text.startswith('"'))
row = st.tuples(quoted | bare, quoted | bare, st.sampled_from(["\n", "\r\n", "\r", "\n\n"]))
small_reads = {"split_size": st.integers(1, 25), "block_size": st.integers(4, 30), "look": st.integers(1, 8)}


def serial(text, delimiter):
    """(position, row), from one strict pass of Python's own reader."""
    source = io.StringIO(text, newline="")
    reader = csv.reader(iter(source.readline, ""), delimiter=delimiter, strict=True)
    names, found, start = next(reader), [], source.tell()
    for cells in reader:
        if any(cells) or '"' in text[start : source.tell()]:
            found.append((len(text[:start].encode()), dict(zip(names, cells, strict=True))))
        start = source.tell()
    return found


@settings(max_examples=400)
@given(rows=st.lists(row, max_size=8), delimiter=st.sampled_from(",;§"), **small_reads)
def test_any_split_gives_the_serial_read(tmp_path_factory, rows, delimiter, split_size, block_size, look):
    text = f'"x\n"{delimiter}y\n' + "".join(a + delimiter + b + end for a, b, end in rows)
    source = CsvSource(saved(tmp_path_factory.getbasetemp() / "any.csv", text), delimiter, quoting=True)
    with mock.patch.object(lines, "BLOCK_SIZE", block_size), mock.patch.object(quoting, "_FIRST_LOOK", look):
        assert placed(source, split_size) == serial(text, delimiter)
        assert records(source, split_size) == [row for _, row in serial(text, delimiter)]


@settings(max_examples=400)
@given(body=st.text('aa""\n,', max_size=20), **small_reads)
def test_what_a_serial_read_refuses_never_passes(tmp_path_factory, body, split_size, block_size, look):
    source = CsvSource(saved(tmp_path_factory.getbasetemp() / "any.csv", "x,y\n" + body), ",")
    with mock.patch.object(lines, "BLOCK_SIZE", block_size), mock.patch.object(quoting, "_FIRST_LOOK", look):
        try:
            list(csv.reader(io.StringIO(body, newline=""), strict=True))
        except csv.Error:
            with pytest.raises(DataError, match="quote"):
                placed(source, split_size)
        else:
            whole = placed(source)
            assert placed(source, split_size) == whole
            without_bare_separators = re.sub("(?m)^,*$", "", body)
            assert len(whole) == sum(map(bool, csv.reader(io.StringIO(without_bare_separators, newline=""))))


def test_a_field_that_looks_like_rows_at_every_split_size(tmp_path):
    text = 'id,text\n1,a\n2,"first\n9,looks valid\nsaid ""hi""\nlast"\n3,5" nail\n4,"\n"\n5,e\n'
    path = saved(tmp_path / "a.csv", text)
    for size in range(1, len(text) + 1):
        assert records(CsvSource(path), size) == list(csv.DictReader(io.StringIO(text)))


def test_a_task_reads_little_beyond_its_piece(tmp_path, monkeypatch):
    path = saved(tmp_path / "a.csv", "id,text\n" + '1,"ends in a line break\n"\n' * 200_000)
    source, sizes = CsvSource(path).survey(), []
    monkeypatch.setattr(filesource._LocalFile, "_checked", lambda _, data: sizes.append(len(data)) or data)
    splits = source.splits(100_000)
    assert not sizes
    assert next(source.read(splits[-2]))["text"] == "ends in a line break\n"
    assert sum(sizes) < 500_000


@pytest.mark.parametrize(
    "text",
    [
        *(CLEAN.replace(",", separator) for separator in ";\t|"),
        "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
        '\ufeff"name","note"\r"ann","1"\r"bob","x y"\r',
        "\n \n" + CLEAN.replace("\n", "\n\n"),
        ",\n" + CLEAN.replace("\n", "\n,\n \n"),
        CLEAN.replace("\n", ",,\n"),
        "name,note\nann,1,\nbob,x y,\n",
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", " | "),
        CLEAN.replace("name,note", "name, note"),
        CLEAN.replace("name,note", "name ,note "),
        '"name", "note"\n, \n"ann", 1\nbob ,  "x y" \n',
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_as_people_save_it(tmp_path, text):
    for size in (5, 1000):
        assert records(CsvSource(saved(tmp_path / "a.csv", text)), size) == ROWS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("a,b\n", []),
        ('word\nx\n""\n"a, b"\n', [{"word": "x"}, {"word": ""}, {"word": "a, b"}]),
        ("price, net;n\n1;2\n3,5;4\n", [{"price, net": "1", "n": "2"}, {"price, net": "3,5", "n": "4"}]),
        ("id,tags\n1,a|b\n2,c;d\n", [{"id": "1", "tags": "a|b"}, {"id": "2", "tags": "c;d"}]),
        ('a,b\n"",""\n,\n,""\n" ",\n', [{"a": "", "b": ""}] * 2 + [{"a": " ", "b": ""}]),
        ('a\n" "\n \n', [{"a": " "}]),
        ('" a",b\n x, y \n', [{" a": " x", "b": " y "}]),
        ('a, b\n" x", "y, z "\n', [{"a": " x", "b": "y, z "}]),
        ('a\tb\n1\t"x\ny"\n', [{"a": "1", "b": "x\ny"}]),
        ("place,2019,2020\nx,1,2\n", [{"place": "x", "2019": "1", "2020": "2"}]),
        ("place,2020-01-31\nx,1\n", [{"place": "x", "2020-01-31": "1"}]),
        (",0,1\n0,5,6\n", [{"": "0", "0": "5", "1": "6"}]),
        ("# x,y\n1,2\n", [{"# x": "1", "y": "2"}]),
        ("#,tag\n#1,a\n", [{"#": "#1", "tag": "a"}]),
        ("a,n\nx,none\ny,2\n", [{"a": "x", "n": "none"}, {"a": "y", "n": "2"}]),
        ("a,b\nNaN,inf\n1,2\n", [{"a": "NaN", "b": "inf"}, {"a": "1", "b": "2"}]),
        ("0,1,2\n.5,7,3\n", [{"0": ".5", "1": "7", "2": "3"}]),
        ("q,0.1,0.2,0.3\nx,4,9,7\n", [{"q": "x", "0.1": "4", "0.2": "9", "0.3": "7"}]),
        ("#,tags\n" + "1,a|b\n" * 60, [{"#": "1", "tags": "a|b"}] * 60),
        ('n\tcode\n1\t"if x:\n\ty\nz"\n', [{"n": "1", "code": "if x:\n\ty\nz"}]),
        ('"a ""b"" ",c\n1,2\n', [{'a "b" ': "1", "c": "2"}]),
        ("say\na; b\nc\nd\n", [{"say": "a; b"}, {"say": "c"}, {"say": "d"}]),
        (",a\n0,x\n", [{"": "0", "a": "x"}]),
        (",".join("abcdefghijklmnopq") + "\n" + "1," * 16 + "1", [dict.fromkeys("abcdefghijklmnopq", "1")]),
    ],
)
def test_clear_cases(tmp_path, text, expected):
    assert records(CsvSource(saved(tmp_path / "a.csv", text))) == expected


@pytest.mark.parametrize(
    ("text", "message", "remedy"),
    [
        ("Report\n\n" + CLEAN, r"line 1 .*skip_lines=", {"skip_lines": 1}),
        ("Report\n" + CLEAN.replace(",", ";"), r"line 1 .*skip_lines=", {"skip_lines": 1}),
        ("Report, May\n" + CLEAN.replace(",", ";"), r"line 1 .*skip_lines=", {"skip_lines": 1}),
        ("# by Ann, Bob\n" + CLEAN, r"line 1 .*comment.*skip_lines=", {"skip_lines": 1}),
        ("# a,b\n# c,d\n" + CLEAN, r"line 1 .*comment.*skip_lines=", {"skip_lines": 2}),
        ("Report\n" * 70 + CLEAN.replace(",", ";") + ";\n" * 9, r"line 1 .*skip_lines=", {"skip_lines": 70}),
        ("Report,\n" + CLEAN, r"skip_lines=", {"skip_lines": 1}),
        (
            CLEAN.replace("note", "name"),
            r"line 1 .*2 columns named 'name'.*skip_lines=1, names=",
            {"skip_lines": 1, "names": list(ROWS[0])},
        ),
        (CLEAN.encode("utf-16"), r"is UTF-16.*encoding=", {"encoding": "utf-16"}),
        (CLEAN.replace(",", "\t").encode("utf-16"), r"is UTF-16.*encoding=", {"encoding": "utf-16"}),
    ],
)
def test_what_is_in_doubt_names_the_option_that_reads_it(tmp_path, text, message, remedy):
    path = saved(tmp_path / "a.csv", text)
    with pytest.raises(DataError, match=message):
        records(CsvSource(path))
    assert records(CsvSource(path, **remedy), 4) == ROWS
    packed = saved(tmp_path / "a.csv.gz", gzip.compress(path.read_bytes()))
    assert records(CsvSource(packed, **remedy), 4) == ROWS


def test_two_separators_that_fit(tmp_path):
    path = saved(tmp_path / "a.csv", "a,b;c\n1,2;3\n")
    with pytest.raises(DataError, match=r"',' or ';'.*delimiter="):
        records(CsvSource(path))
    assert records(CsvSource(path, ";")) == [{"a,b": "1,2", "c": "3"}]


def test_ragged_and_undecodable_rows_may_be_skipped(tmp_path):
    path = saved(tmp_path / "a.csv", b"a,b\n1,2\n3\n4,5,6\n\xe9,7\n8,9\n")
    found = [record for _, record in placed(CsvSource(path))]
    assert [type(record) for record in found] == [dict, BadRecord, BadRecord, BadRecord, dict]
    assert "encoding=" in found[3].error
    with pytest.raises(DataError, match=r"line 3 .*1 fields and the header has 2.*skip_bad_records"):
        records(CsvSource(path))


def test_an_unclosed_quote_is_named_and_bounded(tmp_path, monkeypatch):
    path = saved(tmp_path / "a.csv", 'a,b\n1,2\n3,"open\n' + "5,6\n" * 100_000)
    with pytest.raises(DataError, match=r"line 3 .*never closed"):
        placed(CsvSource(path))
    monkeypatch.setattr(csv_format, "MAX_RECORD", 200_000)
    with pytest.raises(DataError, match=r"line 3 .*over the limit.*never closed"):
        placed(CsvSource(path))


def test_a_field_of_many_blocks(tmp_path):
    field = "1,2\n" * 200_000
    path = saved(tmp_path / "a.csv", f'a,b\n1,"{field}"\n3,4\n')
    assert [row["b"] for _, row in placed(CsvSource(path), 100_000)] == [field, "4"]


@pytest.mark.parametrize(
    "options",
    [
        {"quoting": csv.QUOTE_NONE},
        {"delimiter": "\\t"},
        {"delimiter": '"'},
        {"skip_lines": -1},
        {"names": "ab"},
        {"names": ["a"] * 2},
    ],
)
def test_wrong_arguments(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        CsvSource("a.csv", **options)


@pytest.mark.parametrize("again", ["name,note", "\ufeffname,note", '\ufeff"name","note"'])
@pytest.mark.parametrize("split_size", [7, 1000])
def test_a_header_in_the_middle_is_a_bad_record(tmp_path, again, split_size):
    path = saved(tmp_path / "joined.csv", f"{CLEAN}{again}\ncy,note\n")
    *before, (_, bad), (_, after) = placed(CsvSource(path), split_size)
    assert ([row for _, row in before], type(bad), after) == (ROWS, BadRecord, {"name": "cy", "note": "note"})
    with pytest.raises(DataError, match=r"line 4.*repeats the header"):
        records(CsvSource(path), split_size)
    assert len(records(CsvSource(path, skip_lines=1, names=["name", "note"]), split_size)) == 4


def test_a_single_column_may_hold_its_own_name(tmp_path):
    assert records(CsvSource(saved(tmp_path / "a.csv", "word\nword\n"))) == [{"word": "word"}]


@pytest.mark.parametrize("separator", "\t;|,")
@pytest.mark.parametrize("comment", ["# note", "#note", "# one, two", "// note"])
@pytest.mark.parametrize(("comments", "count"), [(1, 500), (20, 500), (60, 1), (5, 3), (30_000, 3)])
def test_comments_above_the_header_never_make_a_table(tmp_path, separator, comment, comments, count):
    table = f"site{separator}level\n" + f"north{separator}4\n" * count
    path = saved(tmp_path / "a.txt", f"{comment}\n" * comments + table)
    with pytest.raises(DataError, match="skip_lines="):
        records(CsvSource(path))
    assert records(CsvSource(path, skip_lines=comments)) == [{"site": "north", "level": "4"}] * count


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("Oslo,3\nRome,5\n", "names="),
        ("0\t1\n0\t2\n", "names="),
        ("2024-01-02,start\n2024-01-03,stop\n", "names="),
        ("Oslo,1999\nRome,2004\n", "names="),
        ("1.5\n", "names="),
        ("1,2,3\n4,5,6\n", "names="),
        ("1,2,4\n9,5,6\n", "names="),
        ("Sales, May\ncity,units\nOslo,3\n", "title"),
        ("city,Sales,Costs\nname,units,price\nOslo,3,4.5\n", "title"),
    ],
)
def test_a_first_row_that_is_unlike_a_header_needs_the_users_word(tmp_path, text, remedy):
    path = saved(tmp_path / "a.csv", text)
    with pytest.raises(DataError, match=f"line 1 .*{remedy}.*skip_lines=0"):
        placed(CsvSource(path))
    assert len(records(CsvSource(path, skip_lines=0))) == text.count("\n") - 1


@pytest.mark.parametrize("separator", "\t|;")
@pytest.mark.parametrize(
    "titles", [['"Untitled', "Plain", 'Remix 12"'], ['"A', 'B"'], ['"Never closed', "x"], ['"Hi" she said']]
)
@pytest.mark.parametrize("split_size", [3, 11, 1000])
def test_stray_quotes_do_not_swallow_rows(tmp_path, separator, titles, split_size):
    rows = [{"id": str(n), "title": title} for n, title in enumerate(titles)]
    path = saved(tmp_path / "a", "\n".join(map(separator.join, [rows[0], *map(dict.values, rows)])))
    with pytest.raises(DataError, match=r"line 2 .*quoting=False \(--no-quoting\)"):
        placed(CsvSource(path), split_size)
    assert records(CsvSource(path, quoting=False), split_size) == rows


def test_a_quoted_field_may_hold_what_looks_like_rows_if_the_user_says_so(tmp_path):
    path = saved(tmp_path / "a.tsv", 'id\ttext\n1\t"a\n2\tb"\n')
    assert records(CsvSource(path, quoting=True)) == [{"id": "1", "text": "a\n2\tb"}]


spaces = st.text(" ", max_size=2)
padded_cell = st.tuples(
    spaces,
    st.text('a ,"\n', max_size=5).map(lambda text: ('"' + text.replace('"', '""') + '"', text))
    | st.text('a "', max_size=3).map(lambda text: (f"a{text}".strip(),) * 2),
    spaces,
)


@settings(max_examples=300)
@given(rows=st.lists(st.tuples(padded_cell, padded_cell), max_size=6), **small_reads)
def test_a_padded_file_is_read_as_the_clean_one(tmp_path_factory, rows, split_size, block_size, look):
    lines_typed = (",".join(left + typed + right for left, (typed, _), right in row) for row in rows)
    source = CsvSource(
        saved(tmp_path_factory.getbasetemp() / "any.csv", "\n".join(["x, y", *lines_typed])),
        ",",
        skip_lines=0,
    )
    expected = [{"x": x, "y": y} for (_, (_, x), _), (_, (_, y), _) in rows]
    with mock.patch.object(lines, "BLOCK_SIZE", block_size), mock.patch.object(quoting, "_FIRST_LOOK", look):
        assert [row for _, row in placed(source, split_size)] == expected


def test_the_csv_modules_limit_is_left_as_it_was(tmp_path):
    before = csv.field_size_limit()
    field = "x" * (before + 1)
    assert records(CsvSource(saved(tmp_path / "a.csv", f'a,b\n1,"{field}"\n'))) == [{"a": "1", "b": field}]
    assert csv.field_size_limit() == before
