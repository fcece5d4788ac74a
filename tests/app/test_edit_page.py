import io

import numpy as np
import pytest
from streamlit.testing.v1 import AppTest

from passlens.app.document import Document
from passlens.app.views.edit.actions import EditState
from passlens.app.workbench import Workbench
from tests.app.pages import labelled, press
from tests.editing.models import BRANCHES, CHAIN, RETRAINED, editor, result, version_1

X = [[-2, 4]]


def script():
    from passlens.app.views.edit import page as edit

    edit.show()


def start(editing, section, op=None, input_at=0, **state):
    app = AppTest.from_function(script, default_timeout=60)
    bench = app.session_state["workbench"] = Workbench(Document("model.onnx", editing))
    node = next((node.id for node in editing.model.graph.walk() if node.op == op), None)
    bench.page(EditState).node, bench.page(EditState).positions["Input"] = node, input_at
    bench.page(EditState).section = section
    for key, value in state.items():
        app.session_state[f"edit_{key}"] = value
    assert not app.run().exception
    return app


def test_one_form_makes_one_step():
    editing = editor(CHAIN)
    app = start(editing, "Node", "LeakyRelu")
    press(app, "Apply")
    assert [info.value for info in app.info] == ["Nothing was changed."]
    labelled(app.selectbox, "Operator").select("Mul").run()
    labelled(app.selectbox, "Input B").select("w")
    labelled(app.text_input, "Output 0").set_value("product")
    press(app, "Apply")
    assert [len(step.rewrites) for step in editing.steps] == [3]
    assert result(editing, x=X) == [[10, -100]]


def test_a_node_in_a_subgraph():
    editing = editor(BRANCHES)
    app = start(editing, "Node", "LeakyRelu", node_action="Insert")
    labelled(app.selectbox, "Where").select("Before it, on t").run()
    labelled(app.selectbox, "Operator").select("Neg").run()
    press(app, "Insert")
    assert result(editing, x=[1, 2], flag=True) == [-1, -2]


def test_a_weight_is_typed_read_from_a_file_and_made_an_input_and_back():
    editing = editor(CHAIN)
    app = start(editing, "Weights", small_weight="Text")
    app.text_area[0].set_value("1, 2")
    press(app, "Apply")
    assert result(editing, x=X) == [[0, -6]]

    np.save(file := io.BytesIO(), [3.0, 4.0])
    app = start(editing, "Weights", small_weight="File")
    labelled(app.file_uploader, "NumPy").upload("w.npy", file.getvalue()).run()
    press(app, "Replace")
    press(start(editing, "Weights", small_weight="Make it an input"), "Turn into an input")
    assert result(editing, x=X, w=[0, 0]) == [[1, -4]]
    press(start(editing, "Inputs", input_at=1), "Turn into a weight")
    assert result(editing, x=X) == [[-2, -8]]


def test_outputs_are_exposed_and_a_part_is_extracted():
    editing = editor(CHAIN)
    app = start(editing, "Outputs", output_action="Add")
    labelled(app.selectbox, "Value").select("b")
    press(app, "Add output")
    press(start(editing, "Outputs"), "Remove output")
    app = start(editing, "Outputs", output_action="Extract a part")
    labelled(app.multiselect, "From").select("a")
    press(app, "Keep only")
    assert result(editing, a=X) == [[8, 24]]


def test_a_draft_of_the_text_outlives_a_refusal_and_a_look_elsewhere():
    editing = editor(CHAIN)
    app = start(editing, "Text")
    original = app.text_area[0].value
    app.text_area[0].set_value(draft := original.replace("Neg", "Nag"))
    press(app, "Apply")
    assert "Nag" in app.error[0].value
    for section in ("History", "Text"):
        app.session_state["workbench"].page(EditState).section = section
        app.run()
    assert app.text_area[0].value == draft
    press(app, "Revert")
    assert app.text_area[0].value == original

    app.text_area[0].set_value(original.replace("Neg", "Abs"))
    press(app, "Apply")
    assert editing.model.op_counts()["Abs"] == 1
    press(app, "Undo")
    assert app.text_area[0].value == original


@pytest.mark.parametrize("section", ["Node", "Weights", "Inputs", "Outputs", "Text", "History"])
def test_names_stay_text(section):
    name = "![x](http://example.invalid/x)"
    editing = editor(
        f'g (float["{name}"] "{name}") => (float[2] y) {{ y = my.Op <k = 1> ("{name}", nowhere) }}',
        domains=["my"],
    )
    editing.rename_node("y", name)
    editing.set_attributes("y", **{name: name})
    editing.add_weight(f"{name}w", [1])
    app = start(editing, section, "my.Op")
    texts = [element.value for element in (*app.markdown, *app.caption, *app.warning, *app.info)]
    texts += [widget.label for widget in (*app.text_input, *app.selectbox, *app.button)]
    assert any("example" in text for text in texts)
    assert not any("![x](" in text for text in texts)


def test_an_element_type_is_chosen_by_name():
    editing = editor(CHAIN)
    editing.insert_node("y", "Cast", to="float16")
    app = start(editing, "Node", "Cast")
    assert labelled(app.selectbox, "to :").value == "float16"
    labelled(app.selectbox, "to :").select("int32")
    press(app, "Apply")
    assert str(editing.model.graph.outputs[0].type) == "int32[n,2]"


def test_a_recipe_that_put_old_weights_back_is_warned_of(tmp_path):
    editing = editor(RETRAINED)
    with pytest.warns(UserWarning, match="whole text"):
        editing.replay(version_1(tmp_path))
    assert "its own values into" in start(editing, "History").warning[0].value
