"""Which provider takes each node, the partitions that result, and why a node falls back."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.deployment import Deployment
from passlens.runtime.execution.kernel_tables import KernelTables
from passlens.runtime.execution.onnxruntime_options import LEVEL
from passlens.runtime.execution.options import Options, ProviderOptions
from passlens.runtime.execution.providers import BUILTIN, provider_chain, short_provider
from passlens.runtime.execution.session import Session
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.graph.model import Graph, Model, Node
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.operators.shapes.model_types import infer_types, visible_in
from passlens.runtime.wording import counted, listed


@dataclass(frozen=True)
class Partition:
    """Nodes that one provider can run without waiting for another."""

    provider: str
    nodes: tuple[Node, ...]


@dataclass(frozen=True)
class Fallback:
    node: Node
    provider: str
    """Where it runs instead."""
    cause: str
    """"type", "opset", "no kernel", or "declined" where the kernel tables give no reason."""
    reason: str


@dataclass(frozen=True, eq=False)
class Placement:
    """Where the nodes of a model run. It prints as a sentence."""

    provider: str
    partitions: tuple[Partition, ...]
    fallbacks: tuple[Fallback, ...]
    removed: tuple[Node, ...]
    """Folded into constants or merged away before the providers choose."""

    def __str__(self) -> str:
        own = [part for part in self.partitions if part.provider == self.provider]
        taken = sum(len(part.nodes) for part in own)
        text = (
            f"{short_provider(self.provider)} takes {taken:,} of "
            f"{counted(taken + len(self.fallbacks), 'node')}, in {counted(len(own), 'partition')}."
        )
        others = [short_provider(fallback.provider) for fallback in self.fallbacks]
        if others:
            shares = [f"{others.count(name):,} to {name}" for name in dict.fromkeys(others)]
            text += f" Falling back: {listed(shares)}."
        if self.removed:
            text += f" Folded or merged away beforehand: {len(self.removed):,} more."
        return text


def place_nodes(model: Source, provider: str, options: Options = None) -> Placement:
    """Ask `provider` which nodes it takes. The model is loaded on it, but not run."""
    model, chain = load(model), provider_chain(provider)
    if chain == [BUILTIN]:
        Session(model, BUILTIN, options)  # It takes all of a model, or says what it lacks.
        placed = {node.id: BUILTIN for node in model.graph.walk()}
    else:
        # The providers choose after the basic optimizations, and before all others.
        placed = _ask(model, chain[0], ProviderOptions({LEVEL: "basic"}).updated(options))
    graphs = [graph for _, graph in model.graph.scopes()]
    return Placement(
        chain[0],
        tuple(part for graph in graphs for part in _partitions(graph, placed)),
        tuple(_fallbacks(model, chain, placed)) if set(placed.values()) - {chain[0]} else (),
        tuple(node for node in model.graph.walk() if node.id not in placed),
    )


def _ask(model: Model, provider: str, options: ProviderOptions) -> dict[int, str]:
    """The provider by node id."""

    def record(settings: Any) -> None:
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")

    with tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True) as folder:
        deployment = Deployment(model, provider, options, Path(folder), record)
    session = deployment.session.native
    if not hasattr(session, "get_provider_graph_assignment_info"):
        raise PasslensError("This onnxruntime does not tell where nodes run. Upgrade it.")
    origins: dict[str, list[Node]] = defaultdict(list)
    for node in deployment.graph.walk():  # The parts of an expanded function have no names.
        origins[node.name or node.op_type] += deployment.origins[node.id]
    placed: dict[int, str] = {}
    chain = provider_chain(provider)
    parts = session.get_provider_graph_assignment_info()
    # A node that became several has fallen back if any of them has, so the later providers win.
    for part in sorted(parts, key=lambda part: chain.index(part.ep_name)):
        for taken in part.get_nodes():
            for node in (*deployment.named_in(taken.name), *origins[taken.name or taken.op_type]):
                placed[node.id] = part.ep_name
    return placed


def _partitions(graph: Graph, placed: Mapping[int, str]) -> list[Partition]:
    """Groups a provider's nodes by the most changes of provider on any path to them."""
    sources: dict[str, set[tuple[int, str]]] = {}
    groups: dict[tuple[int, str], list[Node]] = defaultdict(list)
    for node in sort_nodes(graph.nodes):
        before = {source for name in node.uses for source in sources.get(name, ())}
        if provider := placed.get(node.id):
            changes = max((count + (other != provider) for count, other in before), default=0)
            groups[changes, provider].append(node)
            before = {(changes, provider)}
        sources |= dict.fromkeys(node.outputs, before)
    return [Partition(key[1], tuple(nodes)) for key, nodes in sorted(groups.items())]


def _fallbacks(model: Model, chain: list[str], placed: Mapping[int, str]) -> Iterator[Fallback]:
    """The reason is that of the last provider to pass the node by."""
    tables, types = KernelTables(model.opsets), infer_types(model)
    for scope, graph in model.graph.scopes():
        for node in graph.nodes:
            if (provider := placed.get(node.id, chain[0])) != chain[0]:
                passed = chain[chain.index(provider) - 1]
                yield Fallback(
                    node, provider, *tables.why_not(passed, node, visible_in(types, scope))
                )
