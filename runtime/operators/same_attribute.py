"""When two attributes or constants are the same: when a runtime could not tell them apart.

Floats count as a file stores them, in 32 bits. NaN is the same as NaN, and 0.0 is not -0.0. Text
is the same as its bytes, an attribute left out is its default, and the names that a subgraph gives
to its own values do not count.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from ctypes import c_float
from typing import Any

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Graph, Node
from passlens.runtime.graph.tensor import SparseTensor, Tensor
from passlens.runtime.operators.schema import attribute_defaults, attributes_with_defaults


def fingerprint(value: Any, *, strict: bool = False) -> Hashable:
    """Equal for values that are the same.

    A tensor without its data counts by its type, or, if `strict`, is the same as no other.
    """
    match value:
        case Tensor(unavailable=""):
            return value.digest
        case Tensor():
            return value if strict else str(value.type)
        case SparseTensor():
            return "sparse", fingerprint((value.shape, value.indices, value.values), strict=strict)
        case Graph():
            return _graph_fingerprint(value, strict)
        case Mapping():
            return frozenset((name, fingerprint(v, strict=strict)) for name, v in value.items())
        case tuple():
            return tuple(fingerprint(item, strict=strict) for item in value)
        case bytes():
            value = value.decode(errors="surrogateescape")
        case float():
            value = c_float(value).value
    return repr(value)  # Unlike the number itself, this makes NaN equal to NaN and -1 hash apart.


def same_value(old: Any, new: Any) -> bool:
    """Like comparing fingerprints, but it reads no weights that it can tell apart by type."""
    try:
        if old is not new and isinstance(old, Tensor) and isinstance(new, Tensor):
            return old.type == new.type and old.digest == new.digest
        return old is new or fingerprint(old) == fingerprint(new)
    except PasslensError:
        return True  # Weights that cannot be read cannot be told apart.


def without_defaults(node: Node, opsets: Mapping[str, int]) -> dict[str, Any]:
    """The attributes that say more than leaving them out would."""
    defaults = attribute_defaults(node.op_type, opsets.get(node.domain, 0), node.domain)
    return {
        name: value
        for name, value in node.attributes.items()
        if name not in defaults or not same_value(value, defaults[name])
    }


def changed_attributes(
    old: Node, old_opsets: Mapping[str, int], new: Node, new_opsets: Mapping[str, int]
) -> dict[str, tuple[Any, Any]]:
    """Both values of each attribute that differs, or None where it is unset.

    Subgraphs that both nodes have are left out, to be compared node by node.
    """
    before = attributes_with_defaults(old, old_opsets)
    after = attributes_with_defaults(new, new_opsets)
    # The default of an attribute that only one opset has means what the other opset does.
    names = before.keys() & after.keys() | old.attributes.keys() | new.attributes.keys()
    pairs = {name: (before.get(name), after.get(name)) for name in sorted(names)}
    return {
        name: pair
        for name, pair in pairs.items()
        if not all(map(holds_graphs, pair)) and not same_value(*pair)
    }


def holds_graphs(value: Any) -> bool:
    return isinstance(value[0] if isinstance(value, tuple) and value else value, Graph)


def _graph_fingerprint(graph: Graph, strict: bool) -> Hashable:
    if graph.sparse_initializers or any(node.subgraphs for node in graph.nodes):
        return graph
    own = [value.name for value in graph.inputs] + list(graph.initializers)
    own += (name for node in graph.nodes for name in node.outputs if name)
    numbers = {name: number for number, name in enumerate(own)}

    def numbered(names: tuple[str, ...]) -> Hashable:
        return tuple(numbers.get(name, name) for name in names)

    held = (*graph.initializers.values(), *(node.attributes for node in graph.nodes))
    return (
        tuple(value.type for value in (*graph.inputs, *graph.outputs)),
        fingerprint(held, strict=strict),
        tuple((n.op, n.overload, numbered(n.inputs), numbered(n.outputs)) for n in graph.nodes),
        numbered(tuple(value.name for value in graph.outputs)),
    )
