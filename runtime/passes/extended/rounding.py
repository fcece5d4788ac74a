"""Finding values whose rounding error later nodes would amplify."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.passes.extended.attention_mask import SWALLOWING
from passlens.runtime.passes.extended.formula import sources
from passlens.runtime.passes.extended.mask_values import possible_values
from passlens.runtime.passes.operands import FLOATS, scalar
from passlens.runtime.passes.wording import show_range
from passlens.runtime.rewriting.patch import Refusal
from passlens.runtime.rewriting.workspace import Workspace

STEPS = ("Floor", "Ceil", "Round", "Mod", "Range", "OneHot", "Sign", "NonZero", "BitCast")
QUANTIZERS = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
"""Values that were quantized before often land exactly between two of their steps."""
COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "ThresholdedRelu")
CASTS = ("Cast", "CastLike")
BLURRING = frozenset(
    {"Conv", "ConvTranspose", "Gemm", "MatMul", "Attention", "RNN", "GRU", "LSTM"}
    | {"BatchNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"}
    | {"Cos", "Erf", "Exp", "Gelu", "Sigmoid", "Sin", "Softmax", "LogSoftmax", "Softplus", "Tanh"}
)
"""Their results do not land on whole numbers by design, and differ between runtimes anyway. Any
other operator is taken to pass a value on exactly."""
SEARCHED_VALUES = 1000
LARGEST_SHIFT = 1e3
LARGEST_SHORT_SHIFT = 32
"""Adding more than this rounds a float16 of usual size visibly; `LARGEST_SHIFT`, a wider float."""


def would_jump(
    graph: Workspace, value: str, *factors: Array, shift: Array | None = None
) -> Refusal | None:
    """Refuses to apply `factors` or a `shift` in another order if a step function reads the result.

    `41 / 41` is 1, but `41 * (1 / 41)` is just less, and Floor makes that 0.
    """
    is_exact = all((abs(np.frexp(factor)[0]) == 0.5).all() for factor in factors)  # Powers of two.
    if is_exact and (shift is None or not shift.any()):
        return None
    found, seen = [(graph, value)], {(graph.scope, value)}
    for home, name in found:
        for node in home.consumers(name):
            if step := _step_in(home, node, name):
                return Refusal(f"A factor would round differently, and {step} would magnify that.")
        if len(found) > SEARCHED_VALUES:
            return Refusal("A factor would round differently, with too many readers to follow.")
        for place, result in _carried_to(home, name):
            if (place.scope, result) not in seen:
                seen.add((place.scope, result))
                found.append((place, result))
    return None


def would_swamp(*offsets: Array | None, itemsize: int) -> Refusal | None:
    """Refuses to regroup additions if one offset is so large that it rounds the sum.

    Adding and subtracting 12582912 is a way to round a float32 to a whole number.
    """
    limit = LARGEST_SHIFT if itemsize > 2 else LARGEST_SHORT_SHIFT
    for offset in offsets:
        if offset is not None and (abs(offset[np.isfinite(offset)]) > limit).any():
            return Refusal(f"With an offset of {show_range(offset)}, the order of sums matters.")
    return None


def would_round_masks(graph: Workspace, masks: Iterable[str]) -> Refusal | None:
    """Refuses to add masks to each other if one may round the scores, yet not swallow them."""
    for mask in masks:
        known = possible_values(graph, mask).numbers.astype(np.float64)
        factors = (
            scalar(graph, name) for value in sources(graph, mask) for name in _read(graph, value)
        )
        numbers = np.array([*known, *(-abs(factor) for factor in factors if factor)])
        if refusal := would_swamp(numbers[numbers > SWALLOWING], itemsize=4):
            return refusal
    return None


def _read(graph: Workspace, value: str) -> tuple[str, ...]:
    node = graph.producer(value)
    return node.inputs if node else ()


def _carried_to(graph: Workspace, value: str) -> Iterator[tuple[Workspace, str]]:
    """The floats that may hold `value`, or simple arithmetic on it."""
    readers = [(graph, node) for node in graph.consumers(value) if node.op not in BLURRING]
    if graph.parent and graph.owner and value in graph.outputs:
        readers.append((graph.parent, graph.owner))
    for place, node in readers:
        for name in filter(None, node.outputs):
            if place.elem_type(name) in (*FLOATS, None):
                yield place, name


def _step_in(graph: Workspace, node: Node, value: str) -> Node | None:
    """`node` if it is a step function of `value`, or else any such node in its subgraphs."""
    if node.op in CASTS:
        return node if graph.elem_type(node.outputs[0]) not in FLOATS else None
    if node.op in ("Resize", "Upsample"):
        return node if value in node.inputs[1:] else None  # Scales are rounded down to sizes.
    for each in (node, *(inner for body in node.subgraphs.values() for inner in body.walk())):
        truncates = each.op in CASTS and each.attributes.get("to") not in FLOATS
        if truncates or each.op in (*STEPS, *QUANTIZERS, *COMPARISONS):
            return each
    return None
