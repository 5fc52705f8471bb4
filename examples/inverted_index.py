"""For each word, the files that contain it.

mapfold run examples/inverted_index.py examples/data
"""

import os
import re

import mapfold as mf


def mapper(line):
    name = os.path.basename(mf.context().path)
    for word in re.findall(r"\w+", line.lower()):
        yield word, name


def reducer(word, names):
    yield word, sorted(set(names))
