"""Newer forms of old operators, in the forms that older opsets have too."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.tensor import bits_per_element
from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.passes.opset.builder import END, Builder, CannotSpell, known_integers
from passlens.runtime.passes.opset.downgrade_operators import REDUCTIONS
from passlens.runtime.passes.opset.spelling import spelling
from passlens.runtime.passes.opset.spellings.elementwise import gemm


def _attributes_without(build: Builder, *names: str) -> dict[str, object]:
    return {name: value for name, value in build.node.attributes.items() if name not in names}


@spelling("ArgMax ArgMin", since=12)
def reverse_for_last_index(build: Builder) -> str | None:
    """The last index of an extreme is its first index in the reversed axis."""
    if not build.get("select_last_index"):
        return None
    (x,), axis = build.node.inputs, build.get("axis")
    reversed_x = build.slice(x, -1, -END, axis, -1)
    first = build(build.node.op, reversed_x, **_attributes_without(build, "select_last_index"))
    return build("Sub", build("Sub", build.size(x, axis), 1), first)


@spelling("Softmax LogSoftmax Hardmax", since=13)
def move_softmax_axis_last(build: Builder) -> str | None:
    """Softmax worked on all axes from its own on, so another axis than the last is moved there."""
    (x,), axis = build.node.inputs, build.get("axis")
    if axis in (-1, None) or axis == (count := build.rank(x)) - 1:
        return None
    perm = list(range(count))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    return build(
        "Transpose", build(build.node.op, build("Transpose", x, perm=perm), axis=-1), perm=perm
    )


@spelling("Reshape", since=14)
def avoid_allowzero(build: Builder) -> str | None:
    """Without allowzero, a 0 in the target copies the input's size on that axis.

    Where a size may be 0 and the input's another, the input is first given a 0 there too.
    """
    if not build.get("allowzero"):
        return None
    x, target = build.node.inputs
    wanted, given = build.graph.facts(target).elements, build.graph.facts(x).shape
    never_empty = given is not None and all(isinstance(size, int) and size for size in given)
    if never_empty or (
        wanted is not None
        and all(
            (isinstance(size, int) and size) or (given and (size,) == given[axis : axis + 1])
            for axis, size in enumerate(wanted)
        )
    ):
        return build("Reshape", x, target)
    count = build.required_size(target, 0)
    row = build("Reshape", x, [1] * count + [-1])
    return build("Reshape", build("Slice", row, [0] * count, build("Abs", target)), target)


@spelling("Shape", since=15)
def slice_shape(build: Builder) -> str | None:
    """A part of a shape is a Slice of the whole."""
    start, end = build.get("start"), build.get("end", END)
    if (start, end) == (0, END):
        return None
    return build("Slice", build("Shape", *build.node.inputs), [start], [end])


@spelling("Split", since=18)
def size_split_parts(build: Builder) -> list[str] | None:
    """A Split whose last part may be smaller is told the size of each."""
    x, axis, count = build.node.inputs[0], build.get("axis"), build.get("num_outputs")
    size = build.fixed_size(x, axis)
    if not count or (size is not None and size % count == 0):
        return None
    if size is not None:
        part = -(-size // count)
        sizes = build.value([part] * (count - 1) + [size - part * (count - 1)])
    else:
        total = build.size(x, axis)
        part_size = build("Div", build("Add", total, count - 1), count)
        rest = build("Mul", total, [0] * (count - 1) + [1])
        sizes = build("Add", build("Mul", part_size, [1] * (count - 1) + [1 - count]), rest)
    return build.several(count, "Split", x, sizes, axis=axis)


@spelling("Split", since=13)
def slice_for_computed_split(build: Builder) -> list[str] | None:
    """A Split whose sizes are computed at run time becomes a Slice for each part."""
    sizes = build.node.input(1)
    known = known_integers(build.graph, sizes) if sizes else []
    # In a branch that never runs they may be negative, which an attribute may not be.
    return None if known is not None and min(known, default=0) >= 0 else _slices(build)


@spelling("Split")
def spell_out_split(build: Builder) -> list[str]:
    """A Split is a Slice for each part."""
    return _slices(build)


def _slices(build: Builder) -> list[str]:
    (x, sizes), axis, count = build.inputs(2), build.get("axis"), len(build.node.outputs)
    if sizes or build.get("split"):
        ends = build("CumSum", sizes or build.get("split"), 0)
    else:
        part = build("Div", build("Add", build.size(x, axis), count - 1), count)
        ends = build("Mul", part, list(range(1, count + 1)))
    bounds = [build.value([0]), *(build("Gather", ends, [at]) for at in range(count))]
    return [build("Slice", x, bounds[at], bounds[at + 1], [axis]) for at in range(count)]


def _without_axes(build: Builder) -> str | None:
    x, axes = build.inputs(2)
    empty = not axes or build.graph.shape(axes) == (0,)
    if not (empty and build.get("noop_with_empty_axes")):
        return None
    match build.node.op:
        case "ReduceL1" | "ReduceL2":
            return build("Abs", x)
        case "ReduceSumSquare":
            return build("Mul", x, x)
        case "ReduceLogSum":
            return build("Log", x)
    return x


@spelling(REDUCTIONS, since=18)
def reduce_over_no_axes(build: Builder) -> str | None:
    """A reduction over no axes leaves only what it does to each element."""
    return _without_axes(build)


@spelling("ReduceSum", since=13)
def sum_over_no_axes(build: Builder) -> str | None:
    """A sum over no axes is its input."""
    return _without_axes(build)


def _for_all_axes(build: Builder, value: str, axes: list[int], others: str) -> str:
    """`value` has an entry for each of `axes`; `others` gives those for the other axes."""
    count = build.rank(build.node.inputs[0])
    places = {axis % count: count + at for at, axis in enumerate(axes)}
    joined = build("Concat", others, value, axis=0)
    return build("Gather", joined, [places.get(axis, axis) for axis in range(count)])


@spelling("Pad", since=18)
def pad_all_axes(build: Builder) -> str | None:
    """A Pad of chosen axes pads the others by nothing."""
    x, pads, filler, chosen = build.inputs(4)
    if not chosen:
        return None
    axes, zeros = build.integers(chosen), build.value([0] * build.rank(x))
    halves = (build.slice(pads, at, at + len(axes), 0) for at in (0, len(axes)))
    full = build("Concat", *(_for_all_axes(build, half, axes, zeros) for half in halves), axis=0)
    return build("Pad", x, full, *filter(None, [filler]), **build.node.attributes)


@spelling("Resize", since=18)
def resize_all_axes(build: Builder) -> str | None:
    """A Resize of chosen axes keeps the size of the others."""
    if not (axes := build.get("axes")):
        return None
    x, _, scales, sizes = build.inputs(4)
    if build.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise CannotSpell("crops chosen axes")
    if sizes and build.get("keep_aspect_ratio_policy") != "stretch":
        raise CannotSpell("keeps the aspect ratio")
    if sizes:
        amounts = ["", _for_all_axes(build, sizes, axes, build("Shape", x))]
    else:
        ones = build.value(np.ones(build.rank(x), np.float32))
        amounts = [_for_all_axes(build, scales, axes, ones)]
    return build("Resize", x, "", *amounts, **_attributes_without(build, "axes"))


@spelling("QuantizeLinear", since=21)
def name_type_by_zero_point(build: Builder) -> str | None:
    """The type to quantize to was that of the zero point."""
    x, scale, zero = build.inputs(3)
    if zero or not (elem_type := build.get("output_dtype")):
        return None
    shape = [build.required_size(scale, axis) for axis in range(build.rank(scale))]
    zeros = np.zeros(shape, to_dtype(elem_type))
    return build("QuantizeLinear", x, scale, zeros, **_attributes_without(build, "output_dtype"))


@spelling("DequantizeLinear")
def spell_out_dequantize(build: Builder) -> str:
    """DequantizeLinear is (x - zero point) * scale. Weights of under 8 bits are stored in 8."""
    return dequantize(build)


def dequantize(build: Builder) -> str:
    x, scale, zero = build.inputs(3)
    if "INT" not in TensorProto.DataType.Name(build.type_of(x)):
        raise CannotSpell("reads floats of 8 bits or fewer")

    def as_float(name: str) -> str:
        if bits_per_element(build.type_of(name)) < 8:
            if (stored := build.graph.constant(name)) is None:
                raise CannotSpell(f'reads "{name}", which has under 8 bits and is not a constant')
            return build("Cast", stored.astype(np.int8), to=TensorProto.FLOAT)
        return build.cast(name, build.type_of(name), TensorProto.FLOAT)

    def spread(value: str) -> str:
        if build.graph.shape(scale) in ((), (1,)):
            return build("Reshape", value, [])
        axis, count = build.get("axis", 1), build.rank(x)
        if block := build.get("block_size"):
            return build("Gather", value, build("Div", build.positions(x, axis), block), axis=axis)
        return build("Reshape", value, [-1] + [1] * (count - 1 - axis % count))

    y = build("Sub", as_float(x), spread(as_float(zero))) if zero else as_float(x)
    y = build("Mul", y, spread(as_float(scale)))
    return build.cast(y, TensorProto.FLOAT, build.get("output_dtype") or build.type_of(scale))


@spelling("DequantizeLinear", since=21)
def dequantize_blocks(build: Builder) -> str | None:
    """A DequantizeLinear with a scale for each block is spelled out."""
    return dequantize(build) if build.get("block_size") else None


@spelling("DequantizeLinear", since=13)
def dequantize_channels(build: Builder) -> str | None:
    """A DequantizeLinear with a scale for each channel is spelled out."""
    per_tensor = build.graph.shape(build.node.inputs[1]) in ((), (1,))
    return None if per_tensor else dequantize(build)


@spelling("Gemm", since=29)
def multiply_stacked_rows(build: Builder) -> str | None:
    """A Gemm whose first input is no matrix becomes a MatMul."""
    return None if build.rank(build.node.inputs[0]) == 2 else gemm(build)


@spelling("Trilu")
def spell_out_trilu(build: Builder) -> str:
    """Trilu keeps the entries whose column less their row is on one side of k."""
    x, k = build.inputs(2)
    rows = build("Unsqueeze", build.positions(x, -2), axes=[1])
    diagonals, limit = build("Sub", build.positions(x, -1), rows), k or 0
    outside = build("Less" if build.get("upper") else "Greater", diagonals, limit)
    if build.elem_type == TensorProto.BOOL:
        return build("And", x, build("Not", outside))
    return build("Where", outside, 0.0, x)
