import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from tests.kernels.single_node import (
    assert_agrees_with_onnxruntime,
    case,
    each,
    f32,
    floats,
    i64,
    run,
    strings,
)

SPECIAL = f32([0.0, -0.0, 0.5, -1.5, 2.5, 100, -100, np.inf, -np.inf, np.nan])
SIGNED = i64([7, -7, 7, -7, 0, 2**62 + 1]), i64([2, 2, -2, -2, 5, 3])
ACTIVATIONS = "Sigmoid HardSigmoid HardSwish LeakyRelu ThresholdedRelu Elu Selu Celu Softplus"
ACTIVATIONS = [*ACTIVATIONS.split(), "Softsign", "Mish", "Shrink", "Tanh"]

CASES = [
    *(
        case(op, 7, *pair)
        for op in ("Add", "Sub", "Mul", "Div", "Pow", "Greater", "Less")
        for pair in [(f32(2), f32(3)), (floats(0, 3), floats(3)), (floats(9, 1), floats(70))]
    ),
    *(case(op, 14, *SIGNED) for op in ("Div", "Mod", "Add", "Max")),
    case("Mod", 10, i64([7, -7, 7, -7]), i64([2, 2, -2, -2]), fmod=1),
    case("Div", 14, np.uint8([255, 7]), np.uint8([2, 9])),
    case("Mul", 14, np.int32([2**30, -5]), np.int32([4, 3])),
    *(case("Pow", 15, floats(2, 3), f32(power)) for power in (2, 3, 0.5, -1, 0, [[[2]]])),
    case("Pow", 15, f32([-2, 2]), i64([3, -2])),
    case("Pow", 15, i64([2, -3, 1, -1, 5]), i64([10, 3, -2, -3, -1])),
    case("Pow", 15, np.int32([2, 9, 10]), f32([0.5, 0.5, 2])),
    *(case(op, 13, SPECIAL, SPECIAL[::-1], f32(1)) for op in ("Max", "Min", "Sum")),
    *(case(op, 8, floats(2, 3)) for op in ("Max", "Min", "Sum", "Mean")),
    case("Sum", 8, floats(70), floats(1), floats(2, 70)),
    *(case(op, 13, SPECIAL) for op in ("Abs", "Round", "Floor", "Ceil", "Sqrt", "Log", "IsNaN")),
    *(case(op, 13, i64([-3, 0, 4])) for op in ("Abs", "Neg", "Sign")),
    *(
        case("IsInf", 10, SPECIAL, **a)
        for a in each(detect_negative=(0, 1), detect_positive=(0, 1))
    ),
    *(case(op, 18, x) for op in ACTIVATIONS for x in (SPECIAL[:7], f32(-0.3), floats(0, 2))),
    *(case(op, 18, floats(7, dtype=np.float16)) for op in ("Sigmoid", "Softplus", "LeakyRelu")),
    *(case("LeakyRelu", 7, SPECIAL[:7], alpha=alpha) for alpha in (0.0, 0.3, 2.0, -1.0)),
    case("PRelu", 9, floats(2, 3, 4), floats(3, 1)),
    case("Shrink", 9, i64([-5, 0, 5]), bias=1.5, lambd=1.0),
    *(case("Hardmax", opset, floats(2, 3, 4), axis=a) for opset in (11, 13) for a in (0, 1, -1)),
    case("Where", 9, np.array([[True], [False]]), strings(["a", "b"]), strings("c")),
    case("Equal", 19, strings(["a", "b"]), strings("a")),
    case("BitShift", 11, np.uint8([255, 1]), np.uint8([1, 7]), direction="LEFT"),
    *(
        case("Cast", 13, x, to=to)
        for x in (f32([-1.7, 0, 0.4, 2.5, 100]), i64([-200, 0, 70000]), np.array([True, False]))
        for to in (TensorProto.INT8, TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.STRING)
    ),
    case("Cast", 13, f32([np.nan, np.inf, -np.inf, 0.1, 1e-9, 1e12]), to=TensorProto.STRING),
    case("Cast", 13, strings(["1e-3", "-INF", "nan", "+inf"]), to=TensorProto.FLOAT),
    case("Cast", 13, strings(["-3", "9007199254740993", "100.5"]), to=TensorProto.INT64),
    case("QuantizeLinear", 10, f32([0.5, 1.5, 2.5, -1, 300]), f32(1)),
    case("QuantizeLinear", 13, floats(2, 3), f32([0.01, 0.1]), np.int8([-5, 3]), axis=-2),
    case(
        "QuantizeLinear", 21, floats(2, 5), abs(floats(2, 3)), np.ones((2, 3), "i2"), block_size=2
    ),
    case("DequantizeLinear", 10, np.uint8([0, 255]), f32([0.5]), np.uint8([128])),
    case("DequantizeLinear", 13, np.int32([[-70000, 5]]), f32([0.5, 2])),
    *(
        case("DynamicQuantizeLinear", 11, x, outputs=3)
        for x in (floats(40, 9), abs(floats(5)), -abs(floats(5)), f32([0, 0]), f32(3))
    ),
    *(case("Dropout", opset, floats(2, 3)) for opset in (7, 10, 12)),
    case("Dropout", 13, floats(2, 3), f32(0.9), False, outputs=2),
    *(
        case("LpNormalization", 7, f32([[0, 0], [3, -4]]), **a)
        for a in each(p=(1, 2), axis=(0, -1))
    ),
    *(case("LRN", 7, floats(2, 4, 3, 3), size=size, alpha=0.5) for size in (1, 3, 9)),
]


@pytest.mark.parametrize("description", CASES)
def test_agrees_with_onnxruntime(description):
    assert_agrees_with_onnxruntime(description)


def test_infinity_saturates_to_the_unsigned_zero_float8_only_from_opset_24():
    to = TensorProto.FLOAT8E4M3FNUZ
    assert np.isnan(run("Cast", 19, f32([np.inf]), to=to)).all()
    assert run("Cast", 24, f32([np.inf]), to=to).tolist() == [240]


@pytest.mark.parametrize(
    ("round_mode", "expected"), [("up", [1, 2, 2]), ("down", [1, 1, 1]), ("nearest", [1, 1, 2])]
)
def test_cast_rounds_to_a_power_of_two(round_mode, expected):
    y = run("Cast", 24, f32([1, 1.25, 1.5]), to=TensorProto.FLOAT8E8M0, round_mode=round_mode)
    assert y.astype(float).tolist() == expected


@pytest.mark.parametrize("op", [*ACTIVATIONS, "Exp", "Neg", "Round", "Reciprocal", "ReduceMean"])
def test_bfloat16_stays_bfloat16(op):
    x = floats(9).astype(ml_dtypes.bfloat16)
    y = run(op, 28, x)
    assert y.dtype == x.dtype
    np.testing.assert_allclose(y.astype(float), run(op, 28, x.astype(np.float32)), rtol=2**-7)


def test_an_even_lrn_window_reaches_further_up():
    x = f32([1, 2, 3]).reshape(1, 3, 1, 1)
    y = run("LRN", 13, x, size=2, alpha=2.0, beta=1.0, bias=0.0)
    np.testing.assert_allclose(y.ravel(), [1 / 5, 2 / 13, 3 / 9], rtol=1e-6)
