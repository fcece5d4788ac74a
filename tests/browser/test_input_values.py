from playwright.sync_api import expect


def test_a_value_typed_into_the_grid_reaches_the_run(page, serve):
    page.goto(f"{serve('sample:gemm_clip')}/run")
    page.get_by_role("button", name="Inputs").click()
    page.get_by_text("Grid", exact=True).click()
    grid = page.get_by_test_id("stPopoverBody").get_by_test_id("data-grid-canvas")
    expect(grid.get_by_test_id("glide-cell-1-0")).to_have_text("1")
    box = grid.bounding_box()
    page.mouse.click(box["x"] + box["width"] * 0.4, box["y"] + 48)
    page.wait_for_timeout(500)  # The grid is a canvas, which shows no state to wait for.
    page.keyboard.press("Enter")
    page.locator(".gdg-input").fill("-2.5")
    page.wait_for_timeout(500)  # The grid is a canvas, which shows no state to wait for.
    page.keyboard.press("Enter")
    expect(grid.get_by_test_id("glide-cell-1-0")).to_have_text("-2.5")
    page.get_by_role("button", name="Use these values").click()
    expect(page.get_by_text("11, 10, 9, 38")).to_have_count(2)
