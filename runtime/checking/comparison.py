"""Two verdicts on any two models: whether they are built alike, and whether they compute alike."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from passlens.runtime.checking.common_inputs import common_inputs
from passlens.runtime.checking.divergence import Divergence, first_divergence
from passlens.runtime.checking.seeding import own_seeds, with_seeds
from passlens.runtime.checking.verdict import Cause, Verdict
from passlens.runtime.checking.verification import Verifier
from passlens.runtime.diff.structure import ModelDiff
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.feeds import accepts
from passlens.runtime.execution.options import Options
from passlens.runtime.execution.providers import BUILTIN
from passlens.runtime.execution.runs import Run
from passlens.runtime.graph.model import Graph, Model
from passlens.runtime.graph.naming import Names, rename_values
from passlens.runtime.kernels.interruption import Cancelled

_COMMON = "The models declare their inputs differently, so these are values that both take."


@dataclass(frozen=True, eq=False)
class ModelComparison:
    structure: ModelDiff
    results: Verdict
    divergence: Divergence | None = None
    untraced: str = ""
    """Why the search for the first diverging tensor failed, if it did."""

    @property
    def results_verdict(self) -> str:
        if self.divergence and self.divergence.noise:
            return "different, by rounding noise"
        return "same" if self.results else self.results.status

    @property
    def restructured(self) -> bool:
        return bool(self.results) and not self.structure.same_structure


def compare_results(
    diff: ModelDiff,
    *,
    inputs: Mapping[str, Any] | None = None,
    provider: str = BUILTIN,
    options: Options = None,
    cancel: threading.Event | None = None,
    on_progress: Callable[[float | None, str], None] = lambda fraction, text: None,
) -> ModelComparison:
    """Run both on generated inputs and on `inputs`, which go by the first model's names."""
    on_progress(0.2, "running both models")
    first, second = _with_equal_draws(diff)
    if paired := _interfaces_pair_up(diff):
        second = _with_interface_of_a(diff, second)
    try:
        narrowed, retyping = common_inputs(first, second)
    except PasslensError as error:
        return ModelComparison(diff, Verdict(Cause.NO_INPUTS, str(error)))
    notes = [_COMMON] if narrowed is not first or retyping.types else []
    if inputs and narrowed is not first and not _sizes_fit(narrowed, inputs):
        inputs = None
        notes.append("Yours were left out, as their sizes suit only the first.")
    verifier = Verifier(narrowed, inputs or (), provider, options, cancel=cancel, retyping=retyping)
    results = verifier.check(second, by_position=paired)
    results = replace(results, reason=" ".join([results.reason, *notes]))
    if cancel and cancel.is_set():
        raise Cancelled("The comparison was stopped.")
    if results.inputs is None:
        return ModelComparison(diff, results)
    on_progress(0.6, "looking for the first tensor that diverges")
    run = Run(first, results.inputs, provider, options, cancel)
    other = replace(run, model=second, feeds=retyping.for_second(run.feeds))
    try:
        return ModelComparison(diff, results, first_divergence(diff, run, other))
    except Cancelled:
        raise
    except PasslensError as error:
        is_news = str(error) not in results.reason
        return ModelComparison(diff, results, untraced=str(error) if is_news else "")


def _sizes_fit(model: Model, feeds: Mapping[str, Any]) -> bool:
    return all(accepts(v, feeds[v.name]) for v in model.graph.inputs if v.name in feeds)


def _with_equal_draws(diff: ModelDiff) -> tuple[Model, Model]:
    """Random nodes that are a pair get the same seed."""
    seeds = own_seeds(diff.a)
    others = {diff.matching.pairs[n]: seed for n, seed in seeds.items() if n in diff.matching.pairs}
    return with_seeds(diff.a, seeds), with_seeds(diff.b, others)


def _interfaces_pair_up(diff: ModelDiff) -> bool:
    a, b, matching = diff.a.graph, diff.b.graph, diff.matching
    return all(
        value.name in paired
        for values, paired in (
            (a.required_inputs, matching.inputs.keys()),
            (b.required_inputs, matching.inputs.values()),
            (a.outputs, matching.outputs.keys()),
            (b.outputs, matching.outputs.values()),
        )
        for value in values
    )


def _with_interface_of_a(diff: ModelDiff, model: Model) -> Model:
    """The second model, with its inputs named and its outputs ordered as those of the first.

    Outputs keep their names: one may be an input in one model and a result in the other.
    """
    pairs = diff.matching.inputs
    names = {theirs: ours for ours, theirs in pairs.items() if ours != theirs}
    unused = Names(model.graph)
    unused.reserve(pairs)
    clashes = {name: unused.fresh(name) for name in names.values() if name not in names}

    def rename(graph: Graph, renames: dict[str, str]) -> Graph:
        """A subgraph's own value must not hide a name that is about to appear outside it."""
        nodes = tuple(
            node.with_subgraphs({k: rename(g, {}) for k, g in node.subgraphs.items()})
            for node in graph.nodes
        )
        own = {old: new for old, new in clashes.items() if old in graph.defined}
        return rename_values(replace(graph, nodes=nodes), own | renames)

    graph = rename(model.graph, names) if names else model.graph
    theirs = dict(zip((value.name for value in model.graph.outputs), graph.outputs, strict=True))
    outputs = (theirs[diff.matching.outputs[value.name]] for value in diff.a.graph.outputs)
    return replace(model, graph=replace(graph, outputs=tuple(outputs)))
