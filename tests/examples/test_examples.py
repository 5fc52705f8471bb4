"""Each example, run as its docstring says, against an answer worked out in another way."""

import csv
import json
import random
import sqlite3
import subprocess
import sys
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
TEXTS = {path.name: path.read_text() for path in sorted((EXAMPLES / "data").iterdir())}
MAPFOLD = Path(sys.executable).with_name("mapfold")


def run(example, *arguments):
    command = [MAPFOLD, "run", EXAMPLES / example, *arguments]
    return subprocess.check_output(command, text=True).splitlines()


def as_lines(rows):
    return sorted("\t".join(map(str, row)) for row in rows)


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("example", ["wordcount.py", "wordcount_combiner.py"])
def test_word_count(example):
    counts = Counter(" ".join(TEXTS.values()).split())
    assert sorted(run(example, EXAMPLES / "data")) == as_lines(counts.items())


def test_grep_keeps_matching_lines_in_order():
    expected = [line for line in "".join(TEXTS.values()).splitlines() if line.endswith("ferry")]
    assert len(expected) == 2
    assert run("grep.py", EXAMPLES / "data", "--param", "pattern=fer+y$") == expected


def test_inverted_index():
    words = {name: set(text.lower().split()) for name, text in TEXTS.items()}
    expected = {word: [name for name in words if word in words[name]] for word in set.union(*words.values())}
    found = (line.split("\t") for line in run("inverted_index.py", EXAMPLES / "data"))
    assert {word: json.loads(names) for word, names in found} == expected


@pytest.mark.parametrize("example", ["reduce_side_join.py", "map_side_join.py"])
def test_join_equals_sqlite(example, tmp_path):
    rng = random.Random(1)
    tables = {
        "customers": [("id", "name"), *((number, f"Shop {number}, Ltd") for number in range(40))],
        "orders": [("customer", "item"), *((rng.randrange(10, 50), rng.choice("abc")) for _ in range(300))],
    }
    database = sqlite3.connect(":memory:")
    for name, rows in tables.items():
        with open(tmp_path / f"{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows(rows)
        database.execute(f"create table {name} {rows[0]}")
        database.executemany(f"insert into {name} values (?, ?)", rows[1:])
    expected = as_lines(database.execute("select id, name, item from customers join orders on id = customer"))
    database.close()
    found = run(example, tmp_path / "customers.csv", tmp_path / "orders.csv", "--input-format", "csv")
    assert sorted(found) == expected


def test_visits_recovers_the_visits_that_made_the_views(tmp_path):
    rng, views, visits = random.Random(2), [], []
    for user in map("u{}".format, range(20)):
        time = 0
        for visit in range(rng.randint(1, 5)):
            time += rng.choice([1801, 9000])
            visits.append((user, time, f"/{visit}/0", rng.randint(1, 6)))
            for page in range(visits[-1][-1]):
                time += rng.choice([1, 1800]) if page else 0
                views.append({"user": user, "ts": time, "url": f"/{visit}/{page}"})
    rng.shuffle(views)
    found = run("visits.py", write_jsonl(tmp_path / "views.jsonl", views), "--input-format", "jsonl")
    assert sorted(found) == as_lines(visits)


def test_salting_counts_each_user_once(tmp_path):
    rng = random.Random(3)
    pairs = [(rng.choices(["/", "/a", "/b"], [50, 1, 1])[0], f"u{rng.randrange(500)}") for _ in range(2000)]
    views = write_jsonl(tmp_path / "views.jsonl", ({"url": url, "user": user} for url, user in pairs))
    expected = Counter(url for url, _ in set(pairs))
    assert sorted(run("salting.py", views, "--input-format", "jsonl")) == as_lines(expected.items())


def test_pagerank_converges_to_the_solution_of_its_equations(tmp_path):
    rng, pages = random.Random(4), 12
    # Page 0 has no link in, and the last three have none out.
    links = [(page, target) for page in range(9) for target in {page + 3, *rng.sample(range(1, pages), 2)}]
    (tmp_path / "links").write_text("".join(f"{source} {target}\n" for source, target in links))
    shares, degrees = np.zeros((pages, pages)), Counter(source for source, _ in links)
    for source, target in links:
        shares[target, source] = 1 / degrees[source]
    exact = np.linalg.solve(np.eye(pages) - 0.85 * shares, np.full(pages, 0.15))
    lines = run("pagerank.py", tmp_path / "links", "--param", "tolerance=0.0001")
    ranks = {int(page): float(rank) for page, rank in map(str.split, lines)}
    assert ranks == pytest.approx(dict(enumerate(exact)), abs=0.001)
    assert list(ranks.values()) == sorted(ranks.values(), reverse=True)


def test_near_duplicates_keeps_the_first_of_each_family(tmp_path):
    rng, docs = random.Random(5), []
    for family in range(30):
        words = [f"w{rng.randrange(1000)}" for _ in range(200)]
        for _ in range(rng.randint(1, 4)):
            copy = list(words)
            copy[rng.randrange(200)] = "edited"
            docs.append({"id": len(docs), "family": family, "text": " ".join(copy)})
    rng.shuffle(docs)
    first = {doc["family"]: doc for doc in reversed(docs)}
    source = write_jsonl(tmp_path / "docs.jsonl", docs)
    kept = map(json.loads, run("near_duplicates.py", source, "--input-format", "jsonl", "--format", "jsonl"))
    assert sorted(kept, key=lambda doc: doc["family"]) == [first[family] for family in range(30)]


def test_terasort_gives_the_published_checksum(tmp_path):
    printed = subprocess.check_output(
        [sys.executable, EXAMPLES / "terasort.py", "10000", tmp_path], text=True
    )
    assert printed == "checksum\t139abefd74b2\n"

    def rows(folder):
        data = b"".join(path.read_bytes() for path in sorted((tmp_path / folder).glob("part-*")))
        return [data[start : start + 100] for start in range(0, len(data), 100)]

    generated = rows("rows")
    assert generated[0].startswith(b"JimGrayRIP")
    assert sum(map(zlib.crc32, generated)) == 0x139ABEFD74B2
    assert rows("sorted") == sorted(generated)
