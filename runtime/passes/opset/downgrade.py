"""Lowering a model's opset: every node is written as the older opset has it.

Beyond `downgrade_operators`, a newer version of an operator only added types, inputs, outputs, or
attributes whose defaults are the old behaviour. A node that uses none of those stays as it is.
"""

from __future__ import annotations

from dataclasses import replace

import onnx

from passlens.runtime.graph.model import Graph, Model
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.operators.schema import find_schema, first_opset
from passlens.runtime.operators.shapes.input_sizes import share_input_facts
from passlens.runtime.passes.opset.downgrade_operators import NodeDowngrade, convert
from passlens.runtime.passes.opset.type_constraints import type_objection
from passlens.runtime.passes.opset.upgrade import NEWEST, inference_error
from passlens.runtime.passes.trace import NearMiss, Rewrite
from passlens.runtime.rewriting.workspace import Workspace

NAME = "set_opset"

_FIRST_TYPES = {9: 17, 10: 21, 11: 23, 12: 24, 13: 25, 14: 27}
"""The first element type that each IR version added."""


class CannotDowngrade(Exception):
    def __init__(self, obstacles: list[NearMiss]) -> None:
        super().__init__()
        self.obstacles = obstacles


def downgrade_model(model: Model, target: int) -> tuple[Model, list[Rewrite]]:
    """`model`, whose functions are inlined, at opset `target`, and the nodes that had to change."""
    if model.opset > NEWEST:
        raise CannotDowngrade([NearMiss(NAME, f"passlens knows the opsets up to {NEWEST}.")])
    rewrites: list[Rewrite] = []
    obstacles: list[NearMiss] = []
    graph = _downgrade_graph(Workspace(model), target, rewrites, obstacles)
    if obstacles:
        raise CannotDowngrade(obstacles)
    lowered = replace(model, graph=graph, opsets={**model.opsets, "": target}, functions=())
    if (error := inference_error(lowered)) and not inference_error(model):
        raise CannotDowngrade([NearMiss(NAME, f"onnx would reject the result: {error}")])
    share_input_facts(model, lowered)
    return lowered, rewrites


def oldest_ir_version(model: Model) -> int:
    """The oldest version of the file format that has the model's opsets and element types."""
    imports = [onnx.helper.make_opsetid(*entry) for entry in model.opsets.items()]
    needed = [onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)]
    for _, graph in model.graph.scopes():
        values = (*graph.inputs, *graph.outputs, *graph.value_info)
        types = {getattr(value.type, "elem_type", 0) for value in values}
        types |= {tensor.elem_type for tensor in graph.initializers.values()}
        needed += (v for v, first in _FIRST_TYPES.items() if max(types, default=0) >= first)
    return max(needed)


def _downgrade_graph(
    graph: Workspace, target: int, rewrites: list[Rewrite], obstacles: list[NearMiss]
) -> Graph:
    old = graph.freeze()
    nodes, initializers = [], dict(old.initializers)
    for node in old.nodes:
        inner = {
            key: _downgrade_graph(graph.enter(node, key), target, rewrites, obstacles)
            for key in node.subgraphs
        }
        down = NodeDowngrade(graph, node.with_subgraphs(inner) if inner else node)
        if obstacle := _downgrade_node(down, target):
            obstacles.append(NearMiss(NAME, f"{node} {obstacle}.", node, graph.scope))
        elif down.notes:
            reason = f"{node}: {'; '.join(down.notes)}."
            rewrites.append(Rewrite(NAME, reason, changed=(down.node,), scope=graph.scope))
        nodes.append(down.node)
        initializers.update({name: Tensor.of(values) for name, values in down.constants.items()})
    lowered = replace(old, nodes=tuple(nodes), initializers=initializers)
    # Inputs that became attributes leave their constants behind.
    unread = _read(old) - _read(lowered) - {value.name for value in old.inputs}
    return replace(
        lowered,
        initializers={name: t for name, t in initializers.items() if name not in unread},
        value_info=tuple(v for v in old.value_info if v.name not in unread & initializers.keys()),
    )


def _read(graph: Graph) -> set[str]:
    return {name for node in graph.nodes for name in node.uses} | {v.name for v in graph.outputs}


def _downgrade_node(down: NodeDowngrade, target: int) -> str:
    """Returns what stands in the way, if anything does."""
    graph, node = down.graph, down.node
    if graph.model.function(node):
        return "calls a function that could not be inlined"
    if node.domain == "ai.onnx.preview":
        return "is defined by standard operators of the model's opset"
    newer, older = find_schema(node.op_type, graph.opset), find_schema(node.op_type, target)
    if node.domain or newer is None:
        return ""
    if older is None:
        return f"needs opset {first_opset(node.op_type)}"
    if older.since_version == newer.since_version:
        return ""
    if obstacle := convert(down, target):
        return obstacle
    down.node = replace(
        down.node,
        inputs=_trimmed(down.node.inputs, older.max_input),
        outputs=_trimmed(down.node.outputs, older.max_output),
    )
    if not older.min_input <= len(down.node.inputs) <= older.max_input:
        return f"cannot have {len(down.node.inputs)} inputs at opset {target}"
    if not all(down.node.inputs[: older.min_input]):
        return f"cannot leave out an input at opset {target}"
    if len(down.node.outputs) > older.max_output:
        return f"cannot have {len(down.node.outputs)} outputs at opset {target}"
    objection = type_objection(graph, down.node, older)
    return objection and f"{objection} at opset {target}"


def _trimmed(names: tuple[str, ...], most: int) -> tuple[str, ...]:
    return names if any(names[most:]) else names[:most]
