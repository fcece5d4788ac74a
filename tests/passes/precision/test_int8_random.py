"""Random convolutional graphs, with random layers kept, as onnxruntime deploys them."""

import random

import pytest

import passlens
from passlens.runtime.inputs.samples import read_samples
from passlens.runtime.passes.precision.quantizer import Quantizer
from passlens.runtime.passes.precision.settings import QuantizeSettings
from tests.passes.precision.networks import deployed_ops, network, samples, sqnr

SAME = "kernel_shape = [3,3], pads = [1,1,1,1]"
LAYERS = (
    f"{{y}} = Conv<{SAME}>({{a}}, {{w}})",
    f"{{y}}c = Conv<{SAME}>({{a}}, {{w}}, bias) {{y}} = Relu({{y}}c)",
    f"{{y}}c = Conv<{SAME}>({{a}}, {{w}}, bias) {{y}} = Clip({{y}}c, low, high)",
)
OTHERS = (
    "{y} = Add({a}, {b})",
    "{y} = Add({a}, high)",
    "{y}s = Sigmoid({b}) {y} = Mul({a}, {y}s)",
    "{y} = Relu({a})",
    "{y} = LeakyRelu({a})",
    "{y} = Transpose<perm = [0,1,3,2]>({a})",
    f"{{y}} = MaxPool<{SAME}>({{a}})",
    f"{{y}} = AveragePool<{SAME}>({{a}})",
    "{y}g = GlobalAveragePool({a}) {y} = Add({b}, {y}g)",
    "{y}f = Flatten({a}) {y}s = Shape({a}) {y} = Reshape({y}f, {y}s)",
    "{y}c = Concat<axis = 1>({a}, {b}) {y} = Conv({y}c, wide)",
    "{y} = MatMul({a}, matrix)",
    f"{{y}} = ConvTranspose<{SAME}>({{a}}, up, bias)",
    """{y}m = ReduceMax<keepdims = 0>({b}) {y}c = Greater({y}m, low) {y} = If({y}c)
        <then_branch = t () => (float[n,4,6,6] {y}t) {{ {y}t = MatMul({a}, matrix) }},
         else_branch = e () => (float[n,4,6,6] {y}e) {{ {y}e = Neg({a}) }}>""",
)


def random_network(rng):
    values, lines = ["x"], []
    weights = {"bias": (4,), "wide": (4, 8, 1, 1), "matrix": (6, 6), "up": (4, 4, 3, 3)}
    for at in range(10):
        form = rng.choice(LAYERS if at == 0 or rng.random() < 0.45 else OTHERS)
        weights[weight := f"w{rng.randrange(12)}"] = (4, 4, 3, 3)
        lines.append(form.format(y=f"v{at}", a=values[-1], b=rng.choice(values), w=weight))
        values.append(f"v{at}")
    outputs = ", ".join(f"float[n,4,6,6] {name}" for name in (values[-1], rng.choice(values[1:-1])))
    header = f"g (float[n,4,6,6] x) => ({outputs}) <float low = {{-4}}, float high = {{6}}>"
    return network(f"{header} {{ {' '.join(lines)} }}", **weights)


@pytest.mark.parametrize("seed", range(4))
def test_any_choice_of_layers_is_valid_close_and_as_chosen(seed, tmp_path):
    model = random_network(rng := random.Random(seed))
    feeds = samples(model, 4, n=8)
    settings = QuantizeSettings(activations=rng.choice(["auto", "static"]))
    optimized = passlens.optimize(model, rng.choice(["none", "extended"]))
    quantizer = Quantizer(optimized, settings, read_samples(feeds, model))
    names = [layer.name for layer in quantizer.layers]
    for keep in ([], rng.sample(names, len(names) // 2)):
        trace = quantizer.trace(keep, timed=False)
        assert sqnr(model, trace.model, feeds[:2]) > 15
        assert len(trace.steps[-1].refusals) == len(keep)
        static = [la for la in trace.quantization.layers if la.quantized and "static" in la.method]
        convolutions = sum(node.op == "Conv" for layer in static for node in layer.nodes)
        assert deployed_ops(trace.model, tmp_path)["QLinearConv"] <= convolutions
