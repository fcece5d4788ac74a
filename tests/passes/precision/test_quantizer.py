import itertools
import pickle
import threading
from dataclasses import replace

import numpy as np
import pytest

import passlens
from passlens.runtime.checking.accuracy import AccuracyMeter
from passlens.runtime.execution import providers
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.inputs.samples import read_samples
from passlens.runtime.kernels.interruption import Cancelled
from passlens.runtime.passes.blame import verdict_without_running, verify_trace
from passlens.runtime.passes.precision.budget import most_saving
from passlens.runtime.passes.precision.calibration import Calibration
from passlens.runtime.passes.precision.quantizer import Quantizer
from passlens.runtime.passes.precision.records import Layer
from passlens.runtime.passes.precision.settings import QuantizeSettings
from tests.models import text_model
from tests.passes.precision.networks import network, perceptron, residual_network, samples, sqnr

MODEL = perceptron()
FEEDS = samples(MODEL, 8, n=16)
HELD_BACK = [FEEDS[2], FEEDS[6]]
FITTING = [feed for at, feed in enumerate(FEEDS) if at not in (2, 6)]


@pytest.fixture(scope="module")
def quantizer():
    return Quantizer(passlens.optimize(MODEL), QuantizeSettings(), read_samples(FEEDS, MODEL))


def in_float(trace):
    return {layer.name for layer in trace.quantization.layers if not layer.quantized}


def test_the_figures_are_those_of_the_held_back_samples(quantizer):
    trace = quantizer.trace()
    record = trace.quantization
    assert record.accuracy.sqnr == pytest.approx(sqnr(MODEL, trace.model, HELD_BACK), abs=0.01)
    assert (record.calibration_samples, record.accuracy.samples) == (6, 2)
    assert record.curve[0].weight_bytes == record.bytes_after < 0.32 * record.bytes_before
    assert min(record.latency.before, record.latency.after) > 0


def test_held_back_samples_choose_nothing():
    def result(feeds):
        trace = passlens.quantize(MODEL, calibration=feeds, activations="static")
        return trace.model.to_proto(), [layer.sqnr for layer in trace.quantization.layers]

    def louder(at):
        return [{"x": feed["x"] * (9 if n == at else 1)} for n, feed in enumerate(FEEDS)]

    assert result(louder(2)) == result(FEEDS) != result(louder(3))


def test_a_harm_is_that_of_a_model_with_only_that_layer_quantized(quantizer):
    names = [layer.name for layer in quantizer.layers]
    for layer in quantizer.layers:
        alone = quantizer.trace([name for name in names if name != layer.name], timed=False)
        assert layer.sqnr == pytest.approx(sqnr(MODEL, alone.model, FITTING), abs=0.1)
    harms = [layer.sqnr for layer in quantizer.layers]
    assert harms == sorted(harms)


def test_the_verdict_is_lossy_and_never_equal(quantizer):
    trace = quantizer.trace(timed=False)
    for verdict in (verify_trace(trace, each_step=True), verdict_without_running(trace)):
        assert (verdict.status, bool(verdict), verdict.refuses) == ("lossy", False, False)
        assert f"SQNR {trace.quantization.accuracy.sqnr:.1f} dB" in verdict.reason
        assert "top-1" in verdict.reason


def test_the_gate_refuses_a_quantized_model_that_does_not_load(quantizer):
    trace = quantizer.trace(timed=False)
    graph = trace.model.graph
    weights = {
        name: Tensor.of(t.array.astype("i2")) if t.array.dtype == "i1" else t
        for name, t in graph.initializers.items()
    }
    broken = replace(trace.model, graph=replace(graph, initializers=weights))
    steps = (*trace.steps[:-1], replace(trace.steps[-1], after=broken))
    assert verify_trace(replace(trace, steps=steps)).status == "different"


@pytest.mark.parametrize(
    ("keep", "kept"),
    [
        (["/body/first/MatMul"], {"first"}),
        (["/body"], {"first", "second"}),
        (["second"], {"second"}),
        (["*/s*/MatMul"], {"second"}),
        (["/head/Add"], {"head"}),  # The optimizer has merged it into a Gemm.
    ],
)
def test_keep_takes_nodes_groups_and_patterns(quantizer, keep, kept):
    trace = quantizer.trace(keep, timed=False)
    assert {name.split("/")[-2] for name in in_float(trace)} == kept
    assert trace.model.op_counts()["MatMulInteger"] == 3 - len(kept)
    assert all(keep[0] in miss.reason for miss in trace.steps[-1].refusals)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keep": ["/body/frist/MatMul"]}, 'Did you mean "/body/first/MatMul"'),
        ({"keep": ["Relu"]}, "names no layer"),
        ({"keep": ["*"]}, "nothing to quantize"),
        ({"keep": "/head"}, "takes a list"),
        ({"to": "int7"}, "no precision"),
        ({"min_sqnr": float("nan")}, "number of decibels"),
        ({"calibration": 3}, "not int"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(passlens.PasslensError, match=message):
        passlens.quantize(MODEL, **arguments)


def test_a_quantized_model_is_not_quantized_again(quantizer):
    with pytest.raises(passlens.PasslensError, match="no layer to quantize"):
        passlens.quantize(quantizer.trace(timed=False).model)


def test_a_budget_keeps_the_fewest_bytes(quantizer):
    names = [layer.name for layer in quantizer.layers]
    choices = [kept for count in range(3) for kept in itertools.combinations(names, count)]
    records = [quantizer.trace(kept, timed=False).quantization for kept in choices]
    for budget in (record.accuracy.sqnr - 0.05 for record in records):
        found = quantizer.trace(min_sqnr=budget, timed=False).quantization
        assert found.accuracy.sqnr >= budget
        assert found.bytes_after == min(r.bytes_after for r in records if r.accuracy.sqnr >= budget)


def test_the_knapsack_is_not_greedy():
    layers = [Layer((), size, sqnr=-10 * np.log10(noise)) for size, noise in [(7, 6), (5, 4.9)] * 2]
    assert most_saving(layers, 10) == [layers[1], layers[3]]


def test_a_budget_out_of_reach_gives_the_nearest_result():
    with pytest.raises(passlens.PasslensError, match="90 dB cannot be met") as failure:
        passlens.quantize(MODEL, calibration=FEEDS, min_sqnr=90)
    nearest = failure.value.trace
    assert len(in_float(nearest)) == 2
    assert f"nearest is {sqnr(MODEL, nearest.model, HELD_BACK):.1f} dB" in str(failure.value)
    assert verdict_without_running(nearest).refuses
    assert (
        pickle.loads(pickle.dumps(nearest)).quantization.accuracy == nearest.quantization.accuracy
    )


def test_it_works_without_onnxruntime(monkeypatch):
    model = residual_network()
    feeds = samples(model)
    with_it = passlens.quantize(model, calibration=feeds).quantization
    monkeypatch.setattr(providers, "import_onnxruntime", lambda: None)
    trace = passlens.quantize(model, calibration=feeds)
    assert trace.quantization.runtime == "the built-in runtime"
    assert trace.quantization.accuracy.sqnr == pytest.approx(with_it.accuracy.sqnr, abs=2)
    assert sqnr(model, trace.model, feeds) > 28


def test_random_nodes_are_not_taken_for_harm():
    text = """g (float[4,32] x) => (float[4,8] y) {
        h = MatMul(x, w) r = RandomNormalLike(h) y = Add(h, r) }"""
    record = passlens.quantize(network(text, w=(32, 8))).quantization
    assert min(record.accuracy.sqnr, record.layers[0].sqnr) > 35


def test_it_reports_progress_and_can_be_cancelled():
    cancel, texts = threading.Event(), []

    def on_progress(fraction, text):
        texts.append(text)
        if "harm" in text:
            cancel.set()

    given, start = read_samples(FEEDS, MODEL), passlens.optimize(MODEL)
    with pytest.raises(Cancelled):
        Quantizer(start, QuantizeSettings(), given, on_progress=on_progress, cancel=cancel)
    assert texts.count("Calibrating") >= 6


def measured(expected, actual):
    meter = AccuracyMeter(text_model("g (float[n,3] x) => (float[n,3] logits) { logits = Neg(x) }"))
    meter.add([np.array(expected, "f")], [np.array(actual, "f")])
    return meter.result()


def test_accuracy_by_hand():
    accuracy = measured([[3, 4, 0], [0, 0, 5]], [[4, 3, 0], [0, 0, 5]])
    assert (accuracy.sqnr, accuracy.cosine) == pytest.approx((10 * np.log10(50 / 2), 49 / 50))
    assert (accuracy.top1, accuracy.max_error, accuracy.fault) == (0.5, 1, "")


def test_masked_places_do_not_count_and_new_nans_are_a_fault():
    lowest = np.finfo("f").min
    assert measured([[10, lowest, -np.inf]], [[9, lowest, -np.inf]]).sqnr == pytest.approx(20)
    assert "NaN" in measured([[1, 2, 3]], [[1, np.nan, 3]]).fault
    assert measured([[1, 2, 3]], [[1, 2, 3]] * 2).sqnr == 0


@pytest.mark.parametrize(
    ("all_fail", "blame"), [(False, "quantized model does not run"), (True, "original too fails")]
)
def test_a_failure_as_deployed_is_blamed_on_the_right_model(
    all_fail, blame, quantizer, monkeypatch
):
    def open_deployed(self, model, real=Calibration.open_deployed):
        if all_fail or model is not MODEL:
            raise passlens.PasslensError("It crashed.")
        return real(self, model)

    monkeypatch.setattr(Calibration, "open_deployed", open_deployed)
    with pytest.raises(passlens.PasslensError, match=f"{blame}.* It crashed"):
        quantizer.trace()
