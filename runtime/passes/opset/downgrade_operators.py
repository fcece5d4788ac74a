"""What each operator needs, below each opset that changed it, to keep its meaning."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Array
from passlens.runtime.operators.schema import attribute_defaults, find_schema
from passlens.runtime.operators.shapes.sizes import Size
from passlens.runtime.passes.operands import FLOATS, rank
from passlens.runtime.passes.opset.builder import known_integers
from passlens.runtime.passes.wording import show_list
from passlens.runtime.rewriting.workspace import Workspace

REDUCTIONS = (
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSumSquare"
)


class NodeDowngrade:
    """One node on its way down through the opsets, with the constants that it gains."""

    def __init__(self, graph: Workspace, node: Node) -> None:
        self.graph, self.node, self.version = graph, node, graph.opset
        self.constants: dict[str, Array] = {}
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(f"before opset {self.version}, {text}")

    def get(self, name: str) -> Any:
        defaults = attribute_defaults(self.node.op_type, self.version)
        return self.node.attributes.get(name, defaults.get(name))

    def set(self, **changes: Any) -> None:
        """Set attributes; None removes one."""
        merged = {**self.node.attributes, **changes}
        kept = {name: value for name, value in merged.items() if value is not None}
        self.node = replace(self.node, attributes=kept)

    def drop(self, name: str) -> None:
        """Remove an attribute that makes no difference to this node."""
        if name in self.node.attributes:
            self.note(f"there is no {name}, which makes no difference here")
            self.set(**{name: None})

    def keep_inputs(self, count: int) -> None:
        self.node = replace(self.node, inputs=self.node.inputs[:count])


Downgrade: TypeAlias = Callable[[NodeDowngrade], str | None]
"""Returns what the node has that the older version cannot express, if it has any such thing."""
CONVERSIONS: dict[tuple[str, int], Downgrade] = {}


def convert(down: NodeDowngrade, target: int) -> str:
    """Take the node down to `target`. Returns what stands in the way, if anything does."""
    op_type = down.node.op_type
    for version in range(down.graph.opset, target, -1):
        down.version = version
        conversion = CONVERSIONS.get((op_type, down.version))
        if obstacle := (conversion and conversion(down)) or _drop_new_attributes(down):
            return f"{obstacle}, which needs opset {down.version}"
    return ""


def _drop_new_attributes(down: NodeDowngrade) -> str | None:
    older = find_schema(down.node.op_type, down.version - 1)
    defaults = attribute_defaults(down.node.op_type, down.version)
    for name, value in down.node.attributes.items():
        if older and name not in older.attributes:
            if name not in defaults or value != defaults[name]:
                return f"has {name} = {value}"
            down.drop(name)
    return None


def _at(version: int, op_types: str) -> Callable[[Downgrade], Downgrade]:
    def register(conversion: Downgrade) -> Downgrade:
        CONVERSIONS.update({(op_type, version): conversion for op_type in op_types.split()})
        return conversion

    return register


# Inputs that were attributes


@_at(13, "ReduceSum Squeeze Unsqueeze Split")
@_at(18, REDUCTIONS)
def _list_input(down: NodeDowngrade) -> str | None:
    name, value = "split" if down.node.op == "Split" else "axes", down.node.input(1)
    entries = known_integers(down.graph, value) if value else []
    if entries is None:
        return f'takes its {name} from "{value}" at run time'
    if entries:
        down.set(**{name: tuple(entries)})
        down.note(f"{name} = {show_list(entries)} is an attribute")
        down.drop("noop_with_empty_axes")
    elif value and down.node.op in ("Squeeze", "Unsqueeze"):
        return "has an empty list of axes"
    down.keep_inputs(1)
    return None


@_at(12, "Dropout")
def _dropout(down: NodeDowngrade) -> str | None:
    if (training := down.node.input(2)) and known_integers(down.graph, training) != [0]:
        return "may be in training mode"
    if any(name and down.graph.is_used(name) for name in down.node.outputs[1:]):
        return "returns its mask"
    down.drop("seed")
    down.node = replace(down.node, inputs=down.node.inputs[:1], outputs=down.node.outputs[:1])
    down.note("it only passes its input on")
    return None


@_at(20, "DFT")
def _dft(down: NodeDowngrade) -> str | None:
    axis = known_integers(down.graph, value) if (value := down.node.input(2)) else [-2]
    if axis is None:
        return f'takes its axis from "{value}" at run time'
    count = rank(down.graph, down.node.inputs[0])
    down.keep_inputs(2)
    down.set(axis=axis[0] % count if count else axis[0])
    down.note(f"axis = {axis[0]} is an attribute")
    return None


# Defaults and names that changed


@_at(12, "Constant")
def _constant(down: NodeDowngrade) -> None:
    if not down.node.attributes.keys() & {"value", "sparse_value"}:
        down.node = replace(down.node, attributes={"value": constant_tensor(down.node)})
        down.note("its value is always a tensor")


@_at(13, "Softmax LogSoftmax Hardmax")
def _softmax(down: NodeDowngrade) -> str | None:
    """These used to work on all the axes from `axis` on as one."""
    axis, count = down.get("axis"), rank(down.graph, down.node.inputs[0])
    if axis != -1 and axis + 1 != count:
        return "works on an axis that may not be the last"
    if "axis" not in down.node.attributes:
        down.set(axis=-1)
        down.note("axis = -1 is not the default")
    return None


@_at(18, "Split")
def _split_count(down: NodeDowngrade) -> str | None:
    if count := down.get("num_outputs"):
        shape = down.graph.shape(down.node.inputs[0])
        size = shape[down.get("axis")] if shape else None
        if not isinstance(size, int) or size % count:
            return "may have a smaller last part"
        down.drop("num_outputs")
    return None


@_at(13, "Resize")
def _resize_omitted(down: NodeDowngrade) -> None:
    inputs = [down.node.input(position) for position in range(max(3, len(down.node.inputs)))]
    if not all(inputs[1:3]):
        empty = down.graph.fresh(f"{down.node.label}_empty")
        down.constants[empty] = np.zeros(0, np.float32)
        inputs[1:3] = (name or empty for name in inputs[1:3])
        down.node = replace(down.node, inputs=(*inputs,))
        down.note("roi and scales are empty, not left out")


@_at(16, "RoiAlign")
def _roi_align(down: NodeDowngrade) -> str | None:
    if down.get("coordinate_transformation_mode") != "output_half_pixel":
        return "shifts its regions by half a pixel"
    down.drop("coordinate_transformation_mode")
    return None


@_at(20, "GridSample")
def _grid_sample(down: NodeDowngrade) -> str | None:
    if rank(down.graph, down.node.inputs[0]) != 4:
        return "may have other than two spatial axes"
    if (mode := down.get("mode")) in ("linear", "cubic"):
        down.set(mode=f"bi{mode}")
        down.note(f'the mode "{mode}" is called "bi{mode}"')
    return None


@_at(29, "HammingWindow")
def _hamming(down: NodeDowngrade) -> str | None:
    if not np.allclose((down.get("alpha"), down.get("beta")), (25 / 46, 21 / 46), rtol=1e-6):
        return "has other coefficients than 25/46 and 21/46"
    down.drop("alpha")
    down.drop("beta")
    return None


# New attributes that often make no difference


@_at(19, "Cast CastLike QuantizeLinear")
@_at(24, "Cast CastLike")
def _float8_rounding(down: NodeDowngrade) -> None:
    """They apply only to the types that came with them."""
    down.drop("saturate" if down.version == 19 else "round_mode")


@_at(18, "LpPool")
@_at(19, "AveragePool")
def _dilations(down: NodeDowngrade) -> str | None:
    if set(down.get("dilations") or ()) <= {1}:
        down.drop("dilations")
    if down.get("ceil_mode") and down.get("count_include_pad"):
        return "counts padding in windows that overhang it"
    return None


@_at(13, "QuantizeLinear DequantizeLinear")
def _per_tensor(down: NodeDowngrade) -> str | None:
    if down.graph.shape(down.node.inputs[1]) not in ((), (1,)):
        return "may have a scale for each channel"
    down.drop("axis")
    return None


@_at(21, "QuantizeLinear")
@_at(23, "DequantizeLinear")
def _output_dtype(down: NodeDowngrade) -> None:
    """The type was that of the zero point, or of the scale, which the type constraints check."""
    if down.node.op == "DequantizeLinear" or down.node.input(2):
        down.drop("output_dtype")


@_at(27, "Range")
def _stash_type(down: NodeDowngrade) -> None:
    down.drop("stash_type")


# New values of old attributes, and new shapes of old inputs


def _new_choices(version: int, op_types: str, name: str, *old: str) -> None:
    @_at(version, op_types)
    def check(down: NodeDowngrade) -> str | None:
        return None if down.get(name) in old else f'has {name} = "{down.get(name)}"'


_SCATTERS = "ScatterElements ScatterND"
_new_choices(18, _SCATTERS, "reduction", "none", "add", "mul")
_new_choices(29, _SCATTERS, "reduction", "none", "add", "mul", "max", "min")
_new_choices(19, "Pad", "mode", "constant", "reflect", "edge")


@_at(19, "Resize")
def _symmetric(down: NodeDowngrade) -> str | None:
    symmetric = down.get("coordinate_transformation_mode") == "half_pixel_symmetric"
    return "uses half_pixel_symmetric" if symmetric else None


@_at(28, "Mod")
def _floored_remainder(down: NodeDowngrade) -> str | None:
    floats = down.graph.elem_type(down.node.inputs[0]) in FLOATS
    return "has fmod = 0 on floats" if floats and not down.get("fmod") else None


@_at(29, "Gemm")
def _matrices(down: NodeDowngrade) -> str | None:
    return None if rank(down.graph, down.node.inputs[0]) == 2 else "may have an A that is no matrix"


@_at(24, "Attention")
def _short_mask(down: NodeDowngrade) -> str | None:
    return "has a mask that may be short" if may_pad_mask(down.graph, down.node) else None


def may_pad_mask(graph: Workspace, attention: Node) -> bool:
    """From opset 24, Attention pads a mask that is shorter than its keys."""
    if not attention.input(3):
        return False
    mask, *keys = (graph.facts(name).shape for name in map(attention.input, (3, 1, 4)) if name)
    total: int | Size = 0
    for shape in keys:
        if not shape or (size := shape[-2]) is None:
            return True
        total += size
    return not mask or mask[-1] != total


@_at(21, "GroupNormalization")
def _per_channel(down: NodeDowngrade) -> str:
    return "has a scale for each channel"
