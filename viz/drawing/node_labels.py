"""Labels of drawn nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from onnx.defs import ONNX_ML_DOMAIN

from passlens.runtime.graph.model import Graph, Node
from passlens.runtime.graph.value_types import ValueType
from passlens.runtime.operators.families import family_of
from passlens.runtime.operators.same_attribute import same_value
from passlens.runtime.operators.schema import attribute_defaults, schema_named
from passlens.runtime.wording import counted
from passlens.viz.drawing.keys import KeyedGraph
from passlens.viz.drawing.qdq import QdqMark
from passlens.viz.labels import attribute_text, clip, tensor_text, text_width, type_text

TITLE_SIZE, ROW_SIZE = 13, 10.5
TITLE_HEIGHT, ROW_HEIGHT, PADDING = 26, 14, 10

_MAX_CONSTANTS, _MAX_ATTRIBUTES = 4, 2
_LONGEST_SUMMARY, _LONGEST_NAMES = 28, 22
_TELLING = (
    *("to", "perm", "axis", "axes", "kernel_shape", "strides", "group", "equation", "mode"),
    *("transA", "transB", "alpha", "approximate", "q_num_heads", "value"),
)


@dataclass(frozen=True)
class Face:
    """A box as it looks on one side of a change."""

    title: str
    family: str
    rows: tuple[tuple[str, str], ...] = ()
    """A name and a text each: constants and the attributes that tell most."""
    footer: str = ""
    """The type of the result."""

    @property
    def size(self) -> tuple[int, int]:
        lines = [f"{name}  {text}" for name, text in self.rows] + [self.footer] * bool(self.footer)
        title = text_width(self.title, TITLE_SIZE) * 1.06 + 6
        width = max([title, *(text_width(line, ROW_SIZE) for line in lines)]) + 2 * PADDING
        return max(64, round(width)), TITLE_HEIGHT + ROW_HEIGHT * len(lines) + 3 * bool(lines)


def node_face(
    side: KeyedGraph,
    key: str,
    types: Mapping[str, ValueType],
    other: Node | None,
    marks: Mapping[str, QdqMark],
    mentioned: frozenset[str] = frozenset(),
) -> Face:
    """`other` is the node on the other side. Attributes that differ from it are always shown.

    Beside a text, the names that are `mentioned` in it are drawn, and more weights by value.
    """
    node = side.by_key[key]
    rows = [
        (name if name in mentioned else input_name(side, node, at), text)
        for at, name in enumerate(node.inputs)
        if (text := _constant_text(side, name, marks, any_rank=bool(mentioned)))
    ]
    if len(rows) > 2 and len({text for _, text in rows}) == 1:
        rows = [(f"{len(rows)} constants", rows[0][1])]
    if len(rows) > _MAX_CONSTANTS:
        rows[_MAX_CONSTANTS - 1 :] = [("", f"and {len(rows) - _MAX_CONSTANTS + 1} more")]
    if node.domain not in ("", ONNX_ML_DOMAIN):  # In the title it would crowd out the name.
        rows.insert(0, ("domain", node.domain))
    if node.name in mentioned:
        rows.insert(0, ("name", node.name))
    rows += (("undefined", name) for name in node.inputs[:8] if name and not side.home(name))
    shown = _attributes_to_show(side, node, other)
    rows += ((name, attribute_text(node, name, node.attributes[name])) for name in shown)
    results = [name for name in node.outputs if name]
    footer = type_text(types.get(results[0]), brief=True) if results else ""
    if results and results[0] in mentioned and results[0] not in side.outputs:
        footer = f"{results[0]}: {footer}"
    if len(results) > 1:
        footer = f"{footer}, {len(results) - 1} more" if footer else f"{len(results)} outputs"
    return Face(
        clip(node.op_type, 32) or "(no operator)",
        node_family(side, key),
        tuple((clip(name, 16), clip(text, 44 if marks else 30)) for name, text in rows),
        clip(footer, 48),
    )


def _constant_text(
    side: KeyedGraph, name: str, marks: Mapping[str, QdqMark], *, any_rank: bool
) -> str:
    if marks and (mark := marks.get(side.source(name))) and mark.weight is not None:
        return f"{tensor_text(mark.weight)} {'as ' * bool(mark.quantize)}{mark.text}"
    return tensor_text(tensor, any_rank=any_rank) if name and (tensor := side.stored(name)) else ""


def node_family(side: KeyedGraph, key: str) -> str:
    if side.model.function(side.by_key[key]):
        return "control"
    return "shape" if key in side.shape_arithmetic else family_of(side.by_key[key])


def input_name(side: KeyedGraph, node: Node, position: int) -> str:
    """What the operator calls the node's input at `position`."""
    schema = schema_named(node.op, side.model.opsets)
    if schema is None or not (formal := schema.inputs):
        return str(position)
    if position >= len(formal) - 1 and schema.max_input > len(formal):
        return f"{formal[-1].name.removesuffix('_0')}[{position - len(formal) + 1}]"
    return formal[position].name if position < len(formal) else str(position)


def _attributes_to_show(side: KeyedGraph, node: Node, other: Node | None) -> list[str]:
    attributes = node.attributes
    defaults = attribute_defaults(node.op_type, side.model.opsets.get(node.domain, 0), node.domain)
    differing = [
        name
        for name, value in attributes.items()
        if other and not isinstance(value, Graph)
        if not same_value(value, other.attributes.get(name))
    ]
    telling = [
        name
        for name in (attributes if node.op_type == "Constant" else _TELLING)
        if name in attributes and attributes[name] != defaults.get(name)
        if name != "kernel_shape" or len(node.inputs) == 1  # A weight's shape says as much.
        if name != "strides" or attributes[name] not in ((1,), (1, 1), (1, 1, 1))
    ]
    return list(dict.fromkeys(differing[:4] + telling[:_MAX_ATTRIBUTES]))


def value_face(side: KeyedGraph, key: str, types: Mapping[str, ValueType]) -> Face:
    """For a graph's input or output, or a weight that nothing reads."""
    name = key[2:]
    declared = side.declared.get(key)
    value_type = (declared.type if declared else None) or types.get(name)
    rows = []
    if tensor := side.weight(name):
        rows.append(({"i": "default", "o": "value", "w": "unused"}[key[0]], tensor_text(tensor)))
    footer = clip(type_text(value_type, brief=True), 40) if declared else ""
    return Face(
        clip(own_name(side, key), 30), "shape", tuple((n, clip(t, 30)) for n, t in rows), footer
    )


def group_face(side: KeyedGraph, label: str, members: Sequence[str]) -> Face:
    nodes = [side.by_key[key] for key in members if key in side.by_key]
    ops = Counter((node.domain, node.op_type) for node in nodes)
    products = {(n.domain, n.op_type) for n in nodes if family_of(n) in ("linear", "attention")}
    heavy = sorted(ops, key=lambda op: (op not in products, -ops[op]))
    named = [f"{ops[op]:,} {_brief_op(*op)}" for op in heavy[:2]]
    if len("".join(named)) > _LONGEST_SUMMARY:
        named = named[:1]
    summary = ", ".join(named) + ", …" * (len(ops) > len(named))
    interface = all(key[0] in "io" for key in members)
    size = counted(len(members), "value") if interface else counted(ops.total(), "op")
    if interface:
        own = [key for key in members if side.has(key)]
        names = [clip(own_name(side, key), _LONGEST_NAMES) for key in own[:_LONGEST_NAMES]]
        lengths = accumulate(len(name) + 2 for name in names)
        names = names[: sum(length - 2 <= _LONGEST_NAMES for length in lengths)]
        summary = ", ".join(names) + ", …" * (len(own) > len(names))
    return Face(clip(label, 34), "group", (("", size),), summary)


def own_name(side: KeyedGraph, key: str) -> str:
    """What its own model calls an input or an output."""
    declared = side.declared.get(key)
    return (declared.own_name if declared else "") or key[2:]


def _brief_op(domain: str, op_type: str) -> str:
    """onnx's and onnxruntime's own operators are known without their domain."""
    name = clip(op_type.replace("Normalization", "Norm"), 20)
    return name if domain in ("", ONNX_ML_DOMAIN, "com.microsoft") else f"{clip(domain, 14)}.{name}"
