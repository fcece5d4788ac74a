"""Runs passes in rounds until none has anything left to do."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterable, Sequence

from passlens.runtime.errors import ModelError, PasslensError, unknown_name
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.graph.model import Model
from passlens.runtime.operators.problems import Problem, find_problems, wiring_problems
from passlens.runtime.passes.catalog import LEVELS, PASSES, UPGRADE, find_rule
from passlens.runtime.passes.driver import run_pass
from passlens.runtime.passes.opset.upgrade import raise_opset
from passlens.runtime.passes.rule import Pass, Rule
from passlens.runtime.passes.trace import Step, Trace
from passlens.runtime.passes.user_rules import guarded
from passlens.runtime.rewriting.workspace import Workspace

MAX_ROUNDS = 20


def pipeline(
    level: str = "extended", passes: Sequence[str] | None = None, rules: Sequence[Rule] = ()
) -> list[Pass]:
    """The passes that `optimize` runs with the same arguments, in order."""
    if level not in LEVELS:
        raise unknown_name("level", level, LEVELS)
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
    on_step: Callable[[Step], None] | None = None,
) -> Trace:
    """Optimize `model` at `level`, or with the named `passes` in that order.

    Each of your own `rules` is a pass under its function's name. `on_step` sees each step as it
    ends.
    """
    chosen = pipeline(level, passes, rules)
    original = load(model)
    steps: list[Step] = []

    def record(step: Step) -> None:
        steps.append(step)
        if on_step:
            on_step(step)

    if not chosen:
        return Trace(original)
    # Nodes that are merely out of order do no harm: the first change sorts them.
    _refuse(p for p in wiring_problems(original.graph) if "out of order" not in p.message)
    converged = _run_rounds(original, chosen, record)
    return Trace(original, tuple(steps), converged)


def _refuse(problems: Iterable[Problem]) -> None:
    if problem := next((problem for problem in problems if problem.invalid), None):
        raise ModelError(f"The model cannot be optimized until it is repaired. {problem.message}")


def _run_step(definition: Pass, graph: Workspace, round: int) -> Step:
    before = graph.snapshot()
    # A pass makes no cycles, and searching a large trace for some is not linear. The switch is
    # shared by all threads, so only the one that will turn it on again may turn it off.
    if was_collecting := gc.isenabled():
        gc.disable()
    try:
        return run_pass(definition, graph, round)
    except ModelError as error:
        raise ModelError(f'The pass "{definition.name}" failed: {error}') from error
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        _refuse(find_problems(before))  # Rules may assume valid nodes. Otherwise the fault is ours.
        raise
    finally:
        if was_collecting:
            gc.enable()


def _run_rounds(model: Model, chosen: Sequence[Pass], record: Callable[[Step], None]) -> bool:
    """Returns whether the passes ran out of work before the rounds ran out."""
    graph = Workspace(model)
    latest: dict[str, Step] = {}
    for round in range(1, MAX_ROUNDS + 1):
        start = graph.snapshot()
        for definition in (p for p in chosen if p is not UPGRADE):
            last = latest.get(definition.name)
            if last and last.before is graph.snapshot():
                continue  # It has already found nothing to do in this very model.
            latest[definition.name] = step = _run_step(definition, graph, round)
            record(step)
        if graph.snapshot() is not start:
            continue
        if UPGRADE not in chosen:
            return True
        # Only now is it known which fusions wait for nothing but a newer opset.
        misses = [miss for step in latest.values() for miss in step.refusals]
        record(step := raise_opset(start, misses, round))
        if not step.changed:
            return True
        spare_bytes, graph = graph.spare_bytes, Workspace(step.after)
        graph.spare_bytes = spare_bytes
    return False
