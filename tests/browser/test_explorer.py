import re
from urllib.parse import quote, urlsplit

from playwright.sync_api import expect

import passlens
from tests.models import text_model
from tests.viz.drawn_models import AWKWARD, awkward, chain, layers

CNN = "sample=digits_cnn&step=fuse_batch_norm"
WAITING_RULE = """
import os, time
from passlens import op, rule

@rule(op("Identity", "x"))
def wait_at_the_gate(match):
    "Holds the passes back until the test lets them go on."
    while not os.path.exists(os.environ["GATE"]):
        time.sleep(0.05)
"""
HOLD_THE_NEXT_TRACE = """() => {
    const host = passlensHosts.get("explorer");
    host.receive = (component, data) => {
        if (data.outline.serial === host.serial)
            return host.constructor.prototype.receive.call(host, component, data);
        window.deliver = () => delete host.receive && host.receive(component, data);
    };
}"""
CONTRAST = r"""(element) => {
    const { color, backgroundColor } = getComputedStyle(element);
    const linear = (level) => ((level / 255 + 0.055) / 1.055) ** 2.4;
    const [one, other] = [color, backgroundColor].map((text) => {
        const [r, g, b] = text.match(/[\d.]+/g).map(linear);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    });
    return Math.max(one / other, other / one);
}"""


def visit(page, url, query=""):
    """Waits for the verification, after which the server has no more news."""
    page.goto(f"{url}/?{query}")
    expect(page.locator(".status [data-verdict]")).to_be_visible()
    drawn(page)


def drawn(page):
    """With its types, so that it will not be drawn again."""
    expect(page.locator(".explorer[aria-busy=false][data-provisional=false]")).to_be_visible()


def fresh(page, selector):
    """Streamlit leaves what a rerun will replace on the page until that has ended."""
    return page.locator(f"{selector}:not([data-stale=true] *)")


def open_passes(page):
    page.get_by_role("button", name="Passes", exact=True).click()
    expect(page.get_by_text("Switch passes off")).to_be_visible()


def close_passes(page):
    page.get_by_role("button", name="Passes", exact=True).click()
    expect(page.get_by_text("Switch passes off")).to_have_count(0)


def nodes(page, pane, change=None, op=None):
    wanted = (f"[data-op={op}]" if op else "[data-op]") + (f"[data-change={change}]" * bool(change))
    return page.locator(f"[data-pane={pane}] {wanted}")


def search(page, text):
    """The first result, once it is listed."""
    page.get_by_placeholder("Search nodes").fill(text)
    result = page.get_by_role("option").filter(has_text=text).first
    expect(result).to_be_visible()
    return result


def upload(page, url, model, path):
    model.save(path)
    visit(page, url)
    page.locator(".st-key-model_menu").get_by_role("button", name="digits_cnn").click()
    page.locator("input[type=file]").set_input_files(path)
    expect(page.locator(".st-key-model_menu")).to_contain_text(path.name)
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

    before, after = (page.locator(f"[data-pane={pane}] .world") for pane in ("before", "after"))
    opened = before.get_attribute("transform")
    page.mouse.move(330, 500)
    page.mouse.wheel(0, -200)
    expect(before).not_to_have_attribute("transform", opened)
    zoomed = before.get_attribute("transform")
    page.mouse.down()
    page.mouse.move(360, 440, steps=3)
    page.mouse.up()
    expect(before).not_to_have_attribute("transform", zoomed)
    moved = before.get_attribute("transform")  # The moves were handled before the release.
    expect(after).to_have_attribute("transform", moved)

    open_passes(page)  # This reruns the page.
    close_passes(page)
    expect(before).to_have_attribute("transform", moved)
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
    expect(page.locator(".explorer")).to_have_attribute("data-showing", "original..original")
    expect(page.locator("[data-pane]")).to_have_count(1)
    page.locator("[data-step=fuse_batch_norm]").click(modifiers=["Shift"])
    expect(nodes(page, "before", "removed", "Dropout")).to_have_count(1)


def test_search_history_links_and_edit(new_page, app_url):
    page = new_page()
    visit(page, app_url, CNN)
    search(page, "Dropout").click()
    expect(page.locator("[data-op=Dropout][data-change=removed].selected")).to_be_visible()
    page.get_by_role("button", name="removed by remove_no_ops").click()
    expect(page).to_have_url(re.compile("step=remove_no_ops&rewrite=1&node=dropout"))

    visitor = new_page()
    visit(visitor, app_url, urlsplit(page.url).query)
    expect(visitor.locator("[data-op=Dropout].selected")).to_be_visible()
    expect(visitor.locator(".crumbs")).to_contain_text("One rewrite")
    visitor.get_by_role("region", name="Inspector").get_by_role("button", name="Edit").click()
    expect(visitor).to_have_url(re.compile("/edit"))
    expect(visitor.locator(".st-key-edit_canvas [data-op=Dropout].selected").first).to_be_visible()


def test_switching_passes_and_downloading(page, app_url):
    visit(page, app_url, CNN)
    page.locator("summary[aria-label='Download this view']").click()
    assert "− BatchNormalization" in download(page, page.get_by_role("button", name="SVG")).decode()
    table = download(page, page.get_by_role("button", name="Download op counts"))
    assert b"BatchNormalization,2,0,-2" in table

    open_passes(page)
    fresh(page, ".st-key-pass_fuse_batch_norm").get_by_text("fuse_batch_norm").click()
    expect(page.locator("[data-step=fuse_batch_norm]")).to_have_count(0)
    expect(page.locator(".steps [data-step]").nth(1)).to_contain_text("remove_no_ops")
    close_passes(page)
    result = download(page, page.get_by_role("button", name="Download optimized model"))
    counts = passlens.load(result).op_counts()
    assert (counts["BatchNormalization"], counts["Dropout"]) == (2, 0)

    visit(page, app_url, "passes=remove_no_ops,fuse_batch_norm")
    open_passes(page)
    fresh(page, ".st-key-move_up_fuse_batch_norm button").click()
    expect(page.locator(".steps [data-step]").nth(1)).to_contain_text("fuse_batch_norm")
    close_passes(page)
    page.locator(".st-key-level").get_by_text("none", exact=True).click()
    expect(page.locator("[data-step]")).to_have_count(1)


def test_a_small_dark_window_with_colours_from_a_link(new_page, app_url):
    page = new_page(color_scheme="dark")
    page.set_viewport_size({"width": 1280, "height": 720})
    visit(
        page, app_url, "sample=tiny_transformer&level=all&step=all&view=overlay&colour=parameters"
    )
    expect(page.locator("[data-pane]")).to_have_count(1)
    expect(page.locator(".heat-scale")).to_contain_text("Parameters")
    page.keyboard.press("1")
    page.get_by_label("Colour by (C)").click()
    page.get_by_role("button", name="error").click()
    expect(page.locator(".heat-scale")).to_contain_text("Relative error")
    expect(page).to_have_url(re.compile("step=all&colour=error$"))

    assert page.locator("[data-pane=after]").bounding_box()["width"] > 380
    expect(page.locator(".caption")).to_be_in_viewport(ratio=1)  # So the toolbar is one row.
    expect(page.locator(".counts tbody tr").nth(6)).to_be_in_viewport(ratio=1)
    button = page.get_by_role("button", name="Download optimized model")
    expect(button).to_be_enabled()
    assert button.evaluate(CONTRAST) > 4.5

    page.locator("[data-step=result]").click()
    page.locator("summary[aria-label='Download this view']").click()
    with page.expect_download() as saving:
        page.get_by_role("button", name="DOT").click()
    assert saving.value.suggested_filename == "tiny_transformer-result-error.dot"


def test_a_subgraph_opens_with_breadcrumbs(page, app_url):
    visit(page, app_url, "sample=cse_subgraph&passes=cse")
    page.locator("[data-pane=after] [data-body=then_branch]").click()
    expect(nodes(page, "before", "removed", "Mul")).to_have_count(1)
    expect(page.locator(".crumbs button")).to_have_text(["Main graph", "If then_branch"])
    expect(page).to_have_url(re.compile("body=choose%3Athen_branch"))
    visit(page, app_url, urlsplit(page.url).query)
    expect(page.locator(".crumbs button")).to_have_text(["Main graph", "If then_branch"])
    page.locator("[data-pane=after] [data-kind=port]").click()
    expect(page.locator("[data-pane=after] [data-kind=input].selected")).to_contain_text("x")
    expect(nodes(page, "after", op="If")).to_have_count(1)


def test_a_group_opens_with_breadcrumbs(page, app_url, tmp_path):
    upload(page, app_url, layers(), tmp_path / "layers.onnx")
    expect(page.locator("[data-step=all]")).to_be_visible()
    block = page.locator("[data-pane=after] [data-role=block]")
    expect(block).to_be_in_viewport(ratio=1)
    block.locator(".chip.odd").click()
    expect(page.locator(".crumbs button")).to_have_text(["Main graph", "block ×8", "layer.5"])
    expect(page.locator(".caption")).to_contain_text("layer.5 lacks 1")

    page.locator("[data-step=remove_no_ops]").click()
    expect(nodes(page, "before", "removed", "Identity")).to_be_in_viewport()
    group = page.locator("[data-pane=after] [data-kind=group][data-name='block ×8/layer.0']")
    expect(group).to_be_attached()
    expect(group).to_have_text("")  # What is out of view is drawn when it comes in.
    page.get_by_role("button", name="Fit (F)").click()
    expect(group).to_contain_text("80 ops")
    group.click()
    expect(page.locator(".crumbs button")).to_have_text(["Main graph", "block ×8", "layer.0"])
    expect(page.locator("[data-op]")).to_have_count(80)
    page.get_by_role("button", name="Main graph").click()
    expect(block).to_have_count(1)


def test_a_large_graph_is_collapsed_and_searchable(page, app_url, tmp_path):
    upload(page, app_url, chain(6000), tmp_path / "chain.onnx")
    expect(page.locator(".headline")).to_contain_text("6,000")
    expect(page.locator("[data-kind=group]").first).to_be_attached()
    expect(page.locator("[data-pane] [data-key]").nth(300)).to_have_count(0)
    search(page, "v4321").click()
    expect(page.locator("[data-op][data-name=v4321].selected")).to_be_in_viewport()


def test_awkward_strings_stay_text(new_page, app_url, tmp_path):
    page = new_page(color_scheme="dark")
    upload(page, app_url, awkward(), tmp_path / "awkward.onnx")
    expect(page.locator("[data-op=Identity][data-change=removed]")).to_be_visible()
    page.locator("[data-op=Add]").first.click()
    expect(page.get_by_role("region", name="Inspector").locator("p.prose")).to_have_text(AWKWARD)
    expect(page.locator(".explorer :is(img, script, a)")).to_have_count(0)
    assert page.evaluate("window.broken") is None


def test_a_choice_made_just_as_the_passes_finish_is_kept(new_page, serve, tmp_path):
    layers().save(model := tmp_path / "layers.onnx")
    (rules := tmp_path / "waiting.py").write_text(WAITING_RULE)
    gate = tmp_path / "gate"
    url = serve(model, "--rules", rules, env={"GATE": str(gate)})

    for name, is_in_view in (("/net/layer.0/op_1", True), ("/net/layer.7/op_42", False)):
        gate.unlink(missing_ok=True)
        page = new_page()
        group = "&group=block ×8/layer.0" * is_in_view
        page.goto(f"{url}/?passes=wait_at_the_gate,remove_no_ops{group}")
        drawn(page)
        expect(page.get_by_role("button", name="Passes").first).to_be_visible()  # It comes later.
        node = page.locator(f"[data-op][data-name='{name}']")
        choice = node if is_in_view else search(page, name)
        # The page must keep asking, although the server's replies are all the same.
        turns = "passlensHosts.get('explorer').count"
        page.wait_for_function(f"{turns} > {page.evaluate(turns)} + 1")

        page.evaluate(HOLD_THE_NEXT_TRACE)
        gate.touch()
        page.wait_for_function("Boolean(window.deliver)")
        choice.click()
        page.evaluate("deliver()")

        expect(page.locator("[data-step=remove_no_ops]")).to_be_visible()
        drawn(page)
        expect(node.and_(page.locator(".selected"))).to_be_in_viewport()
        expect(page).to_have_url(re.compile(f"step=original&.*node={quote(name, safe='')}"))
        page.close()


def test_a_model_that_cannot_be_optimized_is_drawn_without_a_download(page, app_url, tmp_path):
    cycle = text_model("g (float[2] x) => (float[2] y) { a = Add(x, y)  y = Relu(a) }")
    upload(page, app_url, cycle, tmp_path / "cycle.onnx")
    expect(page.locator(".status").get_by_text("the graph has a cycle")).to_be_visible()
    expect(page.get_by_role("button", name="Download optimized model")).to_be_disabled()
