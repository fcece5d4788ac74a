from playwright.sync_api import expect

from tests.browser.driving import rerunning, settle


def test_a_value_typed_into_the_grid_reaches_the_run(page, serve):
    page.goto(f"{serve('sample:gemm_clip')}/run")
    expect(page.get_by_text("The outputs agree")).to_be_visible()
    page.get_by_role("button", name="Inputs").click()
    with rerunning(page):
        page.get_by_text("Grid", exact=True).click()
    grid = page.get_by_test_id("stPopoverBody").get_by_test_id("data-grid-canvas")
    expect(grid.get_by_test_id("glide-cell-1-0")).to_have_text("1")
    settle(page)
    box = grid.bounding_box()
    page.mouse.click(box["x"] + box["width"] * 0.4, box["y"] + 48)
    expect(grid.get_by_test_id("glide-cell-1-0")).to_have_attribute("aria-selected", "true")
    page.keyboard.press("Enter")
    page.locator(".gdg-input").fill("-2.5")
    with rerunning(page):
        page.keyboard.press("Enter")
    expect(grid.get_by_test_id("glide-cell-1-0")).to_have_text("-2.5")
    page.get_by_role("button", name="Use these values").click()
    expect(page.get_by_text("11, 10, 9, 38")).to_have_count(2)
