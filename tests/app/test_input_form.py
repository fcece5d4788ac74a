import io

import numpy as np
import pytest
from PIL import Image
from streamlit.testing.v1 import AppTest

from passlens import Editor
from passlens.app.document import Document, sample_document
from passlens.app.workbench import Workbench
from tests.app.pages import texts
from tests.inputs.test_sizes import DECODER
from tests.models import text_model


def script():
    from passlens.app.views.forms.input_form import input_form

    input_form()


@pytest.fixture
def form():
    def start(sample, way):
        app = AppTest.from_function(script, default_timeout=60)
        bench = app.session_state["workbench"] = Workbench(sample_document(sample))
        app.session_state["input_way"] = way
        return app.run(), bench

    return start


def labelled(widgets, label):
    return next(widget for widget in widgets if widget.label == label)


def press(app, label="Use these values"):
    assert not labelled(app.button, label).click().run().exception


def test_generated_values_follow_the_sizes(form):
    app, bench = form("three_input_sum", "Generate")
    labelled(app.selectbox, "Input").select("B").run()
    labelled(app.selectbox, "Kind").select("range").run()
    press(app)
    labelled(app.number_input, "batch").set_value(3).run()
    assert bench.values.feeds["B"].tolist() == [[0], [1], [2]]
    assert bench.inputs()["A"].shape == (3, 1)
    press(app, "Reset")
    assert bench.values.feeds == {}


def test_typed_values_set_the_sizes_and_a_mistake_changes_nothing(form):
    app, bench = form("tiny_transformer", "Text")
    app.text_area[0].set_value("5 6 7")
    press(app)
    assert bench.inputs()["attention_mask"].shape == (1, 3)
    assert labelled(app.number_input, "sequence").disabled
    app.text_area[0].set_value("5 6.5")
    press(app)
    assert "whole numbers" in app.error[0].value
    assert bench.values.feeds["input_ids"].tolist() == [[5, 6, 7]]


def test_the_grid_starts_from_the_current_values(form):
    app, bench = form("gemm_clip", "Grid")
    before = bench.values.feeds["X"]
    press(app)
    assert bench.values.feeds["X"] is not before
    np.testing.assert_array_equal(bench.values.feeds["X"], before, strict=True)


def test_a_picture_is_read_again_when_its_options_change(form):
    app, bench = form("digits_cnn", "File")
    Image.new("L", (20, 30), 51).save(file := io.BytesIO(), "PNG")
    app.file_uploader[0].set_value(("digit.png", file.getvalue(), "image/png")).run()
    np.testing.assert_array_equal(
        bench.values.feeds["image"], np.full((1, 1, 8, 8), 0.2, "f"), strict=True
    )
    labelled(app.checkbox, "Invert").check().run()
    assert bench.values.feeds["image"].max() == np.float32(0.8)


def form_of(text):
    app = AppTest.from_function(script, default_timeout=60)
    bench = app.session_state["workbench"] = Workbench(sample_document("gemm_clip"))
    bench.document = Document("model", Editor(text_model(text)))
    app.session_state["input_way"] = "File"
    return app.run(), bench


def test_a_total_follows_its_parts_and_earlier_choices_give_way():
    app, bench = form_of(DECODER)
    for name, size in (("a", 1), ("b", 100)):
        labelled(app.number_input, name).set_value(size).run()
    assert labelled(app.number_input, "c").value == 101
    labelled(app.number_input, "c").set_value(104).run()
    assert bench.values.sizes(bench.model) == {"n": 1, "a": 4, "b": 100, "c": 104}


def test_an_optional_input_is_left_out_and_verification_keeps_to_the_choices():
    app, bench = form_of("g (optional(float[2]) bias, float[n] x) => (float[n] y) { y = Neg(x) }")
    assert labelled(app.checkbox, "Verify on these inputs only").disabled
    labelled(app.checkbox, "Leave out").check().run()
    labelled(app.number_input, "n").set_value(7).run()
    assert bench.inputs()["bias"] is None
    labelled(app.checkbox, "Verify on these inputs only").check().run()
    assert (job := bench.verifying()).wait(60)
    assert job.result().reason.endswith("with n = 7.")


def test_the_rows_and_columns_of_a_file_are_told():
    app, bench = form_of("g (float[n,2] x) => (float[n,2] y) { y = Neg(x) }")
    app.file_uploader[0].upload("t.csv", b"k,a,b\nx,1,2\ny,3,4\nTotal,4,6").run()
    assert bench.values.feeds["x"].tolist() == [[1, 2], [3, 4]]
    assert 'line 4 ("Total")' in " ".join(texts(app.caption))
