"""Drives a source as the engine does, with no job around it."""

import pickle

from mapfold.formats.base import BadRecord

WHOLE = 1 << 40


def blocks(source, split_size=WHOLE):
    """Each split goes to a reader of its own, through a pickle, as it would to a new worker."""
    surveyed = source.survey()
    for split in surveyed.splits(split_size):
        reader, split = pickle.loads(pickle.dumps((surveyed.reader(), split)))
        yield from reader.blocks(split)


def placed(source, split_size=WHOLE):
    """(position, record) for each record; a bad one is given as its `BadRecord`."""
    found = []
    for block in blocks(source, split_size):
        if isinstance(block, BadRecord):
            found.append((block.position, block))
        else:
            found += zip(block.positions(), block.records, strict=True)
    return found


def records(source, split_size=WHOLE):
    """The records, from one reader that takes every split in turn. A bad one raises `DataError`."""
    surveyed = source.survey()
    return [record for split in surveyed.splits(split_size) for record in surveyed.read(split)]


def saved(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path
