import math
from dataclasses import replace

import numpy as np
import pytest

from passlens.runtime.kernels.compiled import broadcast, elementwise
from passlens.runtime.kernels.compiled.formulas import FORMULAS
from tests.kernels.compiled.harness import any_view, floats, node, with_specials

SIZES = [1, 2, 3, 7, 16, 17, 35]


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(elementwise, "_FEW", 0)
    monkeypatch.setattr(broadcast, "TASK_SIZE", 100)


def channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


EXACT = {
    "Exp": np.exp,
    "Sigmoid": sigmoid,
    "Swish": lambda x: x * sigmoid(x),
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}


@pytest.mark.parametrize("op", EXACT)
def test_each_result_keeps_its_own_digits(bench, op):
    sizes = np.concatenate([np.geomspace(1e-30, 80, 1000), np.linspace(0, 10, 1000)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    (y,) = bench.check([node(op, "x")], {"x": x})
    np.testing.assert_allclose(y, EXACT[op](x.astype(np.float64)), rtol=6e-7)


def test_activations_of_extreme_values(bench):
    sizes = np.array([0, 1e-40, 0.1, 1, 3, 9, 20, 87, 88.5, 89, 1e4, np.inf, np.nan], np.float32)
    nodes = [node(op, "x") for op in (*FORMULAS, "Exp", "Relu", "Clip", "com.microsoft.QuickGelu")]
    nodes += [node("Gelu", "x", approximate="tanh"), node("com.microsoft.FastGelu", "x _")]
    for each in nodes:
        for x in (sizes, -sizes, np.linspace(-6, 6, 101, dtype=np.float32), np.float32(0.5)):
            bench.check([each], {"x": x}, tolerance=1e-6)
        in_place = replace(each, inputs=("n", *each.inputs[1:]))
        bench.check([node("Neg", "x", "n"), in_place], {"x": np.linspace(-3, 3, 230, dtype="f")})
        bench.check([each], {"x": np.zeros((2, 0), np.float32)}, compiled=False)


def test_arithmetic_of_any_shapes_and_views(bench):
    rng = np.random.default_rng(0)
    for case in range(120):
        shape = rng.choice(SIZES, rng.integers(5))
        own = [np.where(rng.random(len(shape)) < 0.3, 1, shape) for _ in "ab"]
        a, b = (floats(rng, *each[rng.integers(2) :]) for each in own)
        a = with_specials(rng, a) if case % 5 == 0 else a
        inputs = {"a": any_view(rng, a), "b": any_view(rng, b)} if case % 2 else {"a": a, "b": b}
        op = ["Add", "Sub", "Mul", "Div", "PRelu"][rng.integers(5)]
        bench.check([node(op, "a b")], inputs, tolerance=0, compiled=None)
    assert bench.launches > 200


@pytest.mark.parametrize("other", [(), (5, 1, 1), (2, 5, 1, 1), (2, 1, 7, 9), (2, 5, 7, 9)])
def test_an_image_stays_channels_last(bench, other):
    rng = np.random.default_rng(1)
    x, b = channels_last(floats(rng, 2, 5, 7, 9)), floats(rng, *other)
    nodes = [node("Neg", "x", "n"), node("Mul", "b n", "p"), node("Add", "p x", "s")]
    inputs = {"x": x, "b": channels_last(b) if b.ndim == 4 else b}
    (y,) = bench.check([*nodes, node("Relu", "s")], inputs, steps=2, tolerance=0)
    assert y.strides == x.strides


def test_an_input_that_is_read_later_is_not_written_over(bench):
    x = floats(np.random.default_rng(2), 3, 50)
    nodes = [node("Neg", "x", "n"), node("Tanh", "n", "t"), node("Sub", "t n")]
    bench.check(nodes, {"x": x})


@pytest.mark.parametrize(("factors", "steps"), [("x s", 1), ("s x", 1), ("s s", 2), ("s z", 2)])
def test_only_a_sigmoid_times_its_own_input_is_swish(bench, factors, steps):
    rng = np.random.default_rng(3)
    inputs = {"x": with_specials(rng, floats(rng, 3, 21)), "z": floats(rng, 21)}
    bench.check([node("Sigmoid", "x", "s"), node("Mul", factors)], inputs, steps=steps)


def test_where_clip_and_biased_gelu(bench):
    rng = np.random.default_rng(4)
    for size in SIZES:
        x, bias = with_specials(rng, floats(rng, 3, size)), floats(rng, size)
        for shape in ((3, size), (size,), (2, 3, 1)):
            inputs = {"c": rng.random(shape) < 0.5, "x": x, "z": np.float32(2)}
            bench.check([node("Where", "c z x")], inputs, tolerance=0)
        for low, high in ((-0.5, 1), (1, -1), (np.nan, 1)):
            bounds = {"low": np.float32(low), "high": np.float32(high)}
            bench.check([node("Clip", "x low high")], {"x": x}, bounds, compiled=low < high)
        for op in ("BiasGelu", "FastGelu"):
            bench.check([node(f"com.microsoft.{op}", "x b")], {"x": x}, {"b": bias})


def test_other_types_are_left_to_the_reference(bench):
    x = np.arange(6).reshape(2, 3)
    for each in (x, x.astype(np.float64), x.astype(np.float16)):
        nodes = [node("Mul", "x x", "p"), node("Add", "p x", "s"), node("Relu", "s")]
        bench.check(nodes, {"x": each}, compiled=False, tolerance=0)


def test_the_halves_of_a_split_gate_each_other(bench):
    x = channels_last(floats(np.random.default_rng(5), 2, 7, 9))
    gate = [node("Tanh", "a", "t"), node("Sigmoid", "b", "s"), node("Mul", "t s")]
    bench.check([node("Split", "x n", "a _ b", axis=-2), *gate], {"x": x, "n": np.array([3, 1, 3])})
    bench.check([node("Split", "x", "a b", axis=2, split=(8, 1)), *gate], {"x": x}, opset=11)
    for outputs in ("a", "a b c d"):
        split = node("Split", "x", outputs, axis=1, num_outputs=len(outputs.split()))
        bench.check([split], {"x": x}, compiled=False, tolerance=0)
