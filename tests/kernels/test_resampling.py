import numpy as np
import pytest

from tests.kernels.single_node import assert_agrees_with_onnxruntime, case, each, f32, floats, i64

IMAGE = floats(2, 2, 5, 6)
SCALES = [f32([1, 1, 2, 1.7]), f32([1, 1, 0.6, 0.5]), f32([1, 1, 3, 0.2])]
TRANSFORMATIONS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
ROIS = f32([[0, 0, 4, 3], [1.3, 0.2, 1.6, 4.9], [-3, -2, 9, 9]])
BOXES = np.concatenate([floats(2, 30, 2), 1 + abs(floats(2, 30, 2))], 2)

CASES = [
    *(case("Upsample", 7, IMAGE, scales=[1, 1, 2, 1.5], mode=m) for m in ("nearest", "linear")),
    *(case("Upsample", 9, IMAGE, SCALES[0], mode=m) for m in ("nearest", "linear")),
    *(case("Resize", 10, IMAGE, s, mode=m) for s in SCALES for m in ("nearest", "linear")),
    *(
        case("Resize", 13, IMAGE, None, scales, **a)
        for scales in SCALES
        for a in [
            *each(coordinate_transformation_mode=TRANSFORMATIONS, mode=("linear", "cubic")),
            *each(coordinate_transformation_mode=TRANSFORMATIONS, nearest_mode=ROUNDINGS),
        ]
    ),
    *(
        case("Resize", 11, IMAGE, f32([]), f32([]), i64([2, 2, 1, 9]), **a)
        for a in each(coordinate_transformation_mode=(*TRANSFORMATIONS, "tf_half_pixel_for_nn"))
    ),
    *(
        case("Resize", 18, IMAGE, None, None, i64([2, 2, 2, 4]), antialias=1, **a)
        for a in each(mode=("linear", "cubic"), exclude_outside=(0, 1))
    ),
    *(
        case("Resize", 18, IMAGE, None, None, i64([4, 9]), axes=[2, 3], **a)
        for a in each(keep_aspect_ratio_policy=("not_larger", "not_smaller"))
    ),
    case(
        *("Resize", 13, IMAGE, f32([0, 0, -0.2, 0.3, 1, 1, 0.9, 1.4]), None, i64([2, 2, 4, 7])),
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
        mode="linear",
    ),
    case("Resize", 13, floats(1, 2, 3, 4, 2), None, f32([1, 1, 2, 0.5, 3]), mode="linear"),
    case("Resize", 13, np.uint8([[1, 200], [3, 4]]), None, f32([2, 3])),
    case("Resize", 13, floats(0, 2, 5, 6), None, SCALES[0]),
    *(
        case("GridSample", 16, IMAGE, floats(2, 3, 4, 2) * 1.5, **a)
        for a in each(
            mode=("bilinear", "nearest", "bicubic"),
            padding_mode=("zeros", "border", "reflection"),
            align_corners=(0, 1),
        )
    ),
    case("GridSample", 20, floats(1, 2, 3, 4, 5), floats(1, 2, 2, 2, 3)),
    *(
        case("RoiAlign", opset, IMAGE, ROIS, i64([1, 0, 1]), output_height=2, output_width=3, **a)
        for opset in (10, 16)
        for a in each(mode=("avg", "max"), sampling_ratio=(0, 2))
    ),
    case("RoiAlign", 16, IMAGE, ROIS[:0], i64([])),
    case("MaxRoiPool", 7, IMAGE, np.hstack([f32([[1], [0], [1]]), ROIS]), pooled_shape=[2, 3]),
    case(
        *("Col2Im", 18, floats(2, 8, 12), i64([5, 6]), i64([2, 2])),
        dilations=[1, 2],
        pads=[1, 0, 0, 0],
        strides=[2, 1],
    ),
    case(
        *("DeformConv", 19, floats(2, 4, 5, 6), floats(6, 2, 2, 3), floats(2, 24, 3, 5)),
        *(floats(6), floats(2, 12, 3, 5)),
        group=2,
        offset_group=2,
        pads=[1, 0, 0, 1],
        strides=[2, 1],
    ),
    *(
        case("NonMaxSuppression", 11, BOXES, floats(2, 3, 30), i64([9]), f32([0.3]), least, **a)
        for least in (None, f32([0.5]), f32([99]))
        for a in each(center_point_box=(0, 1))
    ),
    case("NonMaxSuppression", 10, BOXES, floats(2, 3, 30)),
]


@pytest.mark.parametrize("description", CASES)
def test_agrees_with_onnxruntime(description):
    assert_agrees_with_onnxruntime(description)
