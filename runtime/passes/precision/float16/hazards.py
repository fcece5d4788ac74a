"""Finds the nodes that float16 would break: it ends at 65,504, and has 11 bits.

Samples show some overflows, but not what a padded batch or a longer sequence would do. So the
graph is also read for the things that are known to go wrong, and each is followed to where it ends.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from onnx import TensorProto

from passlens.runtime.checking.seeding import RANDOM
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.passes.precision.float16.signature import is_float32
from passlens.runtime.rewriting.workspace import Workspace

LARGEST = float(np.finfo(np.float16).max)
ROOMY = LARGEST / 4
"""Other inputs may give larger values than the samples did."""
SMALLEST = float(np.finfo(np.float16).smallest_normal)


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


_GROWING = _ops(
    "Pow Exp Sinh Cosh Tan Reciprocal CumSum CumProd Det DFT STFT ReduceSum ReduceSumSquare "
    "ReduceProd ReduceL1 ReduceL2"
)
_SUMMING = _ops(
    "ReduceMean ReduceLogSum ReduceLogSumExp Log Softplus LpNormalization LpPool GlobalLpPool LRN "
    "InstanceNormalization MeanVarianceNormalization NegativeLogLikelihoodLoss "
    "SoftmaxCrossEntropyLoss"
)
"""Their results are moderate, but not what they compute on the way."""
_BOUNDING = _ops(
    "Softmax LogSoftmax Hardmax Attention MultiHeadAttention GroupQueryAttention Exp Log Sigmoid "
    "Tanh Erf Sin Cos Sign HardSigmoid LayerNormalization RMSNormalization"
)
_EXACT_READERS = _ops(
    "Floor Ceil Round Mod Equal Sin Cos Range OneHot NonZero NonMaxSuppression AffineGrid"
)
_COORDINATES = {"Resize": (1, 2), "Upsample": (1,), "GridSample": (1,)} | dict.fromkeys(
    ("RoiAlign", "MaxRoiPool"), (1,)
)
_CARRYING_MASKS = _ops(
    "Add Sub Mul Where Max Min Cast Expand Reshape Unsqueeze Squeeze Slice Concat Identity Tile "
    "Transpose Trilu"
)
_POLES = {"Div": 1, "Reciprocal": 0, "Log": 0, "BatchNormalization": 4}
_MASK_INPUTS = {"Softmax": 0, "Attention": 3}


class _Kind(Enum):
    MASK = auto()
    """Until a Softmax or the like bounds it."""
    WIDE = auto()
    """Very large or very small, until it scales an ordinary value or is divided by."""
    COUNT = auto()
    """Made of integers and constants alone, until it meets an ordinary value."""


@dataclass(frozen=True)
class _Hazard:
    kind: _Kind
    reason: str


def peak(values: Array) -> float:
    """The largest magnitude, leaving out NaN."""
    flat = np.ravel(values, "K")
    return max(float(np.fmax.reduce(flat, initial=0)), -float(np.fmin.reduce(flat, initial=0)))


class Hazards:
    """`reasons` says, by node id, why a node must stay in float32.

    `products` are the nodes with a matrix or a table of weights. Their results are ordinary values
    whatever comes in. `peaks` has the largest magnitude that each value reached on the samples.
    """

    def __init__(
        self, root: Workspace, products: Container[int], peaks: Mapping[str, float]
    ) -> None:
        self.reasons: dict[int, str] = {}
        self._products, self._peaks = products, peaks
        self._values: dict[str, _Hazard] = {}
        self._exact: dict[str, str] = {}
        self._normalized: dict[str, str] = {}
        """For a value near the end of a normalization, the operator that may come next."""
        self._given_masks(root)
        self._forward(root)
        self._backward(root)

    def _forward(self, graph: Workspace) -> None:
        for node in graph.find():
            if node.subgraphs:
                self._through_subgraphs(graph, node)
            elif node.op not in ("Constant", "Shape", "Size"):
                self._visit(graph, node)

    def _through_subgraphs(self, graph: Workspace, owner: Node) -> None:
        reason = f"It works on what {owner} carries along, where rounding errors would pile up."
        masks = [self._values.get(name) or _constant(graph, name) for name in owner.inputs]
        given = next((it for it in masks if it and it.kind is _Kind.MASK), None)
        for key, body in owner.subgraphs.items():
            # Scan's last inputs are slices of a sequence, which nothing carries.
            carried = body.inputs[: len(body.inputs) - owner.attributes.get("num_scan_inputs", 0)]
            inner = graph.enter(owner, key)
            for value in (value for value in carried if is_float32(inner, value.name)):
                self._values[value.name] = given or _Hazard(_Kind.WIDE, reason)
            self._forward(inner)
            for value, name in zip(body.outputs[::-1], owner.outputs[::-1], strict=False):
                hazard = self._values.get(value.name) or _constant(inner, value.name)
                if hazard and (owner.op == "If" or hazard.kind is _Kind.MASK):
                    self._values[name] = hazard

    def _visit(self, graph: Workspace, node: Node) -> None:
        floats = [name for name in node.inputs if is_float32(graph, name)]
        stored = [it for name in floats if (it := _constant(graph, name))]
        varying = [self._values.get(name) for name in floats if graph.tensor(name) is None]
        found = [*filter(None, varying), *stored]
        if node.id in self._products:
            found = [it for it in found if it in stored or it.kind is _Kind.MASK]
        if None in varying:
            found = [it for it in found if it.kind is not _Kind.COUNT]
        if own := _own_hazard(graph, node):
            found.append(own)
        # Among equals, the one that has come furthest names the chain.
        hazard = min(found, key=lambda it: it.kind.value, default=None)
        if reason := (hazard.reason if hazard else _alone(node) or self._seen(graph, node)):
            self.reasons[node.id] = reason
        if self._is_affine(graph, node) and not hazard:
            self.reasons[node.id] = "It ends a normalization, which runtimes fuse in one type."
            self._normalized[node.outputs[0]] = "Add" if node.op == "Mul" else ""
        elif hazard and node.op in ("Div", "Mul") and hazard.kind is _Kind.WIDE:
            self._normalized[node.outputs[0]] = "Mul"
        if hazard and not self._ends(graph, node, hazard, None in varying):
            outputs = (name for name in node.outputs if is_float32(graph, name))
            self._values.update(dict.fromkeys(outputs, hazard))
        elif own and own.kind is _Kind.WIDE and node.op == "Exp":
            self._values[node.outputs[0]] = own

    def _is_affine(self, graph: Workspace, node: Node) -> bool:
        follows = any(self._normalized.get(name) == node.op for name in node.inputs)
        return follows and any(map(graph.tensor, node.inputs))

    def _ends(self, graph: Workspace, node: Node, hazard: _Hazard, meets_ordinary: bool) -> bool:
        if node.id in self._products or node.op_type in _BOUNDING:
            return True
        if node.op in ("Clip", "Min", "Max") and hazard.kind is _Kind.MASK:
            # A huge limit is as good as none, and leaves an ordinary value as it is.
            return not any(name in self._values for name in node.inputs)
        if hazard.kind is not _Kind.WIDE:
            return False
        if node.op == "Div":
            return graph.tensor(node.inputs[1]) is None
        scales = node.op in ("Mul", "MatMul", "BatchNormalization") and meets_ordinary
        return scales and not _is_square(node)

    def _seen(self, graph: Workspace, node: Node) -> str:
        for name in (*node.outputs, *node.inputs):
            if is_float32(graph, name) and (largest := self._peaks.get(name, 0.0)):
                if largest > ROOMY:
                    return (
                        f'"{name}" reached {largest:.3g} on the samples, and float16 ends at '
                        f"{LARGEST:,.0f}."
                    )
                if largest < SMALLEST:
                    return f'"{name}" stayed below {largest:.1e}, where float16 loses its digits.'
        return ""

    def _backward(self, graph: Workspace) -> None:
        """What becomes a size, an index, an angle or a divisor must be exact from its start."""
        for node in reversed(list(graph.find())):
            needed = next(filter(None, map(self._exact.get, node.outputs)), "")
            for key, body in node.subgraphs.items():
                for value, name in zip(body.outputs[::-1], node.outputs[::-1], strict=False):
                    if name in self._exact:
                        self._exact[value.name] = self._exact[name]
                self._backward(graph.enter(node, key))
            if node.id in self._products or node.op in ("Shape", "Size"):
                continue
            read = node.inputs if needed else (*_exact_inputs(node), *self._poles(graph, node))
            floats = [name for name in read if is_float32(graph, name)]
            reason = needed or f"It leads to {node}, which needs more digits than float16 has."
            self._exact.update({name: self._exact.get(name, reason) for name in floats})
            if floats and (needed or node.op not in ("Resize", "Upsample")):
                own = f"{node.op} needs more digits than float16 has."
                self.reasons.setdefault(node.id, needed or own)

    def _poles(self, graph: Workspace, node: Node) -> list[str]:
        """The input that makes infinity if it is rounded to zero, unless it is safe already."""
        name = node.input(_POLES.get(node.op, len(node.inputs)))
        if not is_float32(graph, name) or name in self._values:
            return []
        tensor = graph.tensor(name)
        # The default epsilon of 1e-5 is over a hundred of float16's smallest steps.
        guard = 8 * graph.attribute(node, "epsilon", 0.0)
        return [] if tensor and np.abs(tensor.array).min(initial=1) + guard >= SMALLEST else [name]

    def _given_masks(self, root: Workspace) -> None:
        """An input that is added to attention scores may be a mask, whatever the samples hold."""
        makers = {name: node for node in root.graph.walk() for name in node.outputs}
        waiting = [
            (node.input(_MASK_INPUTS[node.op]), node.op == "Attention")
            for node in root.graph.walk()
            if node.op in _MASK_INPUTS
        ]
        seen = set(waiting)
        while waiting:
            name, is_added = waiting.pop()
            if (node := makers.get(name)) and node.op in _CARRYING_MASKS:
                new = {(read, is_added or node.op == "Add") for read in node.inputs} - seen
                seen |= new
                waiting += new
            elif is_added and name in root.inputs and is_float32(root, name):
                reason = f'The input "{name}" may be a mask of the lowest floats, which overflow.'
                self._values[name] = _Hazard(_Kind.MASK, reason)


def _constant(graph: Workspace, name: str) -> _Hazard | None:
    tensor = graph.tensor(name) if name else None
    is_float = tensor is not None and tensor.elem_type == TensorProto.FLOAT
    return _out_of_range(tensor.array, f'The constant "{name}"') if tensor and is_float else None


def _out_of_range(values: Array, subject: str) -> _Hazard | None:
    if (largest := peak(values)) > ROOMY:
        return _Hazard(_Kind.MASK, f"{subject} reaches {largest:.3g}, too much for float16 sums.")
    if 0 < largest < SMALLEST:
        return _Hazard(_Kind.WIDE, f"{subject} is at most {largest:.1e}, which float16 would lose.")
    return None


def _own_hazard(graph: Workspace, node: Node) -> _Hazard | None:
    if not node.outputs or not is_float32(graph, node.outputs[0]):
        return None
    if node.op == "ConstantOfShape" and (value := node.attributes.get("value")):
        return _out_of_range(value.array, f"The value of {node}")
    if node.op in _GROWING or _is_square(node):
        return _Hazard(_Kind.WIDE, f"The result of {node} may overflow or vanish in float16.")
    if node.op == "Sub" and (mean := graph.producer(node.inputs[1])) and mean.op == "ReduceMean":
        return _Hazard(_Kind.WIDE, f"{node} starts a normalization, whose squares may overflow.")
    from_integers = node.op == "Cast" and graph.elem_type(node.inputs[0]) in (
        TensorProto.INT64,
        TensorProto.INT32,
    )
    if from_integers or node.op == "Range":
        return _Hazard(_Kind.COUNT, f"It computes on {node}, and float16 counts only to 2,048.")
    return None


def _is_square(node: Node) -> bool:
    return node.op == "Mul" and node.inputs[0] == node.inputs[1]


def _alone(node: Node) -> str:
    if node.op in _SUMMING:
        return f"{node.op} would lose precision or overflow in float16, in what it sums or takes."
    return "In another type it would draw other numbers." if node.op in RANDOM else ""


def _exact_inputs(node: Node) -> Iterator[str]:
    to_integers = node.op == "Cast" and node.attributes.get("to") not in (
        TensorProto.FLOAT,
        TensorProto.FLOAT16,
        TensorProto.BFLOAT16,
        TensorProto.DOUBLE,
        TensorProto.BOOL,
    )
    if to_integers or node.op in _EXACT_READERS:
        yield from node.inputs
    yield from map(node.input, _COORDINATES.get(node.op, ()))
