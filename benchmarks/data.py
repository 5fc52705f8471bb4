"""Seeded input, made when it is first needed and kept for the next run."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.answers import Digest, digest, lines_in
from benchmarks.jobs.case import RECORD_SIZE, open_file

FILES = 4
Random = np.random.Generator


class Data:
    """Each method gives a folder of input files."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._warm: set[Path] = set()

    def folder(self, name: str, fill: Callable[[Path, Random], object]) -> Path:
        """The folder `name`, filled if it is new, and in the page cache so that no engine reads it cold."""
        folder = self.root / name
        if not folder.exists():
            print(f"making {folder}", file=sys.stderr)
            draft = folder.with_name(f"{folder.name}.draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            fill(draft, np.random.default_rng(list(folder.name.encode())))
            draft.rename(folder)
        if folder not in self._warm:
            self._warm.add(folder)
            for path in folder.iterdir():
                with open(path, "rb", buffering=0) as file:
                    os.fsync(file.fileno())  # or writing it back would slow the first runs
                    while file.read(1 << 20):
                        pass
        return folder

    def yardstick(self, name: str, scale: float) -> Path:
        """One of the five jobs' inputs (text, docs, records, events), or the pipelines' users or links."""
        write, rows = _YARDSTICK[name]

        def fill(folder: Path, random: Random) -> None:
            count = max(1, int(rows * scale))
            for index in range(FILES):
                with open(folder / f"{index}.txt", "wb") as file:
                    write(file, random, index * count, count)

        return self.folder(f"s{scale:g}/{name}", fill)

    def table(self, rows: int, suffix: str, files: int = FILES) -> Path:
        """Rows of (id, user, word, time, amount), in the format that `suffix` names."""

        def fill(folder: Path, random: Random) -> None:
            whole = _table(random, rows)
            for index in range(files):
                start, stop = rows * index // files, rows * (index + 1) // files
                with open_file(folder / f"{index:05}.{suffix}", "wb") as file:
                    _write_table(whole[start:stop], suffix.split(".")[0], file, random)

        return self.folder(f"tables/{rows}-{files}-{suffix}", fill)

    def digest(self, folder: Path) -> Digest:
        """The digest of an input's lines, which sorting it must not change."""
        saved = folder.with_name(f"{folder.name}.digest")
        if not saved.exists() or saved.stat().st_mtime < folder.stat().st_mtime:
            saved.write_bytes(msgspec.json.encode(digest(lines_in(folder))))
        return msgspec.json.decode(saved.read_bytes(), type=Digest)


def _zipf(random: Random, choices: int, size: int, exponent: float = 1.05) -> Any:
    weights = np.cumsum(1 / np.arange(1, max(choices, 1) + 1) ** exponent)
    return np.searchsorted(weights, random.random(size) * weights[-1])


@cache
def _vocabulary(size: int = 500_000) -> Any:
    """Made-up words, the commonest first and, as in a real language, the shortest."""
    random = np.random.default_rng(1)
    lengths = 2 + np.log(np.arange(1, size + 1)) * 0.45 + random.normal(0, 1.3, size)
    letters = random.integers(97, 123, (size, 16), dtype=np.uint8)
    letters[np.arange(16) >= np.clip(lengths.astype(int), 1, 16)[:, None]] = 0
    return letters.view("S16").ravel().astype(str).astype(object)


def _sentences(random: Random, count: int, length: int) -> Iterator[str]:
    words = _vocabulary()
    return map(" ".join, words[_zipf(random, len(words), count * length)].reshape(-1, length).tolist())


def _text(file: IO[bytes], random: Random, first: int, count: int) -> None:
    file.writelines(f"{line}\n".encode() for line in _sentences(random, count, 12))


def _docs(file: IO[bytes], random: Random, first: int, count: int) -> None:
    lines = enumerate(_sentences(random, count, 60), first)
    file.writelines(f"{doc}\t{line}\n".encode() for doc, line in lines)


def _records(file: IO[bytes], random: Random, first: int, count: int, width: int = RECORD_SIZE) -> None:
    step = (32 << 20) // width
    for start in range(0, count, step):
        rows = random.integers(65, 91, (min(step, count - start), width), dtype=np.uint8)
        rows[:, 10], rows[:, -1] = ord("\t"), ord("\n")
        file.write(rows.tobytes())


def _events(file: IO[bytes], random: Random, first: int, count: int) -> None:
    columns = (
        _zipf(random, count * 2 // 5, count, 0.7),
        random.integers(0, 86400 * 7, count),
        _vocabulary()[_zipf(random, 20_000, count)],
        random.integers(0, 99_999, count),
    )
    file.writelines(
        f'{{"user":"u{user}","ts":{time},"url":"/{url}","bytes":{size}}}\n'.encode()
        for user, time, url, size in zip(*(column.tolist() for column in columns), strict=True)
    )


def _users(file: IO[bytes], random: Random, first: int, count: int) -> None:
    towns = enumerate(_vocabulary()[_zipf(random, 5000, count)], first)
    file.writelines(f"u{user}\t{town}\n".encode() for user, town in towns)


def _links(file: IO[bytes], random: Random, first: int, count: int) -> None:
    """Ten links a page on average. Each page links to the next, so that all have a link in and one out."""
    pages = count * FILES
    ring = np.arange(first, first + count)
    sources = np.concatenate([ring, random.choice(ring, count * 9)]).tolist()
    targets = np.concatenate([(ring + 1) % pages, _zipf(random, pages, count * 9, 0.7)]).tolist()
    file.writelines(b"%d\t%d\n" % link for link in sorted(zip(sources, targets, strict=True)))


# The writer, and the lines in each file at scale 1 (for links, the pages).
_YARDSTICK = {
    "text": (_text, 750_000),
    "docs": (_docs, 50_000),
    "records": (_records, 1_250_000),
    "events": (_events, 750_000),
    "users": (_users, 75_000),
    "links": (_links, 25_000),
}


def _table(random: Random, rows: int) -> pa.Table:
    columns = {
        "id": random.permutation(rows),
        "user": _zipf(random, rows // 20, rows, 0.7),
        "word": pa.array(_vocabulary()[:50_000]).take(_zipf(random, 50_000, rows)),
        "time": random.integers(1_600_000_000, 1_700_000_000, rows),
        "amount": random.integers(0, 99_999, rows),
    }
    return pa.table(columns)


def _write_table(table: pa.Table, kind: str, file: IO[bytes], random: Random) -> None:
    if kind == "parquet":
        pyarrow.parquet.write_table(table, file)
    elif kind == "jsonl":
        for batch in table.to_batches(65_536):
            file.write(msgspec.json.Encoder().encode_lines(batch.to_pylist()))
    elif kind in ("bin", "blobs"):
        _records(file, random, 0, len(table), RECORD_SIZE if kind == "bin" else 1 << 20)
    else:
        csv = kind == "csv"
        options = pyarrow.csv.WriteOptions(
            include_header=csv, delimiter="," if csv else "\t", quoting_style="none"
        )
        pyarrow.csv.write_csv(table, file, options)
