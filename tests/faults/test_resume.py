"""`resume` reuses each finished task that still stands, redoes the rest, and says why."""

import dataclasses
import os
import random
import shutil
from collections import Counter

import pytest
from faults.props import cut_short, entries, exact, job_folders, lines, parts, run_files, spoil

import mapfold as mf
from mapfold.eventlog import LOG_FILE, JobStarted, Noted
from mapfold.protocol import Launch, Restored

FILES = 6


class Bench:
    """Six files of ten numbers, and traps that make a task fail while the job's code stays the same."""

    def __init__(self, folder):
        self.folder, self.out, self.scratch = folder, folder / "out", folder / "scratch"
        (folder / "in").mkdir()
        for file in range(FILES):
            (folder / f"in/{file}.txt").write_text("".join(f"{file * 10 + n}\n" for n in range(10)))
        self.input = mf.text(folder / "in", split=False)

    def trap(self, name):
        """A step that passes records on, notes each task that calls it, and fails where it is told to."""
        folder = str(self.folder)

        def step(records):
            task = f"{name}{mf.context().task}"
            if os.path.exists(f"{folder}/{task}.trap"):
                raise ValueError("trapped")
            yield from records
            with open(f"{folder}/ran", "a") as ran:
                print(task, file=ran)

        return step

    def job(self, mapper=None, reducer=None, source=None, **options):
        pairs = (source or self.input).flat_map(mapper or by_last_digit).map_partitions(self.trap("map"))
        reduced = pairs.reduce(reducer or listing, **{"reducers": 3} | options)
        return reduced.map_partitions(self.trap("reduce"))

    def fail(self, run, at, **settings):
        """One worker takes the tasks in turn, so those before the trap finish."""
        (trap := self.folder / f"{at}.trap").touch()
        run = getattr(run, "write", run)
        target = [self.out] if run.__name__ == "write" else []
        with pytest.raises(mf.JobFailed, match="trapped") as failure:
            run(*target, **{"workers": 1, "attempts": 1, "scratch": self.scratch} | settings)
        trap.unlink()
        assert not self.out.exists()
        self.finished = self.ran()
        return str(failure.value)

    def fail_in_last(self, run, name="reduce", **settings):
        """The largest partitions go first, so a rehearsal finds out which is last."""
        job = getattr(run, "__self__", run)
        job.collect(workers=1, scratch=self.folder, **settings)
        return self.fail(run, [task for task in self.ran() if task.startswith(name)][-1], **settings)

    def ran(self):
        """The tasks that have finished since this was last asked."""
        (path := self.folder / "ran").touch()
        tasks = path.read_text().split()
        path.unlink()
        return tasks

    def resume(self, job, compare=True, **settings):
        """Gives how many tasks of each kind ran, having checked the result against a fresh run's."""
        result = job.write(self.out, **{"workers": 2, "scratch": self.scratch, "resume": True} | settings)
        ran = Counter(task.rstrip("0123456789") for task in self.ran())
        self.notes = "\n".join(note.text for note in entries(self.out, Noted))
        assert not job_folders(self.scratch)
        assert not list(self.folder.glob(".out*"))
        if compare:
            fresh = job.write(self.folder / "fresh", **{"workers": 2} | settings)
            if any(stage.kind == "reduce" for stage in entries(self.out, JobStarted)[0].stages):
                assert parts(self.out).keys() == parts(self.folder / "fresh").keys()
            assert lines(self.out) == lines(self.folder / "fresh")
            assert exact(result.counters) == exact(fresh.counters)
        return dict(ran)

    def log(self):
        [folder] = job_folders(self.scratch)
        return folder / LOG_FILE


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def by_last_digit(line):
    mf.increment("lines")
    yield int(line) % 10, int(line)


def by_last_digit_negated(line):
    yield int(line) % 10, -int(line)


def listing(key, values):
    yield key, list(values)


def total(key, values):
    yield key, sum(values)


def test_finished_maps_are_reused(bench):
    report = bench.fail(bench.job(), "map3")
    assert len(bench.finished) == 3
    assert "Kept 3 finished tasks: " in report
    assert f"KB in {bench.log().parent}" in report
    assert f"mapfold clean {bench.out} --scratch {bench.scratch}" in report
    assert bench.resume(bench.job()) == {"map": 3, "reduce": 3}
    assert bench.notes == "Resuming: 3 of 9 tasks reused."


def test_finished_parts_are_reused(bench):
    report = bench.fail_in_last(bench.job())
    assert f" B in {bench.folder}/.out." in report
    assert bench.resume(bench.job(), workers=0) == {"reduce": 1}


def test_only_finished_work_takes_up_room(bench):
    bench.fail_in_last(bench.job())
    assert (len(run_files(bench.scratch, 0)), len(list(bench.folder.glob(".out*/parts/*")))) == (6, 2)
    bench.fail(bench.job(by_last_digit_negated), "map1", resume=True)
    assert (len(run_files(bench.scratch, 0)), list(bench.folder.glob(".out*"))) == (1, [])


def test_without_resume_a_run_starts_afresh(bench):
    bench.fail_in_last(bench.job())
    assert bench.resume(bench.job(), resume=False) == {"map": 6, "reduce": 3}
    assert bench.notes == ""


def test_with_nothing_kept_it_says_so(bench):
    assert bench.resume(bench.job()) == {"map": 6, "reduce": 3}
    assert bench.notes == "Starting afresh: no earlier run of this job is kept."


def test_other_workers_keep_the_earlier_splits(bench):
    job = bench.job(source=mf.items(range(60)))
    bench.fail(job, "map1")
    assert bench.resume(job, workers=3, memory="1GB") == {"map": 1, "reduce": 3}


def test_with_nothing_to_reuse_the_splits_suit_the_new_workers(bench):
    bench.fail(bench.job(source=mf.items(range(60))), "map1")
    assert bench.resume(bench.job(by_last_digit_negated, source=mf.items(range(60))))["map"] == 4


def test_work_adds_up_over_failed_resumes(bench):
    finished = []
    for trap in ("map1", "map1", "map4", "reduce0"):
        bench.fail(bench.job(), trap, resume=True)
        finished += bench.finished
    assert len(finished) == len(set(finished)) >= 6
    assert bench.resume(bench.job()) == {"reduce": 9 - len(finished)}


class Unlistable(mf.Source):
    def splits(self, split_size):
        raise KeyboardInterrupt

    def read(self, split):
        return ()


def test_a_resume_that_stops_before_it_starts_loses_nothing(bench):
    bench.fail_in_last(bench.job())
    with pytest.raises(KeyboardInterrupt):
        mf.read(Unlistable()).write(bench.out, scratch=bench.scratch, resume=True)
    assert bench.resume(bench.job()) == {"reduce": 1}


def test_a_job_whose_commit_failed_runs_no_task_again(bench, monkeypatch):
    def refuse(*_):
        raise OSError(5, "Input/output error")

    with monkeypatch.context() as patch, pytest.raises(mf.JobFailed, match=r"(?s)cannot commit.*Kept 9"):
        patch.setattr("mapfold.driver.commit.local.LocalFolder._publish", refuse)
        bench.job().write(bench.out, scratch=bench.scratch)
    bench.ran()
    assert bench.resume(bench.job()) == {}


ALL, REDUCES = {"map": 6, "reduce": 3}, {"reduce": 3}


@pytest.mark.parametrize(
    ("change", "settings", "ran", "note"),
    [
        ({"reducer": total}, {}, REDUCES, "2 finished tasks of reduce: the function total has changed"),
        ({"sort_values": True}, {}, REDUCES, "`sort_values` has changed"),
        ({}, {"format": "jsonl"}, REDUCES, "the output format has changed"),
        (
            {"mapper": by_last_digit_negated},
            {},
            ALL,
            "of map: the function by_last_digit_negated has changed",
        ),
        ({"reducer": total, "combiner": total}, {}, ALL, "of map: the combiner has changed"),
        ({"partitioner": lambda key, n: key % n}, {}, ALL, "the partitioner has changed"),
        ({"reducers": 2}, {}, {"map": 6, "reduce": 2}, "the number of reducers has changed"),
        ({"ordered": True}, {}, ALL, "`ordered` has changed"),
    ],
)
def test_a_change_redoes_what_it_affects(bench, change, settings, ran, note):
    bench.fail_in_last(bench.job())
    assert bench.resume(bench.job(**change), **settings) == ran
    assert note in bench.notes


def test_parts_of_another_compression_are_not_reused(bench):
    bench.fail_in_last(bench.job())
    assert bench.resume(bench.job(), compare=False, compression="gzip") == REDUCES
    assert len(mf.text(bench.out).collect(workers=0)) == 10


def test_a_changed_closure_value_is_changed_code(bench):
    def adding(n):
        return bench.job(lambda line: [(0, int(line) + n)])

    bench.fail(adding(1), "map3")
    assert bench.resume(adding(2)) == ALL


def test_another_reading_of_the_same_files(bench):
    bench.fail(bench.job(), "map3")
    assert bench.resume(bench.job(source=mf.text(bench.folder / "in", None, split=False))) == ALL
    assert "the way its input is read has changed" in bench.notes


def test_an_edited_input_redoes_its_map_and_all_readers(bench):
    bench.fail_in_last(bench.job())
    (edited := bench.folder / "in/2.txt").write_text("77\n" * 10)
    os.utime(edited, ns=(0, edited.stat().st_mtime_ns + 1))
    assert bench.resume(bench.job()) == {"map": 1, "reduce": 3}
    assert "Redoing 1 finished task of map: the input " in bench.notes
    assert f"{edited} has changed" in bench.notes
    assert "Redoing 2 finished tasks of reduce: what map gives may have changed" in bench.notes


@pytest.mark.parametrize("added", [True, False])
def test_a_file_added_or_removed_at_the_end(bench, added):
    bench.fail_in_last(bench.job())
    (bench.folder / "in/6.txt").write_text("5\n") if added else (bench.folder / "in/5.txt").unlink()
    assert bench.resume(bench.job()) == REDUCES | ({"map": 1} if added else {})


def test_changed_items(bench):
    bench.fail_in_last(bench.job(source=mf.items([1, 2, 3, 4])))
    assert bench.resume(bench.job(source=mf.items([1, 2, 3, 5]))) == {"map": 1, "reduce": 3}
    assert "the input has changed" in bench.notes


def test_a_split_size_that_is_asked_for_is_obeyed(bench):
    job = bench.job(source=mf.items(range(60)))
    bench.fail(job, "map1")
    assert bench.resume(job, split_size=160)["map"] == 6
    assert "split differently" in bench.notes


@pytest.mark.parametrize("damage", [os.remove, cut_short, spoil])
def test_a_damaged_map_output_is_made_again(bench, damage):
    job = bench.job(reducers=1)
    bench.fail(job, "reduce0")
    damage(*run_files(bench.scratch, 0, 2))
    assert bench.resume(job) == {"map": 1, "reduce": 1}


@pytest.mark.parametrize("damage", [os.remove, cut_short, spoil])
def test_a_damaged_part_is_made_again(bench, damage):
    bench.fail_in_last(bench.job())
    damage(max(bench.folder.glob(".out*/parts/*"), key=os.path.getsize))
    assert bench.resume(bench.job()) == {"reduce": 2}
    assert "Redoing 1 finished task of reduce: the kept output is missing or damaged" in bench.notes


def test_a_map_that_comes_out_the_same_costs_no_finished_reducer(bench):
    bench.fail_in_last(bench.job())
    os.remove(*run_files(bench.scratch, 0, 2))
    assert bench.resume(bench.job(), workers=1) == {"map": 1, "reduce": 1}


def at_random(line):
    yield random.SystemRandom().randrange(1000), int(line)


def values_only(key, values):
    yield from values


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("second_failure", [None, "map2", "reduce1"])
def test_a_random_map_made_again_loses_and_doubles_nothing(bench, ordered, second_failure):
    job = bench.job(at_random, values_only, ordered=ordered)
    while len(getattr(bench, "finished", ())) <= FILES:  # until a reducer has finished too
        bench.fail(job, "reduce1")
    os.remove(*run_files(bench.scratch, 0, 2))
    if second_failure:
        bench.fail(job, second_failure, resume=True)
    bench.resume(job, compare=False)
    assert sorted(map(int, lines(bench.out))) == list(range(60))


def test_a_sort_keeps_its_bounds(bench, monkeypatch):
    job = bench.input.map(int).sort(lambda n: n * 7 % 20, reducers=4).map_partitions(bench.trap("reduce"))
    bench.fail_in_last(job)
    with monkeypatch.context() as patch:
        patch.setattr("mapfold.driver.loop.choose_bounds", None)
        assert bench.resume(job, compare=False) == {"reduce": 1}
    assert list(map(int, lines(bench.out))) == sorted(range(60), key=lambda n: n * 7 % 20)


def test_lost_files_that_nothing_will_read_are_not_made_again(bench):
    job = bench.job(reducer=total).aggregate(sum, reducers=1).map_partitions(bench.trap("last"))
    bench.fail(job, "last0")
    assert not run_files(bench.scratch, 0)
    assert bench.resume(job) == {"last": 1}


def test_losses_reach_back_through_steps(bench):
    job = bench.job(reducer=total).aggregate(sum, reducers=1).map_partitions(bench.trap("last"))
    bench.fail(job, "last0")
    spoil(max(run_files(bench.scratch, 1), key=os.path.getsize))
    assert bench.resume(job) == {"map": FILES, "reduce": 1, "last": 1}


def test_a_step_added_at_the_end(bench):
    bench.fail_in_last(bench.job(reducer=total))
    assert bench.resume(bench.job(reducer=total).sort()) == REDUCES
    assert "the order or kind of its steps has changed" in bench.notes


def test_one_changed_side_of_a_union(bench):
    def job(right):
        sides = [bench.input.map_partitions(bench.trap("left")), mf.items(right).map(str)]
        return bench.job(source=mf.union(*sides))

    bench.fail_in_last(job([100]))
    assert bench.resume(job([101])) == {"map": 1, "reduce": 3}


def test_a_dataset_used_twice(bench):
    shared = bench.input.map_partitions(bench.trap("shared"))
    job = bench.job(source=mf.union(shared, shared.map(lambda line: line + "1")))
    bench.fail_in_last(job)
    (bench.folder / "in/2.txt").write_text("7\n")
    assert bench.resume(job) == {"shared": 1, "map": 2, "reduce": 3}


@pytest.mark.parametrize(("last", "ran"), [(3, {"reduce": 1}), (4, {"map": 1, "reduce": 3})])
def test_a_materialized_input_counts_by_its_contents(bench, last, ran):
    def job(items):
        return bench.job(source=mf.items(items).materialize(workers=1))

    bench.fail_in_last(job([0, 1, 2, 3]))
    assert bench.resume(job([0, 1, 2, last])) == ran


@dataclasses.dataclass
class Box:
    number: int


def test_kept_values_are_of_the_users_classes(bench):
    job = bench.job(lambda line: [(int(line) % 10, Box(int(line)))], values_only)
    bench.fail_in_last(job.collect)
    records = job.collect(resume=True, scratch=bench.scratch)
    assert len(bench.ran()) == 1
    assert sorted(records, key=lambda box: box.number) == list(map(Box, range(60)))


@pytest.mark.parametrize("how", ["collect", "stream", "materialize"])
def test_a_job_with_no_output_is_found_again(bench, how):
    job = bench.job()
    expected = job.collect()
    bench.fail_in_last(getattr(job, how))
    spoil(run_files(bench.scratch, 1)[0])
    assert bench.input.map(len).collect(scratch=bench.scratch)  # another job, which must leave it alone
    result = getattr(job, how)(resume=True, scratch=bench.scratch)
    assert len(bench.ran()) == 2
    assert (result.collect() if how == "materialize" else list(result)) == expected


def test_take_reuses_only_what_was_taken_for_as_many(bench):
    job = bench.input.map_partitions(bench.trap("map"))
    for wanted, reused in [(25, True), (26, False)]:
        bench.fail(lambda **settings: job.take(25, **settings), "map2")
        assert job.take(wanted, resume=True, workers=1, scratch=bench.scratch) == list(
            map(str, range(wanted))
        )
        assert ("map0" not in bench.ran()) == reused


def test_live_results_are_never_taken_for_a_failed_runs(bench):
    job = bench.job()
    live = [job.stream(scratch=bench.scratch, resume=True) for _ in range(10)]
    assert [list(records) for records in live] == [job.collect()] * 10


def picky(line):
    yield 1 // (int(line) - 5), 1


@pytest.mark.parametrize(
    ("settings", "maps"), [({"skip_bad_records": 9}, 3), ({"skip_bad_records": 1, "timeout": 900}, 4)]
)
def test_skipped_records_stay_skipped_under_the_same_rules(bench, settings, maps):
    bench.fail(bench.job(picky), "map3", skip_bad_records=1)
    assert bench.resume(bench.job(picky), **settings)["map"] == maps


def test_skipped_records_do_not_slip_past_a_run_that_skips_none(bench):
    bench.fail(bench.job(picky), "map3", skip_bad_records=1)
    with pytest.raises(mf.JobFailed, match=r"(?s)ZeroDivisionError.*Kept 2 finished"):
        bench.resume(bench.job(picky), workers=1)


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        (f'"{mf.__version__}"', '"0.0.0"', "the earlier run used mapfold 0.0.0"),
        ('"format": 2', '"format": 99', "of another format"),
        ("{", "\xff", "log is damaged"),
    ],
)
def test_another_mapfolds_work_is_not_trusted(bench, old, new, note):
    bench.fail_in_last(bench.job())
    bench.log().write_text(bench.log().read_text().replace(old, new, 1))
    assert bench.resume(bench.job()) == ALL
    assert note in bench.notes


def test_a_log_cut_anywhere_gives_the_right_answer(bench):
    """As after kill -9 at any moment, of a run that was itself resumed and had to redo a random map."""
    job = bench.job(at_random, values_only, reducers=2, source=mf.items(range(60)))
    while len(getattr(bench, "finished", ())) <= 2:
        bench.fail(job.collect, "reduce1")
    log = bench.log()
    shutil.copytree(log.parent, saved := bench.folder / "saved")
    os.remove(*run_files(bench.scratch, 0, 0))
    bench.fail(job.collect, "reduce1", resume=True)
    shutil.copytree(log.parent, saved, dirs_exist_ok=True)
    written = log.read_text().splitlines(keepends=True)
    assert entries(saved, Restored)
    assert entries(saved, Launch)
    for kept in range(len(written)):
        shutil.copytree(saved, log.parent, dirs_exist_ok=True)
        log.write_text("".join(written[:kept]) + written[kept][:40])
        assert sorted(job.collect(resume=True, workers=0, scratch=bench.scratch)) == list(range(60))


class Numbers(mf.Source):
    def splits(self, split_size):
        return [range(5), range(5, 10)]

    def read(self, split):
        return split


def test_a_users_own_source_is_taken_on_trust_and_it_says_so(bench):
    job = bench.job(source=mf.read(Numbers()))
    bench.fail(job, "map1")
    assert bench.resume(job) == {"map": 1, "reduce": 3}
    assert "Numbers gives the same splits, so its data is taken to be unchanged" in bench.notes
