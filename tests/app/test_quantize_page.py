import threading
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto

import passlens
from passlens.app import quantizing as module
from passlens.app.document import new_document
from passlens.app.quantizing import QuantizeState, Quantizing, SampleChoice
from passlens.app.settings import Settings, configure
from passlens.app.views.explore.page import ExploreState
from passlens.app.views.forms.layers import ShownLayers
from passlens.app.workbench import Workbench
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.passes.pipeline import Pipeline
from passlens.viz.labels import short_names
from tests.app.pages import labelled, open_page, press, texts
from tests.language_models import save_with_tokenizer, successor

RANDOM = np.random.default_rng(0)
SCALES = TensorType(TensorProto.FLOAT, (48,))
NAME = "![a](b) *first*"


def two_layers():
    graph = passlens.GraphBuilder()
    x = graph.input("x", "float32", [1, 48])
    for name in (NAME, "second"):
        x = graph.node("MatMul", x, RANDOM.normal(size=(48, 48)).astype("f4"), name=name)
    graph.output(x)
    return graph.build()


@pytest.fixture
def bench():
    bench = Workbench(new_document(two_layers(), "two.onnx"), Pipeline("none"))
    feeds = [{"x": x} for x in RANDOM.normal(size=(8, 1, 48)).astype("f4")]
    bench.page(QuantizeState).samples = SampleChoice("a list", feeds)
    yield bench
    bench.release()


def finished(app, bench):
    """The page does not wait for its jobs, so this does. Returns the trace on show."""
    quantizing = Quantizing(bench)
    quantizing.calibration().wait()
    tracing = quantizing.tracing(quantizer := quantizing.quantizer())
    tracing.wait()
    if tracing.succeeded:
        quantizing.verifying(quantizer).wait()
    assert not app.run().exception
    return tracing.result() if tracing.succeeded else None


def can_download(app):
    return not labelled(app.get("download_button"), "Download").proto.disabled


def test_keeping_layers_and_a_budget_change_the_figures_and_the_download(bench):
    app = open_page("quantize.page", bench)
    whole = finished(app, bench).quantization
    quantizer = Quantizing(bench).quantizer()
    assert texts([labelled(app.metric, "SQNR")]) == [f"{whole.accuracy.sqnr:.1f} dB"]
    assert any(
        "Lossy" in line and "6 calibrated and 2 scored" in line for line in texts(app.markdown)
    )
    assert can_download(app)

    bench.page(ShownLayers)["harm"] = (bench.model.graph.nodes[0].id,)
    labelled(app.run().toggle, "Keep in float").set_value(True).run()
    kept = finished(app, bench).quantization
    assert [layer.name for layer in kept.layers if not layer.quantized] == [NAME]
    assert kept.accuracy.sqnr > whole.accuracy.sqnr
    assert Quantizing(bench).quantizer() is quantizer
    assert not any(NAME in element.value for element in (*app.markdown, *app.caption))

    press(app, "Keep none")
    labelled(app.number_input, "Budget").set_value(150.0).run()
    finished(app, bench)
    assert any("cannot be met" in line for line in texts(app.markdown))
    assert not can_download(app)
    assert Quantizing(bench.copy()).state.min_sqnr is None


def test_the_explorer_goes_on_to_the_lossy_steps_until_the_model_changes(bench):
    trace = finished(open_page("quantize.page", bench), bench)
    app = open_page("explore.page", bench)
    assert bench.page(ExploreState).trace is trace
    labelled(app.toggle, "int8").set_value(False).run()
    assert not bench.page(ExploreState).trace.quantization
    bench.editor.rename_node("second", "last")
    assert Quantizing(bench).quantizer() is None


def test_a_sample_that_does_not_fit_is_named(bench):
    bench.page(QuantizeState).samples = SampleChoice("2 files", [("short.csv", b"1,2,3")])
    Quantizing(bench).reading().wait()
    assert "short.csv" in texts(open_page("quantize.page", bench).error)[0]


def test_calibration_can_be_stopped_and_started_again(bench, monkeypatch):
    gate, real = threading.Event(), module.Quantizer
    monkeypatch.setattr(module, "Quantizer", lambda *a, **k: gate.wait() and real(*a, **k))
    app = open_page("quantize.page", bench)
    press(app, "Stop")
    gate.set()
    assert "Stopped." in texts(app.info)
    press(app, "Quantize")
    assert finished(app, bench).quantization


def test_a_shared_server_offers_no_folder(bench):
    bench.page(QuantizeState).samples = replace(Quantizing(bench).choice, source=[])
    app = open_page("quantize.page", bench)
    try:
        for shared, ways in ((False, ["Upload", "Folder"]), (True, ["Upload"])):
            configure(Settings(shared=shared))
            app.session_state["samples_menu"] = True
            assert labelled(app.run().segmented_control, "Source").options == ways
    finally:
        configure(Settings())


def test_another_tools_model_gets_the_same_view_and_its_wrong_scale_is_a_fault(bench):
    trace = passlens.quantize(bench.model, level="none")
    editor, state = passlens.Editor(trace.model), bench.page(QuantizeState)
    name, scale = next(w for w in trace.model.graph.initializers.items() if w[1].type == SCALES)
    editor.set_weight(name, scale.array * 2)
    state.inspects_other = True
    for model, verdict in ((trace.model, "no fault found"), (editor.model, "a fault in one")):
        state.other = new_document(model, "other.onnx")
        app = open_page("quantize.page", bench)
        assert any(verdict in line for line in texts(app.markdown))
        assert len(app.get("plotly_chart")) == 1
    assert app.dataframe[0].value["Cause"].tolist() == ["fault", "noise"]
    state.other = bench.document
    assert "no narrower types" in texts(app.run().error)[0]


def test_short_names_keep_what_tells_layers_apart():
    names = [
        f"/encoder/layer.{n}/{part}/dense/MatMul"
        for n in range(3)
        for part in ("attention/output", "output", "intermediate")
    ]
    short = short_names(names, 28)
    assert len(set(short)) == len(names)
    assert max(map(len, short)) <= 28


def test_an_edited_model_reads_text_samples_with_the_originals_tokenizer(tmp_path):
    model = passlens.load(save_with_tokenizer(successor(), tmp_path))
    bench = Workbench(new_document(model, "words.onnx"))
    bench.editor.rename_node(model.graph.nodes[0], "first")
    bench.page(QuantizeState).samples = SampleChoice("text", [("a.txt", b"the cat\nsat")])
    samples = Quantizing(bench).reading().result().samples
    assert [sample.read()["ids"].tolist() for sample in samples] == [[[5, 6]], [[7]]]
