"""Edits that change, add and delete nodes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from passlens.runtime.editing.attributes import format_attribute, with_type_codes
from passlens.runtime.editing.references import (
    Place,
    Ref,
    enclosing,
    find_graph,
    find_node,
    find_value,
)
from passlens.runtime.editing.surgery import (
    Edited,
    constant_names,
    drop_unread_constants,
    read_values,
    require_unused,
    with_graph,
    with_node,
)
from passlens.runtime.errors import ModelError
from passlens.runtime.graph import naming
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.naming import Names, rename_uses, would_shadow
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.operators.registry import newest_version
from passlens.runtime.operators.schema import conform, schema_named


def set_attributes(model: Model, node: Ref, attributes: dict[str, Any]) -> Edited:
    place, old = find_node(model, node)
    changed = _conformed(model, replace(old, attributes={**old.attributes, **attributes}))
    parts = [
        f"{name} removed" if value is None else f"{name} = {format_attribute(value, brief=True)}"
        for name, value in attributes.items()
    ]
    if not any(value is not None or name in old.attributes for name, value in attributes.items()):
        raise ModelError(f"That changes no attribute of {old}.")
    return Edited(with_node(model, place, changed), f"{old}: {', '.join(parts)}.")


def set_op(model: Model, node: Ref, op: str, attributes: dict[str, Any]) -> Edited:
    place, old = find_node(model, node)
    domain, _, op_type = op.rpartition(".")
    new = (
        replace(old, op_type=op_type, domain=domain, overload="", rest=b"") if op != old.op else old
    )
    schema = schema_named(new.op, model.opsets)
    kept = {k: v for k, v in old.attributes.items() if schema is None or k in schema.attributes}
    new = _conformed(model, replace(new, attributes=kept | attributes))
    dropped = ", ".join(name for name in old.attributes if name not in new.attributes)
    reason = f"{old} is now {op}" + (f", without {dropped}." if dropped else ".")
    return Edited(with_node(model, place, new), reason)


def rename_node(model: Model, node: Ref, name: str) -> Edited:
    place, old = find_node(model, node)
    if name and any(other.name == name and other is not old for other in place.graph.nodes):
        raise ModelError(f'Another node is called "{name}". Choose another name for {old}.')
    return Edited(with_node(model, place, replace(old, name=name)), f'{old} is now "{name}".')


def rewire(model: Model, node: Ref, position: int, value: str) -> Edited:
    place, old = find_node(model, node)
    schema = schema_named(old.op, model.opsets)
    last = max(len(old.inputs), len(schema.inputs) - 1 if schema else 0)
    if not 0 <= position <= last:
        raise ModelError(f"{old} has no input {position}. Choose from 0 to {last}.")
    inputs = [*old.inputs, *[""] * (position + 1 - len(old.inputs))]
    inputs[position] = value
    while inputs and not inputs[-1]:
        inputs.pop()
    model = with_node(model, place, replace(old, inputs=tuple(inputs)))
    read = f'reads "{value}" as' if value else "omits"
    return Edited(model, f"{old} {read} input {position}.")


def add_node(
    model: Model,
    op: str,
    inputs: list[str | Tensor],
    outputs: list[str],
    name: str | None,
    inside: list[str],
    attributes: dict[str, Any],
) -> Edited:
    place = find_graph(model, inside)
    for output in filter(None, outputs):
        require_unused(model, place, output)
    graph, node = _new_node(model, place, op, inputs, outputs, name, attributes)
    return Edited(with_graph(model, place, graph, nodes=(*graph.nodes, node)), f"Added {node}.")


def insert_node(
    model: Model,
    value: Ref,
    op: str,
    inputs: list[str | Tensor],
    before: Ref | None,
    name: str | None,
    attributes: dict[str, Any],
) -> Edited:
    if before is None:
        place, source = find_value(model, value)
        readers = list(place.graph.nodes)
    else:
        place, reader = find_node(model, before)
        source, readers = value if isinstance(value, str) else find_value(model, value)[1], [reader]
        if source not in reader.uses:
            raise ModelError(f'{reader} does not read "{source}", so there is no such edge.')
    fresh = Names(model.graph).fresh(f"{source}_{op.rpartition('.')[2].lower()}")
    graph, node = _new_node(model, place, op, [source, *inputs], [fresh], name, attributes)
    producer = next((n for n in graph.nodes if source in n.outputs), None)
    if before is None and any(v.name == source for v in graph.outputs):
        if producer is None:
            raise ModelError(
                f'"{source}" is an output that no node makes, so no node can come before that '
                "output. Insert this one before each of its readers instead."
            )
        # The output's name belongs to the model's interface, so the new node takes it over.
        earlier = Names(model.graph).fresh(f"{source}_{producer.op_type.lower()}")
        node = replace(rename_uses(node, {source: earlier}), outputs=(source,))
        nodes = [
            naming.rename_node(n, {source: earlier}) if n is producer else n for n in graph.nodes
        ]
    else:
        ids = {n.id for n in readers if source in n.uses}
        nodes = [rename_uses(n, {source: fresh}) if n.id in ids else n for n in graph.nodes]
    where = f'after "{source}"' if before is None else f'between "{source}" and {readers[0]}'
    model = with_graph(model, place, graph, nodes=(*nodes, node))
    return Edited(model, f"Inserted {node} {where}.")


def delete_node(model: Model, node: Ref, reconnect: int | None) -> Edited:
    """The readers of the node's first output get its input `reconnect`."""
    place, old = find_node(model, node)
    graph = replace(place.graph, nodes=tuple(n for n in place.graph.nodes if n is not old))
    reason = f"Deleted {old}."
    is_read = not read_values(graph).isdisjoint(old.outputs[:1])
    if is_read and (source := _passed_on(model, place, old, reconnect)):
        graph = _reconnected(graph, old, source)
        reason = f'Deleted {old}. Its readers get "{source}" instead.'
    model = with_graph(model, place, graph)
    return Edited(drop_unread_constants(model, place, old.uses), reason)


def delete_dependents(model: Model, node: Ref) -> Edited:
    place, first = find_node(model, node)
    graph, lost, gone = place.graph, set(first.outputs), {first.id: first}
    for other in with_graph(model, place).graph.at(place.scope).nodes:  # Sorted, so one sweep does.
        if not lost.isdisjoint(other.uses):
            gone[other.id] = other
            lost.update(other.outputs)
    cut = [value.name for value in graph.outputs if value.name in lost]
    if cut and place.scope:
        raise ModelError(
            f'The subgraph\'s output "{cut[0]}" depends on {first}. Delete the node that holds '
            "the subgraph, or delete this one alone."
        )
    graph = replace(
        graph,
        nodes=tuple(n for n in graph.nodes if n.id not in gone),
        outputs=tuple(value for value in graph.outputs if value.name not in lost),
    )
    more = f" and {len(gone) - 1:,} more after it" if len(gone) > 1 else ""
    reason = f"Deleted {first}{more}."
    if cut:
        ends = _loose_ends(graph, first, constant_names(model, place))
        graph = replace(graph, outputs=(*graph.outputs, *map(Value, ends)))
        reason += f" Outputs removed: {', '.join(cut)}."
        reason += f" Outputs added: {', '.join(ends)}." if ends else ""
    read = {name for n in gone.values() for name in n.uses}
    return Edited(drop_unread_constants(with_graph(model, place, graph), place, read), reason)


def add_domain(model: Model, domain: str, version: int) -> Edited:
    domain = "" if domain == "ai.onnx" else domain
    if domain in model.opsets:
        raise ModelError(
            f'The model imports "{domain or "ai.onnx"}" already, at version '
            f"{model.opsets[domain]}. Another version would change what its nodes mean."
        )
    newest = newest_version(domain)
    if not 1 <= version <= newest:
        raise ModelError(f'"{domain}" has no version {version}. Choose from 1 to {newest}.')
    opsets = {**model.opsets, domain: version}
    return Edited(replace(model, opsets=opsets), f'Imported "{domain}" at version {version}.')


def _conformed(model: Model, node: Node) -> Node:
    if node.domain not in model.opsets:
        raise ModelError(f'{node} needs the domain "{node.domain}". Add that domain first.')
    given = {name: value for name, value in node.attributes.items() if value is not None}
    # The numbers of inputs and outputs are left to the check, as a staged edit may yet mend them.
    padded = node
    if schema := schema_named(node.op, model.opsets):
        inputs = (*node.inputs, *[""] * schema.min_input)[: schema.min_input]
        outputs = (*node.outputs, *[""] * schema.min_output)[: max(schema.min_output, 1)]
        padded = replace(node, inputs=inputs, outputs=outputs)
    padded = with_type_codes(replace(padded, attributes=given), model.opsets)
    attributes = conform(padded, model.opsets, schema).attributes
    return replace(node, attributes=attributes)


def _new_node(
    model: Model,
    place: Place,
    op: str,
    inputs: list[str | Tensor],
    outputs: list[str],
    name: str | None,
    attributes: dict[str, Any],
) -> tuple[Graph, Node]:
    """A node, and the graph with the weights that the node brings."""
    if name and any(node.name == name for node in place.graph.nodes):
        raise ModelError(f'Another node is called "{name}". Choose another name.')
    domain, _, op_type = op.rpartition(".")
    names, weights, reads = Names(model.graph), dict(place.graph.initializers), []
    names.reserve(outputs)
    for given in inputs:
        if isinstance(given, Tensor):
            reads.append(names.fresh(f"{op_type.lower()}_constant"))
            weights[reads[-1]] = given
        else:
            reads.append(given)
    while reads and not reads[-1]:
        reads.pop()
    node = Node(op_type, tuple(reads), tuple(outputs), attributes, name or "", domain)
    return replace(place.graph, initializers=weights), _conformed(model, node)


def _passed_on(model: Model, place: Place, node: Node, position: int | None) -> str:
    if position is not None:
        if position < 0 or not node.input(position):
            raise ModelError(f"{node} has no input {position} to reconnect its readers to.")
        return node.inputs[position]
    constants = constant_names(model, place)
    visible = [around.graph.defined for around in enclosing(model, place.scope)]
    inputs = [name for name in node.inputs if any(name in defined for defined in visible)]
    return next((name for name in inputs if name not in constants), inputs[0] if inputs else "")


def _reconnected(graph: Graph, old: Node, source: str) -> Graph:
    result, outputs = old.outputs[0], {value.name for value in graph.outputs}

    def renamed(before: str, after: str) -> Graph:
        for node in graph.nodes:
            if would_shadow(node, before, after):
                raise ModelError(f'A subgraph of {node} has its own value named "{after}".')
        return replace(
            graph, nodes=tuple(naming.rename_node(n, {before: after}) for n in graph.nodes)
        )

    if result not in outputs:
        return renamed(result, source)
    if source not in outputs and any(source in node.outputs for node in graph.nodes):
        return renamed(source, result)
    if old.op == "Identity":
        raise ModelError(f'{old} makes the output "{result}", which needs a node of its own.')
    return replace(graph, nodes=(*graph.nodes, Node("Identity", (source,), (result,))))


def _loose_ends(graph: Graph, deleted: Node, constants: set[str]) -> list[str]:
    """The results that fed `deleted` and would otherwise be lost with the outputs."""
    made = {name for node in graph.nodes for name in node.outputs} - constants
    spare = made - (read_values(graph) if graph.outputs else set())
    return [name for name in dict.fromkeys(deleted.inputs) if name and name in spare]
