"""Groups of nodes that stand for one kernel on quantized values.

In the Q/DQ form, a Conv reads DequantizeLinear nodes and is followed by a QuantizeLinear. Here its
sums are exact and are scaled once, where the nodes would round each product to float32. So a result
that lies almost halfway between two bytes may come out as the other one.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.model import Node
from passlens.runtime.kernels import quantization
from passlens.runtime.kernels.compiled.fusion import Group, PlannedGraph, fusion, with_epilogue
from passlens.runtime.kernels.compiled.integer.block_layers import (
    dequantized_product,
    stored_format,
)
from passlens.runtime.kernels.compiled.integer.byte_windows import byte_max_pool
from passlens.runtime.kernels.compiled.integer.conversions import byte_add
from passlens.runtime.kernels.compiled.integer.finish import BYTE_TYPES, FLOATS, Finish, Levels
from passlens.runtime.kernels.compiled.integer.layers import ByteLayer, byte_conv, byte_matmul
from passlens.runtime.kernels.compiled.integer.scaling import (
    Rounding,
    Scaling,
    Weights,
    dequantizer,
    read_from_outside,
    rounding_after,
)
from passlens.runtime.kernels.compiled.registry import Prepared, Site, all_float32
from passlens.runtime.kernels.registry import Array

MakeLayer = Callable[..., ByteLayer]
"""`byte_conv` or `byte_matmul`, with the node's attributes filled in."""
_PLAIN_GEMM = {"alpha": [1], "beta": [1], "transA": [0], "transB": [0, 1]}


@fusion("Conv MatMul Gemm")
def quantized_layer(node: Node, graph: PlannedGraph) -> Group | None:
    """DQ, DQ -> layer -> bias -> Relu or Clip -> Q. Without such a Q it gives floats."""
    x, w = (dequantizer(node.input(at), graph) for at in (0, 1))
    if not (x and w and x.is_per_tensor and len(node.outputs) == 1) or x.node is w.node:
        return None
    stored = Weights.of(w.node.inputs[0], graph)
    if not stored or (weights := stored.values).dtype not in BYTE_TYPES or weights.ndim < 2:
        return None
    make, axis = _layer_of(node, stored, graph)
    if not (make and w.per_channel(weights, axis)) or (node.op != "Conv" and weights.ndim > 2):
        return None

    nodes: tuple[Node, ...] = (x.node, *stored.nodes, w.node, node)
    bias_name, add = node.input(2), graph.follower(node)
    if node.op == "MatMul" and add and add.op == "Add" and not add.attributes:
        other = add.input(add.inputs[0] == node.outputs[0])
        if _bias(other, weights.shape[axis], graph):
            nodes, bias_name = (*nodes, add), other
    if not (found := _bias(bias_name, weights.shape[axis], graph)):
        return None
    nodes = (*found[0], *nodes)
    rounding = rounding_after(nodes[-1], graph)
    nodes = (*nodes, *rounding.nodes) if rounding else nodes
    inputs = read_from_outside(nodes, x.node.inputs[0], stored.name)
    prepare = partial(_prepare_layer, make, x, w, found[1], rounding, len(inputs))
    group = Group(nodes, node, inputs, prepare)
    return group if rounding else with_epilogue(group, graph)


def _layer_of(node: Node, w: Weights | None, graph: PlannedGraph) -> tuple[MakeLayer | None, int]:
    """Also the axis of the weights that has the result's channels."""
    is_view = bool(w and w.nodes)
    if node.op.startswith("Conv"):
        return None if is_view else graph.bind(byte_conv, node), 0
    if not _is_plain_product(node):
        return None, 0
    transposed, rank = bool(node.attributes.get("transB")), 2 if node.op == "Gemm" else None
    return partial(byte_matmul, transposed=transposed != is_view, rank=rank), 0 if transposed else 1


def _is_plain_product(node: Node) -> bool:
    """It may transpose its weights, but it scales nothing."""
    allowed = _PLAIN_GEMM if node.op == "Gemm" else {}
    fits = all(value in allowed.get(name, ()) for name, value in node.attributes.items())
    return fits and len(node.outputs) == 1


def _bias(name: str, channels: int, graph: PlannedGraph) -> tuple[tuple[Node, ...], Array] | None:
    """The DequantizeLinear that makes it, if one does, and its constant values."""
    if not name:
        return (), np.zeros(channels, np.float32)
    scaling = dequantizer(name, graph)
    values = graph.constants.get(scaling.node.inputs[0] if scaling else name)
    if values is None or values.shape != (channels,) or values.dtype.kind not in "iuf":
        return None
    if not np.isfinite(values).all():
        return None
    if scaling and values.dtype.kind in "iu" and scaling.per_channel(values, 0):
        values = quantization.dequantize(values, scaling.scale, scaling.zero_point, axis=0)
        return (scaling.node,), values
    return ((), values) if all_float32(values) and not scaling else None


def _prepare_layer(
    make: MakeLayer,
    of_x: Scaling,
    of_w: Scaling,
    bias: Array,
    rounding: Rounding | None,
    before_addends: int,
    site: Site,
    *inputs: Array,
) -> Prepared:
    finish, scales = FLOATS, np.full(len(bias), of_x.scale * of_w.scale)
    if rounding:
        zero, (low, high) = rounding.zero_point.item(), rounding.bounds
        finish = Finish(rounding.zero_point.dtype, Levels(zero, low - zero, high - zero))
        scales, bias = scales / rounding.scale, bias / rounding.scale
    layer = make(site, inputs[0], of_x.zero_point, inputs[1], of_w.zero_point, finish)
    bias = bias.reshape(layer.channel_shape).copy()
    arrange, zero_point = layer.sort((bias, *inputs[before_addends:])), of_x.zero_point
    if rounding:
        return lambda x, w, *_: layer.run(x, zero_point, w, scales, bias, None, None)

    def run(*inputs: Array) -> Array:
        addends = arrange(bias, *inputs[before_addends:])
        return layer.run(inputs[0], zero_point, inputs[1], scales, *addends)

    return run


@fusion("MatMul Gemm")
def dequantized_weights(node: Node, graph: PlannedGraph) -> Group | None:
    """DQ -> product, of an input that stays in floats, and then an epilogue."""
    scaling, transposed = dequantizer(node.input(1), graph), bool(node.attributes.get("transB"))
    if not (scaling and _is_plain_product(node)):
        return None
    w = Weights.of(scaling.node.inputs[0], graph)
    if not (w and (form := stored_format(w.values, scaling, int(transposed)))):
        return None
    inputs = (node.inputs[0], w.name, scaling.node.input(1), scaling.node.input(2), node.input(2))

    def prepare(site: Site, a: Array, *others: Any) -> Prepared | None:
        if node.op == "Gemm" and a.ndim != 2:
            return None
        run = dequantized_product(site, a, w, others[3:], scaling, form, transposed)
        return lambda a, *others: run(a, *others[3:])

    return with_epilogue(Group((*w.nodes, scaling.node, node), node, inputs, prepare), graph)


@fusion("MatMulInteger ConvInteger")
def scaled_sums(node: Node, graph: PlannedGraph) -> Group | None:
    """Integer layer -> Cast -> Mul, as dynamic quantization writes it, and then an epilogue."""
    cast = graph.follower(node)
    if not (cast and cast.op == "Cast" and cast.attributes.get("to") == TensorProto.FLOAT):
        return None
    w, mul = Weights.of(node.inputs[1], graph), graph.follower(cast)
    make, _ = _layer_of(node, w, graph)
    if not (make and mul and mul.op == "Mul" and not mul.attributes):
        return None
    nodes = (*(w.nodes if w else ()), node, cast, mul)
    scales = mul.inputs[mul.inputs[0] == cast.outputs[0]]
    inputs = (node.inputs[0], w.name if w else node.inputs[1], node.input(2), node.input(3), scales)
    prepare = partial(_prepare_scaled_sums, make)
    return with_epilogue(Group(nodes, node, inputs, prepare, by_value=(3,)), graph)


def _prepare_scaled_sums(
    make: MakeLayer,
    site: Site,
    x: Array,
    w: Array,
    x_zero_point: Array | None,
    w_zero_point: Array | None,
    scales: Array,
    *addends: Array,
) -> Prepared | None:
    layer = make(site, x, x_zero_point, w, w_zero_point, FLOATS)
    shape, arrange = layer.channel_shape, layer.sort(addends)
    whole = (1,) * (len(layer.shape) - len(shape)) + shape
    if not all_float32(scales) or np.broadcast_shapes(scales.shape, whole) != whole:
        return None
    is_dense = scales.size == layer.columns and scales.flags.c_contiguous

    def run(x: Array, w: Array, zero_point: Any, _: Any, scales: Array, *addends: Array) -> Array:
        dense = scales if is_dense else np.full(whole, scales)
        return layer.run(x, zero_point, w, dense, *arrange(*addends))

    return run


@fusion("Add")
def quantized_add(node: Node, graph: PlannedGraph) -> Group | None:
    """DQ, DQ -> Add -> Relu or Clip -> Q."""
    a, b = (dequantizer(node.input(at), graph) for at in (0, 1))
    if not (a and b) or node.attributes:
        return None
    if not (a.is_per_tensor and b.is_per_tensor and (rounding := rounding_after(node, graph))):
        return None
    after_a = (a.scale, a.zero_point)
    after_b = (b.scale, b.zero_point, rounding.scale, rounding.zero_point)

    def prepare(site: Site, x: Array, y: Array, *_: Array) -> Prepared:
        dtype = rounding.zero_point.dtype
        add = byte_add(site, dtype, (x, *after_a, y, *after_b), rounding.bounds)
        return lambda x, y, *_: add(x, *after_a, y, *after_b)

    nodes = (*([a.node] if a.node is b.node else [a.node, b.node]), node, *rounding.nodes)
    return Group(nodes, node, read_from_outside(nodes, a.node.inputs[0], b.node.inputs[0]), prepare)


@fusion("MaxPool")
def quantized_max_pool(node: Node, graph: PlannedGraph) -> Group | None:
    """DQ -> MaxPool -> Q, where the Q undoes the DQ."""
    x, rounding = dequantizer(node.input(0), graph), rounding_after(node, graph)
    pool = graph.bind(byte_max_pool, node)
    if not (x and rounding and pool and x.is_per_tensor):
        return None
    dtype, zero_point = rounding.zero_point.dtype, 0 if x.zero_point is None else x.zero_point
    if len(rounding.nodes) > 1 or (x.scale, zero_point) != (rounding.scale, rounding.zero_point):
        return None
    nodes = (x.node, node, *rounding.nodes)
    return Group(
        nodes,
        node,
        read_from_outside(nodes, x.node.inputs[0]),
        lambda site, x, *_: pool(site, x) if x.dtype == dtype else None,
    )
