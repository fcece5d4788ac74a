"""What a kernel cannot do is an error that names the node and the cause."""

import tracemalloc

import numpy as np
import pytest

from passlens.runtime.errors import LimitError, PasslensError
from tests.kernels.single_node import case, f32, floats, i64, run, strings

X = floats(2, 3)
COLUMN, ROW = floats(3000, 1), floats(1, 3000)
BIG = [3000, 3000]

TOO_LARGE = [
    case("Expand", 13, f32(1), i64(BIG)),
    case("Tile", 13, X, i64(BIG)),
    case("Range", 11, *i64([0, 10**7, 1])),
    case("ConstantOfShape", 9, i64(BIG)),
    case("ConstantOfShape", 9, i64([2**62, 2**62])),
    case("Pad", 13, X, i64([0, 0, *BIG])),
    case("CenterCropPad", 18, X, i64(BIG)),
    case("Resize", 13, X, None, f32(BIG)),
    case("Resize", 13, X, None, None, i64(BIG), mode="linear"),
    case("OneHot", 11, i64([1]), i64(10**7), f32([0, 1])),
    case("RandomNormal", 7, shape=BIG),
    case("RandomUniform", 7, shape=BIG),
    case("Multinomial", 7, X, sample_size=10**7),
    case("Gather", 13, ROW, np.zeros(3000, np.int64)),
    case("GatherND", 13, ROW, np.zeros((3000, 1), np.int64)),
    *(case(op, 16, COLUMN, ROW) for op in ("Add", "Pow", "Max", "Less", "PRelu")),
    case("Where", 16, COLUMN > 0, ROW, ROW),
    case("Einsum", 12, COLUMN, ROW, equation="ij,jk"),
    case("DFT", 20, floats(1, 4, 1), i64(10**7)),
    case("MelWeightMatrix", 17, *i64([3000, 6000, 16000]), *f32([0, 8000])),
    case("StringConcat", 20, strings(["a" * 3000]), strings(["b"] * 3000)),
    case("HannWindow", 17, i64(10**7)),
    case("Col2Im", 18, floats(1, 1, 1), i64(BIG), i64([1, 1]), strides=BIG),
    case("RoiAlign", 16, floats(1, 1, 2, 2), f32([[0, 0, *BIG]]), i64([0])),
]


@pytest.mark.parametrize("description", TOO_LARGE)
def test_a_result_over_the_limit_is_never_allocated(description, monkeypatch):
    op, opset, inputs, attributes = description
    monkeypatch.setenv("PASSLENS_MAX_TENSOR_MB", "1")
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="PASSLENS_MAX_TENSOR_MB"):
            run(op, opset, *inputs, **attributes)
        assert tracemalloc.get_traced_memory()[1] < 4 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("Reshape", [X, i64([4, -1])], {}, r"cannot turn \[2, 3\] into \[4, -1\]"),
        ("Reshape", [X, i64([-2, 3])], {}, "below -1"),
        ("Div", [i64([1]), i64([0])], {}, "divided by zero"),
        ("Gather", [X, i64(2)], {}, "out of bounds"),
        ("GatherElements", [X, i64([[-3]])], {}, "index -3 is out of bounds"),
        ("Unsqueeze", [X, i64([0, -4])], {}, "twice"),
        ("ReduceSum", [X, i64([2])], {}, "axis 2 is out of range"),
        ("Split", [X], {"axis": 1, "outputs": 2}, "cannot split"),
        ("Range", i64([0, 5, 0]), {}, "no range"),
        ("ConstantOfShape", [i64([-1])], {}, "negative"),
        ("TopK", [X, i64([4])], {"outputs": 2}, "cannot take 4 of 3"),
        ("Pad", [X, i64([0] * 4)], {"mode": "mirror"}, 'mode is "mirror"'),
        ("Pad", [X, i64([0] * 2)], {}, "2 pads for 2 axes"),
        ("Resize", [X], {}, "either scales or sizes"),
        ("QuantizeLinear", [X, f32([1, 2])], {}, r"shape \[3\]"),
        ("Sigmoid", [X], {"slope": 2.0}, '"slope" is not supported'),
        ("Cast", [strings(["ten"])], {"to": 1}, "ten"),
        ("RegexFullMatch", [strings(["a"])], {"pattern": "(a"}, "pattern is not valid"),
        ("ImageDecoder", [np.uint8([1, 2])], {}, "not a whole image"),
    ],
)
def test_bad_arguments_are_named(op, inputs, attributes, cause):
    with pytest.raises(PasslensError, match=f'(?s){op} "y0".*{cause}'):
        run(op, 21, *inputs, **attributes)
