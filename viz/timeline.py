"""The steps of a trace, and what happened between two of them, as the page lists them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from passlens.runtime.graph.cost import multiply_accumulates
from passlens.runtime.graph.errors import PasslensError, unknown_name
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.graph.shapes.model_types import Types
from passlens.runtime.graph.statistics import parameter_count, weight_bytes
from passlens.runtime.passes.catalog import PASSES, find_rule
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.trace import NearMiss, Rewrite, Step, Trace
from passlens.viz.families import family_of
from passlens.viz.graph_index import node_key
from passlens.viz.labels import clip
from passlens.viz.tables import step_label

if TYPE_CHECKING:
    from passlens.runtime.passes.blame import TraceVerification

Json = dict[str, Any]


def step_entries(trace: Trace) -> list[Json]:
    """One for each snapshot: the original, and the model after each step."""
    summaries = {definition.name: definition.summary.replace("`", "") for definition in PASSES}
    nodes = trace.original.op_counts().total()
    entries: list[Json] = [{"label": "original", "nodes": nodes, "changed": True}]
    for step in trace.steps:
        before, nodes = nodes, step.after.op_counts().total() if step.changed else nodes
        entries.append(
            {
                "label": step_label(step),
                "name": step.name,
                "round": step.round,
                "summary": summaries.get(step.name, ""),
                "changed": step.changed,
                "nodes": nodes,
                "delta": nodes - before,
                "rewrites": len(step.rewrites),
                "misses": len(step.refusals),
            }
        )
    return entries


def verdicts(trace: Trace, verification: TraceVerification | None) -> Json | None:
    """The verification marks: overall, and by snapshot."""
    if verification is None:
        return None
    steps = {at + 1: [v.status, v.reason] for at, v in verification.steps.items()}
    found: Json = {"overall": [verification.status, verification.reason], "steps": steps}
    if (at := verification.guilty_step) is not None and verification.guilty_rewrite:
        found["guilty"] = [at, trace.steps[at].rewrites.index(verification.guilty_rewrite)]
    return found


def most_telling_step(trace: Trace) -> int:
    """The snapshot to open on: after the step that removes most nodes, constants aside."""

    def weight(step: Step) -> tuple[int, int]:
        removed = (node for rewrite in step.rewrites for node in rewrite.removed)
        others = (node for rewrite in step.rewrites for node in (*rewrite.added, *rewrite.changed))
        return _operators(removed), _operators(others)

    changed = {at: weight(step) for at, step in enumerate(trace.steps, 1) if step.changed}
    return max(changed, key=changed.__getitem__, default=0)


def _operators(nodes: Iterable[Node]) -> int:
    return sum(node.op_type != "Constant" for node in nodes)


def find_span(trace: Trace, step: str, since: str | None = None) -> tuple[int, int]:
    """The two snapshots to compare for a step's label or number, for "all" or for "result"."""
    if step == "result":
        return len(trace.steps), len(trace.steps)
    if step == "all":
        return find_span(trace, since)[1] if since else 0, len(trace.steps)
    labels = ["original", *map(step_label, trace.steps)]
    if step.isdecimal() and step not in labels:
        if len(step) > 9 or int(step) >= len(labels):
            raise PasslensError(f"There is no step {step}: the last is {len(labels) - 1}.")
        last = int(step)
    elif step in labels:
        last = labels.index(step)
    else:
        raise unknown_name("step", step, ["all", "result", *labels])
    first = find_span(trace, since)[1] if since else max(last - 1, 0)
    return min(first, last), max(first, last)


def rewrite_groups(trace: Trace, first: int, last: int, limit: int, rules: Sequence[Rule]) -> Json:
    """The rewrites and near misses between two snapshots by rule, at most `limit` of each rule."""
    rewrites: dict[tuple[str, str], Json] = {}
    misses: dict[tuple[str, str], Json] = {}

    def group(groups: dict[tuple[str, str], Json], rule: str, title: str) -> Json:
        if (rule, title) not in groups:
            found = find_rule(rule, rules)
            doc = " ".join(found.doc.replace("`", "").split("\n\n")[0].split()) if found else ""
            groups[rule, title] = {
                "rule": rule,
                "title": title,
                "doc": doc,
                "count": 0,
                "items": [],
            }
        groups[rule, title]["count"] += 1
        return groups[rule, title]

    latest: dict[tuple[str, int | None], NearMiss] = {}
    for at, step in enumerate(trace.steps[first:last], first):
        for number, rewrite in enumerate(step.rewrites):
            if len(items := group(rewrites, rewrite.rule, _title(rewrite))["items"]) < limit:
                nodes = (*rewrite.added, *rewrite.changed, *rewrite.removed)
                key = node_key(nodes[0]) if nodes else None
                items.append({"rewrite": [at, number], "reason": rewrite.reason[:600], "key": key})
        latest |= {(miss.rule, miss.node.id if miss.node else None): miss for miss in step.refusals}
    # Over several steps, a near miss counts only if no later rewrite dealt with its node.
    left = {node.id for node in trace.steps[last - 1].after.graph.walk()} if latest else set()
    for miss in (miss for miss in latest.values() if not miss.node or miss.node.id in left):
        if len(items := group(misses, miss.rule, _words(miss.rule))["items"]) < limit:
            key = node_key(miss.node) if miss.node else None
            subject = clip(str(miss.node), 80) if miss.node else ""
            items.append({"reason": miss.reason[:600], "key": key, "subject": subject})
    return {"rewrites": list(rewrites.values()), "misses": list(misses.values())}


def _title(rewrite: Rewrite) -> str:
    """A fusion goes by the operator that it makes; anything else by its rule."""
    if rewrite.rule.startswith("fuse_"):
        results = {name for node in rewrite.removed for name in node.outputs}
        made = [node.op_type for node in rewrite.added if results.intersection(node.outputs)]
        if len(made) == 1 and family_of(made[0]) != "movement":
            return made[0]
    return _words(rewrite.rule)


def _words(rule: str) -> str:
    return rule[:1].upper() + rule[1:].replace("_", " ")


def totals(model: Model, types: Types | None) -> Json:
    """Multiply-accumulates are left out until the types are known."""
    found: Json = {"parameters": parameter_count(model), "bytes": weight_bytes(model)}
    if types is not None:
        cost = multiply_accumulates(model, types=types)
        found |= {"macs": cost.total, "uncounted": cost.uncounted, "assumed": cost.assumed}
    return found
