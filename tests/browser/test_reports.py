import re

import pytest
from playwright.sync_api import expect

import passlens
from passlens.app.cli import main


def test_a_report_works_offline(new_page, tmp_path):
    path = tmp_path / "report.html"
    with pytest.raises(SystemExit, match="0"):
        main(["report", "sample:digits_cnn", "-o", str(path), "--latency", "--seconds", "0.2"])
    page, requests = new_page(offline=True), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())

    page.locator("[data-step]", has_text="fuse_batch_norm").first.click()
    removed = page.locator('[data-pane="before"] [data-op="BatchNormalization"]')
    expect(removed).to_have_count(2)
    expect(removed.first).to_have_attribute("data-change", "removed")
    expect(page.locator('[data-pane="after"] [data-op="BatchNormalization"]')).to_have_count(0)

    world = page.locator('[data-pane="before"] .world')
    expect(world).to_have_attribute("transform", re.compile("scale"))
    scale = float(re.search(r"scale\((.*)\)", world.get_attribute("transform"))[1])
    page.keyboard.press("+")
    expect(world).to_have_attribute("transform", re.compile(rf"scale\({scale * 1.3}\)"))
    expect(page.get_by_text("The outputs agree").last).to_be_visible()
    expect(page.locator("#latency .barlayer .trace")).to_have_count(2)
    assert requests == [path.as_uri()]


def test_models_steps_and_traces_draw_themselves(page):
    trace = passlens.optimize("sample:cse_basic", passes=["cse"])
    page.set_content("".join(x._repr_html_() for x in (trace.original, trace.steps[0], trace)))
    model, step, whole = (page.locator("iframe").nth(n).content_frame for n in range(3))
    expect(model.locator('[data-op="MatMul"]:visible')).to_have_count(2)
    for frame in (step, whole):
        removed = '[data-pane="before"] [data-op="MatMul"][data-change="removed"]'
        expect(frame.locator(removed)).to_have_count(1)
