"""Rewrites a model so that the last bits of whatever it rounds move at random.

This is Monte Carlo arithmetic. The result is plain ONNX, so that any runtime can run it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import cache

import ml_dtypes
import numpy as np
from onnx import TensorProto

from passlens.runtime.formats.text import parse_model
from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.model import Function, Graph, Model, Node, Scope, Value
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import TensorType, to_dtype
from passlens.runtime.operators.families import family_of
from passlens.runtime.operators.shapes.model_types import infer_types, visible_in

MOVES = "passlens.jitter.moves"
"""The added input, which takes `random_moves`. Their negatives move every value the other way."""

_PERIOD = 4099
"""How many moves there are. It is prime, so that no two rows of a tensor get the same ones."""
_DOMAIN = "passlens.jitter"
_EPSILONS: dict[int, int] = {
    TensorProto.FLOAT: 16,
    TensorProto.DOUBLE: 16,
    # Runtimes sum these in float32, so that a whole node is off by half an epsilon at most.
    TensorProto.FLOAT16: 1,
    TensorProto.BFLOAT16: 1,
}
"""How far a value moves at most. It is more than rounding does, so that a few runs are enough."""
_LARGEST_WEIGHT = 2**18
"""In elements. A larger weight costs too much, and moving the other factor has the same effect."""

_INTERPOLATING = {"Resize", "Upsample", "GridSample", "ScatterND", "ScatterElements"}
_EXACT = {
    *("Abs", "Neg", "Sign", "Min", "Max", "Clip", "Relu", "Where", "Floor", "Ceil", "Round"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"),
    *("ArgMax", "ArgMin", "TopK", "Hardmax", "ReduceMax", "ReduceMin", "MaxPool", "GlobalMaxPool"),
    *("Cast", "CastLike"),
}
_APPROXIMATED = {
    *("Sigmoid", "Tanh", "Erf", "Sin", "Cos", "Log", "LogSoftmax"),
    *("Softplus", "Elu", "Selu", "Celu", "Gelu", "Mish", "HardSigmoid", "HardSwish"),
}
"""Runtimes get these right to a share of 1, and not to a share of a small result."""
_STEPS = {"Floor", "Ceil", "Round", "Range", "Resize", "Upsample"}

# A whole number was most likely computed exactly: it is a count, a mask or a size. From `sparse`
# on all floats are whole, and from `huge` on they mark masked places.
_FUNCTION = """
<ir_version: 8, opset_import: ["" : {opset}]>
unused () => () {{}}
<domain: "{domain}", opset_import: ["" : {opset}]>
{name} <start, seed> (x, moves) => (y) {{
    one = Constant<value = {wide} {{1}}>()
    reach = Constant<value = {wide} {{{reach:e}}}>()
    floor = Constant<value = {wide} {{{floor:e}}}>()
    sparse = Constant<value = {wide} {{{sparse:e}}}>()
    huge = Constant<value = {wide} {{{huge:e}}}>()

    {spread}
    direction = Cast<to = {wide_code}>(spread)

    value = Cast<to = {wide_code}>(x)
    size = Abs(value)
    whole = Floor(size)
    has_fraction = Less(whole, size)
    is_sparse = Less(sparse, size)
    is_ordinary = Less(size, huge)
    is_large = And(is_sparse, is_ordinary)
    is_rounded = Or(has_fraction, is_large)
    rounded = Cast<to = {wide_code}>(is_rounded)

    share = Mul(rounded, reach)
    change = Mul(share, direction)
    factor = Add(one, change)
    scaled = Mul(value, factor)
    offset = Mul(direction, floor)
    moved = Add(scaled, offset)
    y = Cast<to = {code}>(moved)
}}
"""
# Two ways to spread the moves over x. onnxruntime has no random operators from opset 22 on.
_TILED = f"""
    start = Constant<value_ints: ints = @start>()
    period = Constant<value_ints = [{_PERIOD}]>()
    count = Size(x)
    end = Add(start, count)
    past = Add(end, period)
    repeats = Div(past, period)
    tiled = Tile(moves, repeats)
    flat = Slice(tiled, start, end)
    shape = Shape(x)
    spread = Reshape<allowzero = 1>(flat, shape)
"""
_DRAWN = """
    drawn = RandomUniformLike<dtype = 1, high = 100.0, seed: float = @seed>(x)
    total = ReduceSum<keepdims = 0>(moves)
    angle = Mul(drawn, total)
    spread = Sin(angle)
"""


def random_moves(seed: int) -> Array:
    """Between a half and 1 in size, with either sign."""
    rng = np.random.default_rng(seed)
    return np.asarray(rng.uniform(0.5, 1, _PERIOD) * rng.choice([-1, 1], _PERIOD), np.float32)


def rounding_nodes(model: Model) -> int:
    return sum(map(_rounds, model.graph.walk()))


def jittered(model: Model, stride: int = 1) -> Model:
    """`model` with the operands and results of its rounding nodes moved. It also takes `MOVES`.

    Only one in every `stride` of those nodes is moved.
    """
    jitter = _Jitter(model, stride)
    graph = jitter.graph(model.graph, (), frozenset())
    moves = Value(MOVES, TensorType(TensorProto.FLOAT, (_PERIOD,)))
    return replace(
        model,
        graph=replace(graph, inputs=(*graph.inputs, moves)),
        opsets={"": jitter.opset, **model.opsets, _DOMAIN: 1},
        ir_version=max(model.ir_version, 8),
        functions=(*model.functions, *jitter.functions.values()),
    )


class _Jitter:
    def __init__(self, model: Model, stride: int) -> None:
        self.opset = model.opset if model.opset >= 7 else 14  # Before 7, nothing broadcasts.
        self.functions: dict[str, Function] = {}
        self._types = infer_types(model)
        self._numbers = itertools.count(1)
        self._rng = np.random.default_rng(0)
        self._skips = itertools.cycle(range(stride))

    def graph(self, graph: Graph, scope: Scope, weights: Set[str]) -> Graph:
        """`weights` are the constants of the graphs around this one."""
        types, ordered = visible_in(self._types, scope), sort_nodes(graph.nodes)
        weights = {*weights, *graph.initializers}
        weights |= {node.outputs[0] for node in ordered if constant_tensor(node)}
        floats = {
            name: found
            for node in ordered
            for name in (*node.inputs, *node.outputs)
            if isinstance(found := types.get(name), TensorType) and found.elem_type in _EPSILONS
        }
        exact = _size_arithmetic(ordered, weights, floats.keys())
        scores = _float16_scores(ordered, floats)
        nodes: list[Node] = []
        moved: set[str] = set()

        def operand(node: Node, name: str) -> str:
            if name not in floats or name in moved or name in exact:
                return name
            if name in weights and not _is_small_factor(node, floats[name]):
                return name
            nodes.append(self._move(name, self._fresh(), floats[name]))
            return nodes[-1].outputs[0]

        for node in ordered:
            if subgraphs := node.subgraphs:
                inner = {
                    key: self.graph(body, (*scope, (node.id, key)), weights)
                    for key, body in subgraphs.items()
                }
                nodes.append(node.with_subgraphs(inner))
            elif not _rounds(node) or exact.intersection(node.outputs) or next(self._skips):
                nodes.append(node)
            else:
                inputs = tuple(operand(node, name) for name in node.inputs)
                unmoved = {name: self._fresh() for name in node.outputs if name in floats}
                outputs = tuple(unmoved.get(name, name) for name in node.outputs)
                nodes.append(replace(node, inputs=inputs, outputs=outputs))
                for name, source in unmoved.items():
                    absolute = node.op_type in _APPROXIMATED
                    nodes.append(self._move(source, name, floats[name], absolute, name in scores))
                moved.update(unmoved)
        return replace(graph, nodes=tuple(nodes))

    def _fresh(self) -> str:
        return f"{_DOMAIN}.{next(self._numbers)}"

    def _move(
        self,
        source: str,
        target: str,
        kind: TensorType,
        absolute: bool = False,
        masks: bool = False,
    ) -> Node:
        function = _function(kind.elem_type, absolute, masks, self.opset)
        self.functions[function.name] = function
        start = int(self._rng.integers(_PERIOD))
        place = {"start": (start,), "seed": float(start)}
        return Node(function.name, (source, MOVES), (target,), place, domain=_DOMAIN)


def _rounds(node: Node) -> bool:
    only_moves = family_of(node) in ("movement", "shape") and node.op not in _INTERPOLATING
    return not only_moves and node.op not in _EXACT


def _is_small_factor(node: Node, weight: TensorType) -> bool:
    """Other constants are bounds, exponents and scales, which no rewrite may round."""
    size = math.prod(dim for dim in weight.shape or () if isinstance(dim, int))
    # onnxruntime packs the weights of its own operators as it loads, and needs them constant.
    is_product = not node.domain and family_of(node) in ("linear", "attention")
    return is_product and size <= _LARGEST_WEIGHT


def _float16_scores(nodes: Sequence[Node], floats: Mapping[str, TensorType]) -> set[str]:
    """What a Softmax reads in float16. Only some runtimes let a mask swallow these scores."""
    read = {node.input(0) for node in nodes if node.op == "Softmax"}
    read |= {n.input(0) for n in nodes if n.op == "Cast" and not read.isdisjoint(n.outputs)}
    return {name for name in read & floats.keys() if floats[name].elem_type == TensorProto.FLOAT16}


def _size_arithmetic(nodes: Sequence[Node], weights: Set[str], floats: Set[str]) -> set[str]:
    """The floats on the way from shapes and constants to a size or an index.

    They often lie right on a step, and a rewrite that moves one across it is wrong.
    """
    static = {"", *weights}
    for node in nodes:
        if node.op in ("Shape", "Size") or static.issuperset(node.uses):
            static.update(node.outputs)
    exact: set[str] = set()
    for node in reversed(nodes):
        is_step = node.op in _STEPS or (node.op in _EXACT and node.outputs[0] not in floats)
        if is_step or exact.intersection(node.outputs):
            exact.update(name for name in node.inputs if name in static and name in floats)
    return exact


@cache
def _function(elem_type: int, absolute: bool, masks: bool, opset: int) -> Function:
    """With `masks`, it also moves the values that mark masked places."""
    limits = ml_dtypes.finfo(to_dtype(elem_type))
    wide = TensorProto.DOUBLE if elem_type == TensorProto.DOUBLE else TensorProto.FLOAT
    epsilon = float(limits.eps)
    text = _FUNCTION.format(
        domain=_DOMAIN,
        name=f"{'Shift' if absolute else 'Scale'}{elem_type}{'Masked' * masks}",
        opset=opset,
        spread=_TILED if opset >= 14 else _DRAWN,
        code=elem_type,
        wide=TensorProto.DataType.Name(wide).lower(),
        wide_code=wide,
        reach=_EPSILONS[elem_type] * epsilon,
        # The polynomials work in the wide type, and need no allowance for long sums.
        floor=absolute * 2 * float(ml_dtypes.finfo(to_dtype(wide)).eps),
        sparse=2 / epsilon,
        huge=float(limits.max) * (2 if masks else 1 / 4),
    )
    return parse_model(text).functions[0]
