import re

from playwright.sync_api import expect

import passlens
from tests.models import text_model
from tests.viz.drawn_models import AWKWARD, awkward, chain, layers

CNN = "sample=digits_cnn&step=fuse_batch_norm"
SLOW_RULE = """
import time
from passlens import op, rule

@rule(op("Relu", "x"))
def ponder(match):
    "Takes its time."
    time.sleep(1.5)
"""


def visit(page, url, query=""):
    page.goto(f"{url}/?{query}")
    drawn(page)


def drawn(page):
    expect(page.locator(".explorer")).to_have_attribute("aria-busy", "false")


def nodes(page, pane, change=None, op=None):
    wanted = (f"[data-op={op}]" if op else "[data-op]") + (f"[data-change={change}]" * bool(change))
    return page.locator(f"[data-pane={pane}] {wanted}")


def transforms(page):
    return [world.get_attribute("transform") for world in page.locator(".world").all()]


def search(page, text):
    page.get_by_placeholder("Search nodes").fill(text)
    page.get_by_role("option").filter(has_text=text).first.click()


def upload(page, url, model, path):
    model.save(path)
    visit(page, url)
    page.get_by_role("button", name="digits_cnn").click()
    page.locator("input[type=file]").set_input_files(path)
    expect(page.get_by_role("button", name=path.name)).to_be_visible()
    expect(page.locator("[data-op=Conv]")).to_have_count(0)


def download(page, button):
    with page.expect_download() as saving:
        button.click()
    return saving.value.path().read_bytes()


def test_selecting_panning_and_stepping(page, app_url):
    visit(page, app_url, CNN)
    expect(nodes(page, "before", "removed", "BatchNormalization")).to_have_count(2)
    expect(nodes(page, "after", "changed", "Conv")).to_have_count(2)
    expect(page.locator("[data-step=fuse_batch_norm] [data-verdict=equal]")).to_be_visible()
    row = page.get_by_role("table", name="Op counts").get_by_role("row", name="BatchNormalization")
    expect(row.get_by_role("cell")).to_have_text(["BatchNormalization", "2", "0", "−2"])

    inspector = page.get_by_role("region", name="Inspector")
    nodes(page, "after", op="Conv").first.click()
    expect(inspector).to_contain_text("kernel_shape")
    expect(inspector.locator(".histogram").first).to_be_visible()
    inspector.get_by_text("Documentation").click()
    expect(inspector).to_contain_text("The convolution operator")
    inspector.get_by_role("button", name="Relu").click()
    expect(inspector.get_by_role("heading", name="Relu")).to_be_visible()

    opened = transforms(page)
    page.mouse.move(330, 500)
    page.mouse.wheel(0, -200)
    page.mouse.down()
    page.mouse.move(360, 440, steps=3)
    page.mouse.up()
    moved = transforms(page)
    assert moved[0] == moved[1] != opened[0]

    page.get_by_role("button", name=re.compile("Passes:")).click()  # This reruns the page.
    expect(page.get_by_text("Switch passes off")).to_be_visible()
    page.keyboard.press("Escape")
    assert transforms(page) == moved
    expect(page.locator("[data-op=Relu].selected")).to_have_count(2)

    page.locator(".caption p").click()
    page.keyboard.press("n")
    expect(page.locator(".caption")).to_contain_text("1 of 2")
    expect(nodes(page, "before", op="BatchNormalization")).to_have_count(1)
    page.keyboard.press("2")
    expect(page.locator("[data-pane]")).to_have_count(1)
    page.keyboard.press("3")
    expect(page.locator(".panes.later")).to_have_count(1)
    page.keyboard.press("1")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("[data-step=fuse_batch_norm]")).to_have_attribute("aria-current", "false")
    page.locator("[data-step=original]").click()
    expect(page.locator("[data-pane]")).to_have_count(1)
    page.locator("[data-step=fuse_batch_norm]").click(modifiers=["Shift"])
    expect(nodes(page, "before", "removed", "Dropout")).to_have_count(1)


def test_search_history_links_and_edit(new_page, app_url):
    page = new_page()
    visit(page, app_url, CNN)
    search(page, "Dropout")
    expect(page.locator("[data-op=Dropout][data-change=removed].selected")).to_be_visible()
    page.get_by_role("button", name="removed by remove_no_ops").click()
    expect(page).to_have_url(re.compile("step=remove_no_ops&rewrite=1&node=dropout"))

    visitor = new_page()
    visitor.goto(page.url)
    expect(visitor.locator("[data-op=Dropout].selected")).to_be_visible()
    expect(visitor.locator(".crumbs")).to_contain_text("One rewrite")
    visitor.get_by_role("region", name="Inspector").get_by_role("button", name="Edit").click()
    expect(visitor).to_have_url(re.compile("/edit"))
    expect(visitor.locator("[data-op=Dropout].selected")).to_be_visible()


def test_switching_passes_and_downloading(page, app_url):
    visit(page, app_url, CNN)
    page.locator("summary[aria-label='Download this view']").click()
    assert "− BatchNormalization" in download(page, page.get_by_role("button", name="SVG")).decode()
    table = download(page, page.get_by_role("button", name="Download op counts"))
    assert b"BatchNormalization,2,0,-2" in table

    page.get_by_role("button", name=re.compile("Passes:")).click()
    page.get_by_test_id("stCheckbox").get_by_text("fuse_batch_norm", exact=True).click()
    expect(page.locator("[data-step=fuse_batch_norm]")).to_have_count(0)
    expect(page.locator(".steps [data-step]").nth(1)).to_contain_text("remove_no_ops")
    page.keyboard.press("Escape")
    result = download(page, page.get_by_role("button", name="Download optimized model"))
    counts = passlens.load(result).op_counts()
    assert (counts["BatchNormalization"], counts["Dropout"]) == (2, 0)

    visit(page, app_url, "passes=remove_no_ops,fuse_batch_norm")
    page.get_by_role("button", name=re.compile("Passes:")).click()
    page.locator(".st-key-move_up_fuse_batch_norm button").click()
    expect(page.locator(".steps [data-step]").nth(1)).to_contain_text("fuse_batch_norm")
    page.keyboard.press("Escape")
    page.get_by_text("none", exact=True).click()
    expect(page.locator("[data-step]")).to_have_count(1)


def test_a_subgraph_opens_with_breadcrumbs(page, app_url):
    visit(page, app_url, "sample=cse_subgraph&passes=cse")
    page.locator("[data-pane=after] [data-body=then_branch]").click()
    expect(nodes(page, "before", "removed", "Mul")).to_have_count(1)
    expect(page.locator(".crumbs button")).to_have_text(["Main graph", "If then_branch"])
    page.locator("[data-pane=after] [data-kind=port]").click()
    expect(page.locator("[data-pane=after] [data-kind=input].selected")).to_contain_text("x")
    expect(nodes(page, "after", op="If")).to_have_count(1)


def test_a_group_opens_with_breadcrumbs(page, app_url, tmp_path):
    upload(page, app_url, layers(), tmp_path / "layers.onnx")
    expect(page.locator("[data-step=all]")).to_be_visible()
    page.locator("[data-step=remove_no_ops]").click()
    expect(nodes(page, "before", "removed", "Identity")).to_be_in_viewport()
    group = page.locator("[data-pane=after] [data-kind=group][data-name='net/layer.0']")
    expect(group).to_contain_text("80 ops")
    group.dispatch_event("click")
    expect(page.locator(".crumbs button")).to_have_text(["Main graph", "net", "layer.0"])
    expect(page.locator("[data-op]")).to_have_count(80)
    page.get_by_role("button", name="Main graph").click()
    expect(group).to_have_count(1)


def test_a_large_graph_is_collapsed_and_searchable(page, app_url, tmp_path):
    upload(page, app_url, chain(6000), tmp_path / "chain.onnx")
    expect(page.locator(".headline")).to_contain_text("6,000")
    # The finished trace replaces the first picture, and with it a search that is under way.
    expect(page.get_by_text("changed nothing").first).to_be_visible()
    drawn(page)
    assert 0 < page.locator(".box").count() <= 300
    page.locator(".stage").click(position={"x": 100, "y": 100})
    search(page, "v4321")
    expect(page.locator("[data-op][data-name=v4321].selected")).to_be_in_viewport()


def test_awkward_strings_stay_text(new_page, app_url, tmp_path):
    page = new_page(color_scheme="dark")
    upload(page, app_url, awkward(), tmp_path / "awkward.onnx")
    page.locator("[data-op=Add]").first.click()
    expect(page.get_by_role("region", name="Inspector").locator("p.prose")).to_have_text(AWKWARD)
    assert page.locator(".explorer :is(img, script, a)").count() == 0
    assert page.evaluate("window.broken") is None


def test_the_page_keeps_asking_while_a_long_pass_has_no_news(page, serve, tmp_path):
    (rules := tmp_path / "slow.py").write_text(SLOW_RULE)
    visit(page, serve("--rules", rules), "passes=ponder,fuse_batch_norm")
    expect(page.locator("[data-step=fuse_batch_norm]")).to_be_visible()


def test_a_model_that_cannot_be_optimized_is_drawn_without_a_download(page, app_url, tmp_path):
    cycle = text_model("g (float[2] x) => (float[2] y) { a = Add(x, y)  y = Relu(a) }")
    upload(page, app_url, cycle, tmp_path / "cycle.onnx")
    expect(page.get_by_text("the graph has a cycle")).to_be_visible()
    expect(page.get_by_role("button", name="Download optimized model")).to_be_disabled()
