"""The stage that gives a model exactly the target's opset."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.model import Model
from passlens.runtime.passes.driver import Pass
from passlens.runtime.passes.opset.downgrade import (
    NAME,
    CannotDowngrade,
    downgrade_model,
    oldest_ir_version,
)
from passlens.runtime.passes.opset.upgrade import upgrade_model
from passlens.runtime.passes.opset.upgrade_operators import CannotUpgrade
from passlens.runtime.passes.stage import PassContext
from passlens.runtime.passes.trace import NearMiss, Rewrite, Step

MOST_LISTED = 10


class SetOpset(Pass):
    def run(self, model: Model, context: PassContext) -> Iterator[Step]:
        """Raises ModelError, with the nodes in the way, if the opset is out of reach."""
        target = context.target.opset or model.opset
        failure = f"The opset cannot go from {model.opset} to {target}"
        try:
            after, rewrites = _converted(model, target)
        except CannotUpgrade as obstacle:
            raise ModelError(f"{failure}: {obstacle}") from None
        except CannotDowngrade as error:
            raise ModelError(f"{failure}: {_listed(error.obstacles, context)}") from None
        after = _without_unused_domains(after)
        if context.target.opset and not after.functions:
            oldest = oldest_ir_version(after)
            after = replace(after, ir_version=oldest) if oldest < after.ir_version else after
        rewrites[:0] = (Rewrite(NAME, reason) for reason in _header_changes(model, after))
        yield Step(NAME, model, after, (*rewrites,), (), context.round, self.summary)


def _converted(model: Model, target: int) -> tuple[Model, list[Rewrite]]:
    if target == model.opset:
        return model, []
    if "" not in model.opsets and not model.functions:  # It has no standard operator.
        return replace(model, opsets={**model.opsets, "": target}), []
    if target < model.opset:
        return downgrade_model(model, target)
    raised, rewrites = upgrade_model(model, target)
    return raised, [replace(rewrite, rule=NAME) for rewrite in rewrites]


def _without_unused_domains(model: Model) -> Model:
    """A runtime may refuse a model for merely importing a domain that it does not know."""
    used = {"", *(node.domain for node in model.graph.walk())}
    if model.functions or model.opsets.keys() <= used:
        return model
    return replace(model, opsets={d: v for d, v in model.opsets.items() if d in used})


def _header_changes(before: Model, after: Model) -> Iterator[str]:
    if before.opset != after.opset:
        yield f"The opset went from {before.opset} to {after.opset}."
    if before.ir_version != after.ir_version:
        yield f"The IR version went from {before.ir_version} to {after.ir_version}."
    for domain in sorted(before.opsets.keys() - after.opsets.keys()):
        yield f"No node is of the domain {domain}, so it is no longer imported."


def _listed(obstacles: Sequence[NearMiss], context: PassContext) -> str:
    """One line a node, with the reason why its spelling refused, if it has one."""
    step = context.latest.get("spell_out_operators")
    misses = {miss.node.id: miss.reason for miss in (step.refusals if step else ()) if miss.node}
    lines = [
        f"{miss.reason} {misses.get(miss.node.id, '') if miss.node else ''}".rstrip()
        for miss in obstacles[:MOST_LISTED]
    ]
    if len(obstacles) > MOST_LISTED:
        lines.append(f"And {len(obstacles) - MOST_LISTED} more.")
    return "\n  ".join(lines)
