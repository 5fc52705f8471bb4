"""Any history of edits, failures and damage ends in the answer that a fresh run gives."""

import os
from contextlib import suppress

from faults.props import cut_short, exact, lines, spoil
from hypothesis import given, settings
from hypothesis import strategies as st

import mapfold as mf

CHOICES = {
    "items": [range(24), range(1, 25), [*range(23), 99], range(30)],
    "modulus": [5, 7],
    "reducers": [2, 3],
    "ordered": [False, True],
    "factor": [1, 2],
    "twice": [False, True],
    "last": [sum, max],
}
EDITS = st.sampled_from([(name, value) for name, values in CHOICES.items() for value in values])
ROUNDS = st.tuples(
    st.lists(EDITS, max_size=1),
    st.integers(0, 14),  # how many tasks finish before the job fails
    st.lists(st.tuples(st.sampled_from([os.remove, cut_short, spoil]), st.integers(0, 99)), max_size=2),
)


def job_of(fuse, items, modulus, reducers, ordered, factor, twice, last):
    def burn(records):
        if os.path.exists(fuse):
            if not (left := os.path.getsize(fuse)):
                raise ValueError("burnt out")
            os.truncate(fuse, left - 1)
        return records

    pairs = mf.items(items).map_partitions(burn).map(lambda n: (n % modulus, n))
    sums = pairs.reduce(lambda key, ns: [(key % 3, factor * sum(ns))], reducers=reducers, ordered=ordered)
    sums = sums.map_partitions(burn)
    both = mf.union(sums, sums.map_partitions(burn)) if twice else sums
    return both.aggregate(last, reducers=2).map_partitions(burn)


@settings(max_examples=15)
@given(
    st.fixed_dictionaries({name: st.sampled_from(of) for name, of in CHOICES.items()}),
    st.lists(ROUNDS, min_size=1, max_size=4),
    st.lists(EDITS, max_size=1),
)
def test_resume_gives_a_fresh_runs_answer(tmp_path_factory, choices, rounds, last_edits):
    folder = tmp_path_factory.mktemp("history")
    fuse, out = folder / "fuse", folder / "out"
    common = {"workers": 0, "attempts": 1, "split_size": 100, "scratch": folder, "progress": False}
    for edits, tasks, damages in rounds:
        choices |= dict(edits)
        fuse.write_bytes(bytes(tasks))
        with suppress(mf.JobFailed):
            job_of(str(fuse), **choices).write(out, overwrite=True, resume=True, **common)
        for damage, which in damages:
            kept = sorted(
                [*folder.glob("*/*/*.run"), *folder.glob(".out*/parts/*")], key=lambda path: path.name[8:]
            )
            if kept := [path for path in kept if path.stat().st_size]:
                damage(kept[which % len(kept)])
    fuse.unlink()
    job = job_of(str(fuse), **choices | dict(last_edits))
    resumed = job.write(out, overwrite=True, resume=True, **common)
    fresh = job.write(folder / "fresh", **common)
    assert (lines(out), exact(resumed.counters)) == (lines(folder / "fresh"), exact(fresh.counters))
