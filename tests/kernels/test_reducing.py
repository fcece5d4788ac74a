import numpy as np
import pytest

from tests.kernels.single_node import (
    assert_agrees_with_onnxruntime,
    case,
    each,
    f32,
    floats,
    i64,
    run,
)

X = abs(floats(2, 3, 4))
WHOLE = np.int32([[7, -2, -9], [1, 1, 2]])
NAMES = ["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
OPS = [f"Reduce{name}" for name in NAMES]

CASES = [
    *(case(op, 7, X) for op in OPS),
    *(case(op, 11, X, axes=[-1, 0], keepdims=0) for op in OPS),
    *(case(op, 18, f32(2)) for op in OPS),
    *(case(op, 18, X, i64([]), noop_with_empty_axes=n) for op in OPS for n in (0, 1)),
    *(case(op, 18, floats(2, 0), i64([1])) for op in OPS),
    *(case(op, 12, WHOLE, axes=[1]) for op in OPS if "Log" not in op),
    case("ReduceSum", 13, X, i64([1]), keepdims=0),
    case("ReduceMean", 13, np.full(5000, 100, np.float16)),
    case("ReduceLogSumExp", 13, f32([[1000, 1000], [-np.inf, 0]]), axes=[1]),
    case("ReduceMax", 20, np.array([[True, False], [False, False]]), i64([1])),
    *(
        case(op, 12, f32([[1, 3, 3], [0, 0, 2]]), **a)
        for op in ("ArgMax", "ArgMin")
        for a in each(axis=(0, -1), select_last_index=(0, 1))
    ),
    case("ArgMax", 7, f32([1, 3]), keepdims=0),
    *(case("CumSum", 14, WHOLE, i64(-1), **a) for a in each(exclusive=(0, 1), reverse=(0, 1))),
    case("CumSum", 11, floats(2, 0), i64([1]), exclusive=1),
    case("Einsum", 12, X, floats(2, 4, 5), equation="b i j, b j k -> b k i"),
    case("Einsum", 12, X, floats(4), equation="...j,j"),
    case("Einsum", 12, floats(3, 3), equation="ii"),
    case("Einsum", 12, WHOLE, WHOLE, equation="ij,kj->ik"),
    case("Det", 11, floats(2, 3, 3)),
    *(case("MeanVarianceNormalization", opset, floats(2, 3, 4, 5)) for opset in (9, 13)),
    *(case("DFT", 17, floats(2, 6, 1), i64(n), onesided=one) for n in (4, 9) for one in (0, 1)),
    case("DFT", 17, floats(2, 3, 5, 2), inverse=1),
    case("DFT", 20, floats(2, 3, 5, 2)),
    case("STFT", 17, floats(2, 20, 1), i64(3), floats(8)),
    case("STFT", 17, floats(1, 20, 2), i64(5), None, i64(6), onesided=0),
    case("MelWeightMatrix", 17, i64(10), i64(64), i64(16000), f32(50), f32(7000)),
    *(case(f"{name}Window", 17, i64(7), periodic=0) for name in ("Hann", "Hamming", "Blackman")),
]


@pytest.mark.parametrize("description", CASES)
def test_agrees_with_onnxruntime(description):
    assert_agrees_with_onnxruntime(description)


def test_integer_sums_are_exact_beyond_float64():
    assert run("ReduceSum", 13, i64([2**60, 1]), keepdims=0) == 2**60 + 1
