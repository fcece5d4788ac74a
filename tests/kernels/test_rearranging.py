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
    strings,
)

X = floats(2, 3, 4)
EMPTY = floats(2, 0, 3)
WORDS = strings([["b", "a"], ["c", "a"]])
FAR = 2**62

CASES = [
    *(case("Reshape", 7, X, i64(to)) for to in ([0, -1], [-1], [0, 0, 2, 2])),
    case("Reshape", 13, f32([5]), i64([])),
    case("Reshape", 14, EMPTY, i64([0, 7]), allowzero=1),
    *(case("Flatten", 11, x, axis=axis) for x in (X, EMPTY) for axis in (0, 3, -1, -3)),
    case("Squeeze", 7, floats(1, 3, 1)),
    case("Squeeze", 11, floats(1, 3, 1), axes=[-1]),
    case("Squeeze", 13, floats(1, 3, 1), i64([0])),
    case("Unsqueeze", 11, X, axes=[-1, 0, 2]),
    case("Unsqueeze", 13, f32(1), i64(0)),
    case("Transpose", 7, X),
    case("Transpose", 13, f32(1)),
    *(case("Shape", 15, X, **a) for a in each(start=(-9, -1, 1), end=(-1, 0, 9))),
    case("Size", 7, f32(1)),
    *(case("Expand", 8, floats(3, 1), i64(to)) for to in ([], [1], [2, 1, 4], [3, 0])),
    *(case("Tile", 7, WORDS, i64(repeats)) for repeats in ([2, 3], [1, 1], [0, 2])),
    case("Concat", 11, EMPTY, floats(2, 2, 3), axis=-2),
    case("Concat", 11, EMPTY, EMPTY, axis=0),
    case("Split", 7, X, axis=2, outputs=2),
    case("Split", 11, X, axis=-2, split=[1, 0, 2], outputs=3),
    case("Split", 18, floats(7), num_outputs=3, outputs=3),
    case("Slice", 7, X, starts=[1, -3], ends=[FAR, -1]),
    case("Slice", 9, X, starts=[5], ends=[9], axes=[2]),
    *(case("Slice", 13, X, i64([-1]), i64([2**n - 1]), i64([1]), i64([-1])) for n in (31, 63)),
    *(
        case("Slice", 13, X, i64([start]), i64([end]), i64([-1]), i64([step]))
        for start in (-9, -1, 1, 9)
        for end in (-FAR, -2, 0, 9)
        for step in (-2, 1)
    ),
    *(case("Gather", 11, X, i64(at), axis=-2) for at in (-1, [], [[0, -3], [2, 2]])),
    case("Gather", 7, WORDS[0], np.int32(1)),
    case("GatherElements", 11, X, i64([[[-1, 0]], [[1, 2]]]), axis=1),
    case("GatherND", 11, X, i64([1, -1, 2])),
    case("GatherND", 12, X, i64([[[2], [0]], [[-1], [1]]]), batch_dims=1),
    case("Scatter", 9, floats(3, 3), i64([[1, 0]]), f32([[7, 8]])),
    *(
        case("ScatterElements", 18, floats(1, 4), i64([[1, -3]]), f32([[2, -3]]), axis=1, **a)
        for a in each(reduction=("add", "mul", "max", "min"))
    ),
    case("ScatterND", 11, X, i64([[-1, 0]]), floats(1, 4)),
    case("ScatterND", 11, X, i64([1, 2, 3]), f32(9)),
    case("ScatterND", 16, X, np.zeros((0, 1), np.int64), floats(0, 3, 4), reduction="add"),
    case("Compress", 11, X, np.array([False, True]), axis=-1),
    case("Compress", 9, X, np.array([True, False, True])),
    *(case("NonZero", 9, x) for x in (X > 0, EMPTY, f32([0, np.nan]))),
    *(case("Pad", 7, X, pads=[0, 1, 2, 0, 0, 1], mode=m) for m in ("constant", "edge", "reflect")),
    case("Pad", 7, X, pads=[0, 1, -1, 1, -2, 0], value=2.5),
    *(
        case("Pad", 19, X, i64([2, -1]), None, i64([-1]), mode=m)
        for m in ("edge", "reflect", "wrap")
    ),
    case("Pad", 11, EMPTY, i64([0, 1, 0, 0, 1, 0]), f32(3)),
    case("Pad", 13, i64([1, 2]), i64([1, 1]), i64([2**60 + 1])),
    case("CenterCropPad", 18, floats(5, 4), i64([2, 7])),
    *(case("Trilu", 14, X, i64(k), upper=upper) for k in (-9, -1, 2) for upper in (0, 1)),
    case("DepthToSpace", 7, floats(1, 8, 2, 3), blocksize=2),
    case("SpaceToDepth", 7, floats(1, 2, 4, 6), blocksize=2),
    case("ReverseSequence", 10, X, i64([0, 2]), batch_axis=0, time_axis=1),
    case("ConstantOfShape", 9, i64([])),
    case("ConstantOfShape", 9, i64([2, 0]), value=np.array([True])),
    *(case("Range", 11, *i64(bounds)) for bounds in ([0, 7, 3], [5, 5, 1], [5, 0, -2], [0, 5, -1])),
    case("Range", 11, *f32([0.5, 2, 0.25])),
    case("EyeLike", 9, floats(2, 4), k=1, dtype=7),
    *(case("OneHot", 11, i64([[0, -1, 7]]), i64(3), f32([2, 5]), axis=axis) for axis in (0, 1, -1)),
    case("TopK", 7, X, k=2, axis=1, outputs=2),
    case("TopK", 10, X, i64([0]), outputs=2),
    *(
        case("TopK", 11, i64([1, 3, 3, -(2**63), 1]), i64([4]), largest=n, outputs=2)
        for n in (0, 1)
    ),
    *(case("Unique", 11, x, sorted=n, outputs=4) for x in (WORDS, i64([3, 1, 3])) for n in (0, 1)),
    case("Unique", 11, f32([[2, 1, 2], [0, 5, 0]]), axis=-1, sorted=0, outputs=4),
    case("SplitToSequence", 11, X, axis=-1, keepdims=0),
    case("SplitToSequence", 11, X, i64(3), axis=2),
    case("SplitToSequence", 11, X, i64([1, 2]), axis=1),
    case("StringConcat", 20, WORDS, strings("é")),
    case("StringSplit", 20, strings(["a,,b", "", ","]), delimiter=",", outputs=2),
    case("StringSplit", 20, strings(["  a  b c", " "]), maxsplit=1, outputs=2),
    case("RegexFullMatch", 20, strings(["ab", "é", "ab\n"]), pattern=r"\w+"),
    case("RegexFullMatch", 20, strings(["ab", "é", "1"]), pattern=r"[[:alpha:]]+|\p{L}"),
    case("RegexFullMatch", 20, strings(["a" * 99 + "b"]), pattern="(a+)+"),
]


@pytest.mark.parametrize("description", CASES)
def test_agrees_with_onnxruntime(description):
    assert_agrees_with_onnxruntime(description)


def test_one_hot_counts_from_the_end_only_from_opset_11():
    inputs = i64([-1]), i64(2), f32([0, 1])
    assert run("OneHot", 9, *inputs).tolist() == [[0, 0]]
    assert run("OneHot", 11, *inputs).tolist() == [[0, 1]]


def test_the_mean_of_scattered_integers_does_not_overflow():
    big = np.int8([127, -128])
    y = run("ScatterElements", 29, big, i64([0, 1]), np.int8([126, -127]), reduction="mean")
    assert y.tolist() == [126, -128]
