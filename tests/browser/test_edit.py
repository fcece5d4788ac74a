import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.driving import rerunning, upload
from tests.browser.edit_page import EditPage
from tests.editing.test_editor import MNIST_RESULT
from tests.oracle import run_onnxruntime


@pytest.fixture
def edit(page, app_url):
    return EditPage(page, app_url)


def test_a_node_is_changed_and_deleted_and_the_edits_outlive_a_reload(edit, page):
    edit.select("Conv")
    edit.field("pads").fill("1, 1")
    edit.press("Apply")
    expect(page.get_by_role("alert")).to_contain_text('Conv "conv1"')
    edit.field("pads").fill("2, 2, 0, 0")
    edit.press("Apply")
    edit.has("1 edit")
    expect(edit.node("Conv", "changed")).to_be_visible()

    edit.select("Relu")
    expect(edit.field("Node name")).to_have_value("relu1")
    edit.action("Delete")
    edit.press("Delete and reconnect")
    expect(edit.node("Relu", "removed")).to_be_visible()

    page.reload()
    edit.has("2 edits")
    assert edit.model().op_counts()["Relu"] == 1
    edit.press("Undo")
    edit.has("1 edit")
    model = edit.model()
    assert model.op_counts()["Relu"] == 2
    assert model.graph.nodes[0].attributes["pads"] == (2, 2, 0, 0)
    edit.press("Redo")
    edit.has("2 edits")

    edit.button("Recipe").click()
    recipe = edit.download("Download recipe")
    assert [s["edit"] for s in json.loads(recipe)["steps"]] == ["set_attributes", "delete_node"]
    page.keyboard.press("Escape")
    edit.section("History")
    edit.press("Go here")
    edit.has("0 edits")
    edit.button("Recipe").click()
    upload(page, "recipe.json", recipe)
    edit.has("2 edits")


def test_what_is_typed_into_the_grid_a_select_box_and_the_text_is_kept(edit, page):
    edit.select("Relu")
    operator = edit.panel.get_by_role("combobox", name="Operator")
    with rerunning(page):
        operator.fill("Mul")
        operator.press("Tab")
    factor = edit.panel.get_by_role("combobox", name="Input B")
    factor.fill("[3.0]")
    factor.press("Tab")
    expect(operator).to_have_value("Mul")
    edit.press("Apply")
    edit.has("1 edit")

    edit.section("Weights")
    for count, (typed, value) in enumerate([("1e-5", 1e-5), ("0,5", 0.5)], 2):
        edit.type_in_grid(typed)
        edit.press("Apply")
        edit.has(f"{count} edits")
        (node,) = (node for node in edit.model().graph.nodes if node.op == "Constant")
        assert node.attributes["value"].array.tolist() == [np.float32(value)]
    edit.type_in_grid("half")
    edit.press("Apply")
    expect(page.get_by_role("alert")).to_contain_text('"half", not a number')

    edit.section("Text")
    source = edit.field("ONNX text")
    expect(source).to_have_css("background-image", re.compile("svg"))
    source.fill(draft := source.input_value().replace("Mul", "Add"))
    edit.section("Node")
    edit.section("Text")
    expect(source).to_have_value(draft)
    with rerunning(page):
        source.press_sequentially("# still typing")
    page.reload()
    expect(source).to_have_value(re.compile("# still typing"))


def test_mnist_takes_int64_by_clicking(page, serve, shared):
    edit = EditPage(page, serve(shared / "onnxruntime-tests" / "mnist.onnx"))
    edit.section("Inputs")
    edit.choose("Element type", "int64")
    edit.field("Name").fill("Int64Input")
    edit.press("Apply")
    edit.has("1 edit")
    expect(edit.node("Cast", "added")).to_be_visible()
    model, pixels = edit.model(), np.arange(1, 785).reshape(1, 1, 28, 28)
    assert model.opset == 8
    (scores,) = run_onnxruntime(model, {"Int64Input": pixels})
    np.testing.assert_allclose(scores, [MNIST_RESULT], rtol=1e-5)

    edit.action("Sizes")
    edit.field("New size").fill("batch")
    edit.press("Apply")
    edit.has("gives each sample the results")
    (scores,) = run_onnxruntime(edit.model(), {"Int64Input": np.repeat(pixels, 2, 0)})
    np.testing.assert_allclose(scores, [MNIST_RESULT] * 2, rtol=1e-5)


def test_a_model_from_nothing_with_staging_and_text(edit, page):
    edit.press("New model")
    edit.has("new_model.onnx")
    edit.field("Name").fill("x")
    edit.press("Add input")
    edit.has("1 edit")

    edit.press("Stage edits")
    edit.has("0 staged")
    edit.section("Add")
    with rerunning(page):
        edit.choose("Operator", "Mul")
    edit.choose("Input A", "x")
    edit.choose("Input B", "scale")
    edit.press("Add node")
    edit.has('Mul "mul"')
    edit.press("Commit")
    expect(page.get_by_role("alert")).to_contain_text('"scale"')
    edit.section("Weights")
    edit.field("Name").fill("scale")
    edit.field("Rows of values").fill("[1, 2, 3, 4]")
    edit.press("Add weight")
    edit.has('Added the weight "scale"')
    edit.press("Commit")
    edit.has("2 edits")

    edit.section("Text")
    source = edit.field("ONNX text")
    expect(source).to_have_value(re.compile("Mul"))
    text = source.input_value()
    source.fill(text.replace("Mul", "And"))
    edit.press("Apply")
    line = text[: text.index("Mul")].count("\n") + 1
    expect(page.get_by_role("alert")).to_contain_text(f"Line {line}")
    source.fill(text.replace("Mul", "Sub"))
    edit.press("Apply")
    expect(edit.node("Sub", "added")).to_be_visible()
    (result,) = run_onnxruntime(edit.model(), {"x": np.ones((1, 4), np.float32)})
    assert result.tolist() == [[0, -1, -2, -3]]
