"""What each operator needs, at each opset that changed it, to keep its meaning.

A version that is not named here only added types, optional inputs, or attributes whose defaults
are the old behaviour.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.model import Node, Reference, Scope
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import elem_name, to_dtype
from passlens.runtime.operators.schema import attribute_defaults, find_schema, is_extension
from passlens.runtime.passes.operands import FLOATS
from passlens.runtime.passes.opset.downgrade_operators import REDUCTIONS, may_pad_mask
from passlens.runtime.passes.wording import show_tensor
from passlens.runtime.rewriting.workspace import Workspace


class CannotUpgrade(Exception):
    def __init__(self, reason: str, node: Node | None = None, scope: Scope = ()) -> None:
        super().__init__(reason)
        self.node, self.scope = node, scope


class NodeUpgrade:
    """One node on its way through the opsets, with the nodes and constants that it gains."""

    def __init__(self, graph: Workspace, node: Node) -> None:
        self.graph, self.original, self.node = graph, node, node
        self.version = self.target = graph.opset
        self.before: list[Node] = []
        self.after: list[Node] = []
        self.constants: dict[str, Array] = {}
        self.notes: list[str] = []

    def run(self, target: int) -> None:
        if self.node.domain or self.graph.model.function(self.node):
            return
        if is_extension(self.node, {"": self.version}):
            standard = find_schema(self.node.op_type, target)
            if standard and (extra := self.node.attributes.keys() - standard.attributes.keys()):
                raise self.refuse(
                    f'has "{min(extra)}", which only onnxruntime\'s form of it allows'
                )
        elif not find_schema(self.node.op_type, self.version):
            raise self.refuse(f"is no operator of opset {self.version}")
        self.target = target
        for version in range(self.version + 1, target + 1):
            if convert := _CONVERSIONS.get((self.node.op_type, version)):
                self.version = version
                convert(self)

    def refuse(self, why: str) -> CannotUpgrade:
        return CannotUpgrade(f"{self.original} {why}.", self.original, self.graph.scope)

    def note(self, text: str) -> None:
        self.notes.append(f"from opset {self.version}, {text}")

    def get(self, name: str) -> Any:
        """An attribute, or its default before this version, or None."""
        defaults = attribute_defaults(self.node.op_type, self.version - 1)
        value = self.node.attributes.get(name, defaults.get(name))
        if isinstance(value, Reference):
            raise self.refuse(f'takes "{name}" from the call of its function')
        return value

    def set(self, **changes: Any) -> None:
        """Set attributes; None removes one."""
        merged = {**self.node.attributes, **changes}
        self.node = replace(
            self.node, attributes={k: v for k, v in merged.items() if v is not None}
        )

    def set_input(self, position: int, name: str) -> None:
        inputs = [*self.node.inputs, *[""] * (position + 1 - len(self.node.inputs))]
        inputs[position] = name
        self.node = replace(self.node, inputs=(*inputs,))

    def constant(self, hint: str, values: Array) -> str:
        name = self.graph.fresh(f"{self.node.label}_{hint}")
        self.constants[name] = values
        return name

    def move(self, attribute: str, position: int, dtype: Any = np.int64) -> None:
        """Make an attribute, if it is given, the input at `position`."""
        if attribute not in self.node.attributes:
            return
        with np.errstate(over="ignore"):
            values = np.array(self.get(attribute), dtype)
        self.set(**{attribute: None})
        if values.size or self.node.op_type not in _EMPTY_MEANS_OMITTED:
            self.set_input(position, self.constant(attribute, values))
        self.note(f"{attribute} = {show_tensor(values)} is an input")

    def dtype(self) -> np.dtype[Any]:
        if not (elem_type := self.graph.elem_type(self.original.inputs[0])):
            raise self.refuse("needs constants of its input's element type, which is unknown")
        return to_dtype(elem_type)


Upgrade: TypeAlias = Callable[[NodeUpgrade], None]
_CONVERSIONS: dict[tuple[str, int], Upgrade] = {}

_EMPTY_MEANS_OMITTED = (*REDUCTIONS.split(), "ReduceSum", "Squeeze", "Split")


def _at(version: int, *op_types: str) -> Callable[[Upgrade], Upgrade]:
    def register(convert: Upgrade) -> Upgrade:
        _CONVERSIONS.update({(op_type, version): convert for op_type in op_types})
        return convert

    return register


# Attributes that became inputs


@_at(13, "ReduceSum", "Squeeze", "Unsqueeze")
@_at(18, *REDUCTIONS.split())
def _axes(up: NodeUpgrade) -> None:
    up.move("axes", 1)


@_at(10, "Slice")
def _slice(up: NodeUpgrade) -> None:
    for position, name in enumerate(("starts", "ends", "axes"), 1):
        up.move(name, position)


@_at(10, "TopK")
def _top_k(up: NodeUpgrade) -> None:
    up.set(k=(up.get("k"),))
    up.move("k", 1)


@_at(11, "Clip")
def _clip(up: NodeUpgrade) -> None:
    if (dtype := up.dtype()) != np.float32:  # The old defaults were the ends of float32.
        up.set(min=up.get("min"), max=up.get("max"))
    up.move("min", 1, dtype)
    up.move("max", 2, dtype)


@_at(11, "Pad")
def _pad(up: NodeUpgrade) -> None:
    up.move("pads", 1)
    if "value" in up.node.attributes:
        up.move("value", 2, up.dtype())


@_at(12, "Dropout")
def _dropout(up: NodeUpgrade) -> None:
    _dropout_mask(up)
    up.move("ratio", 1, np.float32)


@_at(13, "Split")
def _split(up: NodeUpgrade) -> None:
    up.move("split", 1)


@_at(20, "DFT")
def _dft(up: NodeUpgrade) -> None:
    up.set(axis=up.get("axis"))  # The default changed too.
    up.move("axis", 2)


# Defaults and names that changed


@_at(13, "Softmax", "LogSoftmax", "Hardmax")
def _softmax(up: NodeUpgrade) -> None:
    """These used to work on all the axes from `axis` on as one, and now work on `axis` alone."""
    axis, (x,), (y,) = up.get("axis"), up.node.inputs, up.node.outputs
    shape = up.graph.shape(x)
    if axis == -1 or (shape and all(size == 1 for size in shape[axis % len(shape) + 1 :])):
        if "axis" not in up.node.attributes:
            up.set(axis=axis)
            up.note(f"axis = {axis} is no longer the default")
        return
    sizes, flat, result = (up.graph.fresh(f"{y}_{hint}") for hint in ("shape", "input", "flat"))
    up.before += [Node("Shape", (x,), (sizes,)), Node("Flatten", (x,), (flat,), {"axis": axis})]
    up.node = replace(up.node, inputs=(flat,), outputs=(result,), attributes={"axis": 1})
    up.after.append(
        Node("Reshape", (result, sizes), (y,), {"allowzero": 1} if up.target > 13 else {})
    )
    up.note(f"it works on one axis, so those from {axis} on are flattened and then restored")


@_at(18, "Split")
def _split_count(up: NodeUpgrade) -> None:
    if not up.node.input(1):
        up.node = replace(up.node, inputs=up.node.inputs[:1])
        up.set(num_outputs=len(up.node.outputs))
        up.note(f"{len(up.node.outputs)} equal parts are asked for by num_outputs")


@_at(16, "RoiAlign")
def _roi_align(up: NodeUpgrade) -> None:
    up.set(coordinate_transformation_mode="output_half_pixel")
    up.note("its way of placing samples is called output_half_pixel")


@_at(20, "GridSample")
def _grid_sample(up: NodeUpgrade) -> None:
    if (mode := up.get("mode")) != "nearest":
        up.set(mode=mode.removeprefix("bi"))
        up.note(f'the mode "{mode}" is called "{mode.removeprefix("bi")}"')


@_at(11, "Scatter")
def _scatter(up: NodeUpgrade) -> None:
    up.node = replace(up.node, op_type="ScatterElements")
    up.note("it is called ScatterElements")


@_at(9, "BatchNormalization")
def _spatial(up: NodeUpgrade) -> None:
    if not up.get("spatial"):
        raise up.refuse("has spatial=0, which opset 9 dropped")
    if "spatial" in up.node.attributes:
        up.set(spatial=None)
        up.note("it is always spatial")


@_at(14, "BatchNormalization")
def _training_outputs(up: NodeUpgrade) -> None:
    if any(up.node.outputs[1:]):
        raise up.refuse("has the outputs of training, which opset 14 changed")
    up.node = replace(up.node, outputs=up.node.outputs[:1])


# Resizing


@_at(9, "Upsample")
def _upsample_scales(up: NodeUpgrade) -> None:
    up.move("scales", 1, np.float32)


@_at(10, "Upsample")
def _upsample(up: NodeUpgrade) -> None:
    up.node = replace(up.node, op_type="Resize")
    up.note("it is called Resize")


@_at(11, "Resize")
def _resize_coordinates(up: NodeUpgrade) -> None:
    x, scales = up.node.inputs
    if up.get("mode") == "nearest":
        factors = up.graph.constant(scales)
        enlarges = up.original.op == "Upsample" or (factors is not None and (factors >= 1).all())
        if not enlarges and (factors is None or (factors > 1).any()):
            raise up.refuse("rounds one way to enlarge and another to shrink, and may do both")
        up.set(nearest_mode="floor" if enlarges else "ceil")
    roi = up.constant("roi", np.zeros(0, np.float32)) if up.target < 13 else ""
    up.node = replace(up.node, inputs=(x, roi, scales))
    up.set(coordinate_transformation_mode="asymmetric")
    up.note("its way of placing samples is called asymmetric")


@_at(13, "Resize")
def _resize_omitted(up: NodeUpgrade) -> None:
    if up.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        raise up.refuse("uses tf_half_pixel_for_nn, which opset 13 dropped")
    if up.node.input(3) and up.node.input(2):
        up.set_input(2, "")
        up.note("scales is left out, not empty, where sizes is given")


# Changes that nothing makes up for


@_at(10, "Dropout")
def _dropout_mask(up: NodeUpgrade) -> None:
    if any(name and up.graph.is_used(name) for name in up.node.outputs[1:]):
        raise up.refuse(f"returns its mask, which opset {up.version} changed")
    up.node = replace(up.node, outputs=up.node.outputs[:1])


@_at(9, "Scan")
@_at(21, "GroupNormalization")
def _redefined(up: NodeUpgrade) -> None:
    raise up.refuse(f"takes its inputs differently from opset {up.version}")


@_at(11, "OneHot")
def _one_hot(up: NodeUpgrade) -> None:
    indices = up.graph.constant(up.node.inputs[0])
    if indices is None or (indices < 0).any():
        raise up.refuse("may get negative indices, which count from the end from opset 11")


@_at(11, "ConvTranspose")
def _conv_transpose(up: NodeUpgrade) -> None:
    if up.get("output_shape") or up.get("auto_pad") not in ("NOTSET", "VALID"):
        raise up.refuse("works out its own padding, which opset 11 puts at the other end")


@_at(13, "Erf")
def _integer_erf(up: NodeUpgrade) -> None:
    if up.graph.elem_type(up.node.inputs[0]) not in (*FLOATS, TensorProto.BFLOAT16, None):
        raise up.refuse("takes integers, which opset 13 dropped")


@_at(19, "AveragePool")
def _overhanging_average(up: NodeUpgrade) -> None:
    if up.get("ceil_mode") and up.get("count_include_pad"):
        raise up.refuse("has ceil_mode and count_include_pad, where runtimes differ by opset")


_INLINED_UNTIL_18 = {
    **dict.fromkeys(("Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish"), ("float64",)),
    **dict.fromkeys(("Selu", "Softplus", "Softsign", "ThresholdedRelu"), ("float64",)),
    "PRelu": ("float64", "int32", "int64", "uint32"),
    "Relu": ("int64",),
    "ReduceLogSumExp": ("bfloat16", "uint32", "uint64"),
}
"""onnxruntime has no kernels for these types. It runs the standard's definition of the operator,
which it finds only at opset 18 or just below. Listed, so that results do not depend on it."""


@_at(19, *_INLINED_UNTIL_18)
def _no_kernel_for_type(up: NodeUpgrade) -> None:
    name = elem_name(up.graph.elem_type(up.original.inputs[0]) or 0)
    if name in _INLINED_UNTIL_18[up.node.op_type]:
        raise up.refuse(f"would not load in onnxruntime, which lacks it for {name} from opset 19")


@_at(13, "MeanVarianceNormalization")
@_at(18, "MeanVarianceNormalization")
def _short_variance(up: NodeUpgrade) -> None:
    is_short = up.graph.elem_type(up.original.inputs[0]) == TensorProto.FLOAT16
    if is_short and up.version == up.target:
        raise up.refuse(f"would not load in onnxruntime, in float16 at opset {up.target}")


@_at(24, "Attention")
def _broadcast_mask(up: NodeUpgrade) -> None:
    shape = up.graph.shape(mask) if (mask := up.node.input(3)) else ()
    fixed = shape is not None and all(isinstance(size, int) and size > 1 for size in shape[-1:])
    if fixed or not may_pad_mask(up.graph, up.node):
        return
    keys = [name for name in map(up.node.input, (1, 4)) if name]
    *sizes, total, wide = (up.graph.fresh(f"{mask}_keys") for _ in range(len(keys) + 2))
    for key, size in zip(keys, sizes, strict=True):
        up.before.append(Node("Shape", (key,), (size,), {"start": -2, "end": -1}))
    up.before.append(Node("Add" if keys[1:] else "Identity", (*sizes,), (total,)))
    up.before.append(Node("Expand", (mask, total), (wide,)))
    up.set_input(3, wide)
    up.note("a short mask is padded, so it is broadcast over the keys beforehand")


@_at(29, "HammingWindow")
def _hamming(up: NodeUpgrade) -> None:
    up.set(alpha=float(np.float32(25 / 46)), beta=float(np.float32(21 / 46)))
    up.note("its coefficients are no longer the default")


@_at(22, "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli")
@_at(22, "Multinomial", "RoiAlign", "MaxRoiPool", "GlobalLpPool")
def _not_in_onnxruntime(up: NodeUpgrade) -> None:
    raise up.refuse("would no longer load in onnxruntime, which lacks it from opset 22")
