"""Convolution, pooling, products, normalization and attention, against onnxruntime.

Attributes are drawn at random from a seed, to reach the combinations that the standard's own cases
leave out. Each input is given in two memory orders, since kernels take different paths for them.
"""

import math

import numpy as np
import pytest

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.builtin.evaluate import evaluate_node
from passlens.runtime.execution.session import Session
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.kernels.memory_order import channels_first, channels_last
from tests.oracle import assert_same_outputs, run_onnxruntime

SEEDS = range(40)


def check(op, x, *weights, opset=21, outputs=1, **attributes):
    constants = {f"w{at}": Tensor.of(w) for at, w in enumerate(weights) if w is not None}
    inputs = ("x", *("" if w is None else f"w{at}" for at, w in enumerate(weights)))
    results = tuple(f"y{at}" for at in range(outputs))
    node = Node(op, inputs, results, attributes)
    declared = (Value("x", Tensor.of(x).type),)
    graph = Graph("g", (node,), declared, tuple(map(Value, results)), constants)
    model = Model(graph, {"": opset}, 10)
    expected, session = run_onnxruntime(model, {"x": x}), Session(model)
    assert_same_outputs(expected, session.run(None, {"x": x}))
    other = channels_first(channels_last(x).copy()) if x.ndim > 2 else np.asfortranarray(x)
    assert_same_outputs(expected, session.run(None, {"x": other}))


def compute(op, *inputs, opset=21, **attributes):
    node = Node(op, tuple(f"x{at}" for at in range(len(inputs))), ("y",), attributes)
    return evaluate_node(node, inputs, {"": opset})[0]


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def ints(rng, low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


def geometry(rng):
    """Spatial sizes, and attributes whose windows fit in them."""
    rank = int(rng.integers(1, 4))
    kernel = ints(rng, 1, 3, rank)
    attributes = {"kernel_shape": kernel, "strides": ints(rng, 1, 3, rank)}
    if rng.random() < 0.25:
        attributes["auto_pad"] = str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
        attributes["strides"] = tuple(map(min, kernel, attributes["strides"]))
    else:
        attributes["dilations"] = ints(rng, 1, 2, rank)
        attributes["pads"] = tuple(int(rng.integers(size)) for size in kernel * 2)
    return ints(rng, 5, 9, rank), attributes


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(seed):
    rng = np.random.default_rng(seed)
    sizes, attributes = geometry(rng)
    group, channels, filters = [(1, 3, 4), (2, 2, 3), (5, 1, 1), (3, 1, 2), (1, 1, 1)][seed % 5]
    w = normal(group * filters, channels, *attributes["kernel_shape"])
    bias = normal(len(w)) if seed % 3 else None
    check("Conv", normal(2, group * channels, *sizes), w, bias, group=group, **attributes)


@pytest.mark.parametrize(
    ("x", "w", "group"),
    [
        ((2, 64, 45, 40), (8, 64, 3, 3), 1),
        ((70, 64, 4, 4), (8, 64, 3, 3), 1),
        ((1, 128, 3000), (6, 64, 7), 2),
        ((1, 48, 700), (48, 1, 5), 48),
        ((1, 1, 1, 1), (1, 1, 1, 1), 1),
        ((0, 2, 4, 4), (3, 2, 3, 3), 1),
    ],
)
def test_conv_in_blocks_and_at_the_extremes(x, w, group):
    check("Conv", normal(*x), normal(*w), normal(w[0]), group=group, auto_pad="SAME_UPPER")


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_transpose(seed):
    rng = np.random.default_rng(seed)
    sizes, attributes = geometry(rng)
    group = 1 + seed % 3
    if "pads" in attributes:
        attributes["output_padding"] = tuple(int(rng.integers(s)) for s in attributes["strides"])
    elif seed % 2:
        spans = zip(sizes, attributes["strides"], attributes["kernel_shape"], strict=True)
        attributes["output_shape"] = tuple((n - 1) * s + k - 1 for n, s, k in spans)
    w = normal(2 * group, 3, *attributes["kernel_shape"])
    x = normal(2, 2 * group, *sizes)
    check("ConvTranspose", x, w, normal(3 * group), group=group, **attributes)


@pytest.mark.parametrize("seed", SEEDS)
def test_pooling(seed):
    sizes, attributes = geometry(np.random.default_rng(seed))
    x = normal(2, 3, *sizes).round()  # Rounded, so that maxima tie.
    attributes["ceil_mode"] = seed % 2 * ("pads" in attributes)
    check("MaxPool", x, **attributes)
    check("MaxPool", x, outputs=2, storage_order=seed // 2 % 2, **attributes)
    check("AveragePool", x, count_include_pad=seed // 2 % 2, **attributes)
    check("LpPool", x, p=1 + seed % 3, **attributes)


@pytest.mark.parametrize("op", ["GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"])
def test_global_pooling(op):
    check(op, normal(2, 3, 4, 5))


@pytest.mark.parametrize("seed", range(10))
def test_integer_convolutions(seed):
    rng = np.random.default_rng(seed)
    sizes, attributes = geometry(rng)
    x = rng.integers(0, 256, (2, 4, *sizes), np.uint8)
    w = rng.integers(0, 256, (6, 2, *attributes["kernel_shape"]), np.uint8)
    zero, scale = np.uint8(120), np.float32(1 / 64)
    check("ConvInteger", x, w, zero, np.uint8(7), group=2, **attributes)
    scales, bias = np.float32(2.0 ** -rng.integers(5, 8, 6)), rng.integers(-99, 99, 6, np.int32)
    weights = (scale, zero, w, scales, np.full(6, zero), scale * 8, zero, bias)
    check("QLinearConv", x, *weights, group=2, **attributes)


def test_integer_products_are_exact_where_float32_is_not():
    a, b = np.full((70, 1001), 255, np.uint8), np.full((1001, 2), 255, np.uint8)
    assert (compute("MatMulInteger", a, b) == 255 * 255 * 1001).all()
    assert compute("ConvInteger", a[:1, :, None], b.T[:, :, None])[0, 0, 0] == 255 * 255 * 1001
    for large in (2**12 + 1, 2**28 + 1):
        wide = np.full((9, 9), large, np.int64)
        assert (compute("MatMul", wide, wide) == 9 * large**2).all()


def test_zero_points_by_row_and_column():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 256, (3, 3), np.uint8), rng.integers(-128, 128, (3, 3), np.int8)
    rows, columns = np.uint8([1, 20, 200]), np.int8([-5, 0, 100])
    expected = (a.astype(int) - rows[:, None]) @ (b.astype(int) - columns)
    assert (compute("MatMulInteger", a, b, rows, columns) == expected).all()


@pytest.mark.parametrize(
    ("a", "b"),
    [((4,), (4,)), ((4,), (4, 3)), ((2, 3, 4), (4,)), ((2, 1, 3, 4), (5, 4, 2)), ((3, 0), (0, 2))],
)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_matmul(a, b, dtype):
    check("MatMul", normal(*a, dtype=dtype), normal(*b, seed=1, dtype=dtype))


@pytest.mark.parametrize("shape", [(3, 4), (2, 4, 5), (2, 24, 20, 21)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_normalization(shape, dtype):
    x = normal(*shape, dtype=dtype) + 3
    scale, bias, mean = (normal(shape[1], seed=seed, dtype=dtype) for seed in range(3))
    check("BatchNormalization", x, scale, bias, mean, abs(scale) + 1, epsilon=0.1)
    check("LayerNormalization", x, normal(*shape[1:], dtype=dtype), axis=1, outputs=3)
    check("RMSNormalization", x, normal(shape[-1], dtype=dtype), opset=23)
    if len(shape) > 2:
        check("InstanceNormalization", x, scale, bias)
        check("GroupNormalization", x, scale, bias, num_groups=2)


def test_batch_normalization_for_each_activation():
    parameters = (abs(normal(3, 4, seed=seed)) for seed in range(4))
    check("BatchNormalization", normal(2, 3, 4), *parameters, spatial=0, opset=7)


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax_at_each_version(op, axis, opset):
    check(op, normal(5, 40, 50) * 50, axis=axis, opset=opset)


@pytest.mark.parametrize("shape", [(3,), (2, 9, 50, 51)])
def test_activations(shape):
    x = normal(*shape) * 3
    check("Relu", x)
    check("Clip", x, None, np.float32(1))
    check("Clip", x, np.float32(2), np.float32(1))
    check("Clip", x, min=-1.0, opset=9)
    check("Gelu", x, approximate="tanh")


def test_erf_and_gelu_are_accurate_everywhere():
    x = np.concatenate([np.linspace(-12, 12, 40_001), [1e-20, 1e30, np.inf, np.nan]], dtype="f")
    exact = np.array([math.erf(value) for value in x.tolist()])
    np.testing.assert_allclose(compute("Erf", x), exact, rtol=5e-7)
    gate = [math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    np.testing.assert_allclose(compute("Gelu", x), x * gate, rtol=3e-7, atol=2e-7)
    np.testing.assert_array_equal(compute("Erf", x.astype(np.float64)), exact)
    assert compute("Erf", np.float32([-5, 5])).tolist() == [-1, 1]


@pytest.mark.parametrize("op", ["Relu", "Erf", "Gelu", "Clip"])
def test_activations_take_rank_0_and_empty_tensors(op):
    assert compute(op, np.array(0, np.float32)).shape == ()
    assert compute(op, np.empty((0, 3), np.float32)).shape == (0, 3)


@pytest.mark.parametrize("shared", [1, 2, 4])
@pytest.mark.parametrize("causal", [0, 1])
def test_attention(shared, causal):
    k, v, mask = normal(2, 5, shared * 8), normal(2, 5, shared * 6), normal(2, 1, 5, 5)
    heads = {"q_num_heads": 4, "kv_num_heads": shared}
    check("Attention", normal(2, 5, 32, seed=1), k, v, mask, opset=23, is_causal=causal, **heads)


def test_a_mask_of_one_column_broadcasts_in_opset_23_and_is_padded_from_24():
    q, v, mask = np.zeros((1, 1, 1, 1), "f"), np.float32([[[[2], [4]]]]), np.ones((1, 1), bool)
    assert compute("Attention", q, v, v, mask, opset=23).item() == 3
    assert compute("Attention", q, v, v, mask, opset=24).item() == 2


def test_same_padding_counts_the_dilations():
    """onnxruntime leaves them out, and so makes fewer windows than the standard's formula."""
    x, window = np.float32([[[1, 2, 3, 4, 5]]]), {"kernel_shape": (3,), "dilations": (2,)}
    y = compute("MaxPool", x, auto_pad="SAME_UPPER", **window)
    assert y.tolist() == [[[3, 4, 5, 4, 5]]]


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "message"),
    [
        ("Conv", [(1, 3, 5, 5), (4, 2, 3, 3)], {}, "take 2 channels, but its input has 3"),
        ("Conv", [(1, 3, 2, 2), (4, 3, 3, 3)], {}, "larger than its padded input"),
        ("Conv", [(1, 3, 5), (4, 3, 3), (1, 4)], {}, r"bias must have the shape \[4\]"),
        ("Conv", [(1, 3, 5), (4, 3, 3)], {"strides": (0,)}, "strides is"),
        ("Conv", [(1, 3, 5), (4, 3, 3)], {"pads": (-1, 0)}, "pads is"),
        ("Conv", [(1, 3, 5), (4, 3, 3)], {"auto_pad": "SAME"}, 'auto_pad is "SAME"'),
        ("MaxPool", [(1, 3, 5)], {"kernel_shape": (2, 2)}, "has 2 spatial axes"),
        ("MatMul", [(2, 3), (4, 5)], {}, r"cannot multiply \[2, 3\] by \[4, 5\]"),
        ("Gemm", [(2, 2, 3), (3, 5)], {}, "rank 2"),
        ("Gelu", [(2,)], {"approximate": "fast"}, 'approximate is "fast"'),
    ],
)
def test_bad_nodes_are_explained(op, shapes, attributes, message):
    with pytest.raises(PasslensError, match=message):
        compute(op, *(normal(*shape) for shape in shapes), **attributes)
