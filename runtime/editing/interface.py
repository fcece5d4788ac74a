"""Edits of a model's inputs and outputs, and of the names of values."""

from __future__ import annotations

from dataclasses import replace

from onnx import TensorProto

from passlens.runtime.editing.references import Place, Ref, find_value
from passlens.runtime.editing.retyping import declarable_type
from passlens.runtime.editing.surgery import Edited, require_unused, with_graph, with_main, without
from passlens.runtime.editing.weights import converted
from passlens.runtime.errors import ModelError, unknown_name
from passlens.runtime.graph.model import Model, Node, Value
from passlens.runtime.graph.naming import Names, rename_node, rename_uses, rename_values
from passlens.runtime.graph.references import rename_in_training
from passlens.runtime.graph.type_text import parse_type
from passlens.runtime.graph.value_types import TensorType, ValueType, elem_name, to_elem_type
from passlens.runtime.graph.wiring import Wiring


def rename_value(model: Model, value: Ref, name: str) -> Edited:
    place, old = find_value(model, value)
    require_unused(model, place, name)
    graph = rename_values(place.graph, {old: name})
    if place.graph is model.graph:
        model = rename_in_training(model, old, name)
    return Edited(with_graph(model, place, graph), f'"{old}" is now called "{name}".')


def add_input(model: Model, name: str, type: str) -> Edited:
    require_unused(model, Place((), model.graph), name)
    value = Value(name, _declared(type))
    model = with_main(model, inputs=(*model.graph.inputs, value))
    return Edited(model, f'Added the input "{name}", {value.type}.')


def remove_input(model: Model, name: str) -> Edited:
    graph = model.graph
    _named(graph.inputs, name, "input")
    model = with_main(
        model,
        inputs=tuple(value for value in graph.inputs if value.name != name),
        initializers=without(graph.initializers, [name]),
        sparse_initializers=without(graph.sparse_initializers, [name]),
    )
    return Edited(model, f'Removed the input "{name}".')


def add_output(model: Model, value: Ref, type: str | None) -> Edited:
    name = _in_main_graph(model, value)
    declared, outputs = _declared(type) if type else None, model.graph.outputs
    if all(output.name != name for output in outputs):
        # Left untyped until the step is checked, since staged edits may yet change it.
        model = with_main(model, outputs=(*outputs, Value(name, declared)))
        return Edited(model, f'Made "{name}" an output.')
    declared = declared or declarable_type(model, name)
    if _named(outputs, name, "output").type == declared:
        raise ModelError(f'"{name}" is an output already.')
    model = with_main(model, outputs=_retyped(outputs, name, declared))
    return Edited(model, f'The output "{name}" is now declared as {declared}.')


def remove_output(model: Model, name: str) -> Edited:
    _named(model.graph.outputs, name, "output")
    outputs = tuple(value for value in model.graph.outputs if value.name != name)
    return Edited(with_main(model, outputs=outputs), f'"{name}" is no longer an output.')


def set_element_type(model: Model, name: str, type: str) -> Edited:
    graph = model.graph
    old = _named((*graph.inputs, *graph.outputs), name, "input or output").type
    old = old or declarable_type(model, name)
    if not isinstance(old, TensorType):
        raise ModelError(f'"{name}" is a {old}. Only a tensor can be cast.')
    new = replace(old, elem_type=to_elem_type(type))
    if new == old:
        return Edited(replace(model), f'"{name}" is {elem_name(old.elem_type)} already.')
    inner = Names(graph).fresh(f"{name}_{elem_name(old.elem_type)}")
    if any(value.name == name for value in graph.inputs):
        nodes = (rename_uses(n, {name: inner}) if name in n.uses else n for n in graph.nodes)
        defaults = dict(graph.initializers)
        if name in defaults:
            defaults[name] = converted(defaults[name], new.elem_type, name)
        model = with_main(
            model,
            nodes=(_cast(model, name, inner, old.elem_type), *nodes),
            inputs=_retyped(graph.inputs, name, new),
            initializers=defaults,
        )
        return Edited(model, f'The input "{name}" is now {new}; a Cast makes it {old} inside.')
    model = with_main(
        model,
        nodes=(
            *(rename_node(node, {name: inner}) for node in graph.nodes),
            _cast(model, inner, name, new.elem_type),
        ),
        initializers={inner if n == name else n: t for n, t in graph.initializers.items()},
        outputs=_retyped(graph.outputs, name, new),
    )
    return Edited(model, f'A Cast makes the output "{name}" {new}.')


def extract(model: Model, inputs: list[str], outputs: list[str]) -> Edited:
    graph = model.graph
    if not outputs:
        raise ModelError("Choose at least one value as an output of the part.")
    for name in (*inputs, *outputs):
        _in_main_graph(model, name)
    wiring = Wiring(model)
    needed, kept, pending = set(outputs), set(), list(outputs)
    while pending:
        name = pending.pop()
        if name not in inputs and (node := wiring.producer(name)) and node.id not in kept:
            kept.add(node.id)
            pending += node.uses
            needed.update(node.uses)
    if unused := [name for name in inputs if name not in needed]:
        raise ModelError(f'None of the chosen outputs depends on "{unused[0]}". Leave it out.')

    declared = {value.name: value for value in (*graph.outputs, *graph.inputs)}

    def values(names: list[str]) -> tuple[Value, ...]:
        unique = dict.fromkeys(names)
        return tuple(declared.get(n) or Value(n, declarable_type(model, n)) for n in unique)

    # A node that stays for another of its results must not define a new input a second time.
    names = Names(graph)
    nodes = [
        node
        if set(inputs).isdisjoint(node.outputs)
        else replace(
            node, outputs=tuple(names.fresh(n) if n in inputs else n for n in node.outputs)
        )
        for node in graph.nodes
        if node.id in kept
    ]
    still = [v.name for v in graph.inputs if v.name in needed and v.name not in inputs]
    gone = (graph.defined - needed) | set(inputs)
    model = with_main(
        model,
        nodes=tuple(nodes),
        inputs=values(inputs + still),
        outputs=values(outputs),
        initializers=without(graph.initializers, gone),
        sparse_initializers=without(graph.sparse_initializers, gone),
    )
    reason = f"Kept the {len(nodes)} of {len(graph.nodes)} nodes that make {', '.join(outputs)}."
    if inputs and still:
        reason += f" They also need {', '.join(still)}."
    return Edited(model, reason)


def _named(values: tuple[Value, ...], name: str, kind: str) -> Value:
    if found := next((value for value in values if value.name == name), None):
        return found
    raise unknown_name(kind, name, (value.name for value in values))


def _retyped(values: tuple[Value, ...], name: str, new: ValueType) -> tuple[Value, ...]:
    return tuple(replace(value, type=new) if value.name == name else value for value in values)


def _declared(text: str) -> ValueType:
    declared = parse_type(text)
    if isinstance(declared, TensorType) and declared.shape is None:
        name = elem_name(declared.elem_type)
        raise ModelError(f"ONNX needs a shape too: write {name}[?,3], or {name}[] for a scalar.")
    return declared


def _in_main_graph(model: Model, ref: Ref) -> str:
    place, name = find_value(model, ref)
    if place.scope:
        raise ModelError(f'"{name}" exists only inside a subgraph, so the model cannot return it.')
    return name


def _cast(model: Model, source: str, result: str, elem_type: int) -> Node:
    to = elem_type if model.opset >= 6 else TensorProto.DataType.Name(elem_type)
    return Node("Cast", (source,), (result,), {"to": to})
