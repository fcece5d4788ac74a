"""Operators that the standard itself defines by others."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from onnx import FunctionProto

from passlens.runtime.graph.decoding import ProtoDecoder
from passlens.runtime.graph.encoding import encode_node
from passlens.runtime.graph.functions import expand_call
from passlens.runtime.graph.value_types import type_to_proto
from passlens.runtime.operators.schema import attributes_with_defaults, schema_of
from passlens.runtime.passes.opset.builder import Builder, CannotSpell
from passlens.runtime.passes.opset.spelling import spelling


@spelling(
    "AffineGrid Bernoulli BlackmanWindow CausalConvWithState Celu CenterCropPad Elu GeGLU "
    "GroupedMatMul HammingWindow HannWindow HardSwish LinearAttention LogCumSumExp "
    "MeanVarianceNormalization Mish NegativeLogLikelihoodLoss Pack ReduceL1 ReduceL2 ReduceLogSum "
    "ReduceSumSquare Selu SequenceMap Shrink SoftmaxCrossEntropyLoss Softsign SwiGLU "
    "ThresholdedRelu Unpack"
)
def expand_definition(build: Builder) -> list[str] | None:
    """An operator that the standard defines as a function becomes that function's body."""
    return _body(build)


def _body(build: Builder) -> list[str] | None:
    graph, node = build.graph, build.node
    schema: Any = schema_of(node, graph.opsets)  # onnx's type stubs lack its functions.
    if schema is None:
        return None
    call = replace(node, attributes=attributes_with_defaults(node, graph.opsets))
    fixed = [v for v in schema.function_opset_versions if v <= graph.opset]
    typed = [v for v in schema.context_dependent_function_opset_versions if v <= graph.opset]
    if typed:
        types = [type_to_proto(graph.type_of(name)).SerializeToString() for name in node.inputs]
        serialized = schema.get_context_dependent_function_with_opset_version(
            max(typed), encode_node(call).SerializeToString(), types
        )
    else:
        serialized = schema.get_function_with_opset_version(max(fixed)) if fixed else b""
    if not serialized:
        raise CannotSpell(f"has no definition at opset {graph.opset} for its types")
    function = ProtoDecoder().function(FunctionProto.FromString(serialized))
    build.nodes += expand_call(call, function, graph.fresh)
    return list(node.outputs)


@spelling("HammingWindow MeanVarianceNormalization", since=29)
def expand_newer_definition(build: Builder) -> list[str] | None:
    """HammingWindow and MeanVarianceNormalization had other formulas, so today's is used."""
    return _body(build)
