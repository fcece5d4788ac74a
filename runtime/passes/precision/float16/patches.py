"""Moves layers to float16, so that the model is valid after each one.

A result gets a new name in float16, and a Cast gives it back under the old one. A later layer reads
the new name, and once no reader is left the Cast is swept away. So casts stay only at the borders.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.model import Node, Scope
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.passes.precision.float16.signature import Signature
from passlens.runtime.passes.precision.records import Layer
from passlens.runtime.passes.precision.scheme import may_be_cast
from passlens.runtime.rewriting.known_graph import KnownGraph
from passlens.runtime.rewriting.patch import Patch
from passlens.runtime.rewriting.workspace import Workspace

_COPIED = 1024
"""A smaller constant is copied, so that readers in float32 keep it exact."""


class Halves(dict[Tensor, Tensor]):
    """Each constant in float16, made once for all the models that are tried."""

    def __missing__(self, tensor: Tensor) -> Tensor:
        self[tensor] = Tensor.of(tensor.array.astype(np.float16))
        return self[tensor]


def cast(graph: KnownGraph, source: str, result: str, to: int) -> Node:
    return Node("Cast", (source,), (result,), {"to": to}, graph.fresh(f"{result}_cast"))


def rounded_alone(
    graph: KnownGraph, layer: Layer, signatures: Mapping[int, Signature], halves: Halves
) -> Patch:
    """The layer in float32, with all that it reads and makes rounded as float16 would."""
    nodes, initializers = [], {}

    def rounded(source: str, result: str) -> str:
        half = graph.fresh(f"{source}_float16")
        if tensor := graph.tensor(source):
            initializers[half] = halves[tensor]
        else:
            nodes.append(cast(graph, source, half, TensorProto.FLOAT16))
        nodes.append(cast(graph, half, result, TensorProto.FLOAT))
        return result

    for node in (node for node in graph.in_order() if node in layer.nodes):
        inputs, outputs, signature = [*node.inputs], [*node.outputs], signatures[node.id]
        for at in signature.inputs:
            inputs[at] = rounded(inputs[at], graph.fresh(inputs[at]))
        for at in signature.outputs:
            outputs[at] = graph.fresh(outputs[at])
        nodes.append(replace(node, inputs=tuple(inputs), outputs=tuple(outputs)))
        for at in signature.outputs:
            rounded(outputs[at], node.outputs[at])
    return Patch(layer.reason, add=nodes, initializers=initializers)


class Float16Patches:
    """Call it with each graph, from the outermost."""

    def __init__(
        self, layers: Sequence[Layer], signatures: Mapping[int, Signature], halves: Halves
    ) -> None:
        self._layers, self._signatures, self._halves = layers, signatures, halves
        self._chosen = {node.id for layer in layers for node in layer.nodes}

    def __call__(self, graph: Workspace) -> Iterator[Patch]:
        if graph.parent is None:
            self._names: dict[tuple[Scope, str], str] = {}
        self._graph = graph
        for layer in self._layers:
            ids = [node.id for node in layer.nodes if node.id in graph.nodes]
            self._start()
            for node_id in sorted(ids, key=graph.positions.__getitem__):
                self._convert(graph.nodes[node_id])
            if ids:
                yield self._patch(layer.reason)
        self._start()
        for name in self._weights_of_subgraphs():
            self._half(name)
        if self._initializers:
            yield self._patch("Weights that subgraphs read are stored once, in float16.")

    def _start(self) -> None:
        self._nodes: dict[int, Node] = {}
        self._initializers: dict[str, Tensor] = {}
        self._removed: list[Node] = []
        self._freed: list[str] = []
        self._made: set[str] = set()

    def _patch(self, reason: str) -> Patch:
        return Patch(
            reason,
            remove=self._removed,
            add=[*self._nodes.values()],
            initializers=self._initializers,
            remove_initializers=self._freed,
        )

    def _add(self, node: Node) -> None:
        self._nodes[node.id] = node

    def _weights_of_subgraphs(self) -> Iterator[str]:
        graph = self._graph
        for body in (body for owner in graph.owners() for body in owner.subgraphs.values()):
            for node in (node for node in body.walk() if node.id in self._chosen):
                for name in map(node.input, self._signatures[node.id].inputs):
                    tensor = graph.tensor(name) if graph.defines(name) else None
                    if tensor and tensor.size >= _COPIED and name in body.captures:
                        yield name

    def _convert(self, node: Node) -> None:
        graph, signature = self._graph, self._signatures[node.id]
        inputs, outputs = [*node.inputs], [*node.outputs]
        for at in signature.inputs:
            inputs[at] = self._half(inputs[at])
        for at in signature.outputs:
            name = node.outputs[at]
            # A layer that came first may have cast this value already.
            if (half := self._known(name)) and (early := graph.producer(half)):
                self._removed.append(early)
            outputs[at] = half or self._new_name(name)
        self._add(replace(node, inputs=tuple(inputs), outputs=tuple(outputs)))
        for at in signature.outputs:
            self._give_back(outputs[at], node.outputs[at])

    def _give_back(self, half: str, name: str) -> None:
        self._add(cast(self._graph, half, name, TensorProto.FLOAT))
        for reader in self._graph.consumers(name):
            if reader.op in ("Shape", "Size"):
                self._add(replace(reader, inputs=(half,)))

    def _half(self, name: str) -> str:
        graph = self._graph
        if half := self._known(name):
            return half
        half = self._new_name(name)
        if (tensor := graph.tensor(name)) is None:
            self._add(cast(graph, name, half, TensorProto.FLOAT16))
            return half
        self._initializers[half] = self._halves[tensor]
        if tensor.size >= _COPIED and graph.defines(name) and name not in graph.outputs:
            if producer := graph.producer(name):
                self._removed.append(producer)
            else:
                self._freed.append(name)
            self._give_back(half, name)
        return half

    def _known(self, name: str) -> str:
        """The name of the float16 form of `name`, if this graph sees one."""
        graph: Workspace | None = self._graph
        while graph:
            half = self._names.get((graph.scope, name), "")
            if half in self._made or graph.defines(half):
                ends_two_casts = may_be_cast(graph, name) and may_be_cast(graph, half)
                return "" if ends_two_casts and graph is not self._graph else half
            graph = None if graph.defines(name) and not half else graph.parent
        return ""

    def _new_name(self, name: str) -> str:
        half = self._names[self._graph.scope, name] = self._graph.fresh(f"{name}_float16")
        self._made.add(half)
        return half
