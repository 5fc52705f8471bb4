"""Many small mrjob jobs in one script. The variable JOB names the one to run."""

import math
import os
import re
import time
from collections import Counter, namedtuple
from fractions import Fraction

from mrjob import compat, conf, protocol, util
from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob
from mrjob.step import MRStep

Point = namedtuple("Point", "x y")


class WordCount(MRJob):
    def mapper(self, _, line):
        for word in line.split():
            yield word, 1

    def combiner(self, word, counts):
        yield word, sum(counts)

    def reducer(self, word, counts):
        yield word, sum(counts)


class Lines(MRJob):
    def mapper(self, key, line):
        return [[key, line]]


class OnlyReducer(MRJob):
    def reducer(self, key, lines):
        first = next(lines)
        return ((first, sum(1 for _ in lines)),)


class Types(MRJob):
    """JSON changes some values, and the order of keys is that of their text."""

    def mapper(self, _, line):
        n = len(line)
        yield n, (n, "x")
        yield (n % 3, None), {n: (True, 1.5)}
        yield {"a": [n % 2]}, 10**30 + n
        yield str(n), n / 7
        yield None, line[:3] if n % 2 else None
        yield n % 2 == 0, Point(n, [n])
        yield "\0", ("\0", math.inf)

    def reducer(self, key, values):
        yield repr(key), repr(list(values))


class Changing(MRJob):
    def mapper(self, _, line):
        seen = []
        for word in line.split():
            seen.append(word)
            yield len(word), seen

    def reducer(self, length, lists):
        yield length, [len(words) for words in lists]


class TopWords(WordCount):
    def steps(self):
        return [
            MRStep(mapper=self.mapper, combiner=self.combiner, reducer=self.by_count),
            MRStep(reducer_init=self.begin, reducer=self.keep, reducer_final=self.end),
            MRStep(mapper=lambda rank, entry: [(entry[1], rank)]),
        ]

    def by_count(self, word, counts):
        yield None, (sum(counts), word)

    def begin(self):
        self.top = []

    def keep(self, _, entries):
        self.top = sorted(entries, reverse=True)[:10]

    def end(self):
        yield from enumerate(self.top)
        yield -1, [0, "the end"]


class Hooks(MRJob):
    tally = Counter()  # every task must start with its own  # noqa: RUF012

    def mapper_init(self):
        yield "ready", 0

    def mapper(self, _, line):
        self.tally.update(line)

    def mapper_final(self):
        return self.tally.items()

    def combiner_init(self):
        self.total = 0

    def combiner(self, letter, counts):
        self.total += (count := sum(counts))
        yield letter.lower(), count

    def combiner_final(self):
        yield "total", self.total

    def reducer(self, letter, counts):
        yield letter, sum(counts)


class SortedValues(MRJob):
    SORT_VALUES = True

    def mapper(self, _, line):
        yield "qQ"[len(line) % 2], len(line) % 13

    def reducer(self, key, values):
        yield key, list(values)


class Ranked(MRJob):
    """On Hadoop, each reducer gets some of the groups, and their values from the largest down."""

    SORT_VALUES = True

    def mapper(self, _, line):
        yield len(line) % 5, len(line)

    def combiner(self, key, lengths):
        return ((key, length) for length in lengths)

    def reducer(self, key, lengths):
        yield key, list(lengths)

    def jobconf(self):
        return {
            "mapred.output.key.comparator.class": "org.apache.hadoop.mapred.lib.KeyFieldBasedComparator",
            "mapred.text.key.comparator.options": "-k1,1r -k2,2nr",
        }


class Arguments(MRJob):
    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--timeout", type=int, default=1)
        self.add_passthru_arg("--pattern", type=re.compile, action="append")
        self.add_file_arg("--stop-words")
        self.arg_parser.add_argument("--not-passed", default="default")

    def mapper_init(self):
        with open(self.options.stop_words) as file:
            self.stop_words = file.read().split()

    def mapper(self, _, line):
        for word in line.split():
            if word not in self.stop_words and any(pattern.match(word) for pattern in self.options.pattern):
                yield (
                    word,
                    [self.options.timeout, self.options.not_passed, self.options.stop_words, self.is_task()],
                )


class Shipped(MRJob):
    FILES = ["tables/letters.txt#renamed.txt"]  # noqa: RUF012
    DIRS = ["tables"]  # noqa: RUF012

    def reducer(self, _, lines):
        with open("renamed.txt") as one, open("tables/letters.txt") as other:
            yield one.read(), other.read()


class Counters(MRJob):
    def steps(self):
        return [MRStep(mapper=self.look), MRStep(reducer=self.tell)]

    def look(self, _, line):
        self.set_status("looking")
        self.increment_counter("seen, so far", "long" if len(line) > 20 else "short")
        yield len(line) > 20, 1

    def tell(self, key, values):
        self.increment_counter("keys", 7, 5)
        yield key, sum(values)


class Surroundings(MRJob):
    JOBCONF = {"my.setting": "class", "my.other": True, "mapred.job.name": "old"}  # noqa: RUF012

    def steps(self):
        return [
            MRStep(mapper=self.where, reducer=self.tell),
            MRStep(mapper=self.add, jobconf={"my.setting": "step"}),
        ]

    def where(self, _, line):
        yield os.path.basename(jobconf_from_env("map.input.file")), jobconf_from_env("mapreduce.task.ismap")

    def tell(self, name, flags):
        names = (
            "my.setting",
            "my.other",
            "my.flag",
            "mapreduce.job.name",
            "mapred.task.is.map",
            "map.input.file",
        )
        yield name, [Counter(flags), os.environ["GIVEN"], *map(jobconf_from_env, names)]

    def add(self, name, found):
        yield name, [*found, jobconf_from_env("my.setting")]


class FileNames(MRJob):
    def steps(self):
        return [
            MRStep(mapper=self.first),
            MRStep(mapper=self.later, reducer=lambda name, flags: [(name, all(flags))]),
        ]

    def first(self, _, line):
        yield jobconf_from_env("map.input.file"), None

    def later(self, name, _):
        yield name, os.path.basename(jobconf_from_env("map.input.file")).startswith("part-")


class Configured(MRJob):
    JOBCONF = {"b": "job", "c": "job"}  # noqa: RUF012

    def mapper_init(self):
        import on_the_path

        yield on_the_path.NAME, sorted(name for name in os.listdir() if name.endswith(".txt"))
        yield time.localtime(0).tm_hour, os.environ["PATH"].split(":")[:4]
        yield "properties", list(map(jobconf_from_env, "abcde"))


class Helpers(MRJob):
    INTERNAL_PROTOCOL = protocol.ReprProtocol

    def mapper_final(self):
        yield "repr", (set(), range(3), -1 + 2j, {-1.5: b""})
        yield "eval", util.safeeval("[set([1]), range(n)]", {"n": 2})
        yield "dicts", conf.combine_dicts({"a": 1, "b": 2}, None, {"a": None, "b": conf.ClearedValue(None)})
        yield "envs", conf.combine_envs({"A": "1", "APATH": "1"}, {"A": "2", "APATH": "2"})
        yield "lists", (conf.combine_lists("ab", None, (1, 2), 3), conf.combine_cmds("a", "b 'c d'", None))
        yield "jobconfs", conf.combine_jobconfs({"a": 1, "b": True, "c": 1}, {"c": None})
        yield "util", (util.shlex_split("a 'b c'"), util.expand_path("$JOB/x"), util.file_ext("a.tar.gz"))
        for version in ("0.20", "1.0.3", "2.7.1", "10.0"):
            yield version, (compat.uses_yarn(version), compat.translate_jobconf("map.input.file", version))

    def reducer(self, key, values):
        yield key, repr(next(values))


class WholeFiles(MRJob):
    def mapper_raw(self, path, uri):
        with open(path, "rb") as file:
            yield uri, len(file.read())


class Commands(MRJob):
    def steps(self):
        return [
            MRStep(mapper_cmd="tr -s ' ' '\\n'", combiner_cmd=["sort", "-u"], reducer_cmd="uniq"),
            MRStep(mapper=lambda _, word: [(len(word), 1)], reducer=lambda n, ones: [(n, sum(ones))]),
            MRStep(reducer_cmd="sed s/$/!/"),
        ]


class Filters(WordCount):
    def mapper_pre_filter(self):
        return "grep Z | tr a A"

    def combiner_pre_filter(self):
        return "grep -v b"

    def reducer_pre_filter(self):
        return "grep -v c"


class CombinerOnly(MRJob):
    def mapper_raw(self, path, uri):
        with open(path, "rb") as file:
            yield from ((byte % 5, 1) for byte in file.read())

    def combiner(self, key, counts):
        yield key, sum(counts)


class Pickled(MRJob):
    INTERNAL_PROTOCOL = protocol.PickleProtocol
    OUTPUT_PROTOCOL = protocol.ReprProtocol

    def mapper(self, _, line):
        yield (len(line) % 4, b"\t"), {Fraction(len(line), 3)}

    def reducer(self, key, sets):
        yield key, (str(sum(set().union(*sets))), b"\xff\n")


class Tabs(MRJob):
    INPUT_PROTOCOL = INTERNAL_PROTOCOL = protocol.RawProtocol
    OUTPUT_PROTOCOL = protocol.RawValueProtocol

    def mapper(self, key, value):
        yield key[:2], value

    def reducer(self, key, values):
        yield None, f"{key}: {list(values)}"


class Bytes(MRJob):
    INPUT_PROTOCOL = protocol.BytesValueProtocol
    INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = protocol.BytesProtocol

    def mapper(self, _, line):
        yield line[::-1], None

    def reducer_final(self):
        pass


class Records(MRJob):
    INPUT_PROTOCOL = OUTPUT_PROTOCOL = protocol.JSONValueProtocol

    def mapper(self, _, record):
        yield record["n"], record

    def reducer(self, n, records):
        yield None, {"n": n, "tags": [record["tag"] for record in records]}


class Semicolons:
    def read(self, line):
        return tuple(line.decode().split(";"))

    def write(self, key, value):
        return f"{key};{value}".encode()


class OwnProtocol(WordCount):
    def output_protocol(self):
        return Semicolons()


if __name__ == "__main__":
    globals()[os.environ["JOB"]].run()
