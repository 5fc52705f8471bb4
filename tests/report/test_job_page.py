"""The report, as a browser shows it."""

import pytest
from report import logs

from mapfold.eventlog import JobEnded

pytestmark = pytest.mark.services


@pytest.fixture
def show(page, tmp_path):
    def show(entries):
        path = tmp_path / "report.html"
        path.write_text(logs.page_of(logs.as_lines(entries)), "utf-8")
        page.goto(path.as_uri())

    return show


def rows(page, section):
    return [row.locator("td").all_inner_texts() for row in page.locator(f"#{section} tr:has(td)").all()]


def spot(page, lane, seconds):
    """Where the eventful job's timeline has this lane and time, on the canvas."""
    width = page.locator("canvas").bounding_box()["width"]
    return {"x": 30 + (width - 30) * seconds / 9, "y": 30 * lane + 15}


def pixel(page, at):
    read = "(canvas, {x, y}) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data].slice(0, 3)"
    return page.locator("canvas").evaluate(read, at)


def test_every_attempt_has_its_outcome(page, show):
    show(logs.eventful())
    assert [row.locator(".badge").all_inner_texts() for row in page.locator("#tasks tbody tr").all()] == [
        ["failed", "done"],
        ["killed", "done (backup)"],
        ["failed", "failed", "done"],
        ["dropped", "done"],
        ["reused"],
        ["done"],
        ["done"],
    ]
    raised, timed_out, lost = page.locator("#failures article").all_inner_texts()
    assert all(
        text in raised for text in ("map #0, attempt 0", "ValueError: the", "position 1,234", "in mapper")
    )
    assert "No progress for 2 s" in timed_out
    assert "in spin" in timed_out
    assert "Node node1 was lost" in lost


def test_figures_come_from_the_outputs_that_stand(page, show):
    show(logs.eventful())
    counters = dict(rows(page, "counters"))
    assert counters["map_input_records"] == "500"
    assert counters["the"] == f"{2**70 + 1:,}"
    assert rows(page, "partitions") == [["the", "1", "800", "80%"]]
    assert rows(page, "skipped") == [["map #0", "the, position 1,234", "the", "the"]]
    assert "your code 2.4 s · mapfold 800 ms · attempts not used 8 s" in page.inner_text("#time")


def test_the_timeline_marks_failures_and_backups_in_both_themes(page, show):
    show(logs.eventful())
    failure, backup = spot(page, 2, 1.8), spot(page, 3, 2.5)
    assert pixel(page, failure) == [0xC9, 0x2F, 0x37]
    assert pixel(page, backup | {"y": backup["y"] - 9}) == [0xF2, 0xA9, 0x22]
    page.click("#theme")
    assert pixel(page, failure) == [0xFF, 0x74, 0x78]


def test_the_timeline_explains_zooms_and_leads_to_the_task(page, show):
    show(logs.eventful())
    canvas = page.locator("canvas")
    canvas.hover(position=spot(page, 2, 1))
    assert "map #2, attempt 0" in page.inner_text(".tip")
    canvas.drag_to(canvas, source_position=spot(page, 0, 7.5), target_position=spot(page, 0, 8.5))
    canvas.click(position=spot(page, 3, 0.5))
    assert [row[0] for row in rows(page, "tasks")] == ["reduce #1"]
    page.get_by_text("Show the whole job").click()
    canvas.click(position=spot(page, 2, 0.5))
    assert [row[0] for row in rows(page, "tasks")] == ["map #2"]


def test_users_text_is_never_markup(page, show):
    show(logs.eventful(logs.AWKWARD))
    for section in "heading", "partitions", "failures", "skipped", "counters", "notes":
        assert logs.AWKWARD_SHOWN in page.inner_text(f"#{section}")
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("outcome", ["failed", "interrupted", None])
def test_a_job_that_did_not_finish_says_so(page, show, outcome):
    show(logs.eventful()[:12] + ([(1.0, JobEnded(outcome, "the reason"))] if outcome else []))
    assert page.inner_text("#heading .badge") == (outcome or "unfinished")
    assert ("the reason" if outcome else "the driver was killed") in page.inner_text(".notice")
    assert page.locator("#tasks .badge").all_inner_texts() == ["stopped", "stopped", "stopped", "reused"]
    assert "3 more not started" in page.inner_text("#tasks")


def test_a_job_that_never_ran_a_task_has_a_page(page, show):
    show([logs.started()])
    assert "4 more not started" in page.inner_text("#tasks")


def test_long_text_does_not_widen_a_narrow_window(page, show):
    page.set_viewport_size({"width": 400, "height": 800})
    show(logs.eventful("x" * 300))
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_the_page_stays_small_at_100_000_tasks(page, show):
    show(logs.large(maps=98_000, reduces=2000, workers=200))
    assert page.locator("*").count() < 1500
    assert "1 to 15 of 100,000" in page.inner_text("#tasks")
    page.locator("#tasks").get_by_role("button", name="Attempts").click()
    page.locator("#tasks").get_by_role("button", name="Next").click()
    assert rows(page, "tasks")[0][0] == "map #15999"
    page.fill("#tasks input", "map #97999")
    assert [row[0] for row in rows(page, "tasks")] == ["map #97999"]
