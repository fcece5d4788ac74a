"""Shape errors that onnx's checker misses, so that a model with one fails only when it is run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from onnx import TensorProto

from passlens.runtime.graph.constants import weights_of
from passlens.runtime.graph.model import Model, Node, Scope
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import Shape, TensorType, format_shape
from passlens.runtime.operators.declarations import inferred_types
from passlens.runtime.wording import counted

_BROADCASTS = {"Gemm": (2,), "LayerNormalization": (1, 2), "RMSNormalization": (1,)}
"""The inputs that must stretch to the shape of the result."""

_ShapeOf: TypeAlias = Callable[[str], Shape | None]


def shape_errors(model: Model) -> Iterator[tuple[Node, str]]:
    for scope, graph in model.graph.scopes():
        constants, shape_of = weights_of(graph), partial(_shape, model, scope)
        for node in graph.nodes:
            if node.op == "Reshape":
                error = _reshape_error(node, shape_of, constants.get(node.input(1)))
            elif node.op in ("Conv", "ConvTranspose"):
                error = _conv_error(node, shape_of)
            elif node.op in _BROADCASTS:
                error = _broadcast_error(node, shape_of)
            else:
                continue
            if error:
                yield node, f"{node} {error}."


def _shape(model: Model, scope: Scope, name: str) -> Shape | None:
    types = inferred_types(model)
    around = (types.get(scope[:depth], {}) for depth in range(len(scope), -1, -1))
    found = next((known[name] for known in around if name in known), None)
    return found.shape if isinstance(found, TensorType) else None


def _conv_error(node: Node, shape_of: _ShapeOf) -> str:
    x, w, bias = (shape_of(node.input(at)) or () for at in range(3))
    match w, node.attributes.get("group", 1):
        case (int(first), int(second), *_), int(group):
            takes, makes = (second * group, first) if node.op == "Conv" else (first, second * group)
        case _:
            return ""
    if len(x) > 1 and isinstance(x[1], int) and x[1] != takes:
        return f"gets {counted(x[1], 'channel')}, but its weights take {takes}"
    if len(bias) > 1:
        return f"has a bias of {len(bias)} dimensions, but takes one"
    if bias and isinstance(bias[0], int) and bias[0] != makes:
        return f"makes {counted(makes, 'channel')}, but its bias has {bias[0]}"
    return ""


def _broadcast_error(node: Node, shape_of: _ShapeOf) -> str:
    result = shape_of(node.outputs[0]) if node.outputs else None
    for name in map(node.input, _BROADCASTS[node.op]):
        if result is None or (given := shape_of(name)) is None:
            continue
        pairs = zip(reversed(given), reversed(result), strict=False)
        if any(isinstance(a, int) and isinstance(b, int) and a not in (1, b) for a, b in pairs):
            return f'cannot broadcast "{name}", {format_shape(given)}, to {format_shape(result)}'
    return ""


def _reshape_error(node: Node, shape_of: _ShapeOf, constant: Tensor | None) -> str:
    if (target := _fixed_target(constant)) is None or (given := shape_of(node.input(0))) is None:
        return ""
    if _may_fit(given, target, copies=not node.attributes.get("allowzero")):
        return ""
    return f"cannot turn {format_shape(given)} into {target}"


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
