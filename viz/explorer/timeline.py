"""The timeline's data: a trace's steps, verdicts, rewrites and near misses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from passlens.runtime.errors import PasslensError, unknown_name
from passlens.runtime.graph.model import Node
from passlens.runtime.operators.families import family_of
from passlens.runtime.passes.catalog import find_rule
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.trace import NearMiss, Rewrite, Step, Trace
from passlens.runtime.wording import listed
from passlens.viz.drawing.keys import node_key
from passlens.viz.explorer.repeated_rewrites import Instances, Placed, left_out, list_once
from passlens.viz.labels import LONGEST_REASON, clip
from passlens.viz.quantization import layer_of
from passlens.viz.tables import step_label

if TYPE_CHECKING:
    from passlens.runtime.checking.verdict import Verdict

Json = dict[str, Any]


def step_entries(trace: Trace) -> list[Json]:
    """One for each snapshot: the original, and the model after each step."""
    nodes = trace.original.op_counts().total()
    entries: list[Json] = [{"label": "original", "nodes": nodes, "changed": True}]
    for step in trace.steps:
        before, nodes = nodes, step.after.op_counts().total() if step.changed else nodes
        entries.append(
            {
                "label": step_label(step),
                "name": step.name,
                "round": 1 if step.lossy else step.round,
                "lossy": step.lossy,
                "summary": _summary(step),
                "changed": step.changed or bool(step.failure),
                "nodes": nodes,
                "delta": nodes - before,
                "rewrites": len(step.rewrites),
                "misses": len(step.refusals),
            }
        )
    return entries


def _summary(step: Step) -> str:
    summary = step.summary.replace("`", "")
    return f"Lossy: {step.quantization.accuracy}. {summary}" if step.quantization else summary


def verdicts(trace: Trace, verification: Verdict | None) -> Json | None:
    """The verification marks: overall, and by snapshot."""
    if verification is None:
        return None
    steps = {at + 1: [v.label, v.reason] for at, v in verification.steps.items()}
    found: Json = {"overall": [verification.label, verification.reason], "steps": steps}
    found |= {"judges": listed(verification.judges), "notes": list(verification.notes)}
    if verification.guilty_rewrite is not None:
        found["guilty"] = [verification.guilty_step, verification.guilty_rewrite]
    return found


def most_telling_step(trace: Trace) -> int:
    """The snapshot to open on: after the step that removes most nodes, constants aside."""

    def weight(step: Step) -> tuple[int, int]:
        removed = (node for rewrite in step.rewrites for node in rewrite.removed)
        others = (node for rewrite in step.rewrites for node in (*rewrite.added, *rewrite.changed))
        return _operators(removed), _operators(others)

    if trace.failure or trace.quantization:
        return len(trace.steps)
    changed = {at: weight(step) for at, step in enumerate(trace.steps, 1) if step.changed}
    return max(changed, key=changed.__getitem__, default=0)


def _operators(nodes: Iterable[Node]) -> int:
    return sum(node.op != "Constant" for node in nodes)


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


def rewrite_groups(
    trace: Trace, first: int, last: int, limit: int, rules: Sequence[Rule], instances: Instances
) -> Json:
    """The rewrites and near misses between two snapshots by rule, at most `limit` of each rule."""
    rewrites: defaultdict[tuple[str, str], list[Placed]] = defaultdict(list)
    for at, step in enumerate(trace.steps[first:last], first):
        for number, rewrite in enumerate(step.rewrites):
            nodes = (*rewrite.added, *rewrite.changed, *rewrite.removed)
            item = _item(rewrite.reason, nodes[0] if nodes else None)
            if (
                step.lossy
                and (record := trace.quantization)
                and (layer := layer_of(rewrite, record))
            ):
                item["subject"] = clip(str(layer.nodes[0]), 80)
            item["rewrite"] = [at, number]
            rewrites[rewrite.rule, _title(rewrite)].append(
                (item, instances.of_rewrite.get(rewrite))
            )
    misses: defaultdict[tuple[str, str], list[Placed]] = defaultdict(list)
    for miss in standing_misses(trace.steps[first:last]):
        subject = clip(str(miss.node), 80) if miss.node else ""
        waiting = f"It waits for opset {miss.needs_opset}, which a later step brings."
        item = _item(waiting if only_waits(miss, trace) else miss.reason, miss.node)
        misses[miss.rule, _words(miss.rule)].append(
            (item | {"subject": subject}, instances.holding(miss.node))
        )

    def group(rule: str, title: str, items: list[Placed]) -> Json:
        doc = _first_paragraph(find_rule(rule, rules))
        return {
            "rule": rule,
            "title": title,
            "doc": doc,
            "count": len(items),
            "items": list_once(items)[:limit],
        }

    return {
        "rewrites": [group(*names, items) for names, items in rewrites.items()],
        "misses": [group(*names, items) for names, items in misses.items()],
        "uneven": list(_uneven(trace, {rule for rule, _ in rewrites}, instances)),
    }


def _uneven(trace: Trace, rules: set[str], instances: Instances) -> Iterator[Json]:
    """It goes by the whole trace, since a later round may do what this one left."""
    if not instances.of_rewrite:
        return
    done: defaultdict[str, list[Rewrite]] = defaultdict(list)
    for rewrite in (r for step in trace.steps for r in step.rewrites if r.rule in rules):
        done[rewrite.rule].append(rewrite)
    standing = [miss for miss in standing_misses(trace.steps) if not only_waits(miss, trace)]
    for rule, rewrites in done.items():
        titles = set(map(_title, rewrites))
        title = titles.pop() if len(titles) == 1 else _words(rule)
        if title == _words(rule):  # The headline goes on with "fused in".
            title = _words(rule.removeprefix("fuse_"))
        for found in left_out(instances, rewrites, [m for m in standing if m.rule == rule]):
            yield found | {"title": title}


def standing_misses(steps: Sequence[Step]) -> list[NearMiss]:
    """Each rule's latest refusal at each node, unless a later rewrite removed that node."""
    misses = (miss for step in steps for miss in step.refusals)
    latest = {(miss.rule, miss.node.id if miss.node else None): miss for miss in misses}
    left = {node.id for node in steps[-1].after.graph.walk()} if latest else set()
    return [miss for miss in latest.values() if not miss.node or miss.node.id in left]


def only_waits(miss: NearMiss, trace: Trace) -> bool:
    """Whether all that the rule lacked was an opset that the result has."""
    return miss.needs_opset is not None and miss.needs_opset <= trace.model.opset


def _item(reason: str, node: Node | None) -> Json:
    return {"reason": reason[:LONGEST_REASON], "key": node_key(node) if node else None}


def _first_paragraph(rule: Rule | None) -> str:
    return " ".join(rule.doc.replace("`", "").split("\n\n")[0].split()) if rule else ""


def _title(rewrite: Rewrite) -> str:
    """A fusion goes by the operator that it makes; anything else by its rule."""
    if rewrite.rule.startswith("fuse_"):
        results = {name for node in rewrite.removed for name in node.outputs}
        made = [node for node in rewrite.added if results.intersection(node.outputs)]
        if len(made) == 1 and family_of(made[0]) != "movement":
            return made[0].op
    return _words(rewrite.rule)


def _words(rule: str) -> str:
    return rule[:1].upper() + rule[1:].replace("_", " ")
