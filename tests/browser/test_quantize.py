import re

from playwright.sync_api import expect

import passlens
from passlens.sample_models import sample_calibration
from tests.browser.driving import settle, upload


def test_a_layer_is_kept_in_float_from_the_graph_and_another_tab_is_left_alone(new_page, app_url):
    page = new_page()
    page.goto(f"{app_url}/quantize")
    page.get_by_role("button", name="Samples").click()
    upload(page, "mine.zip", sample_calibration("digits_cnn").read_bytes())
    page.get_by_role("button", name="Use these samples").click()
    expect(page.get_by_text("128 samples from mine.zip, 96 calibrated")).to_be_visible()
    settle(page)

    expect(conv := page.locator('.heated[data-name="conv2"]')).to_contain_text(re.compile(r"\d dB"))
    conv.click()
    expect(page.locator(".st-key-layer_panel strong")).to_have_text("conv2")
    settle(page)
    page.get_by_text("Keep in float").click()
    expect(conv.locator(".tag")).to_have_text("float")
    expect(page.get_by_text("1 kept in float")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").and_(page.locator("button:enabled")).click()
    weights = passlens.load(download.value.path().read_bytes()).graph.initializers.values()
    kernels = {weight.shape[0]: weight.array.dtype for weight in weights if len(weight.shape) == 4}
    assert kernels == {8: "int8", 16: "float32"}

    other = new_page(beside=page)
    other.goto(f"{app_url}/quantize")
    expect(other.get_by_text("3 of 3")).to_be_visible()
    other.close()

    page.get_by_role("button", name="Steps").click()
    expect(page.locator('[data-step="quantize_int8"] [data-verdict="lossy"]')).to_be_visible()
    expect(page.locator('[data-kind="qdq"]').first).to_be_attached()
    page.get_by_role("button", name="Q/DQ").click()
    expect(page.locator('[data-op="QuantizeLinear"]').first).to_be_attached()
