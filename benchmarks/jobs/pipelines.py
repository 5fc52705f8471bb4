"""Jobs of several steps, and inputs of awkward shapes."""

import json
from operator import add

from benchmarks.jobs.case import REDUCERS, Case
from benchmarks.jobs.wide import by_word, record_by_word

ROUNDS = 10


def user_town(line):
    user, town = line.split("\t")
    return user, town


def user_url(line):
    event = json.loads(line)
    return event["user"], event["url"]


def town_first(user, values):
    values = iter(values)
    town = next(values)
    for url in values:
        yield user, f"{town}\t{url}"


def join(mf, users, events):
    """Values come in input order, and every user is listed once, so a group starts with the town."""
    return mf.union(users.map(user_town), events.map(user_url)).reduce(town_first)


def spark_join(users, events):
    return users.map(user_town).join(events.map(user_url), REDUCERS).mapValues("\t".join)


def link(line):
    source, target = line.split("\t")
    return int(source), int(target)


def first_rank(page, targets):
    yield page, 1.0, list(targets)


def spread(node):
    page, rank, targets = node
    yield page, targets
    share = rank / len(targets)
    for target in targets:
        yield target, share


def gather(page, values):
    received = 0.0
    for value in values:
        if type(value) is float:
            received += value
        else:
            targets = value
    yield page, 0.15 + 0.85 * received, targets


def rounded(node):
    """Engines add in different orders, so the last digits differ."""
    return node[0], f"{node[1]:.4f}"


def pagerank(mf, lines):
    nodes = lines.map(link).reduce(first_rank)
    for _ in range(ROUNDS):
        nodes = nodes.flat_map(spread).reduce(gather)
    return nodes.map(rounded)


def shares(joined):
    _page, (targets, rank) = joined
    share = rank / len(targets)
    for target in targets:
        yield target, share


def spark_pagerank(lines):
    links = lines.map(link).groupByKey(REDUCERS).mapValues(list).cache()
    ranks = links.mapValues(lambda _: 1.0)
    for _ in range(ROUNDS):
        received = links.join(ranks, REDUCERS).flatMap(shares).reduceByKey(add, REDUCERS)
        ranks = received.mapValues(lambda total: 0.15 + 0.85 * total)
    return ranks.map(rounded)


FILE_CASES = {
    "many one-line files": Case(by_word, rows=20_000, files=20_000),
    "one .gz": Case(by_word, rows=6_000_000, suffix="txt.gz", files=1),
    "one CSV": Case(record_by_word, "csv", rows=3_000_000, suffix="csv", files=1),
    "one Parquet": Case(record_by_word, "parquet", rows=3_000_000, suffix="parquet", files=1),
}
CASES = {"join": Case(join, spark=spark_join), "pagerank": Case(pagerank, spark=spark_pagerank), **FILE_CASES}
