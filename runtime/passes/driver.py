"""A pass: the stage that applies a few rules over a graph and its subgraphs."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

from passlens.runtime.errors import ModelError
from passlens.runtime.garbage import collection_paused
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.passes.disputed_sizes import nodes_to_keep
from passlens.runtime.passes.pattern import Pattern, find_matches
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.stage import PassContext
from passlens.runtime.passes.target import Target
from passlens.runtime.passes.trace import NearMiss, Rewrite, Step
from passlens.runtime.rewriting.patch import Patch, Refusal, apply_patch
from passlens.runtime.rewriting.workspace import Workspace

VISITS_PER_NODE = 20
"""Bounds a pass whose rules undo each other."""


@dataclass(frozen=True)
class Pass:
    name: str
    level: str
    """The lowest level that runs it."""
    summary: str
    rules: tuple[Rule, ...] = ()
    waits: bool = False
    """Whether it runs only in a round in which the others have found nothing to do."""

    def run(self, model: Model, context: PassContext) -> Iterator[Step]:
        return self.run_for(context.target, model, context)

    def run_for(self, target: Target, model: Model, context: PassContext) -> Iterator[Step]:
        """Patches that would bring in what `target` lacks are refused."""
        graph, run = context.workspace(model), _Run(self.rules, target)
        try:
            with collection_paused():  # A pass makes no cycles, and a trace is long to search.
                run.visit(graph)
                after = graph.snapshot()
                if run.rewrites and (kept := nodes_to_keep(model, graph)):
                    graph, run = context.workspace(model), _Run(self.rules, target)
                    graph.kept = kept
                    run.visit(graph)
                    graph.kept, after = {}, graph.snapshot()
        except ModelError as error:
            raise ModelError(f'The pass "{self.name}" failed: {error}') from error
        misses = tuple(run.misses.values())
        if misses and run.rewrites:
            present = {node.id for node in after.graph.walk()}
            misses = tuple(miss for miss in misses if miss.node is None or miss.node.id in present)
        yield Step(self.name, model, after, (*run.rewrites,), misses, context.round, self.summary)


class _Run:
    def __init__(self, rules: tuple[Rule, ...], target: Target) -> None:
        self.target = target
        self.graph_rules = [rule for rule in rules if not rule.patterns]
        patterns = [(rule, pattern) for rule in rules for pattern in rule.patterns]
        self.for_any_op = [(rule, pattern) for rule, pattern in patterns if not pattern.ops]
        self.by_op: dict[str, list[tuple[Rule, Pattern]]] = {
            op: [entry for entry in patterns if op in entry[1].ops or not entry[1].ops]
            for _, pattern in patterns
            for op in pattern.ops
        }
        self.rewrites: list[Rewrite] = []
        self.misses: dict[tuple[str, int], NearMiss] = {}

    def visit(self, graph: Workspace) -> None:
        for rule in self.graph_rules:
            for answer in rule.function(graph):
                if isinstance(answer, Patch):
                    self._apply(graph, rule, answer, next(iter(answer.remove), None))
                else:
                    self._apply(graph, rule, answer[1], answer[0])
        self._visit_nodes(graph)
        for owner in graph.owners():
            for key in owner.subgraphs if owner.id in graph.nodes else ():
                self.visit(inner := graph.enter(owner, key))
                if swept := inner.leave():
                    last = self.rewrites[-1]
                    self.rewrites[-1] = replace(last, removed=(*last.removed, *swept))

    def _visit_nodes(self, graph: Workspace) -> None:
        """Try the rules on each node in order, and again on the nodes that they bring."""
        pending = deque(node.id for node in graph.find(None if self.for_any_op else self.by_op))
        for _ in range(VISITS_PER_NODE * len(graph.nodes) + 100):
            if not pending:
                break
            node = graph.nodes.get(pending.popleft())
            if node and (rewrite := self._rewrite(graph, node)):
                pending.extendleft(new.id for new in reversed(rewrite.added + rewrite.changed))

    def _rewrite(self, graph: Workspace, node: Node) -> Rewrite | None:
        for rule, pattern in self.by_op.get(node.op, self.for_any_op):
            for match in find_matches(pattern, graph, node):
                answer = rule.function(match)
                if answer and (rewrite := self._apply(graph, rule, answer, node, *match.seen)):
                    return rewrite
        return None

    def _apply(
        self, graph: Workspace, rule: Rule, answer: Patch | Refusal, node: Node | None, *seen: Node
    ) -> Rewrite | None:
        if self.target and isinstance(answer, Patch):
            answer = _off_target(self.target, graph, answer, node) or answer
        result = answer if isinstance(answer, Refusal) else apply_patch(graph, answer)
        key = (rule.name, node.id if node else -1)
        if isinstance(result, Refusal):
            miss = NearMiss(rule.name, result.reason, node, graph.scope, result.needs_opset)
            if key not in self.misses or (miss.needs_opset and not self.misses[key].needs_opset):
                self.misses[key] = miss
            return None
        assert isinstance(answer, Patch)
        self.misses.pop(key, None)
        nodes = (result.removed, result.added, result.changed)
        ids = tuple(other.id for other in (node, *seen) if other)
        self.rewrites.append(Rewrite(rule.name, answer.reason, *nodes, graph.scope, answer, ids))
        return self.rewrites[-1]


def _off_target(
    target: Target, graph: Workspace, patch: Patch, node: Node | None
) -> Refusal | None:
    """A patch may keep the operators that it replaces, and those of a body that it inlines."""
    old = [*patch.remove, *filter(None, [node])]
    old += (graph.nodes[new.id] for new in patch.add if new.id in graph.nodes)
    if any(gone.subgraphs or graph.model.function(gone) for gone in patch.remove):
        return None
    brought = (new.op for new in patch.add if all(new.op != gone.op for gone in old))
    return next(map(Refusal, filter(None, map(target.objection, brought))), None)
