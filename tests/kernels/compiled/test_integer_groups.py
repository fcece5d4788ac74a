"""Groups of nodes that run as one kernel on bytes."""

import numpy as np
import pytest

from tests.kernels.compiled.harness import any_view, floats, node
from tests.kernels.compiled.quantized import (
    any_bytes,
    any_convolution,
    any_matrices,
    any_parameters,
    any_scales,
    layer_parameters,
    pick,
)

BOUNDS = {"low": np.float32(-1), "high": np.float32(6)}


def dequantize(name, **attributes):
    return node("DequantizeLinear", f"{name} {name}s {name}z", name.upper(), **attributes)


def any_rounding(rng):
    between = pick(rng, [[], [node("Relu", "p", "q")], [node("Clip", "p low high", "q")]])
    return [*between, node("QuantizeLinear", f"{'q' if between else 'p'} ys yz")]


def any_layer(rng):
    """Nodes that make `p`, their input and their constants."""
    op, axis, attributes = pick(rng, ["Conv", "Conv", "Gemm", "MatMul"]), 1, {}
    if op == "Conv":
        (x, w, attributes), axis = any_convolution(rng), 0
    else:
        x, w = any_matrices(rng, [()] if op == "Gemm" else [(), (2,)])
    if op == "Gemm" and rng.random() < 0.5:
        w, axis, attributes = w.T, 0, {"transB": 1, "alpha": 1.0}
    channels = w.shape[axis]
    constants = {"w": w} | layer_parameters(rng, x, w, channels) | BOUNDS
    nodes = [dequantize("x"), dequantize("w", axis=axis)]
    bias = pick(rng, ["", "B", "B"])
    if bias and rng.random() < 0.3:
        constants["B"] = floats(rng, channels)
    elif bias:
        constants["b"] = rng.integers(-9999, 9999, channels, np.int32)
        constants["bs"] = any_scales(rng, 0.001, channels)
        nodes.append(node("DequantizeLinear", "b bs", "B", axis=0))
    if op == "MatMul" and bias:
        return [*nodes, node(op, "X W", "m"), node("Add", "B m", "p")], x, constants
    return [*nodes, node(op, f"X W {bias}", "p", **attributes)], x, constants


def test_a_layer_between_dequantize_and_quantize(integer_bench):
    rng, differing, total = np.random.default_rng(0), 0, 0
    for _ in range(25):
        nodes, x, constants = any_layer(rng)
        nodes += any_rounding(rng)
        (want,) = integer_bench.reference(nodes, {"x": x}, constants)
        (got,) = integer_bench.check(nodes, {"x": x}, constants, steps=1, tolerance=1)
        assert abs(got.astype(int) - want).max() <= 1
        differing, total = differing + (got != want).sum(), total + got.size
    assert differing < total / 2000


def test_a_layer_that_gives_floats(integer_bench):
    rng = np.random.default_rng(1)
    for _ in range(12):
        nodes, x, constants = any_layer(rng)
        (p,) = integer_bench.reference(nodes, {"x": x}, constants)
        inputs = {"x": x, "r": any_view(rng, floats(rng, *p.shape))}
        nodes += [node("Add", "r p", "q"), node(pick(rng, ["Relu", "HardSwish"]), "q")]
        integer_bench.check(nodes, inputs, constants, steps=1)


def test_dynamically_quantized_layers(integer_bench):
    rng = np.random.default_rng(2)
    for op in ("MatMulInteger", "ConvInteger") * 6:
        x, w, attributes = any_convolution(rng) if op[0] == "C" else (*any_matrices(rng), {})
        shape = (len(w), *[1] * (w.ndim - 2)) if op[0] == "C" else w.shape[1:]
        constants = {"w": w, "b": floats(rng, *shape)} | any_parameters(rng, "w", w, 1, shape[0])
        constants["ws"] = any_scales(rng, 0.01, *pick(rng, [(), shape]))
        nodes = [
            node("DynamicQuantizeLinear", "x", "q qs qz"),
            node(op, "q w qz wz", "sums", **attributes),
            node("Cast", "sums", "f", to=1),
            node("Mul", "qs ws", "s"),
            node("Mul", pick(rng, ["f s", "s f"]), "p"),
            node("Add", "b p", "r"),
            node("Relu", "r"),
        ]
        if op[0] == "M" and rng.random() < 0.5:
            constants["table"] = constants.pop("w").T
            nodes.insert(0, node("Transpose", "table", "w", perm=(1, 0)))
        integer_bench.check(nodes, {"x": floats(rng, *x.shape)}, constants, steps=3, tolerance=0)


def test_add_and_max_pool_between_dequantize_and_quantize(integer_bench):
    rng = np.random.default_rng(3)
    for _ in range(6):
        inputs = {name: any_bytes(rng, 2, 19, 5, 7) for name in "xw"}
        constants = BOUNDS | any_parameters(rng, "y", any_bytes(rng), 0.1)
        for name, x in inputs.items():
            constants |= any_parameters(rng, name, x, 0.05)
        add = [dequantize("x"), dequantize("w"), node("Add", "X W", "p"), *any_rounding(rng)]
        integer_bench.check(add, inputs, constants, steps=1, tolerance=0)
        pool = [dequantize("x"), node("MaxPool", "X", "p", kernel_shape=(2, 3), pads=(1, 1, 0, 0))]
        for names, steps in (("p xs xz", 1), ("p ys yz", 3)):
            nodes = [*pool, node("QuantizeLinear", names)]
            integer_bench.check(nodes, inputs, constants, steps=steps, tolerance=0)


def square_layer(**changes):
    rng = np.random.default_rng(4)
    x, w = any_bytes(rng, 5, 5, dtype=np.uint8), any_bytes(rng, 5, 5, dtype=np.int8)
    parameters = {"xs": np.float32(0.1), "xz": np.uint8(7), "ws": any_scales(rng, 0.01, 5)}
    return {"x": x}, parameters | {"w": w, "wz": np.zeros(5, np.int8)} | changes


@pytest.mark.parametrize(
    ("axis", "attributes", "changes", "steps"),
    [
        (0, {}, {}, 3),
        (1, {"transB": 1}, {}, 3),
        (1, {"transA": 1}, {}, 3),
        (1, {"alpha": 2.0}, {}, 3),
        (1, {}, {"xs": np.arange(5, dtype=np.float32), "xz": np.zeros(5, np.uint8)}, 2),
        (1, {}, {"xs": np.float32(np.nan)}, 2),
    ],
)
def test_scales_that_do_not_factor_out_keep_floats(bench, axis, attributes, changes, steps):
    nodes = [dequantize("x"), dequantize("w", axis=axis), node("Gemm", "X W", **attributes)]
    bench.check(nodes, *square_layer(**changes), steps=steps)


@pytest.mark.parametrize("across", [0, 1])
def test_a_tied_weight_is_read_through_its_transpose(bench, across):
    inputs, constants = square_layer()
    constants["table"] = constants.pop("w")
    weights = [node("Transpose", "table", "w", perm=(1, 0)), dequantize("w", axis=1 - across)]
    nodes = [*weights, node("Gemm", "X W", transB=across)]
    bench.check([dequantize("x"), *nodes], inputs, constants, steps=1)
    bench.check(nodes, {"X": inputs["x"].astype(np.float32)}, constants, steps=1)


def test_a_dequantized_value_that_others_read_is_still_made(bench):
    nodes = [dequantize("x"), dequantize("w"), node("MatMul", "X W", "p"), node("Max", "p X")]
    bench.check(nodes, *square_layer(), steps=3)


def test_a_group_gives_the_error_of_its_node(bench):
    nodes = [dequantize("x"), dequantize("w"), node("Gemm", "X W")]
    _, constants = square_layer()
    for shape in ((5, 4), (2, 5, 5)):
        bench.check_error(nodes, {"x": np.ones(shape, np.uint8)}, constants)


@pytest.mark.parametrize(
    "rest",
    [
        [node("MatMul", "X W W")],
        [node("MatMul", "_ W", "p"), node("Relu", "p")],
        [node("MatMul", "X W", "p"), node("Add", "p _")],
        [node("MatMul", "X W", "p"), node("Relu", "p", axis=1)],
        [node("MatMul", "X W", "p"), node("Clip", "p xs xs xs")],
        [node("com.microsoft.DynamicQuantizeMatMul", "X w ws wz ws ws")],
        [node("com.microsoft.DynamicQuantizeMatMul", "X _ ws")],
    ],
)
def test_a_malformed_node_does_not_hide_in_a_group(bench, rest):
    bench.check_error([dequantize("x"), dequantize("w"), *rest], *square_layer())


def test_scales_of_another_type_never_reach_a_kernel(bench):
    gemm = node("com.microsoft.QGemm", "x xs xz w ws wz", alpha=(2,))
    bench.check([gemm], *square_layer(), compiled=False)
