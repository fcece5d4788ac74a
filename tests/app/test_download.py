"""The gate, as the download buttons show it."""

import pytest
from streamlit.testing.v1 import AppTest

import passlens
from passlens.app.document import Document
from passlens.app.workbench import Workbench
from tests.app.pages import open_page
from tests.editing.models import editor
from tests.models import text_model


def script(model, verdict):
    from passlens.app.views.forms.download import download_model

    download_model("Download model", model, verdict, "m.onnx", "optimized")


def button(app):
    [found] = (it.proto for it in app.get("download_button") if it.label == "Download model")
    return found


@pytest.mark.parametrize(
    ("op", "disabled", "hint"),
    [("Relu", False, "Equal"), ("Abs", True, "Different"), (None, True, "being verified")],
)
def test_only_a_model_that_the_gate_lets_through_can_be_downloaded(op, disabled, hint):
    text = "g (float[N] x) => (float[N] y) {{ y = {}(x) }}"
    original, result = (text_model(text.format(name)) for name in ("Relu", op or "Relu"))
    verdict = passlens.verify(original, result) if op else None
    shown = button(AppTest.from_function(script, args=(result, verdict), default_timeout=60).run())
    assert (shown.disabled, hint in shown.help) == (disabled, True)


def test_the_edit_page_refuses_a_model_that_no_longer_runs():
    editing = editor("g (float[A] a, float[B] b) => (float[?] y) { y = PRelu(a, b) }")
    editing.set_shapes({"a": [4], "b": [3]})
    bench = Workbench(Document("m.onnx", editing))
    assert bench.checking_edits().wait(60)
    shown = button(open_page("edit.page", bench))
    assert (shown.disabled, "Only the original runs" in shown.help) == (True, True)
