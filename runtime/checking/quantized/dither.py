"""Predicts rounding noise: a copy of a graph in which each rounded value is one step off.

Rounding errs evenly within half a step, which has a twelfth of the power of a whole step. So the
copy's results move by about sqrt(12) times what the rounding did to them, whatever the operators.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto

from passlens.runtime.checking.comparer import is_float
from passlens.runtime.checking.quantized.forms import (
    NARROW_FLOATS,
    form_of,
    operands_of,
    packed_bits,
    result_of,
)
from passlens.runtime.graph.constants import constant_tensor, weights_of
from passlens.runtime.graph.model import Graph, Model, Node
from passlens.runtime.graph.naming import Names
from passlens.runtime.graph.tensor import Array, Tensor, bits_per_element
from passlens.runtime.graph.value_types import to_dtype

STEP_POWER = 12
_LOWEST_BITS = {2: 0x55, 4: 0x11, 8: 0x01}
_EXACT = frozenset(
    ("Concat", "Constant", "Expand", "Flatten", "Gather", "Identity", "Neg", "Relu", "Reshape")
) | {"Slice", "Split", "Squeeze", "Transpose", "Unsqueeze", "Where", "If", "Loop", "Scan"}


class Dither:
    """Knows which values of `model` are rounded, and moves them in any part of it."""

    def __init__(self, model: Model, computed: Mapping[str, int]) -> None:
        """`computed` has the element type of each node's results."""
        self._names, self._random = Names(model.graph), np.random.default_rng(0)
        self._types = dict(computed)
        for _, graph in model.graph.scopes():
            self._types.update((name, it.elem_type) for name, it in weights_of(graph).items())
        self._packed: dict[str, int] = {}
        self._biases: set[str] = set()
        self._parameters: set[str] = set()
        for node in filter(form_of, model.graph.walk()):
            operands = operands_of(node)
            self._parameters.update(set(node.inputs) - {operand.data for operand in operands})
            if bits := packed_bits(node):
                self._packed.update((it.data, bits) for it in operands if it.scale)
            if node.op_type in ("DequantizeLinear", "QLinearConv", "QGemm"):
                self._biases.add(operands[-1].data)

    def rounds(self, graph: Graph) -> bool:
        """Whether anything in `graph` is quantized or a narrow float."""
        return any(
            form_of(node)
            or any(self._types.get(name) in NARROW_FLOATS for name in node.outputs)
            or any(self._is_narrow_weight(name) for name in node.inputs)
            for node in graph.walk()
        )

    def graph(self, graph: Graph, seen: Mapping[str, Any]) -> Graph:
        """Each call draws other directions. `seen` has those values whose range is known."""
        weights = {name: self._weight(name, tensor) for name, tensor in graph.initializers.items()}
        nodes = tuple(new for node in graph.nodes for new in self._node(node, seen))
        return replace(graph, nodes=nodes, initializers=weights)

    def _is_narrow_weight(self, name: str) -> bool:
        elem_type = self._types.get(name, 0)
        return elem_type in NARROW_FLOATS or _is_steps(elem_type)

    def _weight(self, name: str, tensor: Tensor) -> Tensor:
        is_bias = name in self._biases and tensor.elem_type == TensorProto.INT32
        narrow = tensor.elem_type in NARROW_FLOATS or _is_steps(tensor.elem_type)
        if not (narrow or is_bias) or (name in self._parameters and _is_steps(tensor.elem_type)):
            return tensor
        values = tensor.array
        if name in self._packed and values.dtype == np.uint8:
            return Tensor.of(values ^ np.uint8(_LOWEST_BITS[self._packed[name]]))
        signs = self._random.integers(0, 2, values.shape, np.int8) * np.int8(2) - np.int8(1)
        return Tensor.of(_moved(values, signs))

    def _node(self, node: Node, seen: Mapping[str, Any]) -> Iterator[Node]:
        if tensor := constant_tensor(node):
            yield replace(node, attributes={"value": self._weight(node.outputs[0], tensor)})
            return
        node = node.with_subgraphs({k: self.graph(g, {}) for k, g in node.subgraphs.items()})
        if (form := form_of(node)) and form.rounds_input and node.inputs[0] in seen:
            x, moved = seen[node.inputs[0]], self._names.fresh("dithered")
            step = (float(x.max(initial=0)) - float(x.min(initial=0))) / 255
            yield from self._steps(node.inputs[0], moved, TensorProto.FLOAT, 0.0, step)
            node = replace(node, inputs=(moved, *node.inputs[1:]))
        quantizes = result_of(node) or node.op_type == "DynamicQuantizeLinear"
        moves: list[Node] = []
        outputs = list(node.outputs)
        for at, name in enumerate(node.outputs):
            elem_type = self._types.get(name, 0)
            if elem_type in NARROW_FLOATS and node.op not in _EXACT:
                limits = ml_dtypes.finfo(to_dtype(elem_type))
                step_sizes = float(limits.eps), float(limits.smallest_subnormal)
            elif quantizes and at == 0 and _is_steps(elem_type):
                step_sizes = 0.0, 1.0
            else:
                continue
            outputs[at] = self._names.fresh(name)
            moves += self._steps(outputs[at], name, elem_type, *step_sizes)
        yield replace(node, outputs=tuple(outputs))
        yield from moves

    def _steps(self, x: str, y: str, elem_type: int, share: float, step: float) -> list[Node]:
        """y = x ± (share * x + step), within the range of the type."""
        nodes: list[Node] = []

        def add(op_type: str, *inputs: str | float, **attributes: Any) -> str:
            names = [
                it if isinstance(it, str) else add("Constant", value=Tensor.of(it, np.float32))
                for it in inputs
            ]
            nodes.append(Node(op_type, tuple(names), (self._names.fresh("dither"),), attributes))
            return nodes[-1].outputs[0]

        low, high = _limits(to_dtype(elem_type))
        wide = add("Cast", x, to=TensorProto.FLOAT)
        seed = float(self._random.integers(2**20))
        sign = add("Sign", add("RandomUniformLike", wide, low=-1.0, high=1.0, seed=seed))
        size = add("Add", add("Mul", add("Abs", wide), share), step)
        moved = add("Add", wide, add("Mul", sign, add("Min", size, high)))
        within = add("Min", add("Max", moved, low), high)
        return [*nodes, Node("Cast", (within,), (y,), {"to": elem_type})]


def _is_steps(elem_type: int) -> bool:
    """Whether this is a type that quantized values have."""
    if not 0 < bits_per_element(elem_type) <= 16 or elem_type == TensorProto.BOOL:
        return False
    return not is_float(to_dtype(elem_type))


def _limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    limits: Any = ml_dtypes.finfo(dtype) if is_float(dtype) else ml_dtypes.iinfo(dtype)
    return float(limits.min), float(limits.max)


def _moved(values: Array, signs: Array) -> Array:
    wide: Array = values.astype(np.float64 if values.dtype == np.int32 else np.float32)
    if is_float(values.dtype):
        limits = ml_dtypes.finfo(values.dtype)
        # Whole numbers, such as exponents and counts, lost nothing when they were stored.
        if values.size == 1 and wide == np.rint(wide):
            return values
        wide *= 1 + signs * np.float32(limits.eps)
        wide += signs * np.float32(limits.smallest_subnormal)
    else:
        wide += signs
    return np.asarray(np.clip(wide, *_limits(values.dtype))).astype(values.dtype)
