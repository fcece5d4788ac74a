"""The gate, as the download buttons show it."""

import pytest
from streamlit.testing.v1 import AppTest

import passlens
from passlens.app.document import Document
from passlens.app.workbench import Workbench
from tests.app.pages import open_page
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
    text = "g (float[8] a) => (float y) <float at = {5}> { i = Cast<to = 7>(at) y = Gather(a, i) }"
    editing = passlens.Editor(text_model(text), verify=False)
    editing.set_weight("at", 50.0)  # Only a run shows that the index is out of range.
    bench = Workbench(Document("m.onnx", editing))
    assert bench.checking_edits().wait(60)
    shown = button(open_page("edit.page", bench))
    assert (shown.disabled, "Only the original runs" in shown.help) == (True, True)
