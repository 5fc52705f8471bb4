"""A small job for each kind of key and value, each feature, and each format and codec.

Most read lines of `id, user, word, time, amount`. `rows` gives a plain loop about three seconds of work.
"""

import zlib
from dataclasses import dataclass
from datetime import date
from operator import itemgetter

from benchmarks.jobs.case import SUFFIXES, Case

M = 1_000_000
ID, USER, WORD, TIME, AMOUNT = range(5)
URL = "https://www.example.com/catalogue/departments/household/kitchen/small-appliances/item?id="


@dataclass
class Sale:
    word: str
    time: int
    amount: int


def any_text(record):
    if type(record) is tuple:
        return "\t".join(map(any_text, record))
    return record.decode() if type(record) is bytes else "" if record is None else str(record)


def sum_by(key):
    """A plan that adds up the amounts of each `key(row)`."""

    def mapper(line):
        row = line.split("\t")
        yield key(row), int(row[AMOUNT])

    return lambda mf, lines: lines.flat_map(mapper).aggregate(sum)


def group(value, summary, **options):
    """A plan that gathers each user's `value(row)`s, and gives `summary(values)`."""

    def mapper(line):
        row = line.split("\t")
        yield row[USER], value(row)

    def reducer(user, values):
        yield user, summary(values)

    return lambda mf, lines: lines.flat_map(mapper).reduce(reducer, **options)


def amount(row):
    return int(row[AMOUNT])


def mixed_key(row):
    user = int(row[USER])
    return (user, row[WORD], user + 0.5, (user, "x"), None)[user % 5]


def holey(row):
    time = int(row[TIME])
    return row[WORD] if time % 2 else None, time if time % 3 else None, amount(row) if time % 5 else None


def arrays(mf, lines):
    import numpy as np

    plan = group(lambda row: np.full(16, amount(row)), lambda values: int(sum(values).sum()))
    return plan(mf, lines)


def blobs(mf, lines):
    def checksum(key, values):
        yield key, sum(map(zlib.crc32, values))

    return lines.map(lambda line: (line[0], line.encode())).reduce(checksum)


def user_amount(line):
    row = line.split("\t")
    yield row[USER], int(row[AMOUNT])


def mean(mf, lines):
    fold = mf.Fold(
        lambda: (0, 0),
        lambda acc, value: (acc[0] + value, acc[1] + 1),
        lambda left, right: (left[0] + right[0], left[1] + right[1]),
        lambda acc: acc[0] / acc[1],
    )
    return lines.flat_map(user_amount).aggregate(fold)


def longest_gap(events):
    longest, last = 0, None
    for time, _amount in events:
        if last is not None and time - last > longest:
            longest = time - last
        last = time
    return longest


def chain(mf, lines):
    rows = lines.map(lambda line: line.split("\t")).filter(lambda row: len(row[WORD]) > 2)
    pairs = rows.map(lambda row: (row[WORD], int(row[AMOUNT]))).filter(lambda pair: pair[1] % 3)
    return pairs.map(lambda pair: (pair[0].upper(), pair[1] * 2))


def counting(mf, lines):
    increment = mf.increment

    def mapper(line):
        row = line.split("\t")
        increment("large" if len(row[AMOUNT]) > 4 else "small")
        yield row[WORD], 1

    return lines.flat_map(mapper).aggregate(sum)


def batches(mf, lines):
    def shout(batch):
        return [line.upper() for line in batch]

    return lines.batch(500).flat_map(shout)


def partial_sums(mf, lines):
    def mapper(lines):
        sums = {}
        for line in lines:
            row = line.split("\t")
            sums[row[WORD]] = sums.get(row[WORD], 0) + int(row[AMOUNT])
        yield from sums.items()

    return lines.map_partitions(mapper).aggregate(sum)


def two_steps(mf, lines):
    return lines.flat_map(user_amount).aggregate(max).map(lambda pair: (pair[1] // 100, 1)).aggregate(sum)


def time_first(line):
    row = line.split("\t")
    return row[TIME], int(row[AMOUNT])


def whole_file(file):
    with file.open() as stream:
        for line in stream.read().decode().splitlines():
            yield line.split("\t")[WORD], 1


def as_dict(line):
    row = line.split("\t")
    return {"id": int(row[ID]), "word": row[WORD], "amount": int(row[AMOUNT])}


by_word = sum_by(itemgetter(WORD))


def record_by_word(mf, records):
    return records.map(lambda record: (record["word"], int(record["amount"]))).aggregate(sum)


def pairs(mf, lines):
    return lines.flat_map(user_amount)


KEYS = {
    "int": Case(sum_by(lambda row: int(row[USER])), rows=4 * M),
    "float": Case(sum_by(lambda row: int(row[USER]) / 7), rows=4 * M),
    "date": Case(sum_by(lambda row: date.fromordinal(719_163 + int(row[TIME]) // 86_400)), rows=4 * M),
    "bytes": Case(sum_by(lambda row: row[WORD].encode()), text=any_text, rows=4 * M),
    "non-ASCII": Case(sum_by(lambda row: f"ключ-{row[WORD]}-鍵"), rows=4 * M),
    "long URL": Case(sum_by(lambda row: URL + row[USER]), rows=4 * M),
    "nested tuple": Case(
        sum_by(lambda row: (row[WORD], (int(row[TIME]) % 4, "x"))), text=any_text, rows=2 * M
    ),
    "mixed": Case(sum_by(mixed_key), text=any_text, rows=3 * M),
    "one": Case(sum_by(lambda row: "all"), rows=6 * M),
    "all distinct": Case(sum_by(itemgetter(ID)), rows=2 * M),
}
VALUES = {
    "dict": Case(
        group(
            lambda row: {"word": row[WORD], "time": int(row[TIME]), "amount": amount(row)},
            lambda sales: sum(sale["amount"] for sale in sales),
        ),
        rows=2 * M,
    ),
    "list": Case(group(lambda row: [int(row[TIME]), amount(row)], lambda rows: max(rows)[1]), rows=2 * M),
    "dataclass": Case(
        group(
            lambda row: Sale(row[WORD], int(row[TIME]), amount(row)),
            lambda sales: sum(sale.amount for sale in sales),
        ),
        rows=2 * M,
    ),
    "NumPy array": Case(arrays, rows=M),
    "None-ridden tuple": Case(group(holey, lambda rows: sum(row[2] or 0 for row in rows)), rows=2 * M),
    "1 MB blob": Case(blobs, rows=2000, suffix="blobs"),
}
FEATURES = {
    "Fold": Case(mean, rows=4 * M),
    "len": Case(lambda mf, lines: pairs(mf, lines).aggregate(len), rows=4 * M),
    "sort_values": Case(
        group(lambda row: (int(row[TIME]), amount(row)), longest_gap, sort_values=itemgetter(0)), rows=2 * M
    ),
    "partitioner": Case(group(amount, sum, partitioner=lambda user, parts: int(user) % parts), rows=3 * M),
    "1,000 reducers": Case(group(amount, sum, reducers=1000), rows=3 * M),
    "ordered": Case(
        lambda mf, lines: lines.map(time_first).aggregate(sum, ordered=True), sorted_by=10, rows=2 * M
    ),
    "sort(key)": Case(
        lambda mf, lines: lines.map(time_first).sort(key=lambda pair: int(pair[0])), sorted_by=10, rows=2 * M
    ),
    "map and filter": Case(chain, rows=4 * M),
    "increment": Case(counting, rows=6 * M),
    "batch": Case(batches, text=str, rows=12 * M),
    "map_partitions": Case(partial_sums, rows=6 * M),
    "two steps": Case(two_steps, rows=4 * M),
    "collect": Case(pairs, output="collect", rows=4 * M),
    "stream": Case(pairs, output="stream", rows=4 * M),
}
INPUTS = {
    "text": Case(by_word, rows=6 * M),
    "jsonl": Case(record_by_word, "jsonl", rows=2 * M, suffix="jsonl"),
    "csv": Case(record_by_word, "csv", rows=2 * M, suffix="csv"),
    "parquet": Case(record_by_word, "parquet", rows=2 * M, suffix="parquet"),
    "binary": Case(
        lambda mf, records: records.map(lambda record: (record[0] << 8 | record[1], record[2])).aggregate(
            sum
        ),
        "binary",
        rows=12 * M,
        suffix="bin",
    ),
    "files": Case(
        lambda mf, files: files.flat_map(whole_file).aggregate(sum), "files", rows=6 * M, files=500
    ),
    "items": Case(by_word, "items", rows=4 * M),
    **{
        codec: Case(by_word, rows=rows, suffix=f"txt{SUFFIXES[codec]}")
        for codec, rows in {"gzip": 4 * M, "bz2": 2 * M, "xz": 2 * M, "zstd": 4 * M}.items()
    },
}
OUTPUTS = {
    "text": Case(pairs, rows=4 * M),
    "jsonl": Case(lambda mf, lines: lines.map(as_dict), output="jsonl", rows=2 * M),
    "parquet": Case(lambda mf, lines: lines.map(as_dict), output="parquet", rows=2 * M),
    "binary": Case(
        lambda mf, lines: lines.map(lambda line: f"{line}\n".encode()), output="binary", rows=12 * M
    ),
    **{
        codec: Case(pairs, compression=codec, rows=rows)
        for codec, rows in {"gzip": 3 * M, "bz2": 3 * M, "xz": M // 2, "zstd": 4 * M}.items()
    },
}
CASES = {
    f"{kind}/{name}": case
    for kind, cases in {
        "keys": KEYS,
        "values": VALUES,
        "features": FEATURES,
        "in": INPUTS,
        "out": OUTPUTS,
    }.items()
    for name, case in cases.items()
}
