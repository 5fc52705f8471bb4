"""PageRank, round after round until no rank moves. Each line of input is a link: `source target`.

mapfold run examples/pagerank.py links.txt --param tolerance=0.001

A page's rank is 0.15, plus 0.85 of the shares that it gets. A page with no links passes nothing on.
"""

import mapfold as mf

DAMPING = 0.85


def link(line):
    source, target = line.split()
    yield source, target
    yield target, None  # a page exists even if it links to nothing


def first_rank(page, targets):
    yield page, 1.0, [target for target in targets if target is not None]


def spread(node):
    page, rank, targets = node
    yield page, (rank, targets)
    for target in targets:
        yield target, rank / len(targets)


def job(links, tolerance="0.001"):
    def gather(page, values):
        old, targets = next(value for value in values if isinstance(value, tuple))
        rank = 1 - DAMPING + DAMPING * sum(value for value in values if isinstance(value, float))
        if abs(rank - old) > float(tolerance):
            mf.increment("moved")
        yield page, rank, targets

    nodes = links.flat_map(link).reduce(first_rank)
    while True:
        nodes = nodes.flat_map(spread).reduce(gather).materialize()
        if not nodes.counters["moved"]:
            return nodes.map(lambda node: node[:2]).sort(key=lambda pair: pair[1], reverse=True)
