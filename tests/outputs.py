"""What every kind of output promises. A test module subclasses `CommitRules` and supplies `base` and `fs`."""

import multiprocessing
import os
import re
import signal
from itertools import count

import pytest

from mapfold.driver import commit
from mapfold.errors import JobFailed, UsageError
from mapfold.formats.sinks import open_part
from mapfold.formats.text import TextSource


def opened(path, overwrite=False, inputs=(), resume=False):
    return commit.open_output(path, overwrite=overwrite, inputs=inputs, resume=resume)


def stage(destination, name, text):
    with open_part(destination.staged(name), None) as file:
        file.write(text.encode())
    return destination.staged(name)


def finish(destination, *texts):
    stage(destination, "loser", "never published")
    parts = [(stage(destination, f"try-{n}", text), f"part-r-{n:05}") for n, text in enumerate(texts)]
    destination.commit(parts)


def lines(path):
    source = TextSource(path).survey()
    return [line for split in source.splits(1 << 30) for line in source.read(split)]


def die_during_commit(path, steps, at, prepare):
    """In a process of its own: overwrite the output, and be killed before step number `at` of the commit."""
    prepare()
    destination, calls = opened(path, overwrite=True), count()
    parts = [(stage(destination, f"try-{n}", "new"), f"part-r-{n:05}") for n in range(2)]

    def fatal(function):
        return lambda *args: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == at else function(*args)

    for owner, name in steps():
        setattr(owner, name, fatal(getattr(owner, name)))
    destination.commit(parts)


def nothing():
    pass


def killed_at_each_step(out, steps, method, prepare=nothing):
    """Yields after each kill, until a commit gets through. The next job must find one whole output."""
    for at in count():
        finish(opened(out, overwrite=True), "old", "old", "old")
        arguments = (out, steps, at, prepare)
        process = multiprocessing.get_context(method).Process(target=die_during_commit, args=arguments)
        process.start()
        process.join()
        if process.exitcode == 0:
            assert at > 4
            assert lines(out) == ["new"] * 2
            return
        assert process.exitcode == -signal.SIGKILL
        yield
        with pytest.raises(UsageError, match="already exists: replace it"):
            opened(out)
        assert lines(out) in (["old"] * 3, ["new"] * 2)


def store_steps():
    from mapfold.formats.store import Store

    return [(Store, name) for name in ("copy", "rename", "write", "remove_file", "remove_folder")]


class CommitRules:
    """`base` is an empty folder. `put(path, data)` and `tree()` reach it without mapfold's commit."""

    OUTPUT = ("out [1]/_SUCCESS", "out [1]/part-r-00000")

    @pytest.fixture
    def out(self, base):
        return f"{base}/out [1]"

    def test_only_winners_and_the_marker_appear(self, out, tree):
        destination = opened(out + "/")
        stage(destination, "early", "x")
        assert not any(name.startswith("out") for name in tree())
        finish(destination, "a\n")
        assert (tree(), lines(out)) == (list(self.OUTPUT), ["a"])

    def test_overwrite_is_asked_for_and_leaves_no_stale_part(self, out, tree):
        finish(opened(out), *"abcdefgh")
        with pytest.raises(UsageError, match="overwrite=True"):
            opened(out)
        failing = opened(out, overwrite=True)
        stage(failing, "try", "x")
        failing.abandon(keep=False)
        assert lines(out) == list("abcdefgh")
        finish(opened(out, overwrite=True), "z")
        assert (tree(), lines(out)) == (list(self.OUTPUT), ["z"])

    def test_an_output_with_the_log_of_0_2_0_is_replaced(self, out, put, tree):
        for name in (".mapfold/events.jsonl", "_SUCCESS", "part-r-00000", "part-r-00001"):
            put(f"{out}/{name}", b"")
        finish(opened(out, overwrite=True), "z")
        assert (tree(), lines(out)) == (list(self.OUTPUT), ["z"])

    @pytest.mark.parametrize("names", [["notes.txt"], ["part-r-00000"], ["_SUCCESS", "part-00000/mine"]])
    def test_a_folder_of_the_users_is_never_replaced(self, out, put, tree, names):
        for name in names:
            put(f"{out}/{name}", b"mine")
        before = tree()
        with pytest.raises(UsageError, match="only an empty folder or an earlier job's output"):
            opened(out, overwrite=True)
        with pytest.raises(UsageError, match="as a file"):
            opened(f"{out}/{names[0]}", overwrite=True)
        assert tree() == before

    @pytest.mark.parametrize(
        "name",
        [
            "part-r-00000.corrected.csv",
            "part-m-00000",
            "part-00000",
            "part-r-00007",
            "part-r-20240101",
            ".part-r-00000.swp",
            ".mapfold/notes.txt",
            ".mapfold/events.jsonl.d/mine",
        ],
    )
    def test_a_users_file_in_an_output_keeps_it(self, out, put, tree, name):
        finish(opened(out), "a", "b")
        put(f"{out}/{name}", b"mine")
        before = tree()
        with pytest.raises(UsageError, match=f"it holds '{re.escape(name.removesuffix('/mine'))}"):
            opened(out, overwrite=True)
        assert tree() == before

    def test_a_users_file_with_the_next_parts_name_keeps_it(self, out, put):
        if out.startswith("hdfs"):
            pytest.skip("libhdfs has no extended attributes")
        finish(opened(out), "a", "b")
        put(f"{out}/part-r-00002", b"mine")
        with pytest.raises(UsageError, match="it holds 'part-r-00002'"):
            opened(out, overwrite=True)

    def test_a_file_added_during_the_job_is_not_lost(self, out, put):
        finish(opened(out), "old")
        destination = opened(out, overwrite=True)
        put(f"{out}/notes.txt", b"mine")
        with pytest.raises(JobFailed, match=r"notes\.txt"):
            finish(destination, "new")
        destination.abandon(keep=False)
        assert lines(out) == ["mine", "old"]

    def test_a_missing_part_leaves_the_old_output(self, out):
        finish(opened(out), "old")
        destination = opened(out, overwrite=True)
        with pytest.raises(JobFailed, match="cannot commit"):
            destination.commit([(destination.staged("gone"), "part-r-00000")])
        destination.abandon(keep=False)
        assert lines(out) == ["old"]

    def test_an_output_that_overlaps_the_input(self, base, out):
        finish(opened(out), "a")
        for pattern in (out, f"{out}/part-*", base):
            with pytest.raises(UsageError, match="overlaps the input"):
                opened(out, overwrite=True, inputs=TextSource(pattern).survey().paths())
        opened(out, overwrite=True, inputs=[f"{out}2/a"]).abandon(keep=False)

    def test_two_jobs_cannot_share_an_output(self, out):
        first = opened(out)
        staged = stage(first, "try", "a")
        for rival in (lambda: opened(f"{out}//", overwrite=True), lambda: commit.clean(out)):
            with pytest.raises(UsageError, match="another job is writing"):
                rival()
        first.commit([(staged, "part-r-00000")])
        assert lines(out) == ["a"]

    def test_parts_are_kept_for_resume_until_cleaned(self, out, tree):
        for resume, still_there in [(False, False), (True, True), (False, False)]:
            destination = opened(out, resume=resume)
            assert destination.holds(destination.staged("try"), 3) == still_there
            assert not destination.holds(stage(destination, "try", "abc"), 4)
            stage(destination, "half written", "x")
            destination.prune(keep=[destination.staged("try")])
            assert destination.kept() == 3
            destination.abandon(keep=True)
        assert (commit.clean(out), commit.clean(out), tree()) == (3, 0, [])
