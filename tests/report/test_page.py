import json
import re

import pytest

from mapfold.report.page import render

MARKUP = '</script><!--<script><img src=x onerror="alert(1)">&amp;\u2028'


def test_data_cannot_leave_its_script_element():
    html = render(MARKUP, {MARKUP: MARKUP + "\udce9"}, script="")
    embedded = re.search(r'<script id="data".*?>(.*?)</script>', html)[1]
    assert json.loads(embedded) == {MARKUP: MARKUP + "\udce9"}
    assert "<img" not in html


@pytest.fixture
def shown(page, tmp_path):
    path = tmp_path / "page.html"
    path.write_text(render(MARKUP, MARKUP, script='fill(main, card("Text", h("pre", null, DATA)));'), "utf-8")
    page.goto(path.as_uri())
    return page


@pytest.mark.services
def test_markup_in_data_is_shown_as_text(shown):
    assert shown.text_content("pre") == MARKUP
    assert shown.title().startswith("</script><!--")


@pytest.mark.services
def test_theme_follows_the_system_until_the_button_is_pressed(shown):
    def is_dark():
        colour = shown.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    shown.emulate_media(color_scheme="light")
    assert not is_dark()
    shown.emulate_media(color_scheme="dark")
    assert is_dark()
    shown.click("#theme")
    assert not is_dark()
