"""The lessons' counts are computed. These tests hold the rest of what their text says."""

import re

import numpy as np
import pytest

import passlens
from passlens.app.document import sample_document
from passlens.app.workbench import Workbench
from passlens.runtime.passes.blame import verify_trace
from passlens.sample_models import SAMPLES
from passlens.viz.explorer.api import Explorer
from passlens.viz.lessons.catalog import lessons
from passlens.viz.lessons.tour import Tour, tour_of
from tests.app.pages import open_page, texts
from tests.oracle import assert_equivalent

BLOCK = "LayerNormalization MatMul Split"
UNFUSED = "Reshape " * 4 + "Transpose " * 4 + "MatMul MatMul Div Softmax Add"
DRAWS = "RandomNormalLike RandomNormalLike"

# By lesson and experiment: the operators that remain, and words of the refusal that it shows.
OUTCOMES = {
    ("reading", None): ("Gemm Softmax", None),
    ("reading", "output"): ("MatMul Add Softmax", "graph output"),
    ("dead_code", None): ("MatMul Relu", None),
    ("dead_code", "loss"): ("MatMul Relu Sub Mul ReduceMean", None),
    ("cse", None): (f"Add Tanh Mul {DRAWS} Sub Add", "random"),
    ("cse", "outputs"): (f"Add Tanh Tanh Mul {DRAWS} Sub Add", "random"),
    ("cse", "subtract"): (f"Sub Sub Tanh Tanh Mul {DRAWS} Sub Add", "random"),
    ("folding", None): ("Div Mul Add ReduceMean", None),
    ("folding", "order"): ("Div Mul Add ReduceMean", None),
    ("folding", "large"): ("Div Mul ConstantOfShape Add ReduceMean", "MB to the file"),
    ("batch_norm", None): ("Conv Relu", None),
    ("batch_norm", "input"): ("Conv BatchNormalization Relu", "not a constant"),
    ("batch_norm", "output"): ("Conv BatchNormalization Relu", "graph output"),
    ("shapes", None): ("Reshape", None),
    ("shapes", "swap"): ("Shape Gather Gather Concat Reshape", "No constant target"),
    ("control_flow", None): ("Relu Mul ReduceMean", None),
    ("control_flow", "free"): ("Shape Equal If Relu Mul ReduceMean ReduceMax", None),
    ("transformer", None): (f"{BLOCK} Attention Add", None),
    ("transformer", "weights"): (f"{BLOCK} {UNFUSED}", "graph output"),
    ("transformer", "axis"): (f"{BLOCK} {UNFUSED}", "axis -2"),
    ("wrong_rule", None): ("MaxPool Mul MaxPool Mul Add", None),
    ("wrong_rule", "positive"): ("MaxPool Mul MaxPool Mul Add", None),
    ("wrong_rule", "repaired"): ("MaxPool Mul MaxPool Mul Add", "-0.5"),
    ("latency", None): ("Conv Relu", None),
    ("latency", "same"): ("Conv BatchNormalization Mul Add Relu", None),
    ("kv_cache", None): ("MatMul MatMul MatMul Attention", None),
    ("kv_cache", "uncached"): ("MatMul MatMul MatMul Attention", None),
    ("kv_cache", "long"): ("MatMul MatMul MatMul Attention", None),
    ("passing_check", None): ("ReduceL2", None),
    ("passing_check", "own"): ("ReduceL2", None),
    ("passing_check", "loose"): ("ReduceL2", None),
    ("passing_check", "repaired"): ("ReduceL2 Sign MatMul Sub Relu Add", "can score 32"),
    ("onnxruntime", None): ("FusedConv Flatten FusedGemm", None),
    ("onnxruntime", "basic"): ("Conv Relu Flatten Gemm Tanh", None),
    ("onnxruntime", "ours"): ("Conv Relu Flatten Gemm Tanh", None),
}
CAUGHT = {("wrong_rule", None), ("passing_check", "own"), ("passing_check", "loose")}


def tour(name, experiment=None):
    return tour_of(lessons()[name], lessons()[name].experiment(experiment))


def test_every_lesson_and_experiment_has_its_outcome_here():
    names = {
        (n, e and e.name) for n, known in lessons().items() for e in (None, *known.experiments)
    }
    assert {pair for pair in names if pair[0] != "quantization"} == OUTCOMES.keys()
    assert [lesson.number for lesson in lessons().values()] == list(range(1, len(lessons()) + 1))


@pytest.mark.parametrize(("name", "experiment"), OUTCOMES)
def test_outcome(name, experiment):
    shown, (operators, refusal) = tour(name, experiment), OUTCOMES[name, experiment]
    assert sorted(shown.trace.model.op_counts().elements()) == sorted(operators.split())
    assert [refusal in miss.reason for miss in shown.near_misses[:1]] == [True] * bool(refusal)
    assert (shown.stops[-1].after or shown.stops[-1].before) is shown.trace.model
    for at, stop in enumerate(shown.stops):
        assert shown.position(stop.name) == at
        if stop.rewrite and not stop.step.optimizer:
            assert f"def {stop.rewrite.rule}(" in shown.rule_at(at).source
    if (name, experiment) in CAUGHT:
        assert shown.stops[-1].verification.status == "different"
    else:
        assert {stop.verification.status for stop in shown.stops[1:]} <= {"equal"}
        if name != "cse":  # Its random nodes give other values on each run.
            assert_equivalent(shown.trace.original, shown.trace.model)


@pytest.mark.parametrize("name", lessons())
def test_no_count_is_written_by_hand_and_every_field_is_filled(name):
    lesson = lessons()[name]
    for experiment in (None, *lesson.experiments):
        text = experiment.explanation if experiment else lesson.text + lesson.outcome
        assert not re.search(r"\b(\d+|two|three|four|five|six) (nodes|rewrites|rounds|times)", text)
        shown = tour_of(lesson, experiment)
        filled = shown.fill(text) + shown.text
        assert not re.search(r"\b0 \w*\s?nodes", filled), "A field names an absent operator."
    assert SAMPLES[lesson.model.stem].path == lesson.model


def test_the_order_of_passes_decides_the_rounds():
    bad, good = tour("folding"), tour("folding", "order")
    assert (bad.fill("{rounds}"), good.fill("{rounds}")) == ("3", "1")
    assert bad.fired == good.fired
    assert bad.trace.steps[len(bad.variant.passes) - 1].after.op_counts()["Div"] == 2
    assert bad.trace.model.graph.initializers["scale_1"].array == 4


def test_the_worked_example_of_batch_normalization():
    def first_channel(model):
        weights, bias = (model.graph.initializers[name] for name in model.graph.nodes[0].inputs[1:])
        return weights.array.flat[0], bias.array[0]

    trace = tour("batch_norm").trace
    assert (first_channel(trace.original), first_channel(trace.model)) == ((1, 0.5), (3, 1))


def test_the_reshape_target_becomes_the_stated_constant():
    graph = tour("shapes").trace.model.graph
    assert graph.initializers[graph.nodes[0].inputs[1]].array.tolist() == [0, 0, 2, 4]


def test_the_rewrites_come_in_the_order_that_the_text_tells():
    assert [stop.rewrite.removed[0].op for stop in tour("cse").stops[1:3]] == ["Add", "Tanh"]
    assert tour("control_flow").stops[1].rewrite.scope[0][1] == "then_branch"
    assert list(tour("transformer").fired) == [
        *("fuse_layer_norm", "fuse_attention", "absorb_attention_heads", "merge_sibling_matmuls")
    ]
    assert "target" not in tour("dead_code").trace.model.graph.initializers


def test_verification_catches_the_wrong_rule_at_the_negative_factor():
    shown = tour("wrong_rule")
    statuses = [stop.verification.status for stop in shown.stops[1:]]
    assert statuses == ["equal", "different", "different"]
    verdict = verify_trace(shown.trace)
    guilty = shown.trace.steps[verdict.guilty_step].rewrites[verdict.guilty_rewrite]
    assert guilty is shown.stops[2].rewrite
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_equivalent(shown.trace.original, shown.trace.model)
    assert passlens.verify(shown.trace.original, passlens.optimize(shown.trace.original).model)


def test_the_lesson_on_quantization_tells_what_its_run_measured():
    whole, kept, dynamic = (tour("quantization", name) for name in (None, "keep", "dynamic"))
    assert [stop.layer.name for stop in whole.stops if stop.layer] == ["conv1", "conv2", "dense"]
    assert [whole.stops[at].verification.status for at in (1, -1)] == ["equal", "lossy"]
    figures = whole.trace.quantization
    assert f"{figures.accuracy.sqnr:.1f} dB" in whole.text
    assert kept.trace.quantization.accuracy.sqnr > figures.accuracy.sqnr
    assert kept.trace.quantization.bytes_after > figures.bytes_after
    assert tour("quantization", "int4").trace.quantization.accuracy.sqnr < figures.accuracy.sqnr
    assert kept.fill("{lossy.kept}") == "2 layers"
    assert "DynamicQuantizeLinear" in dynamic.trace.model.op_counts()
    assert "DynamicQuantizeLinear" not in whole.trace.model.op_counts()


def test_an_experiment_puts_its_own_counts_into_the_text():
    assert "2 rewrites take the graph from 6 nodes to 2" in tour("dead_code").text
    assert "from 6 nodes to 5 in 1 rewrite." in tour("dead_code", "loss").text
    assert "to 2" not in tour("dead_code", "loss").text
    assert "no rule fires, and all 3 nodes stay" in tour("batch_norm", "input").text


def test_the_graph_has_the_names_and_weights_that_the_text_mentions():
    def rows(name, label):
        explorer = Explorer(tour(name).trace, mentioned=lessons()[name].mentioned, offline=True)
        boxes = explorer.respond({"kind": "scene", "from": 0, "to": 1})["boxes"]
        (box,) = (box for box in boxes if box["name"] == label)
        return [face and face["rows"] for face in box["faces"]]

    assert ("name", "add_2") in rows("cse", "add_2")[0]
    assert rows("cse", "total")[0] == ()
    before, after = rows("batch_norm", "conv")
    assert before == (("weights", "[1, -2]"), ("bias", "[0.5, 0]"))
    assert [text for _, text in after] == ["[3, -2]", "[1, -1]"]
    assert ("gamma", "[6, 1]") in rows("batch_norm", "norm")[0]


def test_the_cache_saves_what_the_text_says():
    # Each new token has three 2x2 projections, and two products of 2 with each of 64 keys.
    assert "It takes 268\nmultiply-adds" in tour("kv_cache").text
    told = tour("kv_cache", "uncached").fill(
        "{before.macs} {usual.before.macs} {bytes.present_key}"
    )
    assert told == f"{64 * 268:,} 268 512 bytes"


def test_the_model_that_passes_its_check_is_wrong():
    shown = tour("passing_check")
    trace = shown.trace
    assert f"on {shown.stops[-1].verification.trials} sets of inputs" in shown.text
    assert verify_trace(trace), "Not even the check of the rewrite by itself may see it."
    signal = trace.original.graph.initializers["code"].array.T
    verdict = passlens.verify(trace.original, trace.model, inputs={"signal": signal})
    assert verdict.refuses
    assert np.array_equal(verdict.inputs["signal"], signal)


def test_without_onnxruntime_its_lesson_shows_the_original_and_says_why(monkeypatch):
    monkeypatch.setattr(
        "passlens.runtime.passes.external.onnxruntime.import_onnxruntime", lambda: None
    )
    monkeypatch.setattr("passlens.app.views.learn.page.tour_of", Tour)
    app = open_page("learn.page", Workbench(sample_document("digits_cnn")), lesson="onnxruntime")
    assert "Install passlens[onnxruntime]" in texts(app.warning)[0]
    (prose,) = (text for text in texts(app.markdown) if "transformers" in text)
    assert "Together they take" not in prose


def test_a_link_to_a_rewrite_that_is_gone_opens_the_start():
    positions = {None: 0, "7": 0, "x": 0, "1": 1, "all": 1}
    assert {name: tour("reading").position(name) for name in positions} == positions


def test_the_graph_has_the_names_in_the_reason_above_it():
    branches = tour("control_flow")
    original, first = branches.stops[:2]
    assert {"clamp_1", "clamp_2"} <= branches.mentioned(first) - branches.mentioned(original)
    refused = tour("reading", "output")
    assert "product" in refused.mentioned(refused.stops[-1]) - refused.lesson.mentioned
