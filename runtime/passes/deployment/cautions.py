"""Cautions: ways in which a correct result may still serve worse than its original."""

from __future__ import annotations

import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from typing import Literal

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.providers import CPU, available_providers
from passlens.runtime.graph.model import Model
from passlens.runtime.kernels.interruption import Cancelled
from passlens.runtime.passes.deployment.fusions import deployed_op_counts, has_fusions, lost_fusions
from passlens.runtime.passes.manager import run_pipeline
from passlens.runtime.passes.opset.catalog import SET_OPSET, SPELL_OUT_OPERATORS, TARGET_PASSES
from passlens.runtime.passes.trace import Rewrite, Step, Trace

MOST_SKIPS = 8


@dataclass(frozen=True)
class Caution:
    kind: Literal["unsupported operator", "lost fusion", "tool"]
    reason: str
    skip: tuple[str, ...] = ()
    """The rules to leave out, besides any already left out, to avoid it."""
    opset: int | None = None
    """The opset to ask for to avoid it."""

    @property
    def misses_target(self) -> bool:
        return self.kind == "unsupported operator"

    def __str__(self) -> str:
        if self.skip:
            return f"{self.reason} Avoid it with --skip {','.join(self.skip)}."
        return f"{self.reason} Avoid it with --opset {self.opset}." if self.opset else self.reason


def check_deployment(
    trace: Trace, *, fusions: bool = True, cancel: threading.Event | None = None
) -> list[Caution]:
    """What to know before deploying `trace.model`.

    To find lost `fusions`, onnxruntime optimizes both models, if it is installed.
    """
    cautions = unsupported_operators(trace)
    for_device = trace.pipeline and trace.pipeline.target.operators is not None
    if (
        fusions
        and not trace.failure
        and trace.model is not trace.original
        and not for_device
        and CPU in available_providers()
    ):
        cautions += _lost_fusions(_before_lossy(trace), cancel)
    if _has_attention(trace.model) and not _has_attention(trace.original):
        reason = (
            "onnxruntime's quantize_dynamic mistakes the standard Attention for its own, and "
            "writes a model that does not load."
        )
        # onnxruntime lacks some operators at opset 22, so a model is not raised to it.
        cautions.append(Caution("tool", reason, opset=22 if trace.original.opset >= 22 else 21))
    return cautions


def unsupported_operators(trace: Trace) -> list[Caution]:
    """One for each node that is not among the target's operators."""
    if trace.pipeline is None:
        return []
    spelling = {definition.name for definition in TARGET_PASSES}
    misses = (miss for step in trace.steps if step.name in spelling for miss in step.refusals)
    why = {miss.node.id: miss.reason for miss in misses if miss.node}
    return [
        Caution("unsupported operator", f"{node} is not supported. {why.get(node.id, '')}".strip())
        for node in trace.pipeline.target.unsupported(trace.model)
    ]


def _has_attention(model: Model) -> bool:
    return any(node.op == "Attention" for node in model.graph.walk())


def _before_lossy(trace: Trace) -> Trace:
    """Narrow types have other fusions, and a quantization's latency is measured anyway."""
    if not (trace.pipeline and trace.pipeline.quantization):
        return trace
    steps = (*takewhile(lambda step: not step.lossy, trace.steps),)
    return replace(trace, steps=steps, pipeline=trace.pipeline.before_quantizing())


def _lost_fusions(trace: Trace, cancel: threading.Event | None) -> list[Caution]:
    @cache
    def counts(model: Model) -> Counter[str]:
        try:
            return deployed_op_counts(model, cancel)
        except Cancelled:
            raise
        except PasslensError:
            return Counter()  # It shows no loss: a model that does not load is for the verdict.

    if not has_fusions(expected := counts(trace.original)):
        return []
    if not (lost := lost_fusions(expected, counts(trace.model))):
        return []

    def loses(model: Model) -> bool:
        return bool(lost_fusions(expected, counts(model)))

    step, rewrite = _first_loss(trace, loses)
    fusions = " and ".join(f"{count} {op}" for op, count in lost.items())
    reason = f"The result may be slower in onnxruntime, which no longer makes {fusions}"
    if (total := counts(trace.model).total()) > expected.total():
        reason += f", and ends with {total} nodes where the original ends with {expected.total()}"
    reason += (
        f". The cause is {rewrite.rule}: {rewrite.reason}" if rewrite else f", after {step.name}."
    )
    return [Caution("lost fusion", reason, _keeping_skips(trace, (step, rewrite), loses))]


def _first_loss(trace: Trace, loses: Callable[[Model], bool]) -> tuple[Step, Rewrite | None]:
    """By bisection: a rewrite before which onnxruntime made its fusions, and after which not."""
    steps = [step for step in trace.steps if step.changed]
    step = steps[bisect_left(steps, True, hi=len(steps) - 1, key=lambda step: loses(step.after))]
    if not step.rewrites or step.optimizer:
        return step, None
    counts = range(1, len(step.rewrites))
    at = bisect_left(counts, True, key=lambda count: loses(step.after_rewrites(count)))
    return step, step.rewrites[at]


def _keeping_skips(
    trace: Trace, cause: tuple[Step, Rewrite | None], loses: Callable[[Model], bool]
) -> tuple[str, ...]:
    """Optimizes again without each cause, since a later rule may break the same fusion."""
    pipeline, skips = trace.pipeline, list[str]()
    while pipeline and len(skips) < MOST_SKIPS:
        step, rewrite = cause
        if not rewrite or step.name in (SET_OPSET.name, SPELL_OUT_OPERATORS.name):
            break  # The target demands it.
        skips.append(rewrite.rule)
        if rewrite.rule in pipeline.rule_names:
            return (*skips,)
        # A trace knows the user's rules by name only.
        built_in = pipeline.without_rules()
        again = run_pipeline(trace.original, replace(built_in, skip=(*built_in.skip, *skips)))
        if not loses(again.model):
            return (*skips,)
        cause = _first_loss(again, loses)
    return ()
