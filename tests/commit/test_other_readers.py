"""pandas, Polars, DuckDB and pyarrow read an output whole, in each compression that they know."""

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import mapfold as mf

ROWS = [(number, f"é{number}") for number in range(200)]
NAMES = ["n", "text"]
SCHEMA = pa.schema({"n": pa.int64(), "text": pa.string()})
POLARS_SCHEMA = {"n": pl.Int64, "text": pl.String}


def written(out, first_part=0, **options):
    """Three parts hold the rows, and `first_part` empty ones come before them."""
    rows = mf.items(ROWS).reduce(
        lambda n, texts: [(n, text) for text in texts],
        reducers=first_part + 3,
        partitioner=lambda n, _: first_part + n % 3,
    )
    if options["format"] == "jsonl":
        rows = rows.map(lambda row: dict(zip(NAMES, row, strict=True)))
    rows.write(out, workers=0, **options)
    return out


def rows_of(table):
    if isinstance(table, pd.DataFrame):
        return sorted(table.itertuples(index=False, name=None))
    if isinstance(table, pa.Table):
        return sorted(tuple(row.values()) for row in table.to_pylist())
    return sorted(table.rows() if isinstance(table, pl.DataFrame) else table.fetchall())


@pytest.mark.parametrize("first_part", [0, 1])
@pytest.mark.parametrize("compression", [None, "gzip", "zstd", "brotli", "lz4"])
def test_parquet(tmp_path, compression, first_part):
    out = written(tmp_path / "out", first_part, format="parquet", schema=SCHEMA, compression=compression)
    for table in (
        pd.read_parquet(out),
        pq.read_table(out),
        pl.read_parquet(out),
        pl.read_parquet(f"{out}/*"),
        duckdb.read_parquet(str(out)),
        duckdb.read_parquet(f"{out}/**/*.parquet"),
    ):
        assert rows_of(table) == ROWS


@pytest.mark.parametrize("compression", [None, "gzip", "zstd", "bz2", "xz", "deflate"])
def test_jsonl(tmp_path, compression):
    out = written(tmp_path / "out", format="jsonl", compression=compression)
    if compression in (None, "gzip", "bz2", "xz"):
        assert rows_of(pd.concat(pd.read_json(part, lines=True) for part in out.glob("**/*.jsonl*"))) == ROWS
    if compression in (None, "gzip", "bz2"):
        assert rows_of(ds.dataset(out, format="json").to_table()) == ROWS
    if compression in (None, "gzip", "zstd", "deflate"):
        assert rows_of(pl.read_ndjson(out)) == rows_of(pl.read_ndjson(f"{out}/**/*.jsonl*")) == ROWS
    if compression in (None, "gzip", "zstd"):
        assert (
            rows_of(duckdb.read_json(f"{out}/**/*.jsonl*")) == rows_of(duckdb.read_json(f"{out}/*")) == ROWS
        )


@pytest.mark.parametrize("compression", [None, "gzip", "zstd", "bz2", "xz"])
def test_text(tmp_path, compression):
    out = written(tmp_path / "out", format="text", compression=compression)
    if compression != "zstd":
        assert rows_of(pd.concat(pd.read_table(part, names=NAMES) for part in out.glob("part-*"))) == ROWS
    if compression in (None, "gzip", "bz2"):
        tsv = ds.CsvFileFormat(
            pa.csv.ParseOptions(delimiter="\t"), read_options=pa.csv.ReadOptions(column_names=NAMES)
        )
        assert rows_of(ds.dataset(out, format=tsv).to_table()) == ROWS
    if compression in (None, "gzip", "zstd"):
        assert rows_of(pl.read_csv(f"{out}/part-*", separator="\t", has_header=False)) == ROWS
        assert rows_of(duckdb.read_csv(f"{out}/part-*", sep="\t", header=False)) == ROWS


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_an_empty_first_part_takes_an_option(tmp_path, compression):
    out = written(tmp_path / "json", first_part=1, format="jsonl", compression=compression)
    assert rows_of(pl.read_ndjson(out, schema=POLARS_SCHEMA)) == ROWS
    assert rows_of(duckdb.read_json(f"{out}/*")) == ROWS
    assert rows_of(ds.dataset(out, format="json", exclude_invalid_files=True).to_table()) == ROWS
    out = written(tmp_path / "text", first_part=1, format="text", compression=compression)
    columns = {"n": "int", "text": "text"}
    assert rows_of(duckdb.read_csv(f"{out}/part-*", sep="\t", columns=columns, auto_detect=False)) == ROWS
