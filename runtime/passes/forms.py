"""Reads and writes the lists that old opsets hold in attributes and new ones in inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.operators.schema import schema_of
from passlens.runtime.rewriting.patch import Patch
from passlens.runtime.rewriting.workspace import Workspace


def read_list(
    graph: Workspace, node: Node, name: str, position: int, omitted: Sequence[int] | None = None
) -> list[int] | None:
    """The attribute `name` or the input at `position`; None if it is not a constant."""
    if name in node.attributes:
        return list(node.attributes[name])
    if not node.input(position):
        return None if omitted is None else list(omitted)
    values = graph.constant(node.inputs[position])
    return None if values is None or values.dtype.kind != "i" else values.reshape(-1).tolist()


def with_lists(
    graph: Workspace, node: Node, data: str, **lists: Sequence[int]
) -> tuple[Node, dict[str, Array]]:
    """`node` reading `data` and the `lists`, in input order, and the initializers for them."""
    schema = schema_of(node, graph.opsets)
    if schema and schema.max_input == 1:
        known = {name: tuple(v) for name, v in lists.items() if name in schema.attributes}
        return replace(node, inputs=(data,), attributes=known), {}
    stored = {
        graph.fresh(f"{node.outputs[0]}_{name}"): np.array(values, np.int64)
        for name, values in lists.items()
    }
    return replace(node, inputs=(data, *stored), attributes={}), stored


def successor(node: Node, op_type: str, inputs: Sequence[str], **attributes: Any) -> Node:
    """A new node that gives the results of `node`, under its name."""
    return Node(op_type, (*inputs,), node.outputs, attributes, node.name, metadata=node.metadata)


def bypass(node: Node, source: str, why: str) -> Patch:
    """Removes `node`, whose result equals `source`."""
    reason = f'{node} {why}, so "{source}" is used in its place.'
    return Patch(reason, remove=[node], rewire={node.outputs[0]: source})


def permutation(graph: Workspace, transpose: Node) -> list[int] | None:
    """A Transpose without `perm` reverses the axes, so then the rank must be known."""
    if "perm" in transpose.attributes:
        perm = list(transpose.attributes["perm"])
        return perm if sorted(perm) == list(range(len(perm))) else None
    shape = graph.shape(transpose.inputs[0])
    return None if shape is None else list(reversed(range(len(shape))))


def read_slice(graph: Workspace, node: Node) -> list[tuple[int, int, int, int]] | None:
    """A Slice as (axis, start, end, step) for each axis; None unless all are constants."""
    starts, ends = read_list(graph, node, "starts", 1), read_list(graph, node, "ends", 2)
    if starts is None or ends is None:
        return None
    axes = read_list(graph, node, "axes", 3, range(len(starts)))
    steps = read_list(graph, node, "steps", 4, [1] * len(starts))
    if axes is None or steps is None or not len(axes) == len(starts) == len(ends) == len(steps):
        return None
    if (shape := graph.shape(node.inputs[0])) is not None:
        axes = [axis + len(shape) if axis < 0 else axis for axis in axes]
    return list(zip(axes, starts, ends, steps, strict=True))
