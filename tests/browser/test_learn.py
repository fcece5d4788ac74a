import re

import pytest
from playwright.sync_api import expect

from passlens.viz.lessons.catalog import lessons
from tests.browser.driving import settle


@pytest.fixture
def learn(page, app_url):
    def open_link(query):
        page.goto(f"{app_url}/learn?{query}")
        expect(page.locator("[data-op]").first).to_be_visible()
        settle(page)
        return page

    return open_link


def press(page, name):
    settle(page)
    page.get_by_role("button", name=name).click()


def drawn(page, pane, op):
    return page.locator(f'[data-pane="{pane}"] [data-op="{op}"]')


def test_step_read_the_rule_and_make_it_stop(learn):
    page = learn("lesson=batch_norm")
    expect(page.get_by_text("3 nodes become 2")).to_be_visible()
    press(page, "Forward")
    expect(drawn(page, "before", "BatchNormalization")).to_have_attribute("data-change", "removed")
    expect(page.get_by_text("Same outputs")).to_be_visible()
    page.get_by_text("Rule source").click()
    expect(page.get_by_test_id("stCode")).to_contain_text("def fold_batch_norm")
    settle(page)
    page.get_by_text("Feed the mean as an input").click()
    expect(page.get_by_text('"mean" is not a constant.')).to_be_visible()
    expect(page.get_by_text("0, instead of 1")).to_be_visible()
    expect(page.locator('[data-change="removed"]')).to_have_count(0)


def test_play_runs_to_the_wrong_rewrite_and_stops(learn):
    page = learn("lesson=wrong_rule")
    press(page, "Play")
    expect(page.get_by_text("Different outputs")).to_be_visible()
    expect(page).to_have_url(re.compile("rewrite=all"))
    expect(page.get_by_role("button", name="Pause")).to_have_count(0)


def test_a_link_restores_experiment_step_and_selection(learn, new_page):
    page = learn("lesson=cse&try=outputs&rewrite=1&inspector=1")
    drawn(page, "after", "Mul").click()
    expect(page).to_have_url(re.compile("node=product"))
    other = new_page()
    other.goto(page.url)
    expect(other.get_by_text("Rewrite 1 of 2")).to_be_visible()
    expect(other.get_by_role("switch", name="Make both Tanh results outputs")).to_be_checked()
    expect(other.locator("aside.right")).to_contain_text("product")
    expect(other).to_have_url(re.compile("node=product"))
    press(other, "Forward")
    expect(other.get_by_text("Rewrite 2 of 2")).to_be_visible()
    expect(other).not_to_have_url(re.compile("node="))


def test_presenting_hides_the_controls_and_enlarges_the_text(learn):
    page = learn("lesson=dead_code")
    text = page.locator(".st-key-lesson_prose p").first
    size = "element => parseFloat(getComputedStyle(element).fontSize)"
    usual = text.evaluate(size)
    press(page, "Present")
    expect(page.get_by_test_id("stHeader")).to_be_hidden()
    expect(page.get_by_text("Try it")).to_have_count(0)
    settle(page)
    assert text.evaluate(size) > 1.25 * usual
    page.locator(".panes").click(position={"x": 8, "y": 60})  # The canvas takes the focus.
    page.keyboard.press("ArrowRight")
    expect(page.get_by_text("Rewrite 1 of 2")).to_be_visible()
    press(page, "Play")
    expect(page.get_by_text("Rewrite 2 of 2")).to_be_visible()
    press(page, "Next lesson")
    expect(page.get_by_role("heading", name="Common subexpressions")).to_be_visible()
    expect(page.locator("[data-name=add_2]")).to_contain_text("add_2")
    press(page, "Leave")
    expect(page.get_by_text("Try it")).to_be_visible()


def test_every_lesson_opens_and_the_one_on_latency_measures(learn):
    page = learn("lesson=nonsense")
    expect(page.get_by_text("There is no lesson")).to_be_visible()
    for lesson in list(lessons().values())[1:]:
        press(page, "Next lesson")
        expect(page.get_by_role("heading", name=lesson.title)).to_be_visible()
        if lesson.latency:
            page.set_viewport_size({"width": 1280, "height": 720})
            press(page, "Measure")
            expect(page.get_by_text("Latency of one call")).to_be_in_viewport()


def test_the_explorer_takes_over_the_model_with_its_edit_and_passes(learn):
    page = learn("lesson=dead_code&try=loss")
    page.locator(".st-key-lesson_to_explore button").click()
    expect(page).to_have_url(re.compile("sample=lesson_dead_code.*passes=remove_dead_code"))
    expect(drawn(page, "after", "ReduceMean")).to_have_attribute("data-change", "kept")
