"""Each page's results follow from the tab's state."""

import threading

import numpy as np
import pytest
import streamlit as st

import passlens
from passlens.app.canvas import Canvases, CanvasState
from passlens.app.document import Document, sample_document
from passlens.app.views.run.setup import RunState
from passlens.app.workbench import Workbench
from passlens.runtime.execution.providers import BUILTIN, CPU
from passlens.runtime.passes.pipeline import Pipeline
from passlens.runtime.regression.check import Checker
from passlens.runtime.regression.suite import find_suite, run_suite
from passlens.sample_models import SAMPLES
from tests.app.pages import labelled, open_page, press, texts
from tests.models import text_model


def bench_of(text):
    return Workbench(Document("m.onnx", passlens.Editor(text_model(text)), is_upload=True))


@pytest.mark.parametrize(
    ("link", "message"),
    [
        ({"step": "fuse_batchnorm"}, "fuse_batch_norm"),
        ({"node": "conv9"}, 'no node "conv9"'),
        ({"step": "remove_no_ops", "rewrite": "7"}, 'no rewrite "7"'),
        ({"body": "if:then"}, 'no body "if:then"'),
        ({"model": "theirs.onnx", "level": "none"}, '"theirs.onnx", which is not here'),
        ({"sample": "nonesuch"}, 'no sample "nonesuch"'),
    ],
)
def test_a_link_to_what_there_is_not_gets_a_message_that_stays(link, message):
    bench = Workbench(sample_document("digits_cnn"))
    bench.tracing().wait()
    app = open_page("explore.page", bench, **link)
    assert message in texts(app.run().warning)[0]
    assert bench.pipeline == Pipeline()
    press(app, "Dismiss")
    assert not app.warning


def test_a_link_finds_a_listed_model_and_a_good_one_gets_no_message():
    bench = bench_of("g (float[2] x) => (float[2] y) { a = Identity(x)  y = Neg(a) }")
    model = bench.model
    assert not open_page("explore.page", bench, sample="gemm_clip").warning
    app = open_page("explore.page", bench, model="m.onnx", step="remove_no_ops", node="a")
    bench.tracing().wait()
    assert (bench.model, texts(app.run().warning)) == (model, [])


@pytest.mark.parametrize("field", ["try", "rewrite", "node"])
def test_so_does_a_link_to_a_lesson(field):
    app = open_page("learn.page", Workbench(sample_document("gemm_clip")), **{field: "nonesuch"})
    assert "nonesuch" in texts([*app.warning, *app.toast])[0]


def test_a_lessons_passes_do_not_carry_over_to_the_next_model(monkeypatch):
    monkeypatch.setattr("passlens.app.views.learn.page.go_to", lambda page: None)
    press(open_page("learn.page", bench := Workbench(sample_document("gemm_clip"))), "Explore")
    assert len(bench.pipeline.running) == 1
    bench.open(sample_document("digits_cnn"))
    assert "BatchNormalization" not in bench.tracing().result().model.op_counts()


def test_compare_follows_the_edits_and_the_level():
    bench = bench_of("g (float[2] x) => (float[2] y) { a = Identity(x)  y = Neg(a) }")
    press(app := open_page("compare", bench), "With its optimized form")
    bench.editor.set_op("y", "Abs")
    assert texts(app.run().subheader)[1:] == [
        ":orange[Different structure]",
        ":green[Same results]",
    ]
    bench.pipeline = Pipeline("none")
    assert ":green[Same structure]" in texts(app.run().subheader)


def test_run_marks_generated_inputs_shows_all_outputs_and_names_each_provider():
    names = [f"y{at}" for at in range(7)]
    outputs = ", ".join(f"float[2] {name}" for name in names)
    nodes = " ".join(f"{name} = Add(a, b)" for name in names)
    bench = bench_of(f"g (float[2] x, float[2] b) => ({outputs}) {{ a = Identity(x) {nodes} }}")
    bench.values.give(bench.model, {"b": np.ones(2, np.float32)}, "typed")
    bench.providers, bench.page(RunState).seconds = (BUILTIN, CPU), 0.1
    app = open_page("run.page", bench)
    assert texts(app.info) == ["Some inputs are generated, not real data."]
    assert list(app.dataframe[0].value["Values"]) == ["generated", "typed"]
    assert [list(table.value["Output"]) for table in app.dataframe[1:3]] == [names, names]
    assert [text.split(":")[0] for text in texts(app.success)] == [
        "**On builtin with NumPy kernels",
        "**On CPU",
    ]

    press(app, "Time every pass")
    timed, deployed = (t.value.iloc[:, 0] for t in open_page("run.page", bench).dataframe[-2:])
    assert list(deployed) == list(timed)[2:]
    assert [name.rpartition(" on ")[2] for name in timed] == ["builtin"] * 2 + ["CPU"] * 2


@pytest.mark.parametrize(("limit", "is_timed"), [(1e9, True), (0, False)])
def test_run_opens_on_a_first_histogram_only_where_a_run_is_cheap(monkeypatch, limit, is_timed):
    monkeypatch.setattr("passlens.app.views.run.page.CHEAP_SECONDS", limit)
    app = open_page("run.page", bench_of("g (float[2] x) => (float[2] y) { y = Relu(x) }"))
    assert any("A first look" in text for text in texts(app.caption)) == is_timed
    assert len(app.get("plotly_chart")) == is_timed


@pytest.mark.parametrize(("name", "value"), [("i:v", 12), ("o:next", 24), ("i:i", 2)])
def test_a_loop_bodys_input_or_output_shows_its_own_value(name, value):
    bench = bench_of(
        """g (float[1] x) => (float[1] z) <int64 n = {4}, bool yes = {1}> {
        z = Loop(n, yes, x) <body = b (int64 i, bool c, float[1] v) => (bool go, float[1] next) {
            go = Identity(c)  next = Add(v, v) }> }"""
    )
    bench.values.give(bench.model, {"x": np.array([3], np.float32)}, "typed")
    bench.page(RunState).tab = "Tensors"
    scope = [[bench.model.graph.nodes[0].id, "body"]]
    bench.page(Canvases)["tensors"] = CanvasState(
        selected={"key": name, "scope": scope, "pane": "after"}
    )
    app = open_page("run.page", bench)
    labelled(app.number_input, "Iteration").set_value(2).run()
    assert app.dataframe[-1].value.to_numpy().tolist() == [[value]]


@pytest.fixture
def review(tmp_path):
    """The Review page, after a check of two models that have changed."""
    (models := tmp_path / "models").mkdir()
    text = SAMPLES["gemm_clip"].path.read_text()
    for alpha in ("2.0", "3.0"):
        for name in "ab":
            (models / f"{name}.onnxtxt").write_text(text.replace("alpha = 2.0", f"alpha = {alpha}"))
        if alpha == "2.0":
            run_suite(find_suite([str(models)], tmp_path / "baselines"), Checker(update=True))
    app = open_page("review", Workbench(sample_document("gemm_clip")))
    check(app, models, tmp_path / "baselines")
    return app


def check(app, models, baselines):
    for field, folder in zip(app.text_input, (models, baselines), strict=True):
        field.set_value(str(folder))
    press(app, "Check")


def test_review_checks_the_corrected_folder(review, tmp_path):
    assert "**2 models: 2 changed.**" in texts(review.markdown)
    check(review, tmp_path / "models", tmp_path / "elsewhere")
    assert "**2 models: 2 missing.**" in texts(review.markdown)
    check(review, tmp_path / "nowhere", tmp_path / "baselines")
    assert ("nowhere" in review.error[0].value, len(review.radio)) == (True, 0)


def test_a_second_click_on_accept_accepts_nothing_more(review):
    press(review, "Accept")
    assert labelled(review.button, "Accept").disabled
    assert "**2 models: 1 recorded, 1 changed.**" in texts(review.markdown)
    press(review, "Next failure")
    press(review, "Accept")
    assert "**2 models: 2 recorded.**" in texts(review.markdown)


def test_a_baseline_that_has_changed_on_disk_is_not_overwritten(review, tmp_path):
    (baseline := tmp_path / "baselines" / "a.onnxtxt.baseline").write_text("a colleague's")
    press(review, "Accept")
    assert "has changed since it was checked" in review.error[0].value
    assert baseline.read_text() == "a colleague's"


def test_stop_does_not_wait_for_the_model_under_way(review, tmp_path, monkeypatch):
    reached, gate, recorded = threading.Event(), threading.Event(), []

    @passlens.rule(passlens.op("Gemm", ...))
    def wait_at_the_gate(match):
        """Stands for a long step."""
        reached.set()
        gate.wait(60)

    def press_stop(job, *_, **__):
        reached.wait(60)
        job.cancel.set()
        st.rerun()

    bench = review.session_state["workbench"]
    bench.pipeline = Pipeline(rules=(wait_at_the_gate,))
    monkeypatch.setattr("passlens.runtime.regression.check.record", lambda *a: recorded.append(a))
    monkeypatch.setattr("passlens.app.views.review.await_job", press_stop)
    check(review, tmp_path / "models", tmp_path / "new")
    job = bench.jobs.find("review", None)
    assert (texts(review.info), job.done) == (["Stopped."], False)
    gate.set()
    job.wait()
    assert not recorded
