"""The graph that onnxruntime really runs, with each node traced back to those that it came from.

onnxruntime keeps no record of that, but it makes new names out of old ones. So it gets a copy in
which each node, and each value that the node makes, is named by the node's number.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.onnxruntime_backend import OnnxRuntimeSession, serialize
from passlens.runtime.execution.onnxruntime_options import warn_of_options
from passlens.runtime.execution.options import ProviderOptions
from passlens.runtime.execution.providers import CPU
from passlens.runtime.formats.reading import load
from passlens.runtime.graph.model import Graph, Model, Node
from passlens.runtime.graph.naming import rename_values
from passlens.runtime.graph.order import sort_nodes

_TAG = re.compile(r"passlens(\d+)n(?:(\d+)v)?")
_GLUE = {"Cast", "Transpose", "ReorderInput", "ReorderOutput", "MemcpyFromHost", "MemcpyToHost"}
"""onnxruntime adds these between types, layouts and devices, and names them after a neighbour."""


class Deployment:
    """A session on the numbered model. Its files are kept in `folder`."""

    def __init__(
        self,
        model: Model,
        provider: str,
        options: ProviderOptions,
        folder: Path,
        adjust: Callable[[Any], None],
    ) -> None:
        warn_of_options(provider, options)
        self._originals: list[Node] = []
        self._numbered = self._number(model.graph)
        source = serialize(replace(model, graph=self._numbered), folder)
        target = folder / "deployed.onnx"

        def saving(settings: Any) -> None:
            adjust(settings)
            settings.optimized_model_filepath = str(target)
            key = "session.optimized_model_external_initializers_file_name"
            settings.add_session_config_entry(key, "deployed.data")

        try:
            try:
                self.session = OnnxRuntimeSession(source, provider, options, adjust=saving)
                self.graph = load(target).graph
            except PasslensError:
                if provider == CPU:
                    raise
                # What a provider has compiled cannot be saved, so only names can be traced.
                self.session = OnnxRuntimeSession(source, provider, options, adjust=adjust)
                self.graph = self._numbered
        except PasslensError as error:
            raise type(error)(self.in_own_names(str(error))) from error

    def in_own_names(self, text: str) -> str:
        def name(tag: re.Match[str]) -> str:
            node = self._originals[int(tag[1])]
            return node.outputs[int(tag[2])] if tag[2] else node.label

        return _TAG.sub(name, text)

    def named_in(self, name: str) -> list[Node]:
        """The model's nodes that one of onnxruntime's names was made from."""
        return [self._originals[number] for number in _numbers([name])]

    @cached_property
    def origins(self) -> dict[int, tuple[Node, ...]]:
        """By the id of a node of `graph`. Those that onnxruntime added have none."""
        nodes = [node for _, graph in self.graph.scopes() for node in sort_nodes(graph.nodes)]
        found = {node.id: self._named_by(node) for node in nodes}
        stored = [name for _, graph in self.graph.scopes() for name in graph.initializers]
        read = [name for node in nodes for name in node.inputs]
        accounted = _numbers([*stored, *read]).union(*found.values())
        for node in nodes:
            found[node.id] |= self._upstream(node, found[node.id], accounted)
        self._add_epilogues(nodes, found)
        readers = {name: node for node in nodes for name in node.inputs if name}
        for node in reversed(nodes):  # The first parts of a node that became several.
            if not found[node.id] and node.op_type not in _GLUE and node.outputs[0] in readers:
                found[node.id] = found[readers[node.outputs[0]].id]
        return {key: tuple(self._originals[n] for n in sorted(it)) for key, it in found.items()}

    def _number(self, graph: Graph) -> Graph:
        nodes, names = [], dict[str, str]()
        for node in sort_nodes(graph.nodes):
            tag = f"passlens{len(self._originals)}n"
            self._originals.append(node)
            names |= {name: f"{tag}{at}v" for at, name in enumerate(node.outputs) if name}
            bodies = {name: self._number(body) for name, body in node.subgraphs.items()}
            nodes.append(replace(node.with_subgraphs(bodies), name=tag))
        return rename_values(replace(graph, nodes=tuple(nodes)), names)

    @cached_property
    def _producers(self) -> dict[int, set[int]]:
        """For each number, those of the nodes whose results it reads. Constants are not work."""
        return {
            number: {n for n in _numbers(node.inputs) if self._originals[n].op != "Constant"}
            for node in self._numbered.walk()
            for number in _numbers([node.name])
        }

    def _named_by(self, node: Node) -> set[int]:
        numbers = _numbers([node.name, *node.outputs])
        if node.op_type in _GLUE:
            return {n for n in numbers if self._originals[n].op_type == node.op_type}
        return numbers

    def _upstream(self, node: Node, start: set[int], accounted: set[int]) -> set[int]:
        """The nodes before `start` that have vanished, as far as one of the kind of `node`."""
        reached, waiting = set[int](), list(start)
        while waiting:
            number = waiting.pop()
            if self._originals[number].op_type != node.op_type:
                waiting += (new := self._producers[number] - accounted - reached)
                reached |= new
        return reached

    def _add_epilogues(self, nodes: list[Node], found: dict[int, set[int]]) -> None:
        """A Conv in the CPU's own layout takes in the Add and the activation after it unnamed.

        Of the two that an Add reads, it is the later one, which reads the other.
        """
        claimed = set().union(*found.values())
        owners = {
            number: at
            for at, node in enumerate(nodes)
            if node.op == "com.microsoft.nchwc.Conv"
            for number in found[node.id]
        }
        for number, producers in sorted(self._producers.items()):
            if number not in claimed and (before := producers & owners.keys()):
                owners[number] = max(owners[producer] for producer in before)
                found[nodes[owners[number]].id].add(number)


def _numbers(names: Iterable[str]) -> set[int]:
    return {int(tag[1]) for name in names for tag in _TAG.finditer(name)}
