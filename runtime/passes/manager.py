"""The pass manager: chooses stages, runs them in turn, and records their steps."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from passlens.runtime.errors import ModelError, PasslensError, unknown_name
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.graph.model import Model
from passlens.runtime.operators.problems import Problem, find_problems, wiring_problems
from passlens.runtime.passes.catalog import LEVELS, PASSES, find_rule
from passlens.runtime.passes.driver import Pass
from passlens.runtime.passes.rule import Rule
from passlens.runtime.passes.stage import PassContext, Stage
from passlens.runtime.passes.trace import Step, Trace
from passlens.runtime.passes.user_rules import guarded

MAX_ROUNDS = 20


def pipeline(
    level: str = "extended",
    passes: Sequence[str] | None = None,
    rules: Sequence[Rule] = (),
    skip: Sequence[str] = (),
) -> list[Pass]:
    """The passes that `optimize` runs with the same arguments, in order."""
    if level not in LEVELS:
        raise unknown_name("level", level, LEVELS)
    known = _known_passes(rules)
    chosen = _chosen(known, level, passes)
    if isinstance(skip, str) or not isinstance(skip, Collection):
        raise PasslensError(f'skip takes a list of names, as in skip=["{skip}"].')
    names = [*known, *(rule.name for p in known.values() for rule in p.rules)]
    for name in skip:
        if name not in names:
            raise unknown_name("pass or rule", name, names)
    return [
        replace(p, rules=kept)
        for p in chosen
        if p.name not in skip
        if (kept := tuple(rule for rule in p.rules if rule.name not in skip)) or not p.rules
    ]


def _known_passes(rules: Sequence[Rule]) -> dict[str, Pass]:
    known = {definition.name: definition for definition in PASSES}
    if isinstance(rules, Rule):
        raise PasslensError(f"rules takes a list, as in rules=[{rules.name}].")
    if isinstance(rules, str | os.PathLike) or not isinstance(rules, Iterable):
        raise PasslensError(
            f"rules takes a list of rules, not {rules!r}. Import them from their file."
        )
    for rule in rules:
        if not isinstance(rule, Rule):
            raise PasslensError(f"{rule!r} is not a rule. Put @passlens.rule(...) on a function.")
        if rule.name in known or find_rule(rule.name):
            raise PasslensError(f'The name "{rule.name}" is taken. Rename your rule\'s function.')
        known[rule.name] = Pass(rule.name, "none", rule.doc.split("\n\n")[0], (guarded(rule),))
    return known


def _chosen(known: dict[str, Pass], level: str, passes: Sequence[str] | None) -> list[Pass]:
    if passes is None:
        return [p for p in known.values() if LEVELS.index(p.level) <= LEVELS.index(level)]
    if isinstance(passes, str) or not isinstance(passes, Iterable):
        raise PasslensError(f'passes takes a list of names, as in passes=["{passes}"].')
    for name in passes:
        if isinstance(name, str) and name in known:
            continue
        if owner := next((p for p in PASSES if any(r.name == name for r in p.rules)), None):
            raise PasslensError(f'"{name}" is a rule, not a pass. Did you mean "{owner.name}"?')
        raise unknown_name("pass", name, known)
    return [known[name] for name in passes]


def optimize(
    model: Source,
    level: str = "extended",
    *,
    passes: Sequence[str] | None = None,
    rules: Sequence[Rule] = (),
    skip: Sequence[str] = (),
    on_step: Callable[[Step], None] | None = None,
) -> Trace:
    """Optimize `model` at `level`, or with the named `passes` in that order.

    Each of your own `rules` is a pass under its function's name. `skip` names passes or rules to
    leave out. `on_step` sees each step as it ends.
    """
    stages = [Rounds(pipeline(level, passes, rules, skip))]
    return run_stages(load(model), stages, on_step)


def run_stages(
    model: Model, stages: Iterable[Stage], on_step: Callable[[Step], None] | None = None
) -> Trace:
    """Run each stage on the result of the one before."""
    context, steps = PassContext(), list[Step]()
    for stage in stages:
        for step in stage.run(steps[-1].after if steps else model, context):
            steps.append(step)
            context.latest[step.name] = step
            if on_step:
                on_step(step)
    return Trace(model, tuple(steps), context.converged)


@dataclass(frozen=True)
class Rounds:
    """The stage that repeats passes until none has anything left to do."""

    passes: Sequence[Pass]

    def run(self, model: Model, context: PassContext) -> Iterator[Step]:
        if self.passes:
            # Nodes that are merely out of order do no harm: the first change sorts them.
            _refuse(p for p in wiring_problems(model.graph) if p.kind != "order")
        for context.round in range(1, MAX_ROUNDS + 1):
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


def _refuse(problems: Iterable[Problem]) -> None:
    if problem := next((problem for problem in problems if problem.invalid), None):
        raise ModelError(f"The model cannot be optimized until it is repaired. {problem.message}")
