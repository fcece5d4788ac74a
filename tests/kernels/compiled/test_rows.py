"""Softmax, the normalizations and sums."""

import numpy as np
import pytest

from tests.kernels.compiled.harness import any_view, floats, node, with_specials

SIZES = [1, 2, 3, 7, 16, 17, 33, 70]


def any_tensor(rng, least_rank=1):
    x = floats(rng, *rng.choice(SIZES[:5], rng.integers(least_rank - 1, 4)), rng.choice(SIZES))
    return with_specials(rng, x) if rng.random() < 0.25 else x


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax(bench, op):
    rng = np.random.default_rng(0)
    for case in range(60):
        x = any_view(rng, any_tensor(rng) * np.float32(rng.choice([1, 100])))
        axis, opset = int(rng.integers(-1, x.ndim)), 11 if case % 3 == 0 else 13
        nodes = [node("Neg", "x", "n"), node(op, "n" if case % 2 else "x", axis=axis)]
        covered = True if opset == 11 or axis == -1 else None
        bench.check(nodes, {"x": x}, opset=opset, compiled=covered, tolerance=2e-6)
    bench.check([node(op, "x")], {"x": floats(rng, 3, 9001)}, tolerance=2e-6)
    bench.check([node(op, "x")], {"x": np.full((2, 5), -np.inf, np.float32)})
    for shape in ((0, 3), (3, 0)):
        bench.check([node(op, "x")], {"x": floats(rng, *shape)}, compiled=False)


def test_log_softmax_keeps_the_digits_of_a_sure_class(bench):
    (y,) = bench.check([node("LogSoftmax", "x")], {"x": np.array([0, -30, -31], np.float32)})
    assert y[0] == pytest.approx(-np.exp(-30) - np.exp(-31), rel=1e-6, abs=0)


def test_layer_and_rms_normalization(bench):
    rng = np.random.default_rng(1)
    forms = [
        ("LayerNormalization", "s b", "y", 17),
        ("LayerNormalization", "s", "y mean inverse", 17),
        ("LayerNormalization", "s b", "y _ inverse", 13),
        ("RMSNormalization", "s", "y", 23),
        ("SimplifiedLayerNormalization", "s", "y", 17),
    ]
    for case in range(60):
        x, (op, weights, outputs, opset) = any_tensor(rng), forms[case % len(forms)]
        axis = int(rng.integers(-1, x.ndim))
        scale, bias = (any_view(rng, floats(rng, *x.shape[axis:])) for _ in "sb")
        last = node(op, f"{'nx'[case % 2]} {weights}", outputs, axis=axis, epsilon=1e-2)
        inputs = {"x": any_view(rng, x), "s": scale}
        bench.check([node("Neg", "x", "n"), last], inputs, {"b": bias}, opset=opset)
    inputs = {"x": floats(rng, 3, 4), "s": floats(rng, 3, 1)}
    bench.check([node("LayerNormalization", "x s")], inputs, compiled=False)


def test_a_large_mean_does_not_spoil_the_variance(bench):
    x = floats(np.random.default_rng(2), 1, 2, 5000) + np.float32(1000)
    for op, size in (("LayerNormalization", 5000), ("InstanceNormalization", 2)):
        weights = {"s": np.ones(size, np.float32), "b": np.zeros(size, np.float32)}
        (y,) = bench.check([node(op, "x s b")], {"x": x}, weights, tolerance=1e-3)
        np.testing.assert_allclose(y.std(-1), 1, rtol=1e-4)


@pytest.mark.parametrize(
    ("op", "weights"),
    [("SkipLayerNormalization", w) for w in ("g", "g b c", "g _ c")]
    + [("SkipSimplifiedLayerNormalization", w) for w in ("g", "g c")],
)
def test_normalization_of_a_skip_connection(bench, op, weights):
    rng = np.random.default_rng(3)
    for outputs in ("y", "y _ _ sum", "y mean inverse sum") * 2:
        x = any_tensor(rng, 2)
        inputs = {"x": any_view(rng, x), "skip": any_view(rng, floats(rng, *x.shape))}
        constants = {name: floats(rng, x.shape[-1]) for name in "gbc"}
        last = node(f"com.microsoft.{op}", f"n skip {weights}", outputs, epsilon=1e-2)
        bench.check([node("Neg", "x", "n"), last], inputs, constants)


def test_normalization_by_channel(bench):
    rng = np.random.default_rng(4)
    for case in range(45):
        groups, size = rng.choice([1, 2, 3]), rng.choice([1, 2, 23])
        x = floats(rng, rng.choice([1, 2]), groups * size, *rng.choice(SIZES[1:6], 1 + case % 2))
        x = any_view(rng, with_specials(rng, x) if case % 7 == 0 else x)
        weights = {name: np.abs(floats(rng, groups * size)) for name in "sbmv"}
        nodes = [
            [
                node("BatchNormalization", "x s b m v", "n"),
                node("Add", "n x", "r"),
                node("Relu", "r"),
            ],
            [node("InstanceNormalization", "x s b", epsilon=1e-2)],
            [node("GroupNormalization", "x s b", num_groups=int(groups), epsilon=1e-2)],
        ][case % 3]
        covered = True if x.flags.c_contiguous or np.moveaxis(x, 1, -1).flags.c_contiguous else None
        bench.check(nodes, {"x": x}, weights, steps=1, compiled=covered)


def test_sums_and_means(bench):
    rng = np.random.default_rng(5)
    for case in range(80):
        x = any_view(rng, any_tensor(rng, 3) + np.float32(3))
        first = int(rng.integers(x.ndim))
        axes = [(first,), tuple(range(first, x.ndim)), (0, -1), (1, 2)][rng.integers(4)]
        op, keep = ["ReduceSum", "ReduceMean"][case % 2], int(rng.integers(2))
        bench.check([node(op, "x", axes=axes, keepdims=keep)], {"x": x}, opset=11, compiled=None)
        inputs = {"x": x, "axes": np.array(axes)}
        bench.check([node(op, "x axes", keepdims=keep)], inputs, compiled=None)
    assert bench.launches > 120
    image = floats(rng, 2, 20, 30, 70)
    for x in (image, np.moveaxis(image, -1, 1)):
        bench.check([node("GlobalAveragePool", "x")], {"x": x})
