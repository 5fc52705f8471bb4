"""Drop each document that is nearly the same as an earlier one, by MinHash.

mapfold run examples/near_duplicates.py docs.jsonl --input-format jsonl --format jsonl

A document is like {"id": 7, "text": "..."}, with a unique id. Two that share 90% of their three-word
phrases agree on a whole band of hashes over 99.9% of the time; two that share 30%, 0.1% of the time.
"""

import hashlib

import numpy as np

import mapfold as mf

BANDS, ROWS = 16, 8


def bands(doc):
    words = doc["text"].lower().split()
    phrases = {" ".join(words[start : start + 3]) for start in range(max(len(words) - 2, 1))}
    # One long digest of a phrase serves as BANDS * ROWS independent hashes of it.
    digests = b"".join(hashlib.shake_128(phrase.encode()).digest(4 * BANDS * ROWS) for phrase in phrases)
    signature = np.frombuffer(digests, np.uint32).reshape(-1, BANDS, ROWS).min(axis=0)
    for number, band in enumerate(signature):
        yield (number, band.tobytes()), doc["id"]


def mark_copies(band, ids):
    for position, doc_id in enumerate(ids):  # in input order
        if position > 0:
            yield doc_id, None


def keep_unmarked(doc_id, doc_and_marks):
    if len(doc_and_marks) == 1:
        yield doc_and_marks[0]


def job(docs):
    marks = docs.flat_map(bands).reduce(mark_copies)
    return mf.union(docs.map(lambda doc: (doc["id"], doc)), marks).reduce(keep_unmarked)
