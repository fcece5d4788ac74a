"""The regions of a graph in which values stay uint8 from one layer to the next."""

from __future__ import annotations

import math
from collections.abc import Collection

from onnx import TensorProto

from passlens.runtime.graph.model import Node
from passlens.runtime.rewriting.known_graph import KnownGraph

MOVING = frozenset({"MaxPool", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze"})
"""They only pick values, so their result keeps the scale of their input."""
COMPUTING = frozenset(
    {"Add", "Mul", "Concat", "AveragePool", "GlobalAveragePool", "Sigmoid", "LeakyRelu"}
)
"""Those without weights for which onnxruntime has integer kernels."""
_CARRYING = MOVING | {"Slice"}
FENCED = _CARRYING | {"Conv", "ConvTranspose", "Gemm", "AveragePool"}
_FLOORS = {"HardSwish": -3.0, "Relu": 0.0}


def operands(node: Node) -> tuple[str, ...]:
    return node.inputs[:1] if node.op in MOVING else node.inputs


def last_node(graph: KnownGraph, node: Node) -> Node:
    """`node`, or the Relu or Clip after it, which quantizing its result does for free."""
    readers = graph.consumers(node.outputs[0])
    if node.op in MOVING or graph.reader_count(node.outputs[0]) != 1 or not readers:
        return node
    bounds = filter(None, readers[0].inputs[1:])
    is_bound = readers[0].op in ("Relu", "Clip") and all(map(graph.tensor, bounds))
    return readers[0] if is_bound else node


def floor_of(graph: KnownGraph, name: str) -> float:
    """The value below which it makes no difference to any reader how low `name` is.

    That is -3 for HardSwish, whether it is one node or `x * HardSigmoid(x)`.
    """
    floors = [_floor_for(graph, reader, name) for reader in graph.consumers(name)]
    return -math.inf if name in graph.outputs else min(floors, default=-math.inf)


def _floor_for(graph: KnownGraph, reader: Node, name: str) -> float:
    gate: Node | None = reader
    if reader.op == "Mul":
        gate = graph.producer(reader.inputs[reader.inputs[0] == name])
    if gate and gate.op == "HardSigmoid" and gate.inputs == (name,):
        alpha, beta = (float(graph.attribute(gate, key)) for key in ("alpha", "beta"))
        return -beta / alpha if alpha > 0 else -math.inf
    return _FLOORS.get(reader.op, -math.inf)


def quantized_results(graph: KnownGraph, layers: Collection[int]) -> dict[int, str]:
    """By node id, the result that becomes uint8 if the nodes `layers` are static.

    A Conv has an integer kernel only with such a result. Any other node gets one only if a later
    layer would quantize it anyway.
    """
    order, wanted = graph.in_order(), set[str]()
    for node in reversed(order):
        if node.id in layers:
            wanted.add(node.inputs[0])
        elif _can_join(graph, node) and last_node(graph, node).outputs[0] in wanted:
            wanted.update(operands(node))
    results: dict[int, str] = {}
    made: set[str] = set()
    for node in order:
        if node.id in layers or (_can_join(graph, node) and made.issuperset(operands(node))):
            result = last_node(graph, node).outputs[0]
            if result not in graph.outputs and (result in wanted or node.op == "Conv"):
                results[node.id] = result
                made.add(result)
    return results


def needs_fence(graph: KnownGraph, node: Node) -> str:
    """Why this float node must not read a dequantized value directly, if it does.

    onnxruntime carries a DequantizeLinear forwards and a QuantizeLinear backwards through nodes
    that only move values. It quantizes any Conv, Gemm or pool that it then finds between the two.
    """
    name = node.inputs[0]
    while (maker := graph.producer(name)) and maker.op in _CARRYING:
        name = maker.inputs[0]
    if maker is None or maker.op != "DequantizeLinear":
        return ""
    if node.op in _CARRYING:
        result = node.outputs[0]
        bodies = (body for reader in graph.consumers(result) for body in reader.subgraphs.values())
        is_captured = any(result in body.captures for body in bodies)
        return "crash as it carries the quantization into a subgraph" * is_captured
    last = node
    while len(readers := graph.consumers(last.outputs[0])) == 1:
        if (last := readers[0]).op not in (*_CARRYING, "Relu", "Clip"):
            break
    if last.op != "QuantizeLinear":
        return ""
    if node.op == "AveragePool":
        return "use an integer kernel with other windows" * _has_odd_windows(node)
    return "quantize it unasked, with one scale for its weight"


def _has_odd_windows(pool: Node) -> bool:
    """onnxruntime's integer AveragePool has no dilations, and counts what overhangs as padding."""
    overhangs = pool.attributes.get("ceil_mode") and pool.attributes.get("count_include_pad")
    return bool(overhangs) or "dilations" in pool.attributes


def _can_join(graph: KnownGraph, node: Node) -> bool:
    if node.op not in MOVING and node.op not in COMPUTING:
        return False
    if node.op == "AveragePool" and _has_odd_windows(node):
        return False
    return len(node.outputs) == 1 and graph.elem_type(node.outputs[0]) == TensorProto.FLOAT
