"""The attributes that take one of a few values. onnx's schemas list those only in prose."""

from __future__ import annotations

ELEMENT_TYPE_ATTRIBUTES = frozenset(
    {"to", "dtype", "output_dtype", "output_datatype", "stash_type"}
    | {"precision", "softmax_precision"}
)
"""Where such an attribute is a number, it is the code of an element type."""

WINDOWED = "Conv ConvInteger QLinearConv ConvTranspose AveragePool LpPool MaxPool"
RECURRENT = "RNN GRU LSTM"

_ROWS = (  # Operators, attribute, first opset, values. A later row replaces an earlier one.
    (WINDOWED, "auto_pad", 1, "NOTSET SAME_UPPER SAME_LOWER VALID"),
    (RECURRENT, "direction", 1, "forward reverse bidirectional"),
    ("BitShift", "direction", 1, "LEFT RIGHT"),
    ("DepthToSpace SpaceToDepth", "mode", 1, "DCR CRD"),
    ("Gelu", "approximate", 1, "none tanh"),
    ("GridSample", "mode", 1, "bilinear nearest bicubic"),
    ("GridSample", "mode", 20, "linear nearest cubic"),
    ("GridSample", "padding_mode", 1, "zeros border reflection"),
    ("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "reduction", 1, "none sum mean"),
    ("Pad", "mode", 1, "constant reflect edge wrap"),
    ("Resize", "mode", 1, "nearest linear cubic"),
    ("Resize", "nearest_mode", 1, "round_prefer_floor round_prefer_ceil floor ceil"),
    ("Resize", "keep_aspect_ratio_policy", 1, "stretch not_larger not_smaller"),
    (
        "Resize",
        "coordinate_transformation_mode",
        1,
        "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric "
        "tf_half_pixel_for_nn tf_crop_and_resize",
    ),
    ("RoiAlign", "mode", 1, "avg max"),
    ("RoiAlign", "coordinate_transformation_mode", 1, "half_pixel output_half_pixel"),
    ("ScatterElements ScatterND", "reduction", 1, "none add mul max min"),
    ("StringNormalizer", "case_change_action", 1, "LOWER UPPER NONE"),
    ("TensorScatter", "mode", 1, "linear circular"),
    ("TfIdfVectorizer", "mode", 1, "TF IDF TFIDF"),
    ("Upsample", "mode", 1, "nearest linear bilinear"),
)
ENUMERATED = " ".join(dict.fromkeys(op for row in _ROWS for op in row[0].split()))


def enumerations(op: str, opset: int) -> dict[str, list[str]]:
    """For each such attribute of `op` that is text, the values that it takes."""
    return {
        name: values.split()
        for ops, name, since, values in _ROWS
        if op in ops.split() and opset >= since
    }
