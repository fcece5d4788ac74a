"""Removes what no output depends on."""

from __future__ import annotations

from collections.abc import Iterator

from passlens.runtime.graph.facts import Facts
from passlens.runtime.graph.patch import Patch
from passlens.runtime.graph.value_types import TensorType, ValueType, elem_name
from passlens.runtime.graph.workspace import Workspace
from passlens.runtime.passes.rule import Pass, graph_rule
from passlens.runtime.passes.wording import show_names, show_sizes


@graph_rule
def remove_dead_node(graph: Workspace) -> Iterator[Patch]:
    """A node whose results nothing reads can go, and with it whatever only it needed.

    A value that a subgraph reads, however deeply nested, is in use.
    """
    for node in [
        node for node in graph.nodes.values() if not any(map(graph.is_used, node.outputs))
    ]:
        if node.id in graph.nodes:
            yield Patch(f"No output depends on {node}.", remove=[node])


@graph_rule
def remove_dead_initializer(graph: Workspace) -> Iterator[Patch]:
    """An initializer that nothing reads can go, unless it is the default of an input."""
    stored = (*graph.initializers, *graph.sparse_initializers)
    if dead := [name for name in stored if not graph.is_used(name) and name not in graph.inputs]:
        kind = "initializer" if len(dead) == 1 else "initializers"
        yield Patch(f"Nothing reads the {kind} {show_names(dead)}.", remove_initializers=dead)


@graph_rule
def drop_stale_declarations(graph: Workspace) -> Iterator[Patch]:
    """A declared type of an inner value goes if it contradicts what the nodes compute.

    Such leftovers from editing do no harm until folding lets a checker or a runtime see through.
    """
    stale = [
        name
        for name, value in graph.declared.items()
        if name not in graph.inputs and _contradicts(value.type, graph.facts(name))
    ]
    if stale:
        declared, actual = graph.declared[stale[0]].type, graph.facts(stale[0])
        yield Patch(
            f"What is declared about {show_names(stale)} does not always hold: "
            f'"{stale[0]}" is said to be {declared}, but is '
            f"{elem_name(actual.elem_type)}{show_sizes(actual.shape or ())}.",
            undeclare=stale,
        )


def _contradicts(declared: ValueType | None, facts: Facts) -> bool:
    if not isinstance(declared, TensorType) or not facts.elem_type:
        return False
    if declared.elem_type not in (0, facts.elem_type):
        return True
    if declared.shape is None or facts.shape is None:
        return False
    return len(declared.shape) != len(facts.shape) or any(
        isinstance(size, int) and size != actual and "?" not in str(actual)
        for size, actual in zip(declared.shape, facts.shape, strict=True)
    )


DEAD_CODE = Pass(
    "remove_dead_code",
    "basic",
    "Removes nodes and initializers that no output depends on.",
    (remove_dead_node, remove_dead_initializer, drop_stale_declarations),
)
