"""A quantized graph as the float graph that it stands for, so that its nodes can be matched."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto

from passlens.runtime.checking.comparer import is_float
from passlens.runtime.checking.quantized.forms import NARROW_FLOATS, form_of, operands_of, result_of
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.graph.naming import rename_uses, rename_values
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import ELEM_NAMES, to_dtype
from passlens.runtime.graph.wiring import Wiring
from passlens.runtime.kernels.quantization import dequantize

_MOVERS = frozenset(
    ("AveragePool", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "MaxPool")
) | {"Pad", "Relu", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
"""On integers, their results keep the scale of their first input."""
_SUMS = ("MatMulInteger", "ConvInteger")


@dataclass(frozen=True, eq=False)
class Grid:
    """The real numbers that a quantized tensor can hold."""

    node: Node
    """The node that puts values on it."""
    scale: Array
    zero_point: Array

    def real(self, steps: Array) -> Array:
        layout = {k: v for k, v in self.node.attributes.items() if k in ("axis", "block_size")}
        return dequantize(steps, self.scale.astype(np.float32), self.zero_point, **layout)

    @property
    def range(self) -> tuple[float, float] | None:
        """None unless one scale serves the whole tensor."""
        dtype = self.zero_point.dtype
        if self.scale.size != 1 or self.zero_point.size != 1:
            return None
        limits: Any = ml_dtypes.finfo(dtype) if is_float(dtype) else ml_dtypes.iinfo(dtype)
        scale, zero = float(self.scale.item()), float(self.zero_point.item())
        low, high = sorted((float(end) - zero) * scale for end in (limits.min, limits.max))
        return low, high


class Skeleton:
    """Several values of the quantized graph may carry one float value: y, Q(y) and DQ(Q(y))."""

    def __init__(self, quantized: Model) -> None:
        self.wiring = Wiring(quantized)
        self.grids: dict[str, Grid] = {}
        self._origin: dict[str, str] = {}
        """For the result of a node that only converts, the value that it started as."""
        self._carriers: defaultdict[str, list[str]] = defaultdict(list)
        self._unscaled: set[str] = set()
        """Integer sums, and the same as floats, that have yet to be multiplied by their scale."""
        self._nodes: list[Node] = []
        for node in self.wiring.in_order():
            if node.outputs:
                self._add(node)

    @cached_property
    def model(self) -> Model:
        """Only for matching: it has the quantized weights, and does not run."""
        source = self.wiring.model
        outputs = [replace(v, name=self.origin(v.name)) for v in source.graph.outputs]
        needed, nodes = {value.name for value in outputs}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.outputs):
                nodes.append(node)
                needed.update(node.uses)
        # Outputs pair by name, so each keeps its own.
        names = {self.origin(v.name): v.name for v in source.graph.outputs}
        names = {old: new for old, new in names.items() if self.wiring.is_produced(old)}
        graph = replace(source.graph, nodes=tuple(nodes[::-1]), outputs=tuple(outputs))
        return replace(source, graph=rename_values(graph, names))

    def origin(self, name: str) -> str:
        return self._origin.get(name, name)

    def carrier(self, name: str) -> str | None:
        """Where to read the float value `name`: after the rounding that all of its readers see."""
        name = self.origin(name)
        chain = [name, *self._carriers[name]]
        if output := next((it for it in chain if it in self.wiring.outputs), None):
            return output
        while name not in self.grids:
            readers = [n for n in self.wiring.consumers(name) if n.op != "Shape"]
            if len(readers) != 1 or readers[0].outputs[0] not in chain:
                break
            if readers[0].op_type == "DynamicQuantizeLinear":
                break  # That rounding belongs to the product that follows.
            if readers[0].op == "Cast" and name not in self._unscaled and not _narrows(readers[0]):
                break
            name = readers[0].outputs[0]
        return None if name in self._unscaled else name

    def grid_of(self, name: str) -> Grid | None:
        """The grid that `name` lies on, though it may be dequantized again."""
        node = self.wiring.producer(name)
        dequantized = node and node.op_type == "DequantizeLinear"
        return self.grids.get(node.inputs[0] if node and dequantized else name)

    def _add(self, node: Node) -> None:
        form, result = form_of(node), node.outputs[0]
        self._note_grid(node)
        if node.op_type in _SUMS or (node.op == "Cast" and node.input(0) in self._unscaled):
            self._unscaled.add(result)
        if node.op == "Add" and (source := self._scaled_sum(node)) and source in self._unscaled:
            self._unscaled.add(result)  # A bias of integers.
        if source := self._converted(node):
            self._origin[result] = self.origin(source)
            self._carriers[self.origin(source)].append(result)
            return
        if form:
            domain, _, op_type = form.float_op.rpartition(".")
            inputs = tuple(operand.data for operand in operands_of(node))
            node = replace(node, op_type=op_type, domain=domain, inputs=inputs)
            node = replace(node, name=node.name.removesuffix("_quant"))  # onnxruntime's mark.
        self._nodes.append(rename_uses(node, self._origin))

    def _converted(self, node: Node) -> str | None:
        """The value that `node` gives again in another type, if that is all that it does."""
        if (form := form_of(node)) and form.float_op == "Identity":
            return node.input(0)
        if node.op == "Cast" and (to := node.attributes.get("to")) in ELEM_NAMES:
            return node.input(0) if is_float(to_dtype(to)) else None
        return self._scaled_sum(node) if node.op == "Mul" else None

    def _scaled_sum(self, node: Node) -> str | None:
        return next((name for name in node.inputs if name in self._unscaled), None)

    def _note_grid(self, node: Node) -> None:
        if result := result_of(node):
            scale, zero = map(self.wiring.stored, result[1:])
            if scale and (zero or not result.zero_point):
                dtype = to_dtype(node.attributes.get("output_dtype") or TensorProto.UINT8)
                if node.op_type != "QuantizeLinear" and node.input(0) in self.grids:
                    dtype = self.grids[node.inputs[0]].zero_point.dtype
                zeros = zero.array if zero else np.zeros(scale.shape, dtype)
                self.grids[result.data] = Grid(node, scale.array, zeros)
        elif node.op in _MOVERS and (grid := self.grids.get(node.input(0))) and grid.range:
            moved = node.outputs if node.op == "Split" else node.outputs[:1]
            self.grids.update(dict.fromkeys(moved, grid))


def _narrows(cast: Node) -> bool:
    return cast.attributes.get("to") in NARROW_FLOATS
