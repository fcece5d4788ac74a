"""Keeping declared types true after an edit.

A file declares types for its outputs and often for every value. An edit that changes a shape makes
those stale, and a stale one is trusted by runtimes and passes. So types are inferred afresh, with
the declarations hidden, before and after the edit; what changed is declared anew or forgotten.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from passlens.runtime.editing.running import open_session
from passlens.runtime.execution.inputs.generation import generate_inputs
from passlens.runtime.graph.errors import ModelError, PasslensError
from passlens.runtime.graph.model import Graph, Model, Node, Scope, Value
from passlens.runtime.graph.schema import schema_of
from passlens.runtime.graph.shapes.model_types import Types, infer_types
from passlens.runtime.graph.value_types import TensorType, ValueType, to_elem_type

_inferred: WeakKeyDictionary[Model, Types] = WeakKeyDictionary()


def inferred_types(model: Model) -> Types:
    """The types that follow from the inputs, weights and nodes alone."""
    if model not in _inferred:
        # Inference makes up names for sizes that it does not know, and others each time.
        tensors = [v.type for v in model.graph.inputs if isinstance(v.type, TensorType)]
        symbols = {dim for tensor in tensors for dim in tensor.shape or ()}

        def plain(found: ValueType) -> ValueType:
            if isinstance(found, TensorType) and found.shape:
                shape = (d if isinstance(d, int) or d in symbols else None for d in found.shape)
                return TensorType(found.elem_type, tuple(shape))
            return found

        _inferred[model] = {
            scope: {name: plain(found) for name, found in types.items()}
            for scope, types in infer_types(undeclared(model)).items()
        }
    return _inferred[model]


def undeclared(model: Model) -> Model:
    """`model` less the declarations that inference can do without."""

    def strip(graph: Graph, nested: bool) -> Graph:
        opaque = {name for node in graph.nodes if _opaque(model, node) for name in node.outputs}
        nodes = (
            node.with_subgraphs({key: strip(inner, True) for key, inner in subgraphs.items()})
            if node.attributes and (subgraphs := node.subgraphs)
            else node
            for node in graph.nodes
        )
        return replace(
            graph,
            nodes=tuple(nodes),
            inputs=tuple(map(_loose, graph.inputs)) if nested else graph.inputs,
            outputs=tuple(v if v.name in opaque else Value(v.name) for v in graph.outputs),
            value_info=tuple(value for value in graph.value_info if value.name in opaque),
        )

    return replace(model, graph=strip(model.graph, False))


def retype(before: Model, after: Model) -> Model:
    """`after` with its declarations brought up to date."""
    if _has_opaque_nodes(after):
        # What an unknown operator was declared to give is no longer sure if its inputs changed.
        after = replace(after, graph=_Retyping(before, after, True).graph(after.graph, (), set()))
    result = replace(after, graph=_Retyping(before, after).graph(after.graph, (), set()))
    _inferred[result] = inferred_types(after)
    return result


def declarable_type(model: Model, name: str) -> ValueType:
    """A type, with its rank, for a value of the main graph that becomes an input or an output."""
    declared = (value.type for value in model.graph.value_info if value.name == name)
    for found in (inferred_types(model)[()].get(name), *declared):
        if found and (not isinstance(found, TensorType) or found.shape is not None):
            return found
    try:
        probe = replace(model, graph=replace(model.graph, outputs=(Value(name),)))
        (array,) = open_session(undeclared(probe)).run(None, generate_inputs(model))
    except PasslensError as error:
        raise ModelError(
            f'The type of "{name}" cannot be inferred, nor found by a run ({error}). '
            "Make it an output with a type that you give, such as float32[?,3]."
        ) from error
    if not isinstance(array, np.ndarray | np.generic):
        raise ModelError(
            f'The type of "{name}" cannot be inferred. Give it when you add the output.'
        )
    return TensorType(to_elem_type(array.dtype), (None,) * array.ndim)


@dataclass
class _Retyping:
    before: Model
    after: Model
    only_opaque: bool = False

    def graph(self, graph: Graph, scope: Scope, stale: set[str]) -> Graph:
        """`stale` has the outer values whose types changed, or depend on one that did."""
        old = inferred_types(self.before).get(scope, {})
        new = inferred_types(self.after).get(scope, {})
        stale = stale | {
            name for name in old if name in graph.defined and old[name] != new.get(name)
        }
        nodes: list[Node] = []
        opaque: set[str] = set()
        for node in graph.nodes:
            disturbed = not stale.isdisjoint(node.uses)
            if node.attributes and node.subgraphs:
                node = self._subgraphs(node, scope, stale)
            if _opaque(self.after, node):
                opaque.update(node.outputs)
            for name in filter(None, node.outputs) if disturbed else ():
                if name in opaque or not _settled(old.get(name), new.get(name)):
                    stale.add(name)
            nodes.append(node)

        if self.only_opaque:
            doubtful = stale & opaque
            outputs = [_loose(v) if v.name in doubtful else v for v in graph.outputs]
            value_info = [_loose(v) if v.name in doubtful else v for v in graph.value_info]
        else:
            outputs = [self._output(v, new.get(v.name), v.name in stale) for v in graph.outputs]
            interface = {value.name for value in (*graph.inputs, *graph.outputs)}
            value_info = [
                value
                for value in graph.value_info
                if value.name in graph.defined
                and (value.name in opaque or value.name not in stale)
                and (value.name not in interface or value.name in opaque or not stale)
                and _agree(value.type, new.get(value.name))
            ]
        fields = (tuple(nodes), tuple(outputs), tuple(value_info))
        if fields == (graph.nodes, graph.outputs, graph.value_info):
            return graph
        return replace(graph, nodes=fields[0], outputs=fields[1], value_info=fields[2])

    def _subgraphs(self, node: Node, scope: Scope, stale: set[str]) -> Node:
        graphs = {}
        for key, old in node.subgraphs.items():
            graph, inner = old, stale
            if old.inputs and not stale.isdisjoint(node.uses):
                graph = replace(old, inputs=tuple(map(_loose, old.inputs)))
                inner = stale | {value.name for value in old.inputs}
            graph = self.graph(graph, (*scope, (node.id, key)), inner)
            if graph is not old:
                graphs[key] = graph
        return node.with_subgraphs(graphs) if graphs else node

    def _output(self, value: Value, inferred: ValueType | None, stale: bool) -> Value:
        declared = value.type
        if declared is not None and not stale:
            return value
        if isinstance(declared, TensorType) and isinstance(inferred, TensorType | None):
            # A declaration that the edit itself made knows more than inference may.
            restated = all(declared != output.type for output in self.before.graph.outputs)
            nested = all(value is not output for output in self.after.graph.outputs)
            hint = declared.shape if restated and not nested else _loose_shape(declared)
            shape = inferred.shape if inferred and inferred.shape is not None else hint
            if shape is not None and hint is not None and len(shape) == len(hint):
                shape = tuple(b if a is None else a for a, b in zip(shape, hint, strict=True))
            inferred = TensorType((inferred and inferred.elem_type) or declared.elem_type, shape)
        elif declared is None and all(value is not output for output in self.after.graph.outputs):
            return value  # A subgraph's outputs need no type.
        elif declared is None:
            inferred = declarable_type(self.after, value.name)
        return replace(value, type=inferred or declared)


def _opaque(model: Model, node: Node) -> bool:
    """Whether nothing can be inferred about the node's results."""
    schema = schema_of(node, model.opsets)
    if schema is None:
        return model.function(node) is None
    return not (schema.has_type_and_shape_inference_function or schema.has_function)  # type: ignore[attr-defined]


def _has_opaque_nodes(model: Model) -> bool:
    return any(_opaque(model, node) for node in model.graph.walk())


def _settled(old: ValueType | None, new: ValueType | None) -> bool:
    """Whether a value surely has the type that it had, so that a change upstream ends here."""
    return old == new and isinstance(new, TensorType) and None not in (new.shape or (None,))


def _loose_shape(declared: TensorType) -> tuple[None, ...] | None:
    return None if declared.shape is None else (None,) * len(declared.shape)


def _loose(value: Value) -> Value:
    """`value` with its element type and rank, but no sizes."""
    if not isinstance(value.type, TensorType):
        return value
    return replace(value, type=TensorType(value.type.elem_type, _loose_shape(value.type)))


def _agree(declared: ValueType | None, inferred: ValueType | None) -> bool:
    if not (isinstance(declared, TensorType) and isinstance(inferred, TensorType)):
        return declared is None or inferred is None or type(declared) is type(inferred)
    if declared.shape is None or inferred.shape is None:
        return declared.elem_type == inferred.elem_type
    return (declared.elem_type, len(declared.shape)) == (
        inferred.elem_type,
        len(inferred.shape),
    ) and not any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(declared.shape, inferred.shape, strict=True)
    )
