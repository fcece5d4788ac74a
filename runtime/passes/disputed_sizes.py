"""Keeps onnx from seeing a size that it would infer wrongly, such as that of a ceil_mode pool.

Such a model loads as long as onnx cannot follow the sizes that lead to the node. Once folding lets
it, the wrong size contradicts a later node, and onnxruntime refuses the whole model.
"""

from __future__ import annotations

import onnx

from passlens.runtime.graph.encoding import encode_outline
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.operators.shapes.facts import UNKNOWN
from passlens.runtime.operators.shapes.standard import standard_types
from passlens.runtime.rewriting.workspace import Workspace

_POOLS = ("AveragePool", "LpPool", "MaxPool")
_SUSPECTS = (*_POOLS, "ConvTranspose", "MaxUnpool", "Resize", "STFT", "Upsample")


def nodes_to_keep(before: Model, after: Workspace) -> dict[int, str]:
    """The nodes of `before` that lead to a size which `after` reveals, by id, with the reason."""
    disputed = [(n, axes) for n in after.find(_SUSPECTS) if (axes := _disputed_axes(after, n))]
    if not disputed:
        return {}
    old, new = _fixed_axes(before), _fixed_axes(after.snapshot())
    graph, kept = Workspace(before), dict[int, str]()
    for node, axes in disputed:
        earlier = graph.nodes.get(node.id)
        seen = old.get(earlier.outputs[0], set()) if earlier else set()
        if axes & new.get(node.outputs[0], set()) - seen:
            reason = f"This would let onnx infer a size for {node} that a run may not give."
            pending = [earlier] if earlier else list(graph.nodes.values())
            while pending:
                if (current := pending.pop()).id not in kept:
                    kept[current.id] = reason
                    pending += filter(None, map(graph.producer, current.uses))
    return kept


def has_disputed_size(graph: Workspace) -> bool:
    return any(_disputed_axes(graph, node) for node in graph.find(_SUSPECTS))


def _disputed_axes(graph: Workspace, node: Node) -> set[int]:
    """Where onnx, given all that is known of the inputs, is surer than our own shape rule."""
    is_plain = not node.attributes.get("ceil_mode") and not _pads_itself(node)
    if node.op in (*_POOLS, "ConvTranspose") and is_plain:
        return set()
    given = {name: graph.facts(name) for name in node.inputs if name}
    try:
        theirs = next(iter(standard_types(node, given, graph.opsets)), UNKNOWN).shape or ()
    except Exception:  # The node is invalid, which `contradictions` reports.
        return set()
    ours = graph.facts(node.outputs[0]).shape or ()
    return {at for at, n in enumerate(theirs) if isinstance(n, int) and ours[at : at + 1] != (n,)}


def _pads_itself(node: Node) -> bool:
    return bool(node.attributes.get("auto_pad", "NOTSET") != "NOTSET")


def _fixed_axes(model: Model) -> dict[str, set[int]]:
    """For each value, the axes whose sizes onnx works out."""
    try:
        graph = onnx.shape_inference.infer_shapes(encode_outline(model)).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return {}
    return {
        value.name: {
            at
            for at, dim in enumerate(value.type.tensor_type.shape.dim)
            if dim.HasField("dim_value")
        }
        for value in (*graph.value_info, *graph.output)
    }
