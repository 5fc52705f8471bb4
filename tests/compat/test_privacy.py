"""A job's variables and files reach its own tasks, and nobody else."""

import shlex

import pytest
from compat.running import MAPFOLD, parts, put, run

JOB = """
    import os
    from mrjob.job import MRJob
    class Job(MRJob):
        def mapper(self, _, line):
            yield os.environ["GIVEN"], [os.environ.get("SECRET"), os.listdir()]
        def reducer(self, key, values):
            assert "fail" not in key
            yield key, *values
    Job.run()
"""
COMMANDS = {
    "streaming": "streaming -input in.txt -output out -files table,m.sh -cmdenv GIVEN={} -mapper m.sh "
    "-reducer 'grep -v fail'",
    "mrjob": "mrjob job.py in.txt -o out --files table --cmdenv GIVEN={}",
}


@pytest.fixture
def folder(tmp_path):
    files = {"in.txt": "a", "job.py": JOB, "m.sh": "echo $GIVEN $SECRET $(ls)", "table": "", "private": ""}
    put(tmp_path, files)
    return tmp_path


@pytest.mark.services
@pytest.mark.parametrize("command", COMMANDS)
def test_a_cluster_gets_only_what_the_command_line_sends(folder, command, ray_address):
    words = [*MAPFOLD, *shlex.split(COMMANDS[command].format("sent")), "--cluster", ray_address]
    run(words, folder, env={"SECRET": "hunter2"})
    seen = parts(folder / "out")["part-00000"].decode()
    assert [word for word in ("sent", "table", "hunter2", "private") if word in seen] == ["sent", "table"]


@pytest.mark.parametrize("command", COMMANDS)
def test_what_a_failed_job_keeps_is_closed_to_other_users(folder, command):
    before = set(folder.rglob("*"))
    words = [*MAPFOLD, *shlex.split(COMMANDS[command].format("failing-token")), "--scratch", "scratch"]
    run(words, folder, status=1, umask=0o022, env={"XDG_STATE_HOME": str(folder / "state")})
    kept = [path for path in set(folder.rglob("*")) - before if path.is_file()]
    holding = [path for path in kept if b"failing-token" in path.read_bytes()]
    assert holding
    for path in holding:
        assert any(
            not each.stat().st_mode & 0o077 for each in (path, *path.parents) if folder in each.parents
        )
