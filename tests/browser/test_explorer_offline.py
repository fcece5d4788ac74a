from playwright.sync_api import expect

import passlens
from passlens.runtime.graph.model import Node
from passlens.viz.explorer.offline import explorer_element, explorer_script
from tests.viz.drawn_models import layers, model_of


def open_file(page, folder, trace):
    file, element = folder / "explorer.html", explorer_element(trace, height="850px")
    file.write_text(f"<meta charset=utf-8>{explorer_script()}{element}", encoding="utf-8")
    page.goto(file.as_uri())


def test_groups_search_rewrites_and_the_inspector_work_from_a_file(page, tmp_path):
    open_file(page, tmp_path, passlens.optimize(layers(), "basic"))
    page.locator("[data-pane=before] .chip.odd").click()
    expect(page.locator("[data-op=Identity][data-change=removed]")).to_be_in_viewport()

    page.get_by_placeholder("Search nodes").fill("layer.1/op_42")
    page.keyboard.press("Enter")
    expect(page.locator("[data-name='/net/layer.1/op_42'].selected").first).to_be_in_viewport()
    expect(page.get_by_role("region", name="Inspector")).to_contain_text("float32 [batch × 4]")

    page.get_by_role("button", name="Main graph").click()
    page.locator("[data-instance='g:block ×8/layer.7']").first.click()
    expect(page.locator("[data-op]")).to_have_count(80)
    page.locator("[data-rewrite]").click()
    expect(page.locator("[data-pane=before] [data-op]")).to_have_count(3)


def test_steps_that_changed_nothing_and_views_that_were_not_recorded(page, tmp_path):
    passes = ["remove_no_ops", "cse", "fuse_gemm", "fuse_pad", "fuse_batch_norm"]
    open_file(page, tmp_path, passlens.optimize("sample:digits_cnn", passes=passes))
    explorer, notice = page.locator(".explorer"), page.locator(".notice")

    page.get_by_role("button", name="changed nothing").click()
    page.locator("[data-step=cse]").click()
    expect(explorer).to_have_attribute("data-showing", "remove_no_ops..cse")
    expect(page.locator("[data-op=BatchNormalization][data-change=kept]")).to_have_count(2)

    page.get_by_label("Compare with").select_option("fuse_gemm")
    expect(explorer).to_have_attribute("data-showing", "remove_no_ops..fuse_gemm")
    expect(page.locator("[data-op=Gemm][data-change=added]")).to_have_count(1)
    page.get_by_label("Compare from").select_option("original")
    expect(notice).to_contain_text("does not hold that view")


def test_the_inspector_shows_a_node_as_it_is_after_the_chosen_rewrite(page, tmp_path):
    open_file(page, tmp_path, passlens.optimize("sample:digits_cnn", passes=["fuse_batch_norm"]))
    page.locator("[data-rewrite='0.0']").click()
    expect(page.locator(".crumbs")).to_contain_text("One rewrite")
    page.locator("[data-pane=after] [data-op=Conv]").click()
    expect(page.locator(".inspector .value b")).to_have_text(["X", "W", "B", "Y"])


def test_search_finds_removed_nodes_and_weights_and_ranks_them(page, tmp_path):
    trace = passlens.optimize("sample:digits_cnn", passes=["fuse_batch_norm"])
    open_file(page, tmp_path, trace)
    field, results = page.get_by_placeholder("Search nodes"), page.locator(".result")
    conv = trace.original.graph.nodes[0]

    field.fill("batchnorm")
    expect(results.locator("em")).to_have_text(["removed by fuse_batch_norm"] * 2)
    field.fill(conv.inputs[1])
    expect(results.locator("bdi").first).to_have_text(conv.label)
    field.fill("no such thing")
    expect(page.locator(".results")).to_have_text("No node or tensor has that in its name.")

    nodes = [
        Node("Identity", ("x",), ("a",), name="größe_old"),
        Node("Neg", ("a",), ("b",), name="größe_new"),
        Node("Abs", ("b",), ("y",), name="Größe"),
    ]
    open_file(page, tmp_path, passlens.optimize(model_of(nodes), passes=["remove_no_ops"]))
    page.locator("[data-step=result]").click()
    field.fill("GRÖSSE")
    expect(results.locator("b")).to_have_text(["Abs", "Neg", "Identity"])
    field.fill("neg  größe")
    expect(results.locator("b")).to_have_text(["Neg"])
