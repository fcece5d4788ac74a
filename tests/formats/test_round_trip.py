from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import passlens
from passlens.runtime.formats.text import parse_model, print_model
from tests.models import awkward_model, everything_model, text_model

FORMATS = Path(__file__).parent / "formats"


def by_meaning(message):
    """A message as plain data, in which a tensor is its values, whichever field holds them."""
    data = {}
    for field, value in message.ListFields():
        if isinstance(message, onnx.TensorProto) and field.name.endswith("_data"):
            data["values"] = repr(numpy_helper.to_array(message).tolist())
        elif field.message_type and field.is_repeated:
            members = [by_meaning(member) for member in value]
            unordered = field.name in ("initializer", "attribute")
            data[field.name] = sorted(members, key=repr) if unordered else members
        elif value != "":
            data[field.name] = by_meaning(value) if field.message_type else repr(value)
    return data


@pytest.mark.parametrize("build", [everything_model, awkward_model])
def test_binary_is_written_back_byte_for_byte(build):
    data = build().SerializeToString()
    assert passlens.load(data).to_proto().SerializeToString() == data


def test_third_party_models_are_written_back_unchanged(shared):
    paths = list(shared.glob("onnxruntime-tests/**/*.onnx"))
    assert paths
    for path in paths:
        assert passlens.load(path).to_proto() == onnx.load(path), path.name


@pytest.mark.parametrize("build", [everything_model, awkward_model])
@pytest.mark.parametrize("suffix", [".onnx", ".ONNXTXT", ".json", ".textproto", ".zip"])
def test_every_form_loses_nothing(build, suffix, tmp_path):
    passlens.load(build()).save(path := tmp_path / f"model{suffix}")
    assert by_meaning(passlens.load(path).to_proto()) == by_meaning(build())


def test_text_of_supplement_version_1_opens_whole():
    model = passlens.load(FORMATS / "supplement_v1.onnxtxt")
    assert by_meaning(model.to_proto()) == by_meaning(everything_model())


def test_an_indented_supplement_still_counts():
    text = (
        (FORMATS / "supplement_v1.onnxtxt")
        .read_text("utf-8")
        .replace("\n#passlens", "\n\t# passlens")
    )
    assert by_meaning(parse_model(text).to_proto()) == by_meaning(everything_model())


def test_other_tools_read_our_text():
    parsed = onnx.parser.parse_model(print_model(passlens.load(everything_model())))
    assert [node.op_type for node in parsed.graph.node] == ["Odd", "Scale"]


def test_a_plain_model_needs_no_supplement():
    assert "#" not in print_model(passlens.load("sample:cse_subgraph"))


def test_the_supplement_follows_names_through_hand_edits():
    proto = text_model("g (float[2] x) => (float[2] y) { a = Neg(x)  y = Relu(a) }").to_proto()
    proto.graph.node[0].doc_string, proto.graph.node[1].doc_string = "first", "second"
    text = print_model(passlens.load(proto)).replace("a = Neg", "b = Abs").replace("(a)", "(b)")
    assert [node.doc for node in parse_model(text).graph.nodes] == ["", "second"]


def test_a_newer_supplement_is_refused_not_dropped():
    text = print_model(passlens.load(everything_model())).replace("#passlens 1", "#passlens 2")
    with pytest.raises(passlens.PasslensError, match="needs a newer passlens"):
        parse_model(text)


def test_values_are_decoded():
    graph = passlens.load(everything_model()).graph
    assert graph.initializers["int4"].array.tolist() == [1, -2, 3]
    assert graph.initializers["strings"].array.tolist() == ["a", "é\n"]
    assert graph.sparse_initializers["sparse"].dense.array.tolist() == [[0, 5, 0], [0, 7, 0]]
    assert [str(value.type) for value in graph.inputs[1:5]] == [
        "sequence(float32[n,?,3])",
        "optional(float32[n,?,3])",
        "map(int64, float32[n,?,3])",
        "sparse(float32[2,3])",
    ]
    with pytest.raises(ValueError, match="read-only"):
        graph.initializers["listed"].array[0] = np.nan


def test_before_ir_4_weights_are_constants_but_stay_listed_as_inputs():
    model = parse_model("""<ir_version: 3, opset_import: ["" : 8]>
        g (float[1] w, float[1] x) => (float[1] y) <float[1] w = {2}> { y = Add(x, w) }""")
    assert [value.name for value in model.graph.inputs] == ["x"]
    assert [value.name for value in model.to_proto().graph.input] == ["w", "x"]
