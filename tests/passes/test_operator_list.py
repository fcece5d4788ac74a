"""A list of operators reads the same however it was typed."""

import pytest

from passlens import PasslensError
from passlens.runtime.passes.operator_list import parse_operators, read_operators

EXPECTED = {"Conv", "Relu", "com.microsoft.FusedConv"}


@pytest.mark.parametrize(
    "text",
    [
        "Conv\nRelu\ncom.microsoft.FusedConv\n",
        "conv, RELU; FusedConv",
        "# Our NPU\n\nonnx::Conv  // 2D only\nai.onnx.Relu\ncom.microsoft::FusedConv",
        "Supported operators\n\n- Conv (2D)\n- Relu\nExtensions:\n- FusedConv",
        "op_type\nConv Relu FusedConv",
        "Operator,Min opset,Supported\nConv,n/a,yes\nErf,9,No\nRelu,6,Y\nFusedConv,1,yes",
        "| Domain | Op |\n|---|---|\n| ai.onnx | Conv |\n| | Relu |\n| com.microsoft | FusedConv |",
        '["Conv", "relu", "com.microsoft.FusedConv"]',
        '{"device": "npu", "operators": ["Conv", "Relu", "FusedConv"]}',
        '{"Conv": true, "Erf": false, "Relu": true, "FusedConv": true}',
    ],
)
def test_forms_of_one_list(text):
    assert parse_operators(text) == EXPECTED


def test_a_file_from_windows(tmp_path):
    (path := tmp_path / "npu.txt").write_text("Conv\r\nRelu\r\nFusedConv\r\n", "utf-16")
    assert read_operators(path) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Conv\nSoftmx", 'line 2: .*"Softmax"'),
        ("Softmx\nConv", 'line 1: .*"Softmax"'),
        ("Conv\nUnsupported:\nErf", "line 2: .*only what the device supports"),
        ("# nothing", "names no operator"),
        ("7", "one list of names"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(PasslensError, match=message):
        parse_operators(text)
