import pytest
from scheduler.simulation import simulate

from mapfold.scheduler import Scheduler, failures, table, workers

SEEDS = range(2000)


def test_every_seed_keeps_the_invariants_and_ends_as_it_should():
    seen = simulate(SEEDS)
    commands = ["Launch", "Accept", "Discard", "Reopen", "Release", "Avoid", "Finish", "Abort"]
    details = ["backup", "local", "careful", "skip", "timeout", "rival won", "input changed"]
    assert [name for name in commands + details if seen[name] < 20] == []
    assert seen["Finish"] > len(SEEDS) * 0.75


def test_seeds_that_once_failed():
    assert simulate([5304, 11767, 18379, 46326])["Launch"]


def skip_at_first_death(history, launch, error, place, budget, judge=failures.History.judge_death):
    history.suspect = place and place.ordinal
    return judge(history, launch, error, place, budget)


@pytest.mark.parametrize(
    ("owner", "name", "bug"),
    [
        (table.Table, "outdated_by", lambda *_: ()),
        (table.Table, "kept_on", lambda *_: []),
        (table.Table, "is_needed", lambda *_: True),
        (table.Table, "is_needed", lambda *_: False),
        (table.Table, "take_released", lambda _: ()),
        (table.Stage, "is_open", lambda _: True),
        (failures.History, "judge_death", skip_at_first_death),
        (failures.History, "forget_records", lambda _: None),
        (workers.Roster, "trusts_other_than", lambda *_: True),
        (workers.Roster, "pardon_if_unstaffed", lambda *_: None),
        (Scheduler, "_kill_silent", lambda _: None),
        (Scheduler, "_check_skips", lambda *_: None),
    ],
)
def test_a_planted_bug_is_caught_and_its_seed_named(monkeypatch, owner, name, bug):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(AssertionError, match=r"seed \d+: AssertionError.*--seed \d+"):
        simulate(SEEDS)
