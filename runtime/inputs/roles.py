"""Inferring the role of an input from its uses, so that generated values are valid and telling."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Model, Node, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import MapType, TensorType, to_dtype
from passlens.runtime.inputs.controls import indexing_values, sizing_values
from passlens.runtime.inputs.dimensions import element_type
from passlens.runtime.inputs.relations import COMPARISONS, GROUP_QUERY_ATTENTION, attended_length
from passlens.runtime.inputs.sized_graph import KEEPS_VALUES, SizedGraph
from passlens.runtime.operators.shapes.facts import FAILURES, MOST_ELEMENTS
from passlens.runtime.operators.shapes.sizes import Amount, Size

_RECURRENT = ("RNN", "GRU", "LSTM")
_TABLES = {  # By operator and position of the indices: the table's position, and its axis's name.
    **{(op, 1): (0, "axis") for op in ("Gather", "GatherElements", "ScatterElements")},
    ("RotaryEmbedding", 3): (1, ""),
    ("com.microsoft.RotaryEmbedding", 1): (2, ""),
    ("com.microsoft.GatherBlockQuantized", 1): (0, "gather_axis"),
    ("com.microsoft.EmbedLayerNormalization", 0): (2, ""),
    ("com.microsoft.EmbedLayerNormalization", 1): (4, ""),
    ("com.microsoft.EmbedLayerNormalization", 8): (3, ""),
    (GROUP_QUERY_ATTENTION, 9): (7, ""),
}
_FROM_THE_END = {  # Operands in which a negative number counts from the end, and since which opset.
    **{(op, 1): 11 for op in ("Gather", "GatherElements", "GatherND")},
    **{(op, 1): 11 for op in ("ScatterElements", "ScatterND", "SequenceAt")},
    **{("Slice", position): 10 for position in (1, 2)},
    ("OneHot", 0): 11,
    ("com.microsoft.GatherBlockQuantized", 1): 1,
}
_MASKS = {
    ("com.microsoft.Attention", 3),
    ("com.microsoft.MultiHeadAttention", 4),
    ("com.microsoft.EmbedLayerNormalization", 7),
}
_CATEGORY_LISTS = re.compile(r"(cats|keys|pool)_.*|classes_strings|.*_vocabulary")


@dataclass(frozen=True)
class Role:
    """What an input's values mean. Whole numbers are from `low` up to, but not including, `high`.

    - index: rows of a table; mask: ones, then padding; length: of the sequences beside it;
    - switch: one value that picks among the `landmarks`;
    - control: sets a size, a count or a divisor, so it is kept small and positive;
    - data: anything else, which may have any sign and magnitude.
    """

    kind: Literal["index", "mask", "length", "switch", "control", "data"]
    low: Amount = 1
    high: Amount = 5
    landmarks: tuple[Any, ...] = ()
    """The constants that its values are compared with."""
    categories: Mapping[int | None, Sequence[Any]] = field(default_factory=dict)
    """What an encoder lists, for one column of the last axis or, under None, for all."""
    tables: Mapping[str, int] = field(default_factory=dict)
    """The constants that it indexes, each with what is added to an index on the way."""

    @property
    def cases(self) -> tuple[Any, ...]:
        return self.landmarks if self.kind == "switch" else ()


class _Use(NamedTuple):
    graph: SizedGraph
    node: Node
    position: int
    column: int | None
    """The only column of the input that gets here, if there is one."""
    offset: int
    """What has been added to the values on the way."""

    def other(self) -> list[Any]:
        """The values of the node's other operands, if they are small constants."""
        names = (name for at, name in enumerate(self.node.inputs) if at != self.position)
        found = (self.graph.constant(name) for name in names)
        small = (a for a in found if a is not None and a.size <= MOST_ELEMENTS)
        return [value for array in small for value in array.ravel().tolist()]


@derived
def input_roles(model: Model) -> dict[str, Role]:
    graph, roles = SizedGraph(model), {}
    for value in model.graph.inputs:
        roles[value.name] = Role("control")
        with contextlib.suppress(*FAILURES):  # A malformed node says nothing of its inputs.
            roles[value.name] = _role(graph, value, list(_uses(graph, value.name)))
    return roles


def negative_index_uses(model: Model, name: str) -> set[bool]:
    """For each operand that reads the input `name` as an index, whether it may be negative."""
    found = set()
    with contextlib.suppress(*FAILURES):
        for use in _uses(SizedGraph(model), name):
            if (operand := (use.node.op, use.position)) in _FROM_THE_END or operand in _TABLES:
                since = _FROM_THE_END.get(operand, np.inf)
                found.add(model.opsets.get(use.node.domain, 0) >= since)
    return found


def _role(graph: SizedGraph, value: Value, uses: list[_Use]) -> Role:
    declared, model = element_type(value.type), graph.model
    categories = {use.column: listed for use in uses if (listed := _categories(use))}
    if isinstance(declared, MapType) or not isinstance(declared, TensorType):
        return Role("data", categories=categories)
    dtype = to_dtype(declared.elem_type or TensorProto.FLOAT)
    rank, name = len(declared.shape or ()), value.name.lower()
    is_single = rank <= 1 and declared.shape in ((), (1,))
    landmarks = tuple(dict.fromkeys(mark for use in uses for mark in _landmarks(use)))
    # This operator counts a mask's ones to find where in its cache to write.
    mask = Role("mask", int(GROUP_QUERY_ATTENTION in {n.op for n in model.graph.nodes}), 2)
    if dtype.kind == "b":
        if is_single:
            return Role("switch", 0, 2, (True, False))
        return mask if "mask" in name and rank else Role("data", 0, 2)
    if dtype.kind not in "iu":
        if dtype.kind == "f" and rank == 2 and ("mask" in name or any(map(_is_bias, uses))):
            return mask
        is_control = value.name in sizing_values(model)
        return Role("control" if is_control else "data", 1, 5, landmarks, categories)

    limits = np.iinfo(dtype)
    if tables := [(rows, use.offset) for use in uses if (rows := _table_size(use))]:
        ends = [rows - offset for rows, offset in tables]
        fixed = [end for end in ends if isinstance(end, int)]
        low = max(0, *(-offset for _, offset in tables))
        high = min(*fixed, limits.max + 1) if fixed else ends[0]
        gathered = {use.node.input(0): use.offset for use in uses if _table_size(use)}
        return Role("index", low, high, landmarks, tables=gathered)
    for use in uses:
        is_count = use.node.op == GROUP_QUERY_ATTENTION and use.position in (5, 6)
        if is_count and (total := attended_length(use.graph, use.node)):
            exact = total - (use.position == 5) - use.offset
            return Role("index", exact, exact + 1)
    if categories:
        return Role("control", categories=categories)
    is_counted = mask.low and any(use.node.op == "ReduceSum" for use in uses)
    if rank and ("mask" in name or (rank > 1 and (is_counted or any(map(_is_flag, uses))))):
        return mask
    recurrent = any(use.node.op in _RECURRENT and use.position == 4 for use in uses)
    if rank <= 1 and (recurrent or re.search(r"len(s|gths?)?$", name)):
        return Role("length")
    if any(use.node.op.startswith("Gather") and use.position == 1 for use in uses):
        return Role("index", 0, 2)  # The table's size is not known, so stay at its start.
    whole = [int(mark) for mark in landmarks if limits.min < mark < limits.max]
    if whole and is_single:  # Such as a sample rate that picks a branch.
        cases = dict.fromkeys(mark + step for step in (0, 1, -1) for mark in whole)
        return Role("switch", whole[0], whole[0] + 2, tuple(cases))
    if dtype.itemsize == 1:  # Pixels or quantized values.
        return Role("index", limits.min, limits.max + 1, tuple(whole))
    is_control = value.name in sizing_values(model) or value.name in indexing_values(model)
    return Role("control" if is_control else "data", landmarks=tuple(whole))


def _uses(root: SizedGraph, name: str) -> Iterator[_Use]:
    """Each node and input position that the values of `name` reach, but for an offset."""
    pending: list[tuple[SizedGraph, str, int | None, int]] = [(root, name, None, 0)]
    seen, source = set(), name
    while pending:
        graph, name, column, offset = pending.pop()
        if (graph.scope, name, column) in seen:
            continue
        seen.add((graph.scope, name, column))
        for node in graph.consumers(name):
            for key, inner in node.subgraphs.items():
                if name in inner.captures:
                    pending.append((graph.enter(node, key), name, column, offset))
            for at in (at for at, read in enumerate(node.inputs) if read == name):
                yield (use := _Use(graph, node, at, column, offset))
                carried = at == 0 or node.op == "Concat"
                if (carried and node.op in KEEPS_VALUES) or (at and node.op == "Where"):
                    picked = _column(use) if name == source else column
                    pending += [(graph, output, picked, offset) for output in node.outputs]
                elif node.op == "Add" and [type(added) for added in use.other()] == [int]:
                    pending.append((graph, node.outputs[0], column, offset + use.other()[0]))


def _column(use: _Use) -> int | None:
    """The column that the node picks from a table of samples."""
    op, picked = use.node.op_type, use.other()
    if op == "ArrayFeatureExtractor" or (
        op == "Gather" and use.node.attributes.get("axis") in (1, -1)
    ):
        return int(picked[0]) if len(picked) == 1 else None
    is_cut = (
        op == "Slice"
        and len(picked) > 2
        and picked[1:3] in ([picked[0] + 1, 1], [picked[0] + 1, -1])
    )
    return int(picked[0]) if is_cut else None


def _table_size(use: _Use) -> Amount | None:
    node, graph = use.node, use.graph
    if node.op == "OneHot" and use.position == 0:
        return graph.largest(node.input(1))
    if node.op == "GatherND" and use.position == 1 and graph.size(node.input(1), -1) == 1:
        rows = graph.size(node.input(0), node.attributes.get("batch_dims", 0))
    elif (node.op, use.position) in _TABLES:
        table, axis = _TABLES[node.op, use.position]
        rows = graph.size(node.input(table), node.attributes.get(axis, 0))
    else:
        return None
    return None if isinstance(rows, Size) and "?" in rows.text else rows


def _categories(use: _Use) -> list[Any]:
    if use.position or not (use.node.domain == "ai.onnx.ml" or use.node.op == "TfIdfVectorizer"):
        return []
    lists = [
        listed.array.ravel().tolist() if isinstance(listed, Tensor) else list(listed)
        for name, listed in use.node.attributes.items()
        if _CATEGORY_LISTS.fullmatch(name)
    ]
    # CategoryMapper lists both strings and integers, and maps either to the other.
    is_text = use.graph.facts(use.node.input(0)).elem_type == TensorProto.STRING
    suiting = [listed for listed in lists if listed and isinstance(listed[0], str) == is_text]
    if use.node.op_type in ("CategoryMapper", "LabelEncoder"):
        lists = suiting
    return next(filter(None, lists), [])


def _landmarks(use: _Use) -> list[Any]:
    op, get = use.node.op_type, use.node.attributes.get
    if op in COMPARISONS or op in ("Clip", "Min", "Max"):
        return [mark - use.offset if use.offset else mark for mark in use.other()]
    if op == "Scaler":  # Its offsets and scales are the means and deviations of real samples.
        columns = zip(get("offset", ()), get("scale", ()), strict=False)
        return [
            mean + k / scale for mean, scale in columns if scale for k in (-1.5, -0.5, 0.5, 1.5)
        ]
    if op == "Imputer":
        return [
            get(
                "replaced_value_float" if get("imputed_value_floats") else "replaced_value_int64", 0
            )
        ]
    special = {"IsNaN": [np.nan], "IsInf": [np.inf, -np.inf], "Round": [0.5, 1.5, -0.5, -1.5]}
    return special.get(op) or list(get("nodes_values", ()))


def _is_flag(use: _Use) -> bool:
    """Cast to Boolean, or subtracted from one: the two ways in which masks are read."""
    node = use.node
    if node.op == "Sub" and use.position == 1:
        return use.other() == [1]
    is_cast = node.op == "Cast" and node.attributes.get("to") == TensorProto.BOOL
    return is_cast or (node.op, use.position) in _MASKS


def _is_bias(use: _Use) -> bool:
    """`(1 - x) * -10000`, which turns a mask into what is added to attention scores."""
    if use.node.op != "Sub" or not _is_flag(use):
        return False
    scaled = (u.other() for u in _uses(use.graph, use.node.outputs[0]) if u.node.op == "Mul")
    return any(len(factors) == 1 and factors[0] <= -1000 for factors in scaled)
