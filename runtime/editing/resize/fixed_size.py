"""Fixing a free dimension: what must hold between the sizes, and what must go once they are known.

A runtime checks more when it loads a model whose sizes it knows, even in branches that never run.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from passlens.runtime.editing.references import Place
from passlens.runtime.editing.running import open_session
from passlens.runtime.editing.surgery import Edited, with_graph
from passlens.runtime.errors import ModelError, PasslensError
from passlens.runtime.graph.model import Model, Node, Scope
from passlens.runtime.graph.naming import Names, rename_values
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.inputs.generation import generate_inputs
from passlens.runtime.inputs.sizes import size_relations
from passlens.runtime.operators.declarations import inferred_facts, undeclared
from passlens.runtime.operators.shapes.facts import UNKNOWN, Facts
from passlens.runtime.operators.shapes.model_types import visible_in
from passlens.runtime.wording import listed


def check_relations(before: Model, after: Model, fixed: Mapping[str, int]) -> str:
    """Refuses sizes that contradict each other, or says so where the model runs all the same."""
    relations = size_relations(before)
    if not (chosen := {name: size for name, size in fixed.items() if name in relations.defaults}):
        return ""
    sizes = relations.complete(chosen)
    broken = [str(relation) for relation in relations.broken(sizes)]
    if not broken:
        return ""
    given = listed([f"{name} = {size}" for name, size in chosen.items()])
    try:
        open_session(undeclared(after)).run(None, generate_inputs(after))
    except PasslensError as error:
        raise ModelError(
            f"The sizes contradict each other: {given} cannot be, as it needs {broken[0]}."
        ) from error
    return f"The model seems made for {broken[0]}, but runs with {given}."


def settle_sizes(before: Model, after: Model) -> Edited:
    """`after` with the nodes mended that would not load now that their operands are known."""
    was = {node.id: first for _, node, first in _known_operands(before)}
    sentences = []
    while found := next((f for f in _known_operands(after) if was.get(f[1].id) != f[2]), None):
        scope, node, was[node.id] = found
        place = Place(scope, after.graph.at(scope))
        if node.op == "Range":
            after = _with_scalars(after, place, node)
            sentences.append(f"{node} now gets scalars, as runtimes demand of constants.")
        else:
            key = "then_branch" if found[2] == (1,) else "else_branch"
            after = _with_branch(after, place, node, key)
            sentences.append(f"{node} became its {key}, the only one that runs at this size.")
    more = f" So it went for {len(sentences) - 2} more nodes." if sentences[2:] else ""
    return Edited(after, " ".join(sentences[:2]) + more)


def _known_operands(model: Model) -> Iterator[tuple[Scope, Node, object]]:
    """The Ifs whose condition is known, and the Ranges that get a known vector for a scalar."""
    for scope, graph in model.graph.scopes():
        for node in (node for node in graph.nodes if node.op in ("If", "Range")):
            given = _operands(model, scope, node)
            if node.op == "If" and given and given[0].elements in ((0,), (1,)):
                if node.subgraphs.keys() == {"then_branch", "else_branch"}:
                    yield scope, node, given[0].elements
            elif node.op == "Range" and any(facts.shape == (1,) for facts in given):
                yield scope, node, [facts.elements for facts in given]


def _operands(model: Model, scope: Scope, node: Node) -> list[Facts]:
    facts = visible_in(inferred_facts(model), scope)
    return [facts.get(name, UNKNOWN) for name in node.inputs]


def _with_scalars(model: Model, place: Place, node: Node) -> Model:
    names, inputs, added = Names(model.graph), list(node.inputs), []
    shape = names.fresh("scalar")
    for at, facts in enumerate(_operands(model, place.scope, node)):
        if facts.shape:
            inputs[at] = names.fresh(f"{inputs[at]}_scalar")
            added.append(Node("Reshape", (node.inputs[at], shape), (inputs[at],)))
    weights = {**place.graph.initializers, shape: Tensor.of(np.zeros(0, np.int64))}
    nodes = _spliced(place, node, [*added, replace(node, inputs=tuple(inputs))])
    return with_graph(model, place, nodes=nodes, initializers=weights)


def _with_branch(model: Model, place: Place, node: Node, key: str) -> Model:
    graph, branch, names = place.graph, node.subgraphs[key], Names(model.graph)
    made = {name for inner in branch.nodes for name in inner.outputs}
    results = [(v.name, out) for v, out in zip(branch.outputs, node.outputs, strict=False) if out]
    renames = {name: names.fresh(name) for name in sorted(branch.defined)}
    renames |= {name: out for name, out in results if name in made}
    branch, taken = rename_values(branch, renames), {other.name for other in graph.nodes}
    nodes = [replace(inner, name="") if inner.name in taken else inner for inner in branch.nodes]
    passed_on = [(renames.get(name, name), out) for name, out in results]
    nodes += (Node("Identity", (name,), (out,)) for name, out in passed_on if name != out)
    return with_graph(
        model,
        place,
        nodes=_spliced(place, node, nodes),
        initializers={**graph.initializers, **branch.initializers},
        sparse_initializers={**graph.sparse_initializers, **branch.sparse_initializers},
    )


def _spliced(place: Place, old: Node, new: list[Node]) -> tuple[Node, ...]:
    return tuple(n for node in place.graph.nodes for n in (new if node is old else [node]))
