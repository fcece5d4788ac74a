"""The main job from end to end, and what holds on every page."""

import re

import pytest
from playwright.sync_api import expect

import passlens
from passlens.sample_models import SAMPLES
from tests.browser.driving import (
    expect_open,
    go,
    measure_latency,
    open_upload,
    rerunning,
    settle,
    upload,
)
from tests.browser.edit_page import EditPage
from tests.formats.test_reading import split_model
from tests.models import awkward_model, weighted_model
from tests.oracle import assert_equivalent


def test_load_step_edit_and_run(page, app_url):
    page.goto(app_url)
    expect(page.locator("[data-pane=before] [data-change=removed]").first).to_be_attached()

    go(page, "Model")
    expect_open(page, "digits_cnn")
    with rerunning(page):
        page.get_by_text("Path", exact=True).click()
    page.get_by_role("textbox").fill(str(SAMPLES["digits_cnn"].path))
    page.keyboard.press("Enter")
    expect_open(page, "digits_cnn.onnx")
    expect(page.get_by_test_id("stMetric").filter(has_text="Parameters")).to_contain_text("3,890")

    page.get_by_role("button", name="Explore the passes").click()
    page.locator("[data-step=fuse_batch_norm]").click()
    gone = page.locator("[data-pane=before] [data-op=BatchNormalization][data-change=removed]")
    expect(gone).to_have_count(2)
    expect(page.locator("[data-rewrite]").first).to_contain_text('Conv "conv1"')
    with page.expect_download() as download:
        page.get_by_role("button", name="Download optimized model").click()
    optimized = passlens.load(download.value.path().read_bytes())
    assert "BatchNormalization" not in optimized.op_counts()
    assert_equivalent("sample:digits_cnn", optimized)
    page.get_by_text("basic", exact=True).click()
    expect(page.locator("[data-step=fuse_batch_norm]")).to_have_count(0)
    page.get_by_text("extended", exact=True).click()
    expect(page.locator("[data-step=fuse_batch_norm]")).to_be_visible()

    edit = EditPage(page, app_url)
    edit.select("BatchNormalization")
    edit.field("epsilon").fill("0.01")
    edit.press("Apply")
    edit.has("1 edit")
    edit.action("Delete")
    edit.press("Delete and reconnect")
    edit.has("2 edits")
    edit.section("Inputs")
    edit.choose("Element type", "float64")
    edit.press("Apply")
    edit.has("3 edits")
    edit.press("Undo")
    edit.has("2 edits")
    go(page, "Explore")
    page.locator("[data-step=fuse_batch_norm]").click()
    expect(gone).to_have_count(1)

    go(page, "Run")
    expect(page.get_by_text("The outputs agree")).to_be_visible()
    measure_latency(page, 0.3)
    expect(page.locator(".st-key-latency_chart .barlayer .trace")).to_have_count(2)


def test_a_file_that_is_no_model_is_explained_and_the_open_one_kept(page, app_url):
    page.goto(f"{app_url}/model")
    upload(page, "model.onnx", b"<!DOCTYPE html><html>Sign in</html>")
    expect(page.get_by_role("alert")).to_contain_text("is an HTML page")
    expect_open(page, "digits_cnn")
    upload(page, "good.onnx", weighted_model().SerializeToString())
    expect_open(page, "good.onnx")


def test_a_model_and_its_data_file_may_arrive_in_either_order_or_not_at_all(page, app_url):
    model, data = split_model()
    page.goto(f"{app_url}/model")
    upload(page, "first.onnx", model)
    expect(page.get_by_role("button", name="Open without its weights")).to_be_visible()
    upload(page, "w.data", data)
    expect_open(page, "first.onnx")
    expect(page.get_by_text("is missing")).to_have_count(0)

    upload(page, "w.data", data)
    expect(page.get_by_role("alert").first).to_contain_text("w.data")
    upload(page, "second.onnx", model)
    expect_open(page, "second.onnx")
    expect(page.get_by_role("alert")).to_have_count(0)

    upload(page, "third.onnx", model)
    page.get_by_role("button", name="Open without its weights").click()
    expect_open(page, "third.onnx")
    expect(page.get_by_role("alert")).to_contain_text("not run")


def test_a_models_strings_stay_text_on_every_page(page, app_url):
    """The fixture fails the test if a string runs as script."""
    page.goto(f"{app_url}/model")
    upload(page, "**a** $b$ www.c.com.onnx", awkward_model().SerializeToString())
    expect_open(page, re.compile(r"\*\*a\*\* \$b\$"))
    for name in ("Model", "Explore", "Edit", "Run", "Compare"):
        go(page, name)
        if name == "Compare":
            page.get_by_role("button", name="With its optimized form").click()
            expect(page.get_by_text("Same results")).to_be_visible()
        if name == "Edit":  # Until then, the nodes on show are still the explorer's.
            expect(page.locator(".st-key-edit_canvas [data-op=Add]")).to_be_visible()
            settle(page)
        if name in ("Explore", "Edit"):
            page.locator("[data-op=Add]").first.dispatch_event("click")
        if name == "Run":
            expect(page.get_by_text("The outputs agree")).to_be_visible()
        if name == "Edit":
            field = page.get_by_role("textbox", name="Node name").first
            expect(field).to_have_value(re.compile("onerror"))
        elif name != "Compare":
            expect(page.get_by_text("onerror").filter(visible=True).first).to_be_visible()
        settle(page)
        main = page.get_by_test_id("stMain")
        live = main.locator("img[src$=x], img[src*='a.png'], a[href*='.com'], .katex")
        assert live.count() == 0, name
        assert "😄" not in main.inner_text(), name


@pytest.mark.parametrize("fault", ["unknown operator", "inconsistent"])
def test_a_faulty_model_draws_with_its_problems_listed(page, app_url, fault):
    proto = weighted_model()
    if fault == "unknown operator":
        proto.graph.node[0].domain = "com.microsoft"
        proto.opset_import.add(domain="com.microsoft", version=1)
    else:
        proto.graph.node[0].input[1] = "ghost"
    open_upload(page, app_url, "odd.onnx", proto.SerializeToString())
    expect(page.get_by_role("alert")).to_contain_text(re.compile("not a standard|nothing defines"))
    go(page, "Explore")
    expect(page.locator("[data-op=Add]").first).to_be_visible()


def test_visitors_of_a_shared_server_see_neither_its_paths_nor_each_other(
    new_page, serve, tmp_path
):
    url = serve("--shared", env={"PASSLENS_WORK_DIR": str(tmp_path)})
    first, second = new_page(), new_page()
    open_upload(first, url, "secret.onnx", weighted_model().SerializeToString())
    expect(first.get_by_text("Sample", exact=True)).to_be_visible()
    expect(first.get_by_text("Path", exact=True)).to_have_count(0)

    second.goto(f"{url}/model")
    expect_open(second, "digits_cnn")
    expect(second.get_by_text("secret")).to_have_count(0)
    assert not list(tmp_path.iterdir())
    go(second, "Review")
    expect(second.get_by_text("On a shared server")).to_be_visible()
    expect(second.get_by_role("textbox")).to_have_count(0)
    second.goto(f"{url}/?sample={SAMPLES['cse_basic'].path}")
    expect(second.get_by_role("alert")).to_contain_text("There is no sample")

    first.reload()
    expect_open(first, "secret.onnx")
