"""Word count that adds up counts before the shuffle too, so that fewer pairs cross it.

mapfold run examples/wordcount_combiner.py examples/data
"""


def mapper(line):
    for word in line.split():
        yield word, 1


def reducer(word, counts):
    yield word, sum(counts)


combiner = reducer  # a sum of sums is the same sum
