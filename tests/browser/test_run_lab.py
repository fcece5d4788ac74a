import json
import re
from dataclasses import replace

from playwright.sync_api import expect

import passlens
from passlens.sample_models import SAMPLES
from tests.browser.driving import (
    expect_open,
    go,
    measure_latency,
    open_upload,
    rerunning,
    upload,
)
from tests.browser.edit_page import EditPage
from tests.disguise import disguised

HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
LOOP = """g (float[2] x) => (float[2] z) <int64 n = {{{}}}, bool yes = {{1}}, float k = {{1e15}}> {{
    z = Loop(n, yes, x) <body = b (int64 i, bool c, float[2] v) => (bool go, float[2] next) {{
        go = Identity(c)
        next = Mul(v, k)
    }}>
}}"""


def button(page, name):
    return page.get_by_test_id("stMain").get_by_role("button", name=name)


def open_sample(page, url, name):
    page.goto(f"{url}/model")
    expect_open(page, "digits_cnn")
    with rerunning(page):
        page.get_by_text("Sample", exact=True).click()
    with rerunning(page):
        page.get_by_role("combobox").fill(name)
        page.get_by_role("option", name=name).click()
    expect(page.get_by_text(SAMPLES[name].description)).to_be_visible()
    page.locator(".st-key-open_open_sample button").click()
    expect_open(page, name)


def run_loop(page, url, trips):
    open_upload(page, url, "loop.onnxtxt", (HEADER + LOOP.format(trips)).encode())
    go(page, "Run")


def test_outputs_latency_profile_and_tensors(page, app_url, best_kernels):
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(f"{app_url}/run")
    expect(page.get_by_text("The outputs agree")).to_be_visible()

    expect(page.locator(".st-key-latency_chart .barlayer .trace")).to_have_count(2)
    expect(page.get_by_text("Latency of one call")).to_be_in_viewport()
    with page.expect_download() as download:
        button(page, "Table").click()
    header, *rows = download.value.path().read_text(encoding="utf-8-sig").splitlines()
    assert header.startswith("model,mean_seconds,")
    assert [row.split(",")[0] for row in rows] == ["Original", "Optimized"]

    measure_latency(page, 0.3)
    expect(page.locator(".st-key-latency_chart .barlayer .trace")).to_have_count(2)
    expect(page.get_by_text("99% interval:")).to_be_visible()
    with page.expect_download() as download:
        button(page, "JSON").click()
    record = json.loads(download.value.path().read_text())
    assert [timing["name"] for timing in record["timings"]] == ["Original", "Optimized"]
    assert [timing["kernels"] for timing in record["timings"]] == [best_kernels] * 2

    button(page, "Time every pass").click()
    expect(page.locator(".st-key-step_chart")).to_contain_text("after fuse_batch_norm")

    page.get_by_role("tab", name="Profile").click()
    expect(page.locator('.heated[data-op="Conv"]').first).to_contain_text(re.compile(r"s · \d+%"))
    with page.expect_download() as download:
        button(page, "Chrome trace").click()
    events = json.loads(download.value.path().read_text())["traceEvents"]
    assert {event["pid"] for event in events if event.get("cat") == "Conv"} == {1, 2}

    page.get_by_role("tab", name="Tensors").click()
    expect(page.locator(".st-key-top_classes")).to_contain_text("class 0")
    page.locator('.st-key-tensors [data-op="Conv"]').first.click()
    expect(page.get_by_text("float32[10,8,8,8]")).to_be_visible()
    expect(page.get_by_test_id("stImage").locator("img")).to_be_visible()
    page.locator(".st-key-tensors [data-kind=input]").dispatch_event("click")
    expect(page.get_by_text("Input image")).to_be_visible()

    expect(page.get_by_text("On builtin with NumPy kernels.")).to_be_visible()
    with rerunning(page):
        button(page, "Providers").click()
    page.locator(".st-key-kernels").get_by_text("Compiled").click()
    expect(page.get_by_label("Options for builtin")).to_have_value("kernels=compiled")
    expect(page.get_by_text(f"On builtin with compiled kernels ({best_kernels}).")).to_be_visible()


def test_a_widget_whose_script_loads_late_keeps_its_value(page, app_url):
    held = []
    page.route(re.compile(r"/Multiselect\.[\w-]+\.js"), lambda route: held.append(route))
    page.goto(f"{app_url}/run")
    with rerunning(page):
        page.get_by_label("Time budget (s)").fill("2")
        page.keyboard.press("Enter")
    held.pop().continue_()
    expect(page.get_by_test_id("stMultiSelect")).to_contain_text("OriginalOptimized")


def test_the_first_infinity_inside_a_loop(page, app_url):
    run_loop(page, app_url, 5)
    page.get_by_role("tab", name="Tensors").click()
    button(page, "Find the first NaN or infinity").click()
    expect(page.get_by_text("first node to produce infinity, in iteration 2")).to_be_visible()
    iteration = page.get_by_label("Iteration (0 to 4)")
    expect(iteration).to_have_value("2")

    found = page.locator(".st-key-tensors [data-op=Mul].selected")
    expect(found).to_be_visible()
    for kind, title in (("input", "Input i"), ("output", "Output go")):
        page.locator(f".st-key-tensors [data-kind={kind}]").first.dispatch_event("click")
        expect(page.get_by_text(title, exact=True)).to_be_visible()
        expect(iteration).to_have_value("0")
    button(page, "Find the first NaN or infinity").click()
    expect(found).to_be_visible()
    expect(iteration).to_have_value("2")


def test_stopping_an_endless_loop_and_a_benchmark_beside_it(new_page, app_url):
    stuck, other = new_page(), new_page()
    other.goto(f"{app_url}/run")
    expect(other.get_by_text("The outputs agree")).to_be_visible()
    run_loop(stuck, app_url, 2**60)
    expect(button(stuck, "Stop")).to_be_visible()

    measure_latency(other, 100)
    expect(other.get_by_text("Measuring: timing")).to_be_visible()
    button(stuck, "Stop").click()
    expect(stuck.get_by_text("Stopped.")).to_be_visible()
    # The first second, which is 1% of the budget, warms up and gives no samples.
    expect(other.get_by_role("progressbar")).to_have_attribute("aria-valuenow", re.compile("[3-9]"))
    button(other, "Stop").click()
    expect(other.get_by_text("Stopped early.")).to_be_visible()
    expect(other.locator(".st-key-latency_chart .barlayer .trace")).to_have_count(2)


def test_the_unedited_model_is_the_one_before(page, app_url):
    edit = EditPage(page, app_url)
    edit.select("Relu")
    edit.action("Delete")
    edit.press("Delete and reconnect")
    go(page, "Compare")
    button(page, "With itself before the edits").click()
    expect(page.get_by_text("Different results")).to_be_visible()
    gone = page.locator(".st-key-compare [data-pane=before] [data-op=Relu][data-change=removed]")
    expect(gone).to_have_count(1)


def test_comparing_with_a_renamed_and_faulty_export(page, app_url):
    model = passlens.load("sample:tiny_transformer")
    softmax = [node for node in model.graph.nodes if node.op == "Softmax"][-1]
    nodes = [replace(n, attributes={"axis": 2}) if n is softmax else n for n in model.graph.nodes]
    faulty = disguised(replace(model, graph=replace(model.graph, nodes=tuple(nodes))))

    open_sample(page, app_url, "tiny_transformer")
    go(page, "Compare")
    expect(page.get_by_text("with another model")).to_be_visible()
    upload(page, "faulty.onnx", faulty.to_proto().SerializeToString())
    expect(page.get_by_text("Different structure")).to_be_visible()
    expect(page.get_by_text(f"First divergence: {softmax}")).to_be_visible()
    marked = page.locator('[data-pane="after"] [data-op][data-change="changed"]')
    expect(marked).to_have_count(1)
    expect(marked).to_have_attribute("data-op", "Softmax")

    button(page, "Choose another").click()
    button(page, "With its optimized form").click()
    expect(page.get_by_text("Same results")).to_be_visible()
