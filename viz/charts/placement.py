"""A placement as tables, as JSON and as badges on the graph."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from passlens.runtime.execution.placement import Placement
from passlens.runtime.execution.providers import short_provider
from passlens.runtime.graph.model import Node
from passlens.viz.drawing.badges import Badge
from passlens.viz.labels import some_of
from passlens.viz.tables import Table


def partition_table(placement: Placement) -> Table:
    rows = []
    for number, part in enumerate(placement.partitions, 1):
        counts = Counter(node.op for node in part.nodes).most_common()
        operators = some_of([f"{count:,} {op}" for op, count in counts])
        rows.append([number, short_provider(part.provider), len(part.nodes), operators])
    return Table(["Partition", "Provider", "Nodes", "Operators"], rows)


def fallback_table(placement: Placement) -> Table:
    """A row for each operator and reason."""
    groups: dict[tuple[str, str, str], list[Node]] = defaultdict(list)
    for fallback in placement.fallbacks:
        key = fallback.node.op, short_provider(fallback.provider), fallback.reason
        groups[key].append(fallback.node)
    rows = [
        [op, len(nodes), provider, reason, some_of([node.label for node in nodes], 2)]
        for (op, provider, reason), nodes in groups.items()
    ]
    return Table(["Operator", "Count", "Runs on", "Reason", "Nodes"], rows)


def placement_badges(placement: Placement) -> dict[int, Badge]:
    """By node id. The provider's own partitions take turns among the colours."""
    badges, shade = dict[int, Badge](), 0
    for number, part in enumerate(placement.partitions, 1):
        is_own = part.provider == placement.provider
        badge = Badge(short_provider(part.provider), number, shade if is_own else None)
        badges |= {node.id: badge for node in part.nodes}
        shade += is_own
    return badges


def placement_record(placement: Placement) -> dict[str, Any]:
    return {
        "provider": placement.provider,
        "partitions": [
            {"provider": part.provider, "nodes": [node.label for node in part.nodes]}
            for part in placement.partitions
        ],
        "fallbacks": [
            vars(fallback) | {"node": fallback.node.label, "op": fallback.node.op}
            for fallback in placement.fallbacks
        ],
        "removed": [node.label for node in placement.removed],
    }
