"""Count each page's distinct users, when one page has far too many for one reducer.

mapfold run examples/salting.py views.jsonl --input-format jsonl

A salt in the key spreads a hot page over many groups, and a second step adds them up.
"""

import zlib

SALTS = 16


def salted(view):
    # The salt comes from the user, so that no user is counted in two groups.
    salt = zlib.crc32(view["user"].encode()) % SALTS
    return (view["url"], salt), view["user"]


def distinct(key, users):
    url, _salt = key
    yield url, len(set(users))


def job(views):
    return views.map(salted).reduce(distinct).aggregate(sum)
