"""Spelling out: a node that the target lacks becomes simpler nodes that it has.

Spellings are ordinary rewrites at the model's own opset. They leave a graph that `downgrade` only
has to write in older forms.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import TypeAlias

from passlens.runtime.graph.model import Model, Node
from passlens.runtime.operators.schema import find_schema, is_extension
from passlens.runtime.passes.driver import Pass
from passlens.runtime.passes.opset.builder import Builder, CannotSpell
from passlens.runtime.passes.opset.type_constraints import type_objection
from passlens.runtime.passes.pattern import Match, op
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.stage import PassContext
from passlens.runtime.passes.target import Target
from passlens.runtime.passes.trace import Step
from passlens.runtime.rewriting.patch import Patch, Refusal
from passlens.runtime.rewriting.workspace import Workspace

Spell: TypeAlias = Callable[[Builder], str | Sequence[str] | None]
"""Returns the values that replace the node's outputs, or None to leave it. Raises CannotSpell."""


@dataclass(frozen=True)
class Spelling(Rule):
    since: int = 0
    """The opset that brought the form that it removes. 0 if it removes the operator itself."""
    needs: tuple[str, ...] = ()
    """All that it makes. Given for operators that other spellings may use on their way."""


def spelling(ops: str, *, since: int = 0, needs: str = "") -> Callable[[Spell], Spelling]:
    pattern = op(ops.split())
    return lambda spell: Spelling((pattern,), spell, since, (*needs.split(),))


def spellings_in(*modules: object) -> tuple[Spelling, ...]:
    members = (member for module in modules for member in vars(module).values())
    return tuple(member for member in members if isinstance(member, Spelling))


class SpellOut(Pass):
    def run(self, model: Model, context: PassContext) -> Iterator[Step]:
        spellings = [rule for rule in self.rules if isinstance(rule, Spelling)]
        rules = tuple(_for_target(rule, context.target, spellings) for rule in spellings)
        plain = Pass(self.name, self.level, self.summary, rules)
        yield from plain.run_for(Target(), model, context)  # They heed the target themselves.


def _for_target(rule: Spelling, target: Target, others: Sequence[Spelling]) -> Rule:
    def reachable(op: str) -> bool:
        ways = (s.needs for s in others if s.needs and op in s.patterns[0].ops)
        return target.lists(op) or any(all(map(reachable, needs)) for needs in ways)

    @wraps(rule.function)
    def spell(match: Match) -> Patch | Refusal | None:
        graph, node = match.graph, match.root
        forced = _opset_objection(graph, node, rule.since, target)
        why = forced or ("" if rule.since else _operator_objection(graph, node, target))
        if not why:
            return None
        build = Builder(graph, node)
        try:
            results = rule.function(build)
        except CannotSpell as obstacle:
            return Refusal(f"{node} cannot be spelled out: it {obstacle}.")
        if results is None:
            return None
        results = [results] if isinstance(results, str) else results
        nodes = build.needed(results)
        lacking = [op for op in _computed_ops(build, nodes) if not reachable(op)]
        if lacking and not forced:
            return Refusal(
                f"Spelling out {node} needs {', '.join(lacking)}, which the target lacks too."
            )
        counts = Counter(new.op for new in nodes)
        made = ", ".join(op if n == 1 else f"{n} {op}" for op, n in counts.items())
        reason = f"{node} {why}, so it becomes {made or 'its input'}."
        return build.patch(reason, results)

    return replace(rule, function=spell)


def _opset_objection(graph: Workspace, node: Node, since: int, target: Target) -> str:
    if not target.opset or node.domain:
        return ""
    if since:
        crossed = target.opset < since <= graph.opset
        return f"has a form that came with opset {since}" if crossed else ""
    schema = find_schema(node.op_type, target.opset)
    if schema is None or (schema.deprecated and target.opset < graph.opset):
        return f"is no operator of opset {target.opset}"
    objection = type_objection(graph, node, schema) if target.opset < graph.opset else ""
    return objection and f"{objection} at opset {target.opset}"


def _operator_objection(graph: Workspace, node: Node, target: Target) -> str:
    if not target.lists(node.op):
        return "is not among the target's operators"
    return (
        "is not standard" if target.operators is None and is_extension(node, graph.opsets) else ""
    )


def _computed_ops(build: Builder, nodes: Sequence[Node]) -> list[str]:
    """The operators of the new nodes, but for those that constant folding will remove."""
    constants, ops = set(build.constants), []
    for node in nodes:
        if all(name in constants or build.graph.tensor(name) for name in node.uses):
            constants.update(node.outputs)
        else:
            ops.append(node.op)
    return list(dict.fromkeys(ops))
