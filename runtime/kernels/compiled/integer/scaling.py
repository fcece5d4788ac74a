"""Reading the QuantizeLinear and DequantizeLinear nodes around an operator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.value_types import to_elem_type
from passlens.runtime.kernels import quantization
from passlens.runtime.kernels.compiled.fusion import PlannedGraph, activation_after
from passlens.runtime.kernels.compiled.integer.finish import BYTE_TYPES
from passlens.runtime.kernels.registry import Array

_LARGEST_SCALE = 1e12
"""So that a product of three stays within float32."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """A QuantizeLinear or DequantizeLinear with constant parameters and float32 scales."""

    node: Node
    scale: Array
    zero_point: Array | None

    @classmethod
    def of(cls, node: Node, graph: PlannedGraph, *attributes: str) -> Scaling | None:
        """Besides the usual ones, the node may have these `attributes`."""
        names = node.inputs[1:]
        if not 1 <= len(names) <= 2 or any(n and n not in graph.constants for n in names):
            return None
        scale, zero_point = graph.constants.get(names[0]), graph.constants.get(node.input(2))
        if node.attributes.keys() - {"axis", "block_size", "output_dtype", *attributes}:
            return None
        if scale is None or scale.dtype != np.float32 or len(node.outputs) != 1:
            return None
        if zero_point is not None and zero_point.size == 1 == scale.size:
            return cls(node, scale.reshape(()), zero_point.reshape(()))
        if zero_point is not None and zero_point.shape != scale.shape:
            return None
        return cls(node, scale.reshape(()) if scale.size == 1 else scale, zero_point)

    @property
    def is_per_tensor(self) -> bool:
        """With one scale, which is positive."""
        return self.scale.ndim == 0 and bool(1 / _LARGEST_SCALE < self.scale < _LARGEST_SCALE)

    def axis_in(self, x: Array) -> int | None:
        """Along which the scales of `x` vary, if it is one of its axes."""
        axis = self.node.attributes.get("axis", 1)
        return axis % x.ndim if type(axis) is int and -x.ndim <= axis < x.ndim else None

    def per_channel(self, weights: Array, axis: int) -> bool:
        """Whether it has one scale, or one for each index along `axis`."""
        if not (abs(self.scale) < _LARGEST_SCALE).all():
            return False
        fits = self.axis_in(weights) == axis and self.scale.shape == (weights.shape[axis],)
        return self.scale.ndim == 0 or (fits and not self.node.attributes.get("block_size"))


def dequantizer(name: str, graph: PlannedGraph) -> Scaling | None:
    """The DequantizeLinear that makes `name` in float32."""
    node = graph.producer(name)
    if not (node and _is(node, graph, quantization.dequantize)):
        return None
    is_float = node.attributes.get("output_dtype", 0) in (0, to_elem_type(np.dtype(np.float32)))
    return Scaling.of(node, graph) if is_float else None


@dataclass(frozen=True, eq=False)
class Rounding:
    """The nodes that turn a result into bytes: perhaps a Relu or a Clip, and a QuantizeLinear."""

    nodes: tuple[Node, ...]
    scale: Array
    zero_point: Array
    bounds: tuple[int, int]
    """The lowest and the highest byte. Quantizing keeps the order, so it may come before Clip."""


def rounding_after(node: Node, graph: PlannedGraph) -> Rounding | None:
    between, activation = activation_after(node, graph)
    before = (node, *between)[-1]
    last = graph.follower(before)
    if activation.formula or not (last and _is(last, graph, quantization.quantize)):
        return None
    found = Scaling.of(last, graph, "saturate")
    if not (found and found.is_per_tensor):
        return None
    asked = last.attributes.get("output_dtype", 0)
    for dtype in BYTE_TYPES:
        zero_point = np.zeros((), dtype) if found.zero_point is None else found.zero_point
        if zero_point.dtype == dtype and asked in (0, to_elem_type(dtype)):
            ends = np.array([activation.low, activation.high], np.float32)
            with np.errstate(over="ignore"):
                low, high = quantization.quantize(ends, found.scale, zero_point).tolist()
            return Rounding((*between, last), found.scale, zero_point, (low, high))
    return None


def _is(node: Node, graph: PlannedGraph, function: Any) -> bool:
    """By its kernel, since com.microsoft has the same two operators."""
    return graph.is_free(node) and graph.references[node.id].function is function


@dataclass(frozen=True)
class Weights:
    """A constant, or the Transpose of one: so a weight that is tied to an embedding is read."""

    name: str
    stored: Array
    nodes: tuple[Node, ...] = ()
    """The Transpose, if there is one."""

    @property
    def values(self) -> Array:
        return self.stored.T if self.nodes else self.stored

    @classmethod
    def of(cls, name: str, graph: PlannedGraph) -> Weights | None:
        view = graph.source(name, "Transpose")
        if view and view.attributes == {"perm": (1, 0)} and len(view.outputs) == 1:
            stored = graph.constants.get(view.inputs[0])
            if stored is not None and stored.ndim == 2:
                return cls(view.inputs[0], stored, (view,))
        return cls(name, graph.constants[name]) if name in graph.constants else None


def read_from_outside(nodes: tuple[Node, ...], *first: str) -> tuple[str, ...]:
    """The inputs of a group: the `first` ones, and then the others."""
    known = {"", *first, *(name for node in nodes for name in node.outputs)}
    return (*first, *dict.fromkeys(n for node in nodes for n in node.inputs if n not in known))
