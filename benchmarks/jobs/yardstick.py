"""The five jobs behind the headline figures. Every engine runs these same functions."""

import json
import zlib
from collections import namedtuple

from benchmarks.jobs.case import Case


def words(line):
    for word in line.split():
        yield word, 1


def word_pairs(line):
    tokens = line.split()
    for first, second in zip(tokens, tokens[1:]):  # noqa: B905, RUF007 (as most users write it)
        yield (first, second), 1


def total(key, counts):
    yield key, sum(counts)


def postings(line):
    doc, text = line.split("\t")
    doc = int(doc)
    for word in set(text.split()):
        yield word, doc


def posting_list(word, docs):
    yield word, ",".join(map(str, sorted(docs)))


def fields(line):
    key, value = line.split("\t")
    yield key, value


def identity(key, values):
    for value in values:
        yield key, value


def events(line):
    event = json.loads(line)
    yield event["user"], (event["ts"], event["url"], event["bytes"])


def parsed_events(event):
    yield event["user"], (event["ts"], event["url"], event["bytes"])


def visits(user, history):
    count, last, sent = 0, -(10**9), 0
    for time, _url, size in sorted(history):
        count += time - last > 1800
        last = time
        sent += size
    yield user, f"{count},{sent}"


def checksum(key, lines):
    yield len(lines), sum(zlib.crc32(line.encode()) for line in lines)


Job = namedtuple("Job", "folder mapper reducer combines")
JOBS = {
    "wordcount": Job("text", words, total, True),
    "bigrams": Job("docs", word_pairs, total, True),
    "index": Job("docs", postings, posting_list, False),
    "sort": Job("records", fields, identity, False),
    "visits": Job("events", events, visits, False),
}

CASES = {
    "wordcount": Case(lambda mf, lines: lines.flat_map(words).aggregate(sum)),
    "bigrams": Case(lambda mf, lines: lines.flat_map(word_pairs).aggregate(sum)),
    "index": Case(lambda mf, lines: lines.flat_map(postings).reduce(posting_list)),
    "sort": Case(lambda mf, lines: lines.flat_map(fields).sort(), sorted_by=10),
    "visits": Case(lambda mf, lines: lines.flat_map(events).reduce(visits)),
    # Other jobs on the same data.
    "combiner": Case(lambda mf, lines: lines.flat_map(words).reduce(total, combiner=total)),
    "no combiner": Case(lambda mf, lines: lines.flat_map(words).reduce(total)),
    "jsonl visits": Case(lambda mf, events: events.flat_map(parsed_events).reduce(visits), source="jsonl"),
    "one key": Case(lambda mf, lines: lines.map(lambda line: ("all", line)).reduce(checksum)),
}
