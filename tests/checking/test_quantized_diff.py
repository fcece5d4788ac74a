"""Models that onnxruntime quantized, sound and with planted faults, against their originals."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from typer.testing import CliRunner

import passlens
from benchmarks.quantization_faults import (
    plant,
    planted,
    quantized_by_onnxruntime,
    weights_in,
    with_values,
)
from passlens.app.cli import build
from passlens.runtime.checking.quantized import pairing
from passlens.runtime.checking.quantized.analysis import errors_by_layer
from passlens.runtime.execution.runs import Run
from tests.disguise import renamed_inside
from tests.models import normal, text_model, with_weights


def uneven(*shape, seed):
    """Weights whose channels differ in size along both axes, as trained ones do."""
    sizes = [np.exp(normal(n, seed=seed + n + at, scale=0.4)) for at, n in enumerate(shape[:2])]
    spread = np.outer(*sizes).reshape(*shape[:2], *[1] * (len(shape) - 2))
    return normal(*shape, seed=seed) * spread / np.float32(np.prod(shape) / shape[0]) ** 0.5


MLP = with_weights(
    text_model("""mlp (float[24, 64] x) => (float[24, 64] y) {
        [first] a = MatMul(x, w1)
        b = Add(a, bias)
        c = Relu(b)
        [second] d = MatMul(c, w2)
        e = Add(d, c)
        [softmax] f = Softmax<axis = 1>(e)
        [third] y = MatMul(f, w3)
    }""", domains=()),
    **{f"w{at}": uneven(64, 64, seed=at) for at in (1, 2, 3)},
    bias=normal(64, scale=0.3),
)  # fmt: skip
CNN = with_weights(
    text_model("""cnn (float[1, 16, 12, 12] x) => (float[1, 16, 12, 12] y) {
        [first] a = Conv<pads = [1, 1, 1, 1]>(x, w1)
        b = BatchNormalization(a, gamma, beta, beta, gamma)
        c = Relu(b)
        [second] d = Conv(c, w2, beta)
        e = Add(d, c)
        [third] y = Conv(e, w3)
    }""", domains=()),
    w1=uneven(16, 16, 3, 3, seed=1),
    **{f"w{at}": uneven(16, 16, 1, 1, seed=at) for at in (2, 3)},
    gamma=np.exp(normal(16, scale=0.5)),
    beta=normal(16, scale=0.3),
)  # fmt: skip
MODELS = {"mlp": MLP, "cnn": CNN}


def feeds(model, seed=99):
    return {"x": normal(*model.graph.inputs[0].type.shape, seed=seed)}


@cache
def quantized(name, form):
    model = MODELS[name]
    samples = [feeds(model, seed) for seed in range(8)]
    source = passlens.optimize(model, "basic" if name == "mlp" else "extended").model
    return quantized_by_onnxruntime(source, form, samples)


def errors(model, other, given=None, generated=False):
    given = given or feeds(model)
    return errors_by_layer(Run(model, given), Run(other, given), generated=generated)


SOUND = [("mlp", form) for form in ("qdq", "qoperator", "dynamic", "nbits", "float16")]
SOUND += [("cnn", form) for form in ("qdq", "qoperator", "float16")]


@pytest.mark.parametrize(("name", "form"), SOUND)
def test_a_sound_model_has_the_noise_that_its_steps_predict_whatever_its_names(name, form):
    found = errors(MODELS[name], renamed_inside(quantized(name, form), 0))
    assert {layer.cause for layer in found.layers} <= {"noise", "clipping"}
    assert {"first", "second", "third"} <= {layer.node.name for layer in found.layers}
    for layer in found.layers:
        if layer.node.name in ("first", "second", "third") and form != "float16":
            assert abs(layer.own_sqnr - layer.expected_sqnr) < 4
    # The costs of the layers add up to the whole, as independent errors do.
    total = -10 * np.log10(sum(layer.noise for layer in found.layers))
    assert abs(total - found.accuracy.sqnr) < 2


@pytest.mark.parametrize(
    ("name", "form", "kind", "said"),
    [
        ("mlp", "qdq", "wrong axis", "belong to axis 1, not 0"),
        ("cnn", "qdq", "wrong axis", "belong to axis 0, not 1"),
        ("mlp", "qdq", "weight scale x1.25", "is 1.25 times"),
        ("mlp", "qdq", "weight zero point +8", "too high by 8"),
        ("cnn", "qoperator", "one channel's scale x4", "Wrong scale in channel"),
        ("cnn", "qoperator", "scales in reverse", "belong to other channels"),
        ("mlp", "qoperator", "transposed weight", "is transposed"),
        ("mlp", "dynamic", "weight scale x1.25", "is 1.25 times"),
        ("mlp", "dynamic", "weight zero point +8", "too high by 8"),
        ("mlp", "nbits", "swapped nibbles", "halves of each byte"),
        ("mlp", "nbits", "weight scale x1.25", "Wrong scale: that of"),
        ("mlp", "float16", "weight scale x1.25", "is 1.25 times"),
    ],
)
@pytest.mark.parametrize("at", [0, 1])
def test_a_wrong_weight_is_the_only_fault_and_is_named(name, form, kind, said, at):
    sound = quantized(name, form)
    site = next(s for s in weights_in(sound) if s[1].data.startswith(f"w{at + 1}"))
    [fault] = errors(MODELS[name], plant(sound, kind, *site)).faults
    assert fault.node.name == ("first", "second")[at]
    assert said in fault.explanation


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
@pytest.mark.parametrize("what", ["scale x1.25", "zero point +8"])
def test_an_activation_that_is_read_otherwise_than_it_was_written(form, what):
    faulty, node = planted(quantized("cnn", form), f"read with {what}", np.random.default_rng(1))
    found = errors(CNN, faulty).faults
    assert found
    assert all(f"{node} reads" in fault.explanation for fault in found)


@pytest.mark.parametrize(("factor", "said"), [(1 / 8, "clips"), (32, "too wide")])
def test_a_range_that_is_far_off_is_a_fault(factor, said):
    faulty = with_values(quantized("mlp", "qdq"), "d_scale", lambda it: it * factor)
    [fault] = errors(MLP, faulty, generated=True).faults
    assert fault.node.name == "second"
    assert said in fault.explanation


def test_generated_inputs_unlike_the_samples_blame_no_range():
    found = errors(MLP, quantized("mlp", "qdq"), {"x": 10 * feeds(MLP)["x"]}, generated=True)
    assert not found.faults
    assert found.layers[0].cause == "clipping"
    assert "real sample" in found.notes[0]


@pytest.mark.parametrize("form", ["qdq", "float16"])
def test_a_changed_attribute_does_not_hide_in_the_noise(form):
    sound = quantized("mlp", form)
    nodes = (
        replace(n, attributes={"axis": 0}) if n.op == "Softmax" else n for n in sound.graph.nodes
    )
    [fault] = errors(MLP, replace(sound, graph=replace(sound.graph, nodes=(*nodes,)))).faults
    assert fault.node.name == "softmax"
    assert "axis: 1 -> 0" in fault.explanation


@pytest.mark.filterwarnings("ignore:the float32 number")
def test_an_overflow_is_blamed_once_and_a_mask_never():
    model = text_model("""g (float[24, 64] x) => (float[24, 64] y)
        <float low = {-3.4e38}, float zero = {0}, float big = {300}> {
        hidden = Less(x, zero)
        mask = Where(hidden, low, zero)
        masked = Add(x, mask)
        p = Softmax(masked)
        large = Mul(x, big)
        [square] squares = Mul(large, large)
        y = Mul(p, squares)
    }""", domains=())  # fmt: skip
    [fault] = errors(model, quantized_by_onnxruntime(model, "float16")).faults
    assert fault.node.name == "square"
    assert "infinite in float16" in fault.explanation


def test_channels_that_one_layer_scales_and_the_next_scales_back_are_no_fault():
    weights, factors = CNN.graph.initializers, np.exp(normal(16, 1, 1, seed=5))
    chain = replace(CNN, graph=replace(CNN.graph, nodes=tuple(
        replace(n, op_type="Relu", inputs=("d",)) if n.op == "Add" else n for n in CNN.graph.nodes
    )))  # fmt: skip
    equalized = with_weights(
        chain,
        w2=weights["w2"].array * factors[..., None],
        scaled_beta=weights["beta"].array * factors.ravel(),
        w3=weights["w3"].array / factors[None],
    )
    nodes = tuple(
        replace(n, inputs=("c", "w2", "scaled_beta")) if n.name == "second" else n
        for n in equalized.graph.nodes
    )
    equalized = replace(equalized, graph=replace(equalized.graph, nodes=nodes))
    found = errors(chain, quantized_by_onnxruntime(equalized, "float16"))
    assert found.accuracy.sqnr > 50
    assert not found.faults


def test_the_layers_of_the_branch_that_runs_are_found():
    model = with_weights(
        text_model("""g (float[24, 64] x, bool cached) => (float[24, 64] y) {
            y = If(cached) <
                then_branch = a () => (float[24, 64] t) { t = Relu(x) },
                else_branch = b () => (float[24, 64] e) {
                    [first] d = MatMul(x, w1)
                    [second] e = MatMul(d, w2)
                }>
        }""", domains=()),
        w1=uneven(64, 64, seed=1),
        w2=uneven(64, 64, seed=2),
    )  # fmt: skip
    half = with_values(quantized_by_onnxruntime(model, "float16"), "w2", lambda it: it * 2)
    [fault] = errors(model, half, {**feeds(MLP), "cached": np.array(False)}).faults
    assert fault.node.name == "second"


def test_tensors_that_do_not_all_fit_make_coarser_layers(monkeypatch):
    monkeypatch.setattr(pairing, "_ROOM", 3 * 24 * 64 * 4)
    sound = quantized("mlp", "dynamic")
    found = errors(MLP, with_values(sound, "w1_scale", lambda it: it * 2))
    assert len(found.faults) == 1
    assert "stands for several" in found.notes[0]
    assert not errors(MLP, sound).faults


def test_two_quantized_models_are_compared_exactly():
    sound = quantized("mlp", "dynamic")
    found = passlens.compare_models(sound, with_values(sound, "w2_scale", lambda it: it * 1.1))
    assert found.quantization is None
    assert not found.divergence.noise


@pytest.mark.parametrize("swapped", [False, True])
def test_the_command_keeps_its_keys_and_adds_the_layers(tmp_path, swapped):
    sound = quantized("mlp", "dynamic")
    MLP.save(original := tmp_path / "float.onnx")
    (with_values(sound, "w2_scale", lambda it: it * 2) if swapped else sound).save(
        tmp_path / "q.onnx"
    )
    paths = [str(original), str(tmp_path / "q.onnx")][:: -1 if swapped else 1]
    result = CliRunner().invoke(build(), ["diff", *paths, "--json"])
    record = json.loads(result.stdout)
    assert (result.exit_code, record["version"], record["results"]["status"]) == (1, 1, "different")
    first, found = record["first_divergence"], record["quantization"]
    assert (first["node"], first["cause"]) == (
        ("second", "fault") if swapped else ("first", "noise")
    )
    assert first.keys() >= {
        "op",
        "tensor",
        "iteration",
        "max_error",
        "relative_error",
        "explanation",
    }
    assert (found["quantized"], found["formats"], found["faults"]) == (
        "ba"[swapped],
        ["int8"],
        swapped,
    )
    text = CliRunner().invoke(build(), ["diff", *paths]).stdout
    assert ("Wrong scale" if swapped else "lossy, with no fault found") in text
