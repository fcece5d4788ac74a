"""Build, serialize and parse a model of one Conv, with passlens and with plain onnx.helper.

    python -m benchmarks.build_parse

The Conv is 3x3 with same padding at opset 4. Its input (1x3x224x224), weights (16x16x3x3) and bias
(1x16) are all graph inputs. Those shapes do not agree, so GraphBuilder.build would refuse it. The
first passlens column makes the frozen objects directly, which like onnx.helper checks nothing. The
second uses GraphBuilder on the same model with shapes that agree, and so includes its checks and
shape inference.

An item is one build, one serialization to bytes and one parse back into the library's own objects,
as a bare graph or as a whole model. The contenders take turns in batches; a figure comes
from the median batch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import onnx
from onnx import TensorProto, helper

import passlens
from benchmarks.measuring import alternate
from benchmarks.tables import print_table
from passlens.runtime.graph.decoding import ProtoDecoder
from passlens.runtime.graph.encoding import Encoder
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.value_types import TensorType

OPSET = 4
INPUTS = {"input": (1, 3, 224, 224), "weights": (16, 16, 3, 3), "bias": (1, 16)}
AGREEING = {"input": (1, 16, 224, 224), "weights": (16, 16, 3, 3), "bias": (16,)}
OUTPUT = (1, 16, 224, 224)
ATTRIBUTES: dict[str, Any] = {
    "auto_pad": "SAME_UPPER",
    "dilations": (1, 1),
    "group": 1,
    "kernel_shape": (3, 3),
    "strides": (1, 1),
}
CONTENDERS = ("onnx.helper", "passlens, unchecked", "passlens.GraphBuilder")


def helper_graph() -> onnx.GraphProto:
    inputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in INPUTS.items()]
    output = helper.make_tensor_value_info("output", TensorProto.FLOAT, OUTPUT)
    node = helper.make_node("Conv", list(INPUTS), ["output"], **ATTRIBUTES)
    return helper.make_graph([node], "conv", inputs, [output])


def frozen_graph() -> Graph:
    inputs = tuple(Value(n, TensorType(TensorProto.FLOAT, s)) for n, s in INPUTS.items())
    output = Value("output", TensorType(TensorProto.FLOAT, OUTPUT))
    return Graph("conv", (Node("Conv", tuple(INPUTS), ("output",), ATTRIBUTES),), inputs, (output,))


def built_model() -> Model:
    builder = passlens.GraphBuilder(opset=OPSET, name="conv")
    inputs = [builder.input(name, "float32", shape) for name, shape in AGREEING.items()]
    builder.output(builder.node("Conv", *inputs, outputs="output", **ATTRIBUTES), "float32", OUTPUT)
    return builder.build()


def graph_round_trip(graph: Graph) -> Graph:
    proto = onnx.GraphProto()
    Encoder().graph(graph, proto)
    return ProtoDecoder().graph(onnx.GraphProto.FromString(proto.SerializeToString()))


def model_round_trip(model: Model) -> Model:
    return passlens.load(model.to_proto().SerializeToString())


def helper_model_round_trip() -> onnx.ModelProto:
    model = helper.make_model(helper_graph(), opset_imports=[helper.make_opsetid("", OPSET)])
    return onnx.load_from_string(model.SerializeToString())


ROWS: dict[str, Sequence[Callable[[], object]]] = {
    "Graph": (
        lambda: onnx.GraphProto.FromString(helper_graph().SerializeToString()),
        lambda: graph_round_trip(frozen_graph()),
        lambda: graph_round_trip(built_model().graph),
    ),
    "Model": (
        helper_model_round_trip,
        lambda: model_round_trip(Model(frozen_graph(), {"": OPSET}, ir_version=3)),
        lambda: model_round_trip(built_model()),
    ),
}


def main() -> None:
    rows = []
    for name, calls in ROWS.items():
        rates = (f"{1 / seconds:,.0f}" for seconds in alternate(calls, turns=60))
        rows.append({"Item": name, **dict(zip(CONTENDERS, rates, strict=True))})
    print_table("Items a second", rows)


if __name__ == "__main__":
    main()
