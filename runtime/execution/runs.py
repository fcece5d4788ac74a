"""A run of a model that can be repeated, and watched node by node on any provider."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from onnx import TensorProto

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.options import Options
from passlens.runtime.execution.providers import BUILTIN, resolve_provider
from passlens.runtime.execution.session import Session
from passlens.runtime.graph.model import Graph, Model, Node, Scope, Value
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.value_types import TensorType

Watcher: TypeAlias = Callable[[Node, int, list[Any]], None]
"""Hears a node, how often it ran before (in a Loop or Scan), and its outputs by position."""

_NODES_A_RUN = 128


class StopRun(Exception):
    """A watcher raises this to end the run."""


@dataclass(frozen=True, eq=False)
class Run:
    """A model with all that it takes to run it again."""

    model: Model
    feeds: Mapping[str, Any]
    provider: str = BUILTIN
    options: Options = None
    cancel: threading.Event | None = None
    timeout: float | None = None

    def open(self) -> Session:
        return Session(self.model, self.provider, self.options)

    def outputs(self) -> dict[str, Any]:
        values = self.open().run(None, self.feeds, cancel=self.cancel, timeout=self.timeout)
        return {v.name: value for v, value in zip(self.model.graph.outputs, values, strict=True)}

    def watch(self, watcher: Watcher, only: Node | None = None) -> None:
        """Run node by node. `only` says that no other node matters, which can save work."""
        turns: Counter[int] = Counter()

        def observer(scope: Scope, node: Node, outputs: list[Any], seconds: float) -> None:
            turns[node.id] += 1
            watcher(node, turns[node.id] - 1, outputs)

        with suppress(StopRun):
            if resolve_provider(self.provider) == BUILTIN:
                self.open().observe(self.feeds, observer, cancel=self.cancel, timeout=self.timeout)
            else:
                for node, outputs in self._expose(only):
                    watcher(node, 0, outputs)

    def _expose(self, only: Node | None) -> Iterator[tuple[Node, list[Any]]]:
        """Another runtime shows only a graph's outputs, so a few values at a time become that."""
        graph = self.model.graph
        if only and only not in graph.nodes:
            raise PasslensError(f'{only} is in a subgraph, where only "builtin" can look.')
        nodes = (only,) if only else sort_nodes(graph.nodes)
        declared = {value.name for value in graph.outputs}
        for start in range(0, len(nodes), _NODES_A_RUN):
            part = nodes[start : start + _NODES_A_RUN]
            extra = [Value(n) for node in part for n in node.outputs if n and n not in declared]
            exposed = replace(self.model, graph=replace(graph, outputs=(*graph.outputs, *extra)))
            values = replace(self, model=exposed).outputs()
            for node in part:
                yield node, [values.get(name) for name in node.outputs]


def start_provider(provider: str, options: Options) -> None:
    """Raise if the provider or its options are wrong, and load what it loads on first use."""
    x, y = (Value(name, TensorType(TensorProto.FLOAT, (1,))) for name in "xy")
    graph = Graph("probe", (Node("Relu", ("x",), ("y",)),), (x,), (y,))
    Session(Model(graph, {"": 17}, 8), provider, options)
