"""Finds the layers that the user has pinned in float."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from passlens.runtime.errors import PasslensError, unknown_name
from passlens.runtime.graph.model import Node
from passlens.runtime.passes.precision.records import Layer
from passlens.runtime.passes.trace import Trace


class Ancestry:
    """Users know the original's nodes, which the optimizer may have merged into others."""

    def __init__(self, trace: Trace) -> None:
        self.nodes = [*trace.original.graph.walk(), *trace.model.graph.walk()]
        self._sources: dict[int, set[Node]] = {n.id: {n} for n in trace.original.graph.walk()}
        for rewrite in (rewrite for step in trace.steps for rewrite in step.rewrites):
            gone = set().union(*(self._sources.get(node.id, ()) for node in rewrite.removed))
            for node in (*rewrite.added, *rewrite.changed):
                self._sources[node.id] = self._sources.get(node.id, set()) | gone

    def check(self, keep: Sequence[str]) -> None:
        """Refuses a name that means nothing, before any long work."""
        for name in keep:
            if not any(_names(name, node) for node in self.nodes):
                raise unknown_name("node or group", name, {n.label: 0 for n in self.nodes})

    def pinned(self, keep: Sequence[str], layers: Sequence[Layer]) -> dict[Layer, str]:
        """Each with the first of `keep` that names it."""
        self.check(keep)
        found: dict[Layer, str] = {}
        for name in keep:
            named = [layer for layer in layers if layer.name == name] or [
                layer for layer in layers if any(_names(name, n) for n in self._origins(layer))
            ]
            if not named:
                example = f', such as "{layers[0].name}"' if layers else ""
                raise PasslensError(f'"{name}" names no layer to be quantized. Name one{example}.')
            found = dict.fromkeys(named, name) | found
        return found

    def _origins(self, layer: Layer) -> set[Node]:
        return {*layer.nodes}.union(*(self._sources.get(node.id, ()) for node in layer.nodes))


def _names(name: str, node: Node) -> bool:
    """By its name or a result's, its operator, a group that its name lies in, or a pattern."""
    if not name.strip("/"):
        return False
    in_group = f"/{name.strip('/')}/" in f"/{node.label}" or node.label.startswith(f"{name}.")
    exact = name in (node.label, node.op_type, *node.outputs)
    return exact or in_group or fnmatchcase(node.label, name)
