"""Runs one pass over a graph and its subgraphs."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import replace

from passlens.runtime.graph.model import Node
from passlens.runtime.graph.patch import Refusal, apply_patch
from passlens.runtime.graph.workspace import Workspace
from passlens.runtime.passes.pattern import find_matches
from passlens.runtime.passes.rule import Pass, Rule
from passlens.runtime.passes.trace import NearMiss, Rewrite, Step

VISITS_PER_NODE = 20
"""Bounds a pass whose rules undo each other."""


def run_pass(definition: Pass, graph: Workspace, round: int = 1) -> Step:
    started, before = time.perf_counter(), graph.snapshot()
    run = _Run(definition.rules)
    run.visit(graph)
    after = graph.snapshot()
    present = {node.id for node in after.graph.walk()} if run.misses else set()
    misses = tuple(miss for (_, node_id), miss in run.misses.items() if node_id in present)
    seconds = time.perf_counter() - started
    return Step(definition.name, before, after, tuple(run.rewrites), misses, round, seconds)


class _Run:
    def __init__(self, rules: tuple[Rule, ...]) -> None:
        self.candidates = [(rule, pattern) for rule in rules for pattern in rule.patterns]
        self.rewrites: list[Rewrite] = []
        self.misses: dict[tuple[str, int], NearMiss] = {}

    def visit(self, graph: Workspace) -> None:
        """Try the rules on each node in order, and again on the nodes that they bring."""
        pending = deque(node.id for node in graph.freeze().nodes)
        for _ in range(VISITS_PER_NODE * len(pending) + 1000):
            if not pending:
                break
            if not (node := graph.nodes.get(pending.popleft())):
                continue
            if rewrite := self._rewrite(graph, node):
                self.rewrites.append(rewrite)
                pending.extendleft(new.id for new in reversed(rewrite.changed + rewrite.added))
            elif node.attributes:
                self._visit_subgraphs(graph, node)

    def _visit_subgraphs(self, graph: Workspace, node: Node) -> None:
        for key in node.subgraphs:
            self.visit(inner := graph.enter(node, key))
            if swept := inner.leave():
                last = self.rewrites[-1]
                self.rewrites[-1] = replace(last, removed=(*last.removed, *swept))

    def _rewrite(self, graph: Workspace, node: Node) -> Rewrite | None:
        op = node.op
        for rule, pattern in self.candidates:
            if pattern.ops and op not in pattern.ops:
                continue
            for match in find_matches(pattern, graph, node):
                if (patch := rule.function(match)) is None:
                    continue
                result = patch if isinstance(patch, Refusal) else apply_patch(graph, patch)
                if isinstance(result, Refusal):
                    miss = NearMiss(rule.name, result.reason, node, graph.scope, result.needs_opset)
                    self.misses.setdefault((rule.name, node.id), miss)
                elif not isinstance(patch, Refusal):
                    self.misses.pop((rule.name, node.id), None)
                    nodes = (result.removed, result.added, result.changed)
                    return Rewrite(rule.name, patch.reason, *nodes, graph.scope, patch)
        return None
