"""Updating declared types after an edit.

A file declares types for its outputs and often for every value. An edit that changes a shape makes
those stale, and a stale one is trusted by runtimes and passes. So types are inferred afresh, with
the declarations hidden, before and after the edit; what changed is declared anew or forgotten.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.trial_search import make_trials
from passlens.runtime.checking.trials import Trial
from passlens.runtime.editing.running import open_session
from passlens.runtime.errors import ModelError, PasslensError
from passlens.runtime.graph.model import Graph, Model, Node, Scope, Value
from passlens.runtime.graph.value_types import TensorType, ValueType, conflict, to_elem_type
from passlens.runtime.operators.declarations import (
    inferred_types,
    is_opaque,
    loose_shape,
    loosened,
    share_types,
    undeclared,
)


def retype(before: Model, after: Model) -> Model:
    """`after` with its declarations brought up to date."""
    if any(is_opaque(after, node) for node in after.graph.walk()):
        # What an unknown operator was declared to give is no longer sure if its inputs changed.
        after = _Retyping(before, after, only_opaque=True).model()
    result = _Retyping(before, after).model()
    share_types(after, result)
    return result


def declarable_type(model: Model, name: str) -> ValueType:
    """A type, with its rank, for a value of the main graph that becomes an input or an output."""
    declared = (value.type for value in model.graph.value_info if value.name == name)
    for found in (inferred_types(model)[()].get(name), *declared):
        if found and (not isinstance(found, TensorType) or found.shape is not None):
            return found
    probe = undeclared(replace(model, graph=replace(model.graph, outputs=(Value(name),))))
    advice = "Make it an output with a type that you give, such as float32[?,3]."
    try:
        run = partial(open_session(probe).run, None)
        trials = make_trials(probe, CheckSettings(), lambda feeds: Trial(feeds, run(feeds)))
    except PasslensError as error:
        raise ModelError(
            f'The type of "{name}" cannot be inferred, nor found by a run ({error}). {advice}'
        ) from error
    arrays = [trial.outputs[0] for trial in trials]
    if not all(isinstance(array, np.ndarray | np.generic) for array in arrays):
        raise ModelError(f'The type of "{name}" cannot be inferred. {advice}')
    if len(ranks := sorted({array.ndim for array in arrays})) > 1:
        raise ModelError(
            f'"{name}" has rank {ranks[0]} on some inputs and {ranks[1]} on others, but ONNX needs '
            f"one rank for an input or an output. Fix the sizes first, or choose one. {advice}"
        )
    return TensorType(to_elem_type(arrays[0].dtype), (None,) * ranks[0])


@dataclass
class _Retyping:
    before: Model
    after: Model
    only_opaque: bool = False

    def model(self) -> Model:
        return replace(self.after, graph=self._graph(self.after.graph, (), set()))

    def _graph(self, graph: Graph, scope: Scope, stale: set[str]) -> Graph:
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
            if is_opaque(self.after, node):
                opaque.update(node.outputs)
            for name in filter(None, node.outputs) if disturbed else ():
                if name in opaque or not _settled(old.get(name), new.get(name)):
                    stale.add(name)
            nodes.append(node)

        if self.only_opaque:
            doubtful = stale & opaque
            outputs = [loosened(v) if v.name in doubtful else v for v in graph.outputs]
            value_info = [loosened(v) if v.name in doubtful else v for v in graph.value_info]
        else:
            outputs = [self._output(v, new.get(v.name), v.name in stale) for v in graph.outputs]
            interface = {value.name for value in (*graph.inputs, *graph.outputs)}
            value_info = [
                value
                for value in graph.value_info
                if value.name in graph.defined
                and (value.name in opaque or value.name not in stale)
                and (value.name not in interface or value.name in opaque or not stale)
                and not conflict(value.type, new.get(value.name))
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
                graph = replace(old, inputs=tuple(map(loosened, old.inputs)))
                inner = stale | {value.name for value in old.inputs}
            graph = self._graph(graph, (*scope, (node.id, key)), inner)
            if graph is not old:
                graphs[key] = graph
        return node.with_subgraphs(graphs) if graphs else node

    def _output(self, value: Value, inferred: ValueType | None, stale: bool) -> Value:
        declared = value.type
        if declared is not None and not stale:
            return value
        nested = all(value is not output for output in self.after.graph.outputs)
        if declared is None:  # Only the main graph's outputs need a type.
            return value if nested else replace(value, type=declarable_type(self.after, value.name))
        if isinstance(declared, TensorType) and isinstance(inferred, TensorType | None):
            # A declaration that the edit itself made knows more than inference may.
            restated = all(declared != output.type for output in self.before.graph.outputs)
            hint = declared.shape if restated and not nested else loose_shape(declared)
            shape = inferred.shape if inferred and inferred.shape is not None else hint
            if shape is not None and hint is not None and len(shape) == len(hint):
                shape = tuple(b if a is None else a for a, b in zip(shape, hint, strict=True))
            inferred = TensorType((inferred and inferred.elem_type) or declared.elem_type, shape)
        return replace(value, type=inferred or declared)


def _settled(old: ValueType | None, new: ValueType | None) -> bool:
    """Whether a value surely has the type that it had, so that a change upstream ends here."""
    return old == new and isinstance(new, TensorType) and None not in (new.shape or (None,))
