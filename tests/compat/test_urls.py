"""Inputs, outputs and shipped files on an object store."""

import gzip
import shlex

import pytest
from compat.running import MAPFOLD, put, run
from services.s3 import s3_server

pytestmark = pytest.mark.services

RAW_JOB = """
    from mrjob.job import MRJob
    class Job(MRJob):
        def mapper_raw(self, path, uri):
            yield uri, open(path).read()
    Job.run()
"""


def test_both_commands_on_an_object_store(tmp_path):
    with s3_server("jobs") as store:
        store.pipe({"jobs/in/a.gz": gzip.compress(b"b\na\n"), "jobs/m.sh": b"cat; echo $map_input_file"})
        line = "-files s3://jobs/m.sh#m -input s3://jobs/in -output s3://jobs/out -mapper m"
        run([*MAPFOLD, "streaming", *shlex.split(line)], tmp_path)
        assert store.cat("jobs/out/part-00000") == b"a\t\nb\t\ns3://jobs/in/a.gz\t\n"
        store.pipe({"jobs/pkg/__init__.py": b"1\n", "jobs/pkg/_more/.rc": b"2\n"})
        line = "-files s3://jobs/pkg -input s3://jobs/in -output s3://jobs/whole"
        run([*MAPFOLD, "streaming", *line.split(), "-mapper", "cat pkg/__init__.py pkg/_more/.rc"], tmp_path)
        assert store.cat("jobs/whole/part-00000") == b"1\t\n2\t\n"
        put(tmp_path, {"job.py": RAW_JOB})
        done = run(
            [*MAPFOLD, "mrjob", "job.py", "s3://jobs/in", "-o", "s3://jobs/raw", "--cat-output"], tmp_path
        )
        assert done.stdout == b'"s3://jobs/in/a.gz"\t"b\\na\\n"\n'
