"""Two tabs, quick clicks, reloads and restarts: what is on screen is what you get."""

import re

from playwright.sync_api import expect

import passlens
from tests.browser.driving import go, measure_latency, open_upload, rerunning, settle
from tests.browser.edit_page import EditPage
from tests.models import weighted_model
from tests.serving import free_port, running_app

SLOW_RULE = """
import time
import passlens

@passlens.rule(passlens.op("Softmax", ...))
def take_a_second(match):
    "Does nothing, slowly."
    time.sleep(0.4)
"""


def download(page):
    with page.expect_download() as started:
        page.get_by_role("button", name="Download optimized model").click()
    return started.value.suggested_filename, passlens.load(started.value.path().read_bytes())


def delete(edit, op):
    with rerunning(edit.page):
        edit.node(op).dispatch_event("click")
    edit.action("Delete")
    edit.press("Delete and reconnect")
    edit.has("1 edit")


def test_each_tab_has_its_own_model_and_pipeline_through_a_reload(new_page, app_url):
    first = new_page()
    open_upload(first, app_url, "mine.onnx", weighted_model().SerializeToString())
    go(first, "Explore")
    expect(first).to_have_url(re.compile("model=mine.onnx&level=extended"))
    second = new_page(beside=first)
    second.goto(f"{app_url}/?sample=digits_cnn&level=basic")
    expect(second.locator("[data-step=remove_no_ops]")).to_be_visible()
    name, model = download(first)
    assert (name, model.op_counts()) == ("mine.optimized.onnx", {"Add": 1})

    first.goto(f"{app_url}/?sample=digits_cnn&level=all")
    expect(first.locator("[data-step=fuse_batch_norm]")).to_be_visible()
    assert download(second)[1].op_counts()["BatchNormalization"] == 2
    go(first, "Run")
    first.get_by_role("button", name="Providers").click()
    with rerunning(first):
        first.get_by_test_id("stPopoverBody").get_by_text("CPU", exact=True).click()
    with rerunning(first):
        first.keyboard.press("Escape")
    measure_latency(first, 0.2)
    traces = first.locator(".st-key-latency_chart .barlayer .trace")
    expect(traces).to_have_count(4)
    with rerunning(second):
        second.get_by_text("none", exact=True).click()
    expect(second).to_have_url(re.compile("level=none"))
    while "level=basic" not in second.url:
        with rerunning(second):
            second.go_back()
    expect(second.locator("[data-step=remove_no_ops]")).to_be_visible()
    first.reload()
    expect(first.get_by_text("On CPU:")).to_be_visible()
    expect(traces).to_have_count(4)
    go(second, "Model")
    expect(second.get_by_text("mine.onnx")).to_be_visible()


def test_quick_clicks_on_a_slow_pipeline_and_two_tabs_edits_through_a_crash(new_page, tmp_path):
    (rules := tmp_path / "slow.py").write_text(SLOW_RULE)
    options = {"env": {"PASSLENS_WORK_DIR": str(tmp_path / "work")}, "port": free_port()}
    first = new_page()
    with running_app("--rules", rules, **options) as (url, server):
        first.goto(f"{url}/?sample=tiny_transformer&level=all")
        first.get_by_role("button", name="Passes", exact=True).click()
        off = {"cse", "fuse_gemm", "fuse_attention"}
        for name in sorted(off):
            first.locator(f".st-key-pass_{name}").get_by_text(name).click()
        expect(first.get_by_role("button", name="Download optimized model")).to_be_disabled()
        expect(first.locator(".status [data-verdict]")).to_be_visible()
        expect(first.get_by_role("checkbox", checked=False)).to_have_count(len(off))
        for name in off:
            expect(first.locator(f".st-key-pass_{name} input")).not_to_be_checked()
        first.keyboard.press("Escape")
        counts = download(first)[1].op_counts()
        assert (counts["Attention"], counts["Softmax"]) == (0, 2)

        edits = [EditPage(page, url) for page in (first, new_page(beside=first))]
        delete(edits[0], "Softmax")
        delete(edits[1], "Erf")
        server.kill()

    with running_app(**options):
        for edit, wanted in zip(edits, [(1, 2), (2, 1)], strict=True):
            edit.page.reload()
            edit.has("1 edit")
            counts = edit.model().op_counts()
            assert (counts["Softmax"], counts["Erf"]) == wanted
            edit.page.close()
        (later := new_page()).goto(f"{url}/edit")
        expect(later.get_by_text("From last time: tiny_transformer (1 edit)")).to_be_visible()
        settle(later)
        later.get_by_role("button", name="Reopen").click()
        expect(later.get_by_text("Deleted Erf")).to_be_visible()
