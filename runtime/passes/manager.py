"""Runs passes in rounds until none has anything left to do."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from passlens.runtime.graph.errors import unknown_name
from passlens.runtime.graph.reading import Source, load
from passlens.runtime.graph.workspace import Workspace
from passlens.runtime.passes.catalog import LEVELS, PASSES
from passlens.runtime.passes.driver import run_pass
from passlens.runtime.passes.rule import Pass, Rule
from passlens.runtime.passes.trace import Step, Trace

MAX_ROUNDS = 10


def pipeline(
    level: str = "extended", passes: Sequence[str] | None = None, rules: Sequence[Rule] = ()
) -> list[Pass]:
    """The passes that `optimize` runs with the same arguments, in order."""
    if level not in LEVELS:
        raise unknown_name("level", level, LEVELS)
    own = [Pass(rule.name, "none", rule.doc, (rule,)) for rule in rules]
    known = {definition.name: definition for definition in (*PASSES, *own)}
    if passes is None:
        return [p for p in known.values() if LEVELS.index(p.level) <= LEVELS.index(level)]
    for name in passes:
        if name not in known:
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
    original = load(model)
    chosen = pipeline(level, passes, rules)
    steps: list[Step] = []
    for round in range(1, MAX_ROUNDS + 1):
        start = steps[-1].after if steps else original
        graph = Workspace(start)
        for definition in chosen:
            steps.append(run_pass(definition, graph, round))
            if on_step:
                on_step(steps[-1])
        if graph.snapshot() is start:
            return Trace(original, tuple(steps))
    return Trace(original, tuple(steps), converged=False)
