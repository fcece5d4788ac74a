"""Turns the mask of a spelled-out attention into one with which Attention gives the same result.

They differ on rows that are wholly masked. Softmax makes a row of the lowest float uniform, and
a row of minus infinity NaN. onnxruntime's Attention gives zeros for both. It also broadcasts a
mask over batch and heads only.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.patch import Refusal
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import Dim, Shape, to_dtype
from passlens.runtime.graph.workspace import Workspace
from passlens.runtime.passes.operands import FLOATS, broadcasts_into, rank, same_dims, scalar
from passlens.runtime.passes.wording import show_shape

LOWEST = np.finfo(np.float32).min
NEARLY_LOWEST = np.nextafter(LOWEST, np.float32(0))
"""Like LOWEST, it swallows any score that is added to it."""
SWALLOWING = -1e9
"""A fill up to this leaves nothing of a score, just as LOWEST does."""
MOVING = ("Expand", "Reshape", "Unsqueeze", "Squeeze", "Slice", "Transpose", "Gather", "Tile")
OPERATIONS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
MAX_DEPTH = 12
MAX_VALUES = 16
MAX_STEPS = 2000


class AttentionMask:
    """After `prepare`, `nodes` and `initializers` make the value `name`: "" if none is needed.

    Layers that share a mask each add the same nodes, which common-subexpression elimination merges.
    """

    def __init__(self, graph: Workspace, masking: Node, scores: str) -> None:
        """`masking` is the Add or Where that masks `scores`."""
        self.graph, self.masking, self.scores = graph, masking, scores
        self.name = next((name for name in masking.inputs[-2:] if name != scores), scores)
        self.source = masking.inputs[0] if masking.op == "Where" else self.name
        self.nodes: list[Node] = []
        self.initializers: dict[str, Array] = {}

    def prepare(self, sizes: Shape, q: str, v: str, *, guarded: bool) -> Refusal | None:
        """`sizes` is the shape of the scores. `guarded` says that NaN rows were set to zero."""
        graph, shape = self.graph, self.graph.shape(self.source)
        # Whatever its last size is called, the product with V only runs if it fits the keys.
        if shape is None or not broadcasts_into(shape[:-1], sizes[:-1]):
            shown = f"{show_shape(shape)} may enlarge the scores {show_shape(sizes)}"
            return Refusal(f'The mask "{self.source}" {shown}.')
        dtype = to_dtype(graph.elem_type(v) or 0)
        if self.masking.op == "Where":
            fill = scalar(graph, self.name)
            if fill is None or not fill <= SWALLOWING or (rank(graph, self.name) or 0) > len(sizes):
                return Refusal(f"{self.masking} does not fill with one very low constant.")
            values: Array | None = np.array([0, fill if fill == -np.inf else NEARLY_LOWEST], dtype)
            choices = [self._constant(value) for value in np.asarray(values)]
            order = 1 if self.masking.inputs[1] == self.scores else -1
            self.name = self._add("Where", self.source, *choices[::order])
        else:
            values = _possible_values(graph, self.name, {})
        if values is not None and not values.any() and not _widens(shape, sizes):
            self.name = ""
            return None
        if dtype == np.float16 and (values is None or (abs(values[values > -np.inf]) > 1e3).any()):
            return Refusal("In float16, how a large mask value rounds the scores would change.")
        if _widens(shape, sizes):
            return Refusal(f'The mask "{self.source}" {show_shape(shape)} has more keys than K.')
        self._keep_masked_rows(values, dtype, shape, guarded)
        if len(self.nodes) > 1 and self._is_computed_for_each_score(shape, sizes):
            return Refusal(
                f'Keeping the masked rows of "{self.source}" would cost more than it saves.'
            )
        self._expand(shape, sizes, q, v)
        return None

    def _is_computed_for_each_score(self, shape: Shape, sizes: Shape) -> bool:
        """Whether the mask is as large as the scores, and made for this one layer."""
        own = self.graph.producer(self.source) and self.graph.reader_count(self.source) == 1
        return bool(own) and len(sizes) == 4 and sizes[1] != 1 and shape == sizes

    def _keep_masked_rows(
        self, values: Array | None, dtype: np.dtype[Any], shape: Shape, guarded: bool
    ) -> None:
        infinite = values is None or -np.inf in values
        constant = self.graph.constant(self.name)
        if values is None or LOWEST in values:
            nearly = self._constant(NEARLY_LOWEST)
            if infinite:
                is_lowest = self._add("Equal", self.name, self._constant(LOWEST))
                self.name = self._add("Where", is_lowest, nearly, self.name)
            else:
                self.name = self._add("Max", self.name, nearly)
        if constant is not None and constant.size:
            infinite = bool((np.atleast_1d(constant).max(-1) == -np.inf).any())
        if infinite and not guarded:  # Zero times a row's maximum is NaN for just these rows.
            axes = [self._constant([-1])] if shape else []
            peak = self._add("ReduceMax", self.name, *axes)
            poison = self._add("Mul", peak, self._constant(np.zeros((), dtype)))
            self.name = self._add("Add", self.name, poison)

    def _expand(self, shape: Shape, sizes: Shape, q: str, v: str) -> None:
        own = (1, 1, *shape)[-2:]
        if len(shape) < 2 or not same_dims(own, sizes[-2:]):
            parts = [
                self._constant([1]) if same_dims([mine], [size]) else self._size(value, size)
                for mine, size, value in zip(own, sizes[-2:], (q, v), strict=True)
            ]
            self.name = self._add("Expand", self.name, self._add("Concat", *parts, axis=0))
        if len(shape) == len(sizes) == 3:  # Attention would take the batch for the heads.
            self.name = self._add("Unsqueeze", self.name, self._constant([1]))

    def _size(self, value: str, size: Dim) -> str:
        """A vector holding `size`, which is that of the last axis but one of `value`.

        It is read as far upstream as it appears, so that all layers read it at the same place.
        """
        if isinstance(size, int):
            return self._constant([size])
        graph = self.graph
        axis = (rank(graph, value) or 0) - 2
        for _ in range(MAX_STEPS if size else 0):
            node = graph.producer(value)
            earlier = (name for name in (node.inputs if node else ()) if name)
            found = next((n for n in earlier if (graph.shape(n) or ()).count(size) == 1), "")
            if not found:
                break
            value, axis = found, (graph.shape(found) or ()).index(size)
        return self._add("Shape", value, start=axis, end=axis + 1)

    def _add(self, op_type: str, *inputs: str, **attributes: int) -> str:
        result = self.graph.fresh(f"{self.source}_{op_type.lower()}")
        self.nodes.append(Node(op_type, inputs, (result,), attributes))
        return result

    def _constant(self, values: Any) -> str:
        name = self.graph.fresh(f"{self.source}_constant")
        self.initializers[name] = np.asarray(values, np.int64 if isinstance(values, list) else None)
        return name


def _widens(mask: Shape, scores: Shape) -> bool:
    return scores[-1] == 1 and mask[-1:] not in ((), (1,))


def _possible_values(
    graph: Workspace, name: str, known: dict[str, Array | None], depth: int = 0
) -> Array | None:
    """The values that a mask may hold, or where those are many, its extremes. None for any.

    An integer that is cast to make a mask is taken to be 0 or 1.
    """
    if name not in known:
        with np.errstate(all="ignore"):
            values = _derive_values(graph, name, known, depth) if depth < MAX_DEPTH else None
        if values is not None and len(values := np.unique(values)) > MAX_VALUES:
            values = values[[0, 1, -2, -1]]
        known[name] = values
    return known[name]


def _derive_values(
    graph: Workspace, name: str, known: dict[str, Array | None], depth: int
) -> Array | None:
    if (constant := graph.constant(name)) is not None:
        return constant
    graph = graph.home(name) or graph
    if not (node := graph.producer(name)):
        return None

    def of(position: int) -> Array | None:
        return _possible_values(graph, node.inputs[position], known, depth + 1)

    if node.op in MOVING:
        return of(0)
    if node.op == "ConstantOfShape":
        fill = node.attributes.get("value")
        return np.zeros(1, np.float32) if fill is None else np.asarray(fill.array)
    if node.op == "Cast" and graph.elem_type(name) in FLOATS:
        source = graph.elem_type(node.inputs[0])
        whole = source in (
            TensorProto.BOOL,
            TensorProto.UINT8,
            TensorProto.INT32,
            TensorProto.INT64,
        )
        return np.array([0, 1], to_dtype(node.attributes["to"])) if whole else None
    if node.op == "Where":
        condition = of(0)
        chosen = [1, 2] if condition is None else [1 if truth else 2 for truth in condition]
        parts = [values for position in chosen if (values := of(position)) is not None]
        return np.concatenate(parts) if parts and len(parts) == len(chosen) else None
    if node.op in OPERATIONS and (left := of(0)) is not None and (right := of(1)) is not None:
        return np.asarray(OPERATIONS[node.op].outer(left, right))
    return None
