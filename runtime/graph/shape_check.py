"""Shape errors that onnx's checker misses, so that a model with one fails only when it is run."""

from __future__ import annotations

import math
from collections.abc import Iterator

from onnx import TensorProto

from passlens.runtime.graph.constants import weights_of
from passlens.runtime.graph.declarations import inferred_types
from passlens.runtime.graph.model import Graph, Model, Node
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import Shape, TensorType


def shape_errors(model: Model) -> Iterator[tuple[Node, str]]:
    yield from _conv_errors(model.graph)
    yield from _reshape_errors(model)


def _conv_errors(graph: Graph) -> Iterator[tuple[Node, str]]:
    """A Conv's declared operands must fit one another."""
    shapes = {name: tensor.type.shape for name, tensor in graph.initializers.items()}
    shapes |= {v.name: getattr(v.type, "shape", None) for v in (*graph.value_info, *graph.inputs)}
    for node in graph.nodes:
        if node.op != "Conv":
            continue
        x, w, bias = (shapes.get(node.input(at)) or () for at in range(3))
        match x, w, node.attributes.get("group", 1):
            case (_, int(given), *_), (_, int(each), *_), int(group) if given != each * group:
                yield node, f"{node} gets {given} channels, but its weights take {each * group}."
        if len(bias) > 1:
            yield node, f"{node} has a bias of {len(bias)} dimensions, but takes one."


def _reshape_errors(model: Model) -> Iterator[tuple[Node, str]]:
    """A Reshape must keep the number of elements."""
    for scope, graph in model.graph.scopes():
        reshapes = [node for node in graph.nodes if node.op == "Reshape"]
        constants = weights_of(graph) if reshapes else {}
        for node in reshapes:
            if (target := _fixed_target(constants.get(node.input(1)))) is None:
                continue
            given = inferred_types(model)[scope].get(node.input(0))
            if not isinstance(given, TensorType) or given.shape is None:
                continue
            if not _may_fit(given.shape, target, copies=not node.attributes.get("allowzero")):
                yield node, f"{node} cannot turn {given} into {target}."


def _fixed_target(target: Tensor | None) -> list[int] | None:
    """None for one that is unknown, and for one with a -1, which onnx does check."""
    if target is None or target.unavailable or target.elem_type != TensorProto.INT64:
        return None
    entries: list[int] = target.array.ravel().tolist()
    return None if any(entry < 0 for entry in entries) else entries


def _may_fit(shape: Shape, target: list[int], *, copies: bool) -> bool:
    copied = {at for at, entry in enumerate(target) if entry == 0 and copies}
    sizes = [dim for at, dim in enumerate(shape) if at not in copied]
    have = math.prod(size for size in sizes if isinstance(size, int))
    need = math.prod(entry for at, entry in enumerate(target) if at not in copied)
    if not have or not need:
        return True
    return need == have if all(isinstance(size, int) for size in sizes) else need % have == 0
