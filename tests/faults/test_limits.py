"""A disk that really fills up, and few file descriptors."""

import os
import resource
import subprocess

import pytest
from faults.props import MAPFOLD, command, job_folders, lines

JOB = """
import mapfold as mf, random
def noise(number):
    yield number % 1000, random.Random(number).randbytes(500).hex()
def job(records="4000", shuffle="yes", reducers="2"):
    pairs = mf.items(range(int(records))).flat_map(noise)
    if not shuffle:
        return pairs
    return pairs.reduce(lambda key, values: [(key, len(values))], reducers=int(reducers))
"""
RUN = ["run", "job.py", "-q", "--workers", "2"]


@pytest.fixture(autouse=True)
def _job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.py").write_text(JOB)


def limit(kind, value):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (value, value))}


def assert_one_error(done, *named):
    error, *kept = done.stderr.splitlines()[done.stderr.startswith("mapfold: map #") :]
    assert done.returncode == 1
    assert all(str(word) in error for word in ["no room in", *named]), done.stderr
    assert all(line.startswith(("Kept ", "To go on")) for line in kept), done.stderr


@pytest.mark.parametrize("largest", [200, 500_000], ids=["log", "run file"])
def test_files_that_cannot_grow(largest, tmp_path, scratch, out):
    run = [*RUN, "-o", out, "--scratch", scratch]
    done = command(*run, **limit(resource.RLIMIT_FSIZE, largest))
    assert_one_error(done, scratch, "`scratch`")
    assert all(str(folder) in done.stderr.partition("Kept")[2] for folder in job_folders(scratch))
    assert sorted(os.listdir(tmp_path)) == ["job.py", "scratch"]
    assert command(*run, "--resume").returncode == 0
    assert len(lines(out)) == 1000


def on_small_disk(size, *arguments, then="true", **options):
    """Run the command where the folder `small` is a disk of this size. `then` runs there afterwards."""
    os.mkdir("small")
    script = f'mount -t tmpfs -o size={size} none small || exit 99; "$@"; status=$?; {then}; exit $status'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    return subprocess.run([*wrapper, *MAPFOLD, *arguments], capture_output=True, text=True, **options)


@pytest.mark.services
@pytest.mark.parametrize("size", ["4k", "8k", "1m", "3m"])
def test_a_full_scratch_disk(size, tmp_path, out):
    done = on_small_disk(size, *RUN, "-o", "out", "--scratch", "small", then="find small -mindepth 2 -type d")
    assert_one_error(done, tmp_path / "small", "`scratch`")
    assert all(folder in done.stderr.partition("Kept")[2] for folder in done.stdout.split())
    assert sorted(os.listdir(tmp_path)) == ["job.py", "small"]


@pytest.mark.services
def test_a_full_output_disk_is_resumed_once_there_is_room(tmp_path):
    again = (
        'ls small; mount -o remount,size=9m small; "$@" --resume --progress 2>&1; cat small/out/part* | wc -l'
    )
    done = on_small_disk(
        "2500k", *RUN, "--workers", "1", "--param", "shuffle=", "-o", "small/out", then=again
    )
    assert_one_error(done, tmp_path / "small")
    assert done.stdout.startswith("Resuming: 1 of 2 tasks reused.")
    assert done.stdout.endswith("\n4000\n")


@pytest.mark.services
def test_standard_input_larger_than_the_scratch_disk(tmp_path):
    (tmp_path / "job.py").write_text("def mapper(line): yield line")
    done = on_small_disk(
        "64k", *RUN, "--scratch", "small", then="find small -mindepth 2", input="x\n" * 99_999
    )
    assert_one_error(done, tmp_path / "small", "`scratch`")
    assert not done.stdout


@pytest.mark.parametrize(("maps", "reducers"), [(75, 1), pytest.param(300, 100, marks=pytest.mark.services)])
def test_64_descriptors_are_enough(maps, reducers, out):
    job = ["--param", "records=3000", "--param", f"reducers={reducers}", "--split-size", 16 * 3000 // maps]
    done = command(*RUN, *job, "--memory", "256KB", "-o", out, **limit(resource.RLIMIT_NOFILE, 64))
    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(lines(out)) == sorted(f"{key}\t3" for key in range(1000))
