import io

import numpy as np
import pytest
from PIL import Image
from streamlit.testing.v1 import AppTest

from passlens.app.document import sample_document
from passlens.app.workbench import Workbench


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
