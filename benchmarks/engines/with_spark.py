"""Run a case on PySpark's RDDs: CASE OUT INPUT...

With no arguments it keeps one session, reads a JSON list of them from each line, and answers "done".
"""

import io
import json
import operator
import os
import sys
import traceback
from functools import partial
from types import SimpleNamespace

from pyspark import SparkConf, SparkContext
from pyspark.rdd import portable_hash
from pyspark.sql import SparkSession

from benchmarks.engines.with_loop import Fold, batched, read_lines, write_lines
from benchmarks.jobs.case import CORES, RECORD_SIZE, REDUCERS, files_in, find

CODECS = {
    "gzip": "org.apache.hadoop.io.compress.GzipCodec",
    "bz2": "org.apache.hadoop.io.compress.BZip2Codec",
}


class Spark:
    """mapfold's steps, each as the RDD calls that a user would write for it."""

    def __init__(self, rdd):
        self.rdd = rdd

    def flat_map(self, function):
        return Spark(self.rdd.flatMap(function))

    def map(self, function):
        return Spark(self.rdd.map(function))

    def filter(self, function):
        return Spark(self.rdd.filter(function))

    def batch(self, size):
        return self.map_partitions(partial(batched, size=size))

    def map_partitions(self, function):
        return Spark(self.rdd.mapPartitions(function))

    def sort(self, key=None):
        return Spark(self.rdd.sortBy(key, True, REDUCERS) if key else self.rdd.sortByKey(True, REDUCERS))

    def reduce(self, reducer, sort_values=None, reducers=REDUCERS, partitioner=None):
        partition = (lambda key: partitioner(key, reducers)) if partitioner else portable_hash
        groups = self.rdd.groupByKey(reducers, partition)
        if sort_values:
            groups = groups.mapValues(partial(sorted, key=sort_values))
        return Spark(groups.flatMap(lambda group: reducer(*group)))

    def aggregate(self, fold, ordered=False):
        if fold is len:
            results = self.rdd.mapValues(lambda _: 1).reduceByKey(operator.add, REDUCERS)
        elif fold in (sum, max):
            results = self.rdd.reduceByKey(operator.add if fold is sum else max, REDUCERS)
        else:
            results = self.rdd.aggregateByKey(fold.start(), fold.add, fold.merge, REDUCERS)
            results = results.mapValues(fold.finish)
        return Spark(results).sort() if ordered else Spark(results)


def read(context, source, folder):
    match source:
        case "text":
            return context.textFile(",".join(files_in(folder)))
        case "jsonl":
            return context.textFile(folder).map(json.loads)
        case "csv":
            return SparkSession(context).read.csv(folder, header=True).rdd
        case "parquet":
            return SparkSession(context).read.parquet(folder).rdd
        case "binary":
            return context.binaryRecords(folder, RECORD_SIZE)
        case "files":
            files = context.binaryFiles(folder, REDUCERS)
            return files.map(lambda file: SimpleNamespace(open=partial(io.BytesIO, file[1])))
        case "items":
            return context.parallelize(list(read_lines(files_in(folder))), REDUCERS)


def write(context, case, rdd, out):
    if case.output == "parquet":
        SparkSession(context).createDataFrame(rdd, "id long, word string, amount long").write.parquet(out)
    elif case.output in ("collect", "stream"):
        write_lines(map(case.text, rdd.collect() if case.output == "collect" else rdd.toLocalIterator()), out)
    else:
        lines = rdd.map(json.dumps if case.output == "jsonl" else case.text)
        lines.saveAsTextFile(out, CODECS.get(case.compression))


def run(context, name, out, *inputs):
    case = find(name)
    rdds = [read(context, case.source, folder) for folder in inputs]
    counter = context.accumulator(0)
    mf = SimpleNamespace(Fold=Fold, increment=lambda _name: counter.add(1))
    write(context, case, case.spark(*rdds) if case.spark else case.plan(mf, *map(Spark, rdds)).rdd, out)


def start():
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    settings = {
        "spark.master": f"local[{CORES}]",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.python.worker.memory": "4g",
    }
    return SparkContext(conf=SparkConf().setAll(list(settings.items())))


def serve():
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the JVM may print too
    context = start()
    context.parallelize([1], CORES).map(str).collect()
    print("done", file=answers)
    for line in sys.stdin:
        try:
            run(context, *json.loads(line))
        except Exception:
            traceback.print_exc()
            print("failed", file=answers)
        else:
            print("done", file=answers)


if __name__ == "__main__":
    if sys.argv[1:]:
        run(start(), *sys.argv[1:])
    else:
        serve()
