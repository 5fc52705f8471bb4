import pytest

from mapfold.cli import main
from mapfold.driver.demo import SCENARIOS

pytestmark = pytest.mark.services


@pytest.fixture
def play(page, tmp_path):
    def open_demo(*arguments, status=0):
        assert main(["demo", *arguments, "--html", str(tmp_path / "demo.html")]) == status
        page.goto((tmp_path / "demo.html").as_uri())
        return page

    return open_demo


def go_to(page, tick):
    page.get_by_label("Tick").fill(str(tick))


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def step_to_the_end(page):
    """Returns the heights that the page had on the way."""
    heights, step = set(), page.get_by_role("button", name="Step")
    while step.is_enabled():
        heights.add(page.locator("main").bounding_box()["height"])
        page.keyboard.press("ArrowRight")
    return heights


def test_play_pause_step_and_slider(play, page):
    page.clock.install(time=0)
    page.clock.pause_at(1)
    play("basic")
    for button, wait, clock in [("Step", 9000, 1), ("Play", 3000, 4), ("Pause", 9000, 4), ("Back", 0, 3)]:
        page.get_by_role("button", name=button).click()
        page.clock.run_for(wait)
        assert texts(page, "#clock") == [f"t = {clock} of 12"]
    go_to(page, 10)
    page.get_by_role("button", name="Play").click()
    page.clock.run_for(60_000)
    assert texts(page, "#clock") == ["t = 12 of 12"]
    page.get_by_role("button", name="Play").click()
    assert texts(page, "#clock") == ["t = 0 of 12"]


def test_records_go_from_splits_through_transfers_to_parts(play):
    page = play("basic")
    assert texts(page, "#split-1 .badge") == ["W2", "W3", "W4"]
    assert texts(page, "#W1 .signals .badge") == ["task M0", "ping"]
    assert page.locator(".record:visible").count() == 0
    go_to(page, 3)
    assert texts(page, "#W1-M0-0 .record") == ["cat1", "dog1"]
    assert texts(page, "#tally .number") == ["13", "0", "0", "0", "0"]
    colours = page.locator(".transfer.moving path").evaluate_all(
        "all => all.map(p => getComputedStyle(p).stroke)"
    )
    assert [colours.count(colour) for colour in set(colours)] == [3, 3]
    go_to(page, 4)
    assert texts(page, "#tally .number") == ["13", "6", "13", "74", "0"]
    assert page.locator("#W6 .record:visible").count() == 8
    go_to(page, 12)
    assert texts(page, ".part") == [
        "part-r-00000 cat 3 dog 2 committed",
        "part-r-00001 a 2 rat 1 the 5 committed",
    ]


def test_a_crash_is_seen_before_the_master_knows_of_it(play):
    page = play("failure")
    go_to(page, 2)
    assert texts(page, "#W2 .signals, #task-M1") == ["M1 in progress W2", "ping: no answer"]
    go_to(page, 3)
    assert texts(page, "#W2 .activity, #task-M1") == ["M1 in progress W4", "dead"]


def test_a_backup_wins_and_the_straggler_is_killed(play):
    page = play("straggler")
    go_to(page, 4)
    assert texts(page, "#task-M2") == ["M2 in progress W3, W4 (backup)"]
    go_to(page, 6)
    assert texts(page, "#W3 .signals .bad, #task-M2") == ["M2 completed W4 (backup)", "kill M2"]


@pytest.mark.parametrize(
    "arguments", [*SCENARIOS, "--crash W1@4 --crash W4@0 --crash W6@12", "--reducers 6 --slow W6=4 --split="]
)
def test_every_tick_draws_and_nothing_jumps(play, arguments):
    page = play(*arguments.split())
    assert len(step_to_the_end(page)) == 1
    assert "Every task is completed" in texts(page, "#story")[0]


def test_a_failed_job_plays_to_its_end(play):
    page = play("--crash=W1@1", "--crash=W2@1", "--crash=W4@1", status=1)
    step_to_the_end(page)
    assert "The job fails" in texts(page, "#story")[0]
    assert page.locator(".committed").count() == 0


def test_words_are_never_markup(play):
    word = "</script><img/src=x/onerror=alert(1)>"
    page = play("--split", f"{word} __proto__")
    step_to_the_end(page)
    assert page.locator("main img").count() == 0
    assert {f"{word} 1", "__proto__ 1"} == set(texts(page, ".part p"))
