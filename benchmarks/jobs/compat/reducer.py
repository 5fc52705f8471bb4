"""The usual Hadoop Streaming word count: the reducer."""

import sys

last, total = None, 0
for line in sys.stdin:
    word, count = line.split("\t")
    if word != last:
        if last is not None:
            sys.stdout.write(f"{last}\t{total}\n")
        last, total = word, 0
    total += int(count)
if last is not None:
    sys.stdout.write(f"{last}\t{total}\n")
