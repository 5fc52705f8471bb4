import gzip
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import placed, records, saved

from mapfold.errors import DataError
from mapfold.formats.binary import BinarySink, BinarySource
from mapfold.formats.parquet import ParquetSource
from mapfold.formats.sinks import open_part, sink_for

ROWS = [{"n": n, "word": f"w{n}" if n % 7 else None, "a.b": [n] * (n % 3), "s": {"x": n}} for n in range(100)]


def written(path, rows, schema, compression=None):
    sink, codec, _ = sink_for("parquet", schema, compression)
    with open_part(str(path), codec) as file:
        sink.write(rows, file)
    return path


def test_binary_records_at_every_split_size(tmp_path):
    expected = [bytes([n, 10, 0]) for n in range(9)]
    path = saved(tmp_path / "a.bin", BinarySink().encode(expected))
    for size in range(1, 29):
        assert placed(BinarySource(path, 3), size) == list(zip(range(0, 27, 3), expected, strict=True))
    assert records(BinarySource(saved(tmp_path / "a.gz", gzip.compress(path.read_bytes())), 3)) == expected
    with pytest.raises(DataError, match=r"a\.bin, byte 24: the last record has 3 bytes, not 4"):
        records(BinarySource(path, 4), 5)
    with pytest.raises(DataError, match="writes bytes, not str"):
        BinarySink().encode([b"a", "b"])


@pytest.mark.parametrize("group_size", [7, 100])
@pytest.mark.parametrize("split_size", [500, 3001, 10**6])
def test_parquet_rows_at_any_split_size(tmp_path, group_size, split_size):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a", row_group_size=group_size)
    assert placed(ParquetSource(tmp_path / "a"), split_size) == list(enumerate(ROWS))
    chosen = records(ParquetSource(tmp_path / "a", ["a.b", "n"]), split_size)
    assert [list(row.items()) for row in chosen] == [[("a.b", r["a.b"]), ("n", r["n"])] for r in ROWS]


@pytest.mark.parametrize("split_size", [300_000, 10**9])
@pytest.mark.parametrize("columns", [None, ["s.x", "text", "at"]])
def test_wide_and_narrow_columns_stay_in_step(tmp_path, split_size, columns):
    rows = [
        {"s": {"x": n}, "text": f"{n:05}" * 700, "s.x": f"w{n}", "at": datetime(2020, 1, 1) + timedelta(n)}
        for n in range(7000)
    ]
    table = pa.Table.from_pylist(rows)
    pq.write_table(table, tmp_path / "a", row_group_size=6000, use_deprecated_int96_timestamps=True)
    expected = [[(name, row[name]) for name in columns or row] for row in rows]
    found = records(ParquetSource(tmp_path / "a", columns), split_size)
    assert [list(row.items()) for row in found] == expected


def test_one_row_group_is_shared_between_tasks(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a")
    source = ParquetSource(tmp_path / "a").survey()
    assert [len(list(source.read(split))) for split in source.splits(source.size() // 2 + 4)] == [50, 50]


def test_nanosecond_times_are_plain_datetimes(tmp_path):
    pq.write_table(pa.table({"at": pa.array([datetime(2020, 1, 2)], pa.timestamp("ns"))}), tmp_path / "a")
    assert repr(records(ParquetSource(tmp_path / "a"))) == repr([{"at": datetime(2020, 1, 2)}])


@pytest.mark.parametrize("int96", [False, True])
def test_nanoseconds_are_kept_and_change_no_other_value(tmp_path, int96):
    # Older Arrow writes an INT96 before 1970 with a negative time of day, which is refused on reading.
    last = 1999 if int96 and int(pa.__version__.partition(".")[0]) < 27 else -1
    nanoseconds = [1000, None, 1001, last]
    columns = {
        "at": pa.array(nanoseconds, pa.timestamp("ns")),
        "for": pa.array(nanoseconds, pa.duration("ns")),
    }
    pq.write_table(pa.table(columns), tmp_path / "a", use_deprecated_int96_timestamps=int96)
    assert repr([tuple(row.values()) for row in records(ParquetSource(tmp_path / "a"))]) == repr(
        [(datetime(1970, 1, 1, microsecond=1), timedelta(microseconds=1)), (None, None)]
        + [(pd.Timestamp(n), pd.Timedelta(n)) for n in (1001, last)]
    )


def test_nanoseconds_inside_a_list_are_kept(tmp_path):
    column = pa.array([[1001, 2000], None, [3000]], pa.list_(pa.timestamp("ns")))
    pq.write_table(pa.table({"at": column}), tmp_path / "a", use_deprecated_int96_timestamps=True)
    assert [row["at"] for row in records(ParquetSource(tmp_path / "a"))] == column.to_pylist()


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.time64("ns"), 1001),
        (pa.list_(pa.struct({"t": pa.time64("ns")})), [{"t": 1001}]),
        (pa.map_(pa.string(), pa.time64("ns")), [("t", 1001)]),
    ],
)
def test_a_time_of_day_is_not_cut_short(tmp_path, kind, value):
    pq.write_table(pa.table({"at": pa.array([None, value], kind)}), tmp_path / "a")
    with pytest.raises(DataError, match="cannot hold a value of the column 'at'"):
        records(ParquetSource(tmp_path / "a"))


def test_bad_parquet_is_named(tmp_path):
    path = written(tmp_path / "a.parquet", [(n,) for n in range(1000)], {"n": int})
    with pytest.raises(DataError, match="no column 'm': its columns are n"):
        records(ParquetSource(path, ["n", "m"]))
    good = path.read_bytes()
    for bad in (good[:-4], good[:100] + b"??" + good[102:], b"a,b\n"):
        with pytest.raises(DataError, match=r"a\.parquet is truncated, corrupt or not Parquet"):
            records(ParquetSource(saved(path, bad)))
    assert records(ParquetSource(saved(path, b""))) == []


def test_parquet_is_written_as_it_was_at_the_yield(tmp_path):
    def one_dict_changed():
        row = {"n": 0, "tags": []}
        for row["n"] in np.arange(30):
            row["tags"].append("x")
            yield row

    schema = {"n": int, "tags": pa.list_(pa.string()), "unset": float}
    path = written(tmp_path / "a", one_dict_changed(), schema, "zstd")
    assert pq.read_table(path).to_pylist() == [
        {"n": n, "tags": ["x"] * (n + 1), "unset": None} for n in range(30)
    ]
    assert pq.read_metadata(path).row_group(0).column(0).compression == "ZSTD"


def test_rich_types_and_an_empty_part(tmp_path):
    schema = {
        "d": pa.decimal128(5, 2),
        "m": pa.map_(pa.string(), pa.int8()),
        "s": pa.struct({"on": pa.date32()}),
    }
    row = {"d": Decimal("1.50"), "m": [("a", 1)], "s": {"on": date(2020, 1, 2)}}
    assert records(ParquetSource(written(tmp_path / "a", [row], schema))) == [row]
    assert records(ParquetSource(written(tmp_path / "a", [], schema)), 100) == []
    assert pq.read_schema(tmp_path / "a").names == list(schema)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (int, 1.5),
        (int, True),
        (int, 2**63),
        (float, 2**53 + 1),
        (str, b"x"),
        (str, "\ud800"),
        (date, datetime(2020, 1, 2, 3)),
        (datetime, 5),
        (datetime, pd.Timestamp(1001)),
        (pa.duration("us"), pd.Timedelta(1001)),
        (pa.time64("us"), time(1, tzinfo=UTC)),
        (pa.float32(), 1e300),
        (datetime, datetime(2020, 1, 2, tzinfo=UTC)),
        (pa.timestamp("us", "UTC"), datetime(2020, 1, 2)),
        (pa.list_(pa.string()), "abc"),
        (pa.list_(pa.int64()), [1.5]),
        (pa.map_(pa.int8(), pa.int8()), [1, 2]),
        (pa.map_(pa.string(), pa.string()), ["ab"]),
    ],
)
def test_a_value_that_would_change_is_refused(tmp_path, kind, value):
    with pytest.raises(DataError, match="does not fit the column 'v'"):
        written(tmp_path / "a", [(None,), (None,), (value,)], {"v": kind})


@pytest.mark.parametrize(
    ("row", "message"), [({"v": 1, "w": 2}, "key 'w'"), ((1, 2), "tuple of 1"), (1, "dict")]
)
def test_a_row_of_another_shape_is_refused(tmp_path, row, message):
    with pytest.raises(DataError, match=message):
        written(tmp_path / "a", [row], {"v": int})
