"""Other optimizers in the explorer, and the table that compares them."""

import re

from playwright.sync_api import expect

from tests.faulty_optimizers import command


def choose(page, optimizer):
    page.locator(".st-key-optimizer input").click()
    page.get_by_role("option", name=optimizer, exact=True).click()


def test_a_failure_then_onnxruntimes_steps_then_the_table(new_page, serve):
    failing = command("sys.exit('Out of ideas')")
    url = serve("sample:digits_cnn", "--optimizer", "passlens", "--optimizer", failing)
    page = new_page()
    page.goto(url)
    expect(page.locator("[data-step=command] [data-verdict=failed]")).to_be_visible(timeout=120_000)
    expect(page.locator("[data-step=fuse_batch_norm] [data-verdict=equal]")).to_be_visible()
    expect(page.get_by_text("Out of ideas. The guilty step is command.").first).to_be_visible()
    expect(page.get_by_role("button", name="Download optimized model")).to_be_disabled()

    choose(page, "onnxruntime")
    step = page.locator("[data-step=ConvActivationFusion]")
    expect(step.locator("[data-verdict=equal]")).to_be_visible(timeout=120_000)
    expect(page).to_have_url(re.compile("optimizer=onnxruntime"))
    step.click()
    expect(page.get_by_text("Conv and Relu become com.microsoft.FusedConv").first).to_be_visible()

    page.locator(".st-key-compare_optimizers button:visible").click()
    row = page.get_by_role("dialog").get_by_role("row").filter(has_text="passlens → onnxruntime")
    expect(row).to_contain_text(re.compile(r"6.*KB.*equal.*s"), timeout=180_000)
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
