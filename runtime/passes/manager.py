"""The pass manager: chooses stages, runs them in turn, and records their steps."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from passlens.runtime.errors import ModelError, OptimizerFailure
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.graph.model import Model
from passlens.runtime.inputs.samples import Samples
from passlens.runtime.operators.problems import Problem, find_problems, wiring_problems
from passlens.runtime.passes.driver import Pass
from passlens.runtime.passes.external.catalog import OURS, external_optimizer
from passlens.runtime.passes.external.command import CommandOptimizer
from passlens.runtime.passes.external.onnxruntime import OnnxRuntimeOptimizer
from passlens.runtime.passes.external.optimizer import InOneStep
from passlens.runtime.passes.opset.catalog import (
    SET_OPSET,
    SPELL_OUT_EXTENSIONS,
    SPELL_OUT_OPERATORS,
)
from passlens.runtime.passes.opset.upgrade import RaiseOpset
from passlens.runtime.passes.pipeline import Pipeline, make_pipeline, pipeline, without
from passlens.runtime.passes.precision.calibration import OnProgress
from passlens.runtime.passes.precision.quantizer import Quantize
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.stage import PassContext, Stage
from passlens.runtime.passes.target import Target
from passlens.runtime.passes.trace import Step, Trace

MAX_ROUNDS = 20


def optimize(
    model: Source,
    level: str = "extended",
    *,
    passes: Sequence[str] | None = None,
    rules: Sequence[Rule] = (),
    skip: Sequence[str] = (),
    opset: int | None = None,
    operators: str | os.PathLike[str] | Iterable[str] | None = None,
    optimizer: str | Sequence[str] | None = None,
    on_step: Callable[[Step], None] | None = None,
) -> Trace:
    """Optimize `model` at `level`, or with the named `passes` in that order.

    Each of your own `rules` is a pass under its function's name. `skip` names passes or rules to
    leave out. The result has exactly `opset`, and where it can only `operators`: a list of names,
    or a file of them. `on_step` sees each step as it ends.

    `optimizer` is "passlens", "onnxruntime", "onnxsim", "onnxslim", "onnxscript" or a command with
    `{input}` and `{output}`; a list of those runs in turn. If one fails, the error's `trace` has
    the steps up to the guilty one.
    """
    chosen = make_pipeline(level, passes, rules, skip, opset, operators, optimizer)
    return run_pipeline(load(model), chosen, on_step)


def run_pipeline(
    model: Model,
    chosen: Pipeline,
    on_step: Callable[[Step], None] | None = None,
    commands: Sequence[str] = (),
    *,
    cancel: threading.Event | None = None,
    keep_failure: bool = False,
    samples: Samples | None = None,
    on_progress: OnProgress = lambda fraction, text: None,
) -> Trace:
    """If another optimizer fails, so does this, or with `keep_failure` the trace says so."""
    stages = stages_of(chosen, commands)
    trace = run_stages(model, stages, on_step, chosen.target, cancel, samples, on_progress)
    trace = replace(trace, pipeline=chosen.by_name())
    if trace.failure and not keep_failure:
        raise OptimizerFailure(trace.failure, trace.steps[-1].name, trace)
    return trace


def stages_of(chosen: Pipeline, commands: Sequence[str] = ()) -> list[Stage]:
    """Raises PasslensError if one of them cannot run here."""
    if chosen.quantization:
        return [*stages_of(chosen.before_quantizing(), commands), Quantize(chosen.quantization)]
    stages: list[Stage] = []
    if chosen.target and OURS not in chosen.optimizers:
        stages.append(ToTarget(chosen.skip))
    for optimizer in chosen.optimizers:
        is_ours = optimizer == OURS
        stages += _own_stages(chosen) if is_ours else [external_optimizer(optimizer, chosen.level)]
    for level in chosen.onnxruntime:
        stages.append(InOneStep(OnnxRuntimeOptimizer(level), f"onnxruntime:{level}"))
    for at, text in enumerate(commands, 1):
        stages.append(InOneStep(CommandOptimizer(text), f"command{at}"))
    return stages


def _own_stages(chosen: Pipeline) -> list[Stage]:
    """The passes run before the model goes to its target, where they make constants of what older
    opsets want as attributes, and again after, to clean up what was spelled out."""
    passes = chosen.chosen_passes()
    if chosen.target.opset:
        passes = [p for p in passes if not isinstance(p, RaiseOpset)]
    if chosen.target:
        return [Rounds(passes), ToTarget(chosen.skip), Rounds(passes)]
    return [Rounds(passes)]


def run_stages(
    model: Model,
    stages: Iterable[Stage],
    on_step: Callable[[Step], None] | None = None,
    target: Target | None = None,
    cancel: threading.Event | None = None,
    samples: Samples | None = None,
    on_progress: OnProgress = lambda fraction, text: None,
) -> Trace:
    """Run each stage on the result of the one before, up to a step that fails."""
    context = PassContext(target or Target(), cancel, samples, on_progress)
    steps = context.steps
    for stage in stages:
        for step in stage.run(steps[-1].after if steps else model, context):
            steps.append(step)
            context.latest[step.name] = step
            if on_step:
                on_step(step)
        if steps and steps[-1].failure:
            break
    return Trace(model, tuple(steps), context.converged)


@dataclass(frozen=True)
class Rounds:
    """The stage that repeats passes until none has anything left to do."""

    passes: Sequence[Pass]

    def run(self, model: Model, context: PassContext) -> Iterator[Step]:
        if self.passes:
            # Nodes that are merely out of order do no harm: the first change sorts them.
            _refuse(p for p in wiring_problems(model.graph) if p.kind != "order")
        first = context.round + any(not step.optimizer for step in context.latest.values())
        for context.round in range(first, first + MAX_ROUNDS):
            start = model
            for stage in sorted(self.passes, key=lambda stage: stage.waits):
                if stage.waits and model is not start:
                    break
                if (last := context.latest.get(stage.name)) and last.before is model:
                    continue  # It has already found nothing to do in this very model.
                try:
                    steps = list(stage.run(model, context))
                except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
                    _refuse(find_problems(model))  # Rules may assume valid nodes.
                    raise
                for step in steps:
                    yield step
                    model = step.after
            if model is start:
                return
        context.converged = False


@dataclass(frozen=True)
class ToTarget:
    """The stage that spells out what the target lacks, and gives the model the target's opset."""

    skip: Sequence[str] = ()

    def run(self, model: Model, context: PassContext) -> Iterator[Step]:
        opset = context.target.opset or model.opset
        passes: list[Pass] = [SPELL_OUT_EXTENSIONS, SPELL_OUT_OPERATORS]
        # Inside a function, types and attributes depend on the call.
        if model.functions and (opset < model.opset or context.target.operators is not None):
            passes[:0] = pipeline(passes=["inline_functions"])
        stages: list[Stage] = [Rounds(without(passes, self.skip)), SET_OPSET]
        if opset > model.opset:  # Spellings have more to choose from in the newer opset.
            stages.insert(0, SET_OPSET)
        for stage in stages:
            for step in stage.run(model, context):
                yield step
                model = step.after


def _refuse(problems: Iterable[Problem]) -> None:
    if problem := next((problem for problem in problems if problem.invalid), None):
        raise ModelError(f"The model cannot be optimized until it is repaired. {problem.message}")
