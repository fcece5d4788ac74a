"""Gives each rewrite of a step a verdict of its own."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TypeAlias

from passlens.runtime.checking.coverage import coverage_of
from passlens.runtime.checking.judge import judge
from passlens.runtime.checking.reach import Probe
from passlens.runtime.checking.seeding import draws, seeded, seeded_like
from passlens.runtime.checking.sessions import open_model
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Cause, Verdict
from passlens.runtime.errors import ModelError, PasslensError
from passlens.runtime.execution.providers import BUILTIN, CPU, available_providers
from passlens.runtime.graph.functions import without_calls
from passlens.runtime.graph.model import Model, Node, Scope
from passlens.runtime.graph.wiring import Wiring
from passlens.runtime.operators.schema import schema_of
from passlens.runtime.passes.local.excerpt import (
    Excerpt,
    group_excerpt,
    node_excerpt,
    patch_excerpt,
)
from passlens.runtime.passes.local.forms import form_of
from passlens.runtime.passes.local.trials import excerpt_trials, leaves_range
from passlens.runtime.passes.trace import Step
from passlens.runtime.rewriting.known_graph import KnownGraph
from passlens.runtime.rewriting.patch import replay
from passlens.runtime.rewriting.workspace import Workspace

Cut: TypeAlias = Callable[..., Excerpt | None]
"""Takes `wide`."""

TRIALS_FOR_WEIGHTS = 2
"""Enough where only the weights are new, since every trial uses all of them."""
_OPTIONS = {BUILTIN: None, CPU: "threads=1"}
_UNREAD = Verdict(Cause.OUTPUTS_AGREE, "It changes no value that is read.")


class RewriteChecker:
    """Remembers the forms that it has checked. Give it the steps of a trace in order."""

    def __init__(self, cancel: threading.Event | None = None) -> None:
        self._cancel = cancel or threading.Event()
        providers = (name for name in _OPTIONS if name in available_providers())
        self._judges = [
            CheckSettings(provider=name, options=_OPTIONS[name], cancel=cancel)
            for name in providers
        ]
        self._verdicts: dict[Hashable, Verdict] = {}
        self._sound_forms: set[Hashable] = set()
        self._open: Workspace | None = None

    def check(self, step: Step) -> dict[int, Verdict]:
        """By index into the step's rewrites, up to the first wrong one. Some may be missing."""
        if step.optimizer:  # A diff may miss a change, so its rewrites never vouch for a step.
            return {}
        verdicts: dict[int, Verdict] = {}
        patched = all(rewrite.patch for rewrite in step.rewrites)
        try:
            for at, cut in self._patches(step) if patched else _converted_nodes(step):
                if self._cancel.is_set():
                    return {}
                verdict = self._check_rewrite(cut)
                if verdicts.get(at, True) or verdict.refuses:
                    verdicts[at] = verdict
                if verdict.refuses:
                    break
        except ModelError:
            pass  # The patches do not fit the step's model, so only a whole run can judge the rest.
        return verdicts

    def first_wrong(self, step: Step) -> int | None:
        """Among the recovered rewrites of a step that is known to be wrong, if one shows it."""
        old, new = KnownGraph(step.before), Wiring(step.after)
        for at, rewrite in enumerate(step.rewrites):
            ids = (node.id for node in (*rewrite.removed, *rewrite.changed))
            nodes = [old.nodes[node_id] for node_id in ids if node_id in old.nodes]
            if self._check_rewrite(partial(group_excerpt, old, nodes, new)).refuses:
                return at
        return None

    def _patches(self, step: Step) -> Iterator[tuple[int, Cut]]:
        # The last replay has inferred the shapes already, and usually ends where this one starts.
        root, self._open = self._open, None
        if root is None or _outline(root.snapshot()) != _outline(step.before):
            root = Workspace(step.before)
        patches = [(rewrite.scope, rewrite.patch) for rewrite in step.rewrites if rewrite.patch]
        for at, graph in enumerate(replay(root, patches)):
            yield at, partial(patch_excerpt, graph, patches[at][1], step.rewrites[at].seen)
        self._open = root

    def _check_rewrite(self, cut: Cut) -> Verdict:
        """A narrow excerpt tries values that the graph may never give, so it can only acquit."""
        try:
            return self._check(cut(wide=False)) or self._check(cut(wide=True), final=True)
        except PasslensError as error:
            return Verdict(Cause.CANNOT_RUN, str(error))

    def _check(self, excerpt: Excerpt | None, *, final: bool = False) -> Verdict:
        if excerpt is None:
            return _UNREAD
        form, weights = form_of(excerpt)
        verdict = self._verdicts.get((form, weights))
        if verdict is None or (final and verdict.refuses):  # Its reason names another's values.
            most_trials = TRIALS_FOR_WEIGHTS if form in self._sound_forms else None
            verdict = self._verdicts[form, weights] = self._judge(excerpt, most_trials)
        if verdict:
            self._sound_forms.add(form)
        return verdict

    def _judge(self, excerpt: Excerpt, most_trials: int | None) -> Verdict:
        """The first runtime that can run it decides, but the other may clear what it objects to.

        Not so for a fold: the built-in runtime computed it, and would always agree with itself.
        """
        folds = not excerpt.inputs and any(n.op != "Constant" for n in excerpt.before.graph.nodes)
        objection = None
        for settings in reversed(self._judges) if folds else self._judges:
            try:
                found = _judge_on(settings, excerpt, most_trials)
            except PasslensError as error:
                found = Verdict(Cause.CANNOT_RUN, str(error))
            # The inputs and outputs are left out, since they are not the model's own.
            verdict = Verdict(found.cause, found.reason, judges=(settings.judge,))
            if objection is not None:
                return replace(objection, cause=Cause.JUDGES_DISAGREE) if verdict else objection
            if verdict.refuses and not folds:
                objection = verdict
            elif verdict.cause is not Cause.CANNOT_RUN:
                break
        return verdict


def _judge_on(settings: CheckSettings, excerpt: Excerpt, most_trials: int | None) -> Verdict:
    before, after = seeded(excerpt.before), seeded_like(excerpt.before, excerpt.after)
    with open_model(before, settings, draws=draws(excerpt.before)) as run:
        trials = list(islice(excerpt_trials(excerpt, run), most_trials))
    if not trials:
        cause = Cause.NO_INPUTS if excerpt.inputs else Cause.CANNOT_RUN
        return Verdict(cause, "What it removed runs on no generated input.")
    cover = None
    # A rewrite that replaces a whole If is not vouched for in a branch that no trial took.
    if (probe := Probe(without_calls(excerpt.before), settings.cancel)).is_waiting:
        trials = [replace(trial, reach=probe.watch(trial.feeds)) for trial in trials]
        cover = partial(coverage_of, excerpt.before, excerpt.after) if probe.is_waiting else None
    runtime = settings if after.graph.nodes else CheckSettings()  # Constants need no worker.
    with open_model(after, runtime, draws=draws(excerpt.after)) as run:
        while True:
            verdict = judge(excerpt.before, trials, run, settings, cover)
            feeds = verdict.inputs if verdict.refuses else None
            if not feeds or feeds is trials[0].feeds or not leaves_range(before, feeds):
                return verdict
            trials = [trial for trial in trials if trial.feeds is not feeds]


def _outline(model: Model) -> object:
    stored = [graph.initializers.keys() for _, graph in model.graph.scopes()]
    return [(n.id, n.inputs, n.outputs) for n in model.graph.walk()], stored, model.opsets


def _converted_nodes(step: Step) -> Iterator[tuple[int, Cut]]:
    """For a change of opset: each node that was rewritten, or whose definition is now another.

    The step's first rewrite is the change itself, and answers for the nodes that were left alone.
    """
    rewritten = {
        node.id: at for at, rewrite in enumerate(step.rewrites) for node in rewrite.changed
    }

    def meaning(model: Model, node: Node) -> object:
        schema = schema_of(node, model.opsets)
        return schema.since_version if schema else model.function(node)

    def visit(old: KnownGraph, new: Wiring) -> Iterator[tuple[int, Cut]]:
        for node in old.in_order():
            for key in node.subgraphs:
                scope: Scope = (*old.scope, (node.id, key))
                yield from visit(KnownGraph(old.model, scope, old), Wiring(new.model, scope, new))
            redefined = meaning(old.model, node) != meaning(new.model, node)
            replaced = node.id in rewritten or node.id not in new.nodes
            if replaced or (redefined and node.op not in ("If", "Loop")):
                yield rewritten.get(node.id, 0), partial(node_excerpt, old, node, new)

    if step.before.opsets != step.after.opsets:
        yield 0, lambda wide: None
        yield from visit(KnownGraph(step.before), Wiring(step.after))
