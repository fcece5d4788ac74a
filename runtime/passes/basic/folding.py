"""Constant folding: what depends on no input is computed now, by the runtime's own kernels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.builtin.evaluate import evaluate_node
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Tensor, bits_per_element
from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.passes.basic.purity import is_known, is_pure
from passlens.runtime.passes.forms import permutation
from passlens.runtime.passes.operands import FLOATS, not_constant
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import rule
from passlens.runtime.passes.wording import show_tensor
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace
from passlens.runtime.wording import show_bytes

FREE_GROWTH = 128
"""About the bytes of the node that a fold removes."""
MOST_GROWTH = 2**18
"""What one fold may add to the file. `Workspace.spare_bytes` bounds all of them together."""
TIED_SIZE = 256
"""A shared constant of more elements than this is a tied weight, and is never copied."""
MOST_SIBLINGS = 64

_PLAIN_TYPES = {*FLOATS, TensorProto.BFLOAT16, TensorProto.BOOL} | {
    TensorProto.DataType.Value(f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)
}
"""Not the integers and floats of 8 bits or fewer that came with quantization, such as int4."""
_NEVER = frozenset({"Constant", "SequenceEmpty", "Optional"})
_UNBOUNDED = frozenset({"ConvTranspose", "MaxUnpool", "Range", "Resize", "Upsample"})


@rule(op("*"))
def fold_constant_node(match: Match) -> Patch | Refusal | None:
    """A node whose inputs are all constants is replaced by its results.

    Not if that would bloat the file, store a second copy of a shared weight or turn quantized
    weights back into floats. Random operators are not constant, and neither is the default of an
    input, which the caller may override.
    """
    graph, node = match.graph, match.root
    if not all(map(graph.tensor, filter(None, node.inputs))):
        return _why_not_constant(graph, node)
    if node.op in _NEVER or node.subgraphs or not is_known(graph, node):
        return None
    if not is_pure(graph, node):
        return Refusal(f"{node} draws new random numbers on each run.")
    if _dequantizes(graph, node):
        return Refusal(f"Folding {node} would undo the quantization of its weights.")
    if node.op in ("Cast", "CastLike") and not _is_defined_cast(graph, node):
        return Refusal(f"Runtimes differ on what {node} makes of these values.")

    # Asked before computing too, since a few bytes can describe a tensor of any size.
    freed = _freed_bytes(graph, node)
    expected = _result_bytes(graph, node)
    if expected is None and node.op in _UNBOUNDED:
        return Refusal(f"The size of the result of {node} is not certain beforehand.")
    if refusal := _check_growth(graph, node, expected or 0, freed):
        return refusal
    try:
        results = dict(zip(node.outputs, _compute(graph, node), strict=False))
    except PasslensError as error:
        return Refusal(f"The runtime cannot compute it: {error}")
    used = {name: results.get(name) for name in node.outputs if name and graph.is_used(name)}
    tensors = {n: Tensor.of(v) for n, v in used.items() if isinstance(v, np.ndarray | np.generic)}
    if not used or len(tensors) < len(used):
        return None  # An initializer cannot hold a sequence or an optional.
    size = sum(map(_stored_bytes, tensors.values()))
    if refusal := _check_growth(graph, node, size, freed):
        return refusal
    if size - freed > FREE_GROWTH:
        graph.root.spare_bytes -= size - freed
    shown = " and ".join(map(show_tensor, list(tensors.values())[:3]))
    shown += ", among others" if len(tensors) > 3 else ""
    reason = f"{node} reads only constants, so it is computed now: {shown}."
    return Patch(reason, remove=[node], initializers=tensors)


def _compute(graph: Workspace, node: Node) -> list[Any]:
    inputs = [graph.constant(name) if name else None for name in node.inputs]
    if node.op == "Transpose" and inputs and inputs[0] is not None:
        perm = permutation(graph, node)
        if perm is not None and len(perm) == inputs[0].ndim:
            return [inputs[0].transpose(perm)]  # A view: the trace keeps the original alive too.
    return evaluate_node(node, inputs, graph.opsets)


def _why_not_constant(graph: Workspace, node: Node) -> Refusal | None:
    """Explains the nodes that read nothing but initializers and still cannot be folded."""
    refusal = None
    for name in filter(None, node.inputs):
        if (home := graph.home(name)) is None or name not in home.initializers:
            return None
        if name in home.inputs:
            refusal = not_constant(graph, name)
        elif missing := home.initializers[name].unavailable:
            refusal = Refusal(missing)
    return refusal


def _dequantizes(graph: Workspace, node: Node) -> bool:
    if node.op != "Cast":
        return node.op == "DequantizeLinear"
    weight = graph.tensor(node.inputs[0])
    return (
        weight is not None
        and weight.size > FREE_GROWTH
        and weight.elem_type != TensorProto.BOOL
        and bits_per_element(weight.elem_type) <= 8 < bits_per_element(node.attributes.get("to", 0))
    )


def _is_defined_cast(graph: Workspace, node: Node) -> bool:
    """The standard leaves open how numbers are spelled, and what a float out of range becomes."""
    values, target = graph.constant(node.inputs[0]), graph.elem_type(node.outputs[0])
    if (
        values is None
        or target is None
        or TensorProto.STRING in (target, graph.elem_type(node.inputs[0]))
    ):
        return False
    if target not in _PLAIN_TYPES:  # Runtimes round, truncate, wrap or saturate as they like.
        with np.errstate(all="ignore"):
            return bool(
                (values.astype(to_dtype(target)).astype(float) == values.astype(float)).all()
            )
    is_whole = values.dtype.kind in "biu"
    if is_whole or to_dtype(target).kind not in "iu" or not values.size:
        return True
    values = values.astype(np.float64)
    limits = np.iinfo(to_dtype(target))
    return limits.min - 1 < float(values.min()) and float(values.max()) < limits.max + 1


def _stored_bytes(tensor: Tensor) -> int:
    if tensor.elem_type == TensorProto.STRING:
        return sum(len(text) + 2 for text in tensor.array.flat)
    return tensor.nbytes


def _result_bytes(graph: Workspace, node: Node) -> int | None:
    total = 0
    for name in filter(None, node.outputs):
        shape = graph.shape(name)
        if shape is None or len(fixed := [d for d in shape if isinstance(d, int)]) < len(shape):
            return None
        total += math.prod(fixed) * bits_per_element(graph.elem_type(name) or 0) // 8
    return total


def _freed_bytes(graph: Workspace, node: Node) -> int:
    """The bytes of the inputs that leave the file once `node`, and others like it, are folded."""
    freed = 0
    for name in set(node.inputs) - graph.outputs:
        producer = graph.producer(name)
        if not graph.defines(name) or (producer and "sparse_value" in producer.attributes):
            continue
        tensor = graph.tensor(name)
        if tensor and (graph.reader_count(name) == 1 or _is_cut_up(graph, name, tensor)):
            freed += _stored_bytes(tensor)
    return freed


def _is_cut_up(graph: Workspace, name: str, weight: Tensor) -> bool:
    """Whether all the readers of a weight fold, to pieces that together are no larger."""
    if weight.nbytes <= FREE_GROWTH or graph.reader_count(name) > MOST_SIBLINGS:
        return False
    total = 0
    for reader in graph.consumers(name):
        if reader.op not in ("Slice", "Gather") or not all(map(graph.tensor, reader.uses)):
            return False
        total += _result_bytes(graph, reader) or weight.nbytes
    return total <= weight.nbytes


def _check_growth(graph: Workspace, node: Node, size: int, freed: int) -> Refusal | None:
    growth = size - freed
    if growth <= FREE_GROWTH:
        return None
    for name in node.inputs:
        weight = graph.tensor(name)
        shared = graph.reader_count(name) > 1 or not graph.defines(name)
        if weight and shared and weight.size > TIED_SIZE and weight.nbytes == size:
            return Refusal(
                f'"{name}" is also read elsewhere, so folding {node} would store its '
                f"{show_bytes(weight.nbytes)} twice."
            )
    if growth <= min(MOST_GROWTH, graph.root.spare_bytes):
        return None
    return Refusal(f"Folding {node} would add {show_bytes(growth)} to the file.")
