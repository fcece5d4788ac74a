"""Reductions that leave fewer nodes. Each raises PasslensError where it cannot be made."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import TypeAlias

from passlens.runtime.checking.comparer import is_float
from passlens.runtime.editing.interface import extract
from passlens.runtime.editing.reduce.reproducer import Reproducer, with_fields
from passlens.runtime.editing.surgery import read_values
from passlens.runtime.graph.constants import weights_of
from passlens.runtime.graph.model import Function, Graph, Model, Node, Scope, Value
from passlens.runtime.graph.naming import rename_uses
from passlens.runtime.graph.references import drop_dangling
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import TensorType, ValueType
from passlens.runtime.operators.declarations import inferred_types
from passlens.runtime.operators.shapes.facts import MOST_ELEMENTS
from passlens.runtime.operators.shapes.model_types import visible_in
from passlens.runtime.passes.manager import optimize

Freezes: TypeAlias = Callable[[Tensor], bool]
"""Whether a value whose producer is cut away becomes a constant, and not an input."""


def is_bookkeeping(tensor: Tensor) -> bool:
    """Shapes, axes and the like, for which no random value would do."""
    return tensor.size <= MOST_ELEMENTS and not is_float(tensor.type.dtype)


def operators(case: Reproducer) -> list[int]:
    """The nodes of the main graph, less the constants, which go with their readers."""
    return [node.id for node in case.model.graph.nodes if node.op != "Constant"]


def cut(case: Reproducer, ids: Collection[int], freezes: Freezes = is_bookkeeping) -> Reproducer:
    """Without some nodes. What they gave is fed in, and what only they read comes out."""
    graph, kept_ids = case.model.graph, set(operators(case)) - set(ids)
    kept = [node for node in graph.nodes if node.id in kept_ids]
    read = {name for node in kept for name in node.uses}
    made = {name for node in kept for name in node.outputs}
    inputs = [name for n in graph.nodes if n.id in ids for name in n.outputs if name in read]
    outputs = [value.name for value in graph.outputs if value.name in made]
    needed, was_read = read | set(outputs), read_values(graph)
    for node in kept:
        if needed.isdisjoint(node.outputs):
            named = list(filter(None, node.outputs))
            outputs += [name for name in named if name in was_read] or named[:1]
    model = _part(case, inputs, outputs)
    frozen = {name: t for name in inputs if (t := case.tensor(name)) and freezes(t)}
    return case.changed(
        with_fields(
            model,
            inputs=tuple(value for value in model.graph.inputs if value.name not in frozen),
            initializers={**model.graph.initializers, **frozen},
        )
    )


def without_outputs(case: Reproducer, names: Collection[str]) -> Reproducer:
    outputs = [value.name for value in case.model.graph.outputs if value.name not in names]
    return case.changed(_part(case, [], outputs))


def bypassable(case: Reproducer) -> list[int]:
    return list(_detours(case.model))


def bypass(case: Reproducer, ids: Collection[int]) -> Reproducer:
    """The readers of some nodes, in any subgraph, read one of those nodes' inputs instead."""
    detours = {key: source for key, source in _detours(case.model).items() if key in ids}

    def rewired(graph: Graph) -> Graph:
        sources: dict[str, str] = {}
        nodes = []
        for node in graph.nodes:
            if node.id in detours:
                sources[node.outputs[0]] = sources.get(detours[node.id], detours[node.id])
            else:
                inner = {key: rewired(body) for key, body in node.subgraphs.items()}
                nodes.append(rename_uses(node.with_subgraphs(inner), sources))
        return _swept(replace(graph, nodes=tuple(nodes)))

    model = replace(case.model, graph=rewired(case.model.graph))
    return without_outputs(case.changed(model).redeclared(), ())


def bodies(case: Reproducer) -> list[Scope]:
    return [scope for scope, _ in case.model.graph.scopes() if len(scope) == 1]


def open_body(case: Reproducer, scope: Scope) -> Reproducer:
    """A branch or a loop's body as the whole model."""
    body, types = case.model.graph.at(scope), inferred_types(case.model).get(scope, {})
    weights = {n: t for n, t in weights_of(case.model.graph).items() if n in body.captures}
    captured = (case.declaration(name) for name in body.captures if name not in weights)

    def typed(values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(replace(value, type=types.get(value.name, value.type)) for value in values)

    graph = replace(
        body,
        inputs=(*typed(body.inputs), *captured),
        outputs=typed(body.outputs),
        initializers={**weights, **body.initializers},
    )
    return case.changed(replace(case.model, graph=graph))


def inline_functions(case: Reproducer) -> Reproducer:
    if not case.model.functions:
        return case
    return case.changed(_tidied(optimize(case.model, passes=["inline_functions"]).model))


def _part(case: Reproducer, inputs: list[str], outputs: list[str]) -> Model:
    """`extract` keeps an output's declaration, so the values at the cut are made outputs first."""
    graph = case.model.graph
    known = {value.name for value in graph.outputs} - set(inputs)
    declared = (case.declaration(name) for name in (*inputs, *outputs) if name not in known)
    exposed = with_fields(case.model, outputs=(*graph.outputs, *declared))
    return _tidied(drop_dangling(case.model, extract(exposed, inputs, outputs).model)[0])


def _tidied(model: Model) -> Model:
    """Without the functions that nothing calls, and the types of values that are gone."""
    called: list[Function] = []
    graphs = [graph := model.graph]
    for caller in graphs:
        for function in filter(None, map(model.function, caller.walk())):
            if function not in called:
                called.append(function)
                graphs.append(function.body)
    inner = graph.defined - {value.name for value in (*graph.inputs, *graph.outputs)}
    return with_fields(
        replace(model, functions=tuple(f for f in model.functions if f in called)),
        value_info=tuple(value for value in graph.value_info if value.name in inner),
    )


def _swept(graph: Graph) -> Graph:
    needed, nodes = {value.name for value in graph.outputs}, []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            nodes.append(node)
            needed.update(node.uses)
    initializers = {name: tensor for name, tensor in graph.initializers.items() if name in needed}
    return replace(graph, nodes=tuple(reversed(nodes)), initializers=initializers)


def _detours(model: Model) -> dict[int, str]:
    """For each node that can be bypassed, the input that is most like its result."""
    detours = {}
    for scope, graph in model.graph.scopes():
        types, read = visible_in(inferred_types(model), scope), read_values(graph)
        results, constants = {value.name for value in graph.outputs}, weights_of(graph)
        for node in graph.nodes:
            only_first = node.outputs and read.isdisjoint(node.outputs[1:])
            if only_first and node.outputs[0] not in results:
                alike = (name for name in _alike_inputs(node, types) if name not in constants)
                if source := next(alike, ""):
                    detours[node.id] = source
    return detours


def _alike_inputs(node: Node, types: Mapping[str, ValueType]) -> list[str]:
    """Those of the result's own type, and then those that share only its element type."""

    def element(name: str) -> object:
        found = types.get(name)
        return found.elem_type if isinstance(found, TensorType) else found

    result = node.outputs[0]
    alike = [n for n in node.inputs if n and (result not in types or element(n) == element(result))]
    return sorted(alike, key=lambda name: types.get(name) != types.get(result))
