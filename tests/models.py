"""Models that tests in several folders use."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from passlens.runtime.formats.text import parse_model
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.tensor import Tensor

AWKWARD = (
    '<img src=x onerror="throw 1">![x](http://127.0.0.1:9/a.png) **b** $x$ :red[r] :smile: '
    "www.example.com &amp; {a|b} \\N\\ '</script>]]> ::0 \x1b[31m\x07 é模型"
)


def text_model(body, opset=18, *, ir_version=9, domains=("other",)):
    """A model from ONNX text without its header. `domains` are imported at version 1."""
    imports = ", ".join([f'"" : {opset}', *(f'"{domain}" : 1' for domain in domains)])
    return parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]>\n{body}")


def with_weights(model, **weights):
    tensors = {name: Tensor.of(values) for name, values in weights.items()}
    graph = replace(model.graph, initializers={**model.graph.initializers, **tensors})
    return replace(model, graph=graph)


def normal(*shape, seed=0, scale=1.0):
    return np.random.default_rng(seed).normal(0, scale, shape).astype("f")


def awkward_model():
    """Every string would be markup, a formula or an escape sequence somewhere, if let."""

    def name(tag):
        return f"={tag}{AWKWARD}"

    def value(tag):
        return helper.make_tensor_value_info(name(tag), 1, [name("dim"), 2], doc_string=AWKWARD)

    nodes = [
        helper.make_node("Identity", [name("x")], [name("a")], name("copy"), AWKWARD),
        helper.make_node("Add", [name("a"), name("w")], [name("b")], name("add"), AWKWARD),
        helper.make_node("Relu", [name("b")], [name("y")], name("relu"), AWKWARD),
    ]
    weight = numpy_helper.from_array(np.array([1, -2], np.float32), name("w"))
    graph = helper.make_graph(nodes, name("graph"), [value("x")], [value("y")], [weight], AWKWARD)
    opsets = [helper.make_opsetid("", 18)]
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=9, producer_name=AWKWARD, doc_string=AWKWARD
    )
    helper.set_model_props(model, {AWKWARD: AWKWARD})
    return model


def everything_model():
    """One of each thing that a file can hold. It is not meant to run."""
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.array([5, 7], np.float32), "sparse"),
        numpy_helper.from_array(np.array([1, 4]), "sparse_indices"),
        [2, 3],
    )
    plain = helper.make_tensor_type_proto(TensorProto.FLOAT, ["n", None, 3])
    denoted = helper.make_tensor_type_proto(1, ["n", 3], ["DATA_BATCH", "DATA_CHANNEL"])
    denoted.denotation = "IMAGE"
    types = {
        "x": denoted,
        "sequence": helper.make_sequence_type_proto(plain),
        "optional": helper.make_optional_type_proto(plain),
        "map": helper.make_map_type_proto(TensorProto.INT64, plain),
        "thin": helper.make_sparse_tensor_type_proto(TensorProto.FLOAT, [2, 3]),
        "opaque": onnx.TypeProto(opaque_type={"domain": "lab", "name": "Thing"}),
    }
    branch = helper.make_graph(
        [helper.make_node("Neg", ["x"], ["r"], doc_string="Inside a branch.")],
        "branch",
        [],
        [helper.make_tensor_value_info("r", 1, None)],
    )
    odd = helper.make_node(
        "Odd", ["x", "", "half"], ["y", ""], "odd", "A node.", "lab",
        count=2, ratio=1 / 3, word="é", blob=b"\xff\x00", sizes=[1, 2], ratios=[0.5, float("nan")],
        words=["a", "b"], tensor=helper.make_tensor("t", 7, [1], [4]), kind=plain, body=branch,
        bodies=[branch, branch], thin=sparse,
    )  # fmt: skip
    odd.attribute.append(helper.make_attribute("none", [], "Empty.", onnx.AttributeProto.FLOATS))
    odd.metadata_props.add(key="namespace", value="a/b")
    weights = [
        helper.make_tensor("listed", TensorProto.FLOAT, [3], [0.1, -0.0, float("inf")]),
        numpy_helper.from_array(np.array([1.5, 2], np.float16), "half"),
        numpy_helper.from_array(np.array(["a", "é\n"], object), "strings"),
        numpy_helper.from_array(np.array([1, -2, 3], helper.tensor_dtype_to_np_dtype(22)), "int4"),
        numpy_helper.from_array(np.array([1 + 2j], np.complex64), "complex"),
    ]
    weights[1].doc_string = "A weight."
    graph = helper.make_graph(
        [odd, helper.make_node("Scale", ["y"], ["z"], domain="lab", overload="fast", gain=2.0)],
        "everything",
        [helper.make_value_info(name, kind, f"The {name}.") for name, kind in types.items()],
        [helper.make_value_info("z", plain)],
        weights,
        "A graph.",
        [helper.make_value_info("y", plain)],
        [sparse],
    )
    graph.metadata_props.add(key="of", value="the graph")
    graph.quantization_annotation.add(tensor_name="y")
    leak = helper.make_node("LeakyRelu", ["a"], ["b"])
    leak.attribute.add(name="alpha", ref_attr_name="gain", type=onnx.AttributeProto.FLOAT)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("lab", 1)]
    slope = helper.make_attribute("slope", 0.25)
    function = helper.make_function(
        "lab", "Scale", ["a"], ["b"], [leak], opsets[:1], ["gain"], [slope], "A function.", "fast"
    )
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=10, functions=[function], doc_string="A model.",
        producer_name="tests", producer_version="1", domain="lab", model_version=3,
    )  # fmt: skip
    helper.set_model_props(model, {"licence": "none"})
    return model


def weighted_model(size=2048):
    """y = x + w, with a weight large enough to go into a data file."""
    weight = numpy_helper.from_array(np.arange(size, dtype=np.float32), "w")
    x, y = (helper.make_tensor_value_info(name, 1, [size]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "g", [x], [y], [weight])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def twins_model(rng, size):
    """Few operators and few values, so that many nodes are twins or dead."""
    names, nodes = ["x"], []
    for at in range(size):
        op, arity = rng.choice([("Neg", 1), ("Abs", 1), ("Sub", 2)])
        nodes.append(Node(op, tuple(rng.choices(names[:6] + names[-3:], k=arity)), (f"v{at}",)))
        names.append(f"v{at}")
    return Model(Graph("g", tuple(nodes), (Value("x"),), (Value(names[-1]),)), {"": 17}, 8)
