"""`memory` holds through each source and sink when records become 1,000 times as wide in mid-task."""

import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import widths
from reading import saved

from mapfold.formats.sinks import open_part

BUDGET_MB = 160  # for the driver and one worker; the wide records alone are more
SLOW = pytest.mark.services

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
    pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=SLOW) for seed in (1, 2, 5))]),
]


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    shutil.rmtree(tmp_path)


def anonymous_mb(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return sum(int(line.split()[1]) for line in status.splitlines() if line.startswith("RssAnon")) >> 10


def peak_mb(code, seed, with_driver=True):
    """The most that the job's processes held at once. `code` runs the job, and checks its answer."""
    settings = f"dict(memory='{BUDGET_MB}MB', workers=1, progress=False)"
    saved(Path("job.py"), f"import mapfold as mf, widths\nseed, settings = {seed}, {settings}\n{code}")
    job = psutil.Popen(
        [sys.executable, "job.py"], env=os.environ | {"PYTHONPATH": str(Path(widths.__file__).parent)}
    )
    peak = 0
    while job.poll() is None:
        with suppress(OSError, psutil.Error):
            peak = max(peak, sum(map(anonymous_mb, [job] * with_driver + job.children(recursive=True))))
        time.sleep(0.01)
    assert job.returncode == 0
    return peak


def reading(dataset, width="len(record)"):
    return f"assert sum({dataset}.map(lambda record: {width}).collect(**settings)) == widths.total(seed)"


@pytest.mark.parametrize(
    ("source", "line", "codec"),
    [
        ("mf.text('in')", "%s\n", None),
        ("mf.text('in')", "%s\n", "zstd"),
        ("mf.jsonl('in')", '"%s"\n', "gzip"),
        ("mf.csv('in', names=['a']).map(lambda row: row['a'])", '"%s"\n', "zstd"),
        pytest.param("mf.csv('in', names=['a']).map(lambda row: row['a'])", "%s\n", None, marks=SLOW),
        pytest.param("mf.text('in', 'shift_jis')", "%s\n", "deflate", marks=SLOW),
        pytest.param("mf.text('in')", "%s\n", "xz", marks=SLOW),
    ],
)
def test_lines(seed, source, line, codec):
    with open_part("in", codec) as file:
        file.writelines((line % text).encode() for text in widths.texts(seed))
    assert peak_mb(reading(source), seed) <= BUDGET_MB


@pytest.mark.parametrize(
    "source",
    ["mf.binary('in.zst', 100)", "mf.files('in.zst').flat_map(lambda file: iter(file.open().read1, b''))"],
)
def test_bytes(seed, source):
    with open_part("in.zst", "zstd") as file:
        file.writelines(map(str.encode, widths.texts(seed)))
    assert peak_mb(reading(source), seed) <= BUDGET_MB


@pytest.mark.parametrize("nested", [False, pytest.param(True, marks=SLOW)])
@pytest.mark.parametrize("dictionary", [True, False])
def test_parquet_input(seed, dictionary, nested):
    column = pa.array([text] if nested else text for text in widths.texts(seed))
    pq.write_table(
        pa.table({"a": column}), "in", use_dictionary=dictionary, write_batch_size=4
    )  # small pages
    width = "len(record['a'][0])" if nested else "len(record['a'])"
    assert peak_mb(reading("mf.parquet('in')", width), seed) <= BUDGET_MB


def test_items(seed):
    """The items are the user's own objects, and the driver holds them."""
    assert peak_mb(reading("mf.items(widths.texts(seed))"), seed, with_driver=False) <= BUDGET_MB - 48


def test_a_users_source(seed):
    code = "class Texts(mf.Source):\n  splits = lambda *_: [seed]\n  read = staticmethod(widths.texts)\n"
    assert peak_mb(code + reading("mf.read(Texts())"), seed) <= BUDGET_MB


@pytest.mark.parametrize(
    ("record", "options"),
    [
        ("text", "'text'"),
        ("{'a': text}", "'jsonl', 'zstd'"),
        ("text.encode()", "'binary', 'gzip'"),
        ("(text,)", "'parquet', schema={'a': str}"),
        pytest.param("(1, text)", "'text', 'xz'", marks=SLOW),
        pytest.param("[[text]]", "'jsonl'", marks=SLOW),
        pytest.param(
            "([{'b': text}],)", "'parquet', schema={'a': pa.list_(pa.struct({'b': pa.string()}))}", marks=SLOW
        ),
    ],
)
def test_sinks(seed, record, options):
    count = sum(count for count, _, _ in widths.runs(seed))
    code = f"""
{"import pyarrow as pa" * ("pa." in options)}
records = mf.items([seed]).flat_map(widths.texts).map(lambda text: {record})
assert records.write("out", {options}, **settings).counters["map_output_records"] == {count}
"""
    assert peak_mb(code, seed) <= BUDGET_MB
