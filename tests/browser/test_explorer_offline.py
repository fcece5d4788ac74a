from playwright.sync_api import expect

import passlens
from passlens.viz.offline import explorer_element, explorer_script
from tests.viz.drawn_models import layers


def test_groups_search_rewrites_and_the_inspector_work_from_a_file(page, tmp_path):
    file = tmp_path / "explorer.html"
    element = explorer_element(passlens.optimize(layers(), "basic"), height="850px")
    file.write_text(f"<meta charset=utf-8>{explorer_script()}{element}", encoding="utf-8")
    page.goto(file.as_uri())
    expect(page.locator("[data-op=Identity][data-change=removed]")).to_be_in_viewport()

    page.get_by_placeholder("Search nodes").fill("layer.1/op_42")
    page.keyboard.press("Enter")
    expect(page.locator("[data-name='/net/layer.1/op_42'].selected").first).to_be_in_viewport()
    expect(page.get_by_role("region", name="Inspector")).to_contain_text("float32 [batch × 4]")

    page.get_by_role("button", name="Main graph").click()
    page.locator("[data-kind=group][data-name='net/layer.7']").first.dispatch_event("click")
    expect(page.locator("[data-op]")).to_have_count(80)
    page.locator("[data-rewrite]").click()
    expect(page.locator("[data-pane=before] [data-op]")).to_have_count(3)
