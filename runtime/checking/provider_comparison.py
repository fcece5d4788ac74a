"""Whether two runtimes give the same results for one model, and where they first part."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from passlens.runtime.checking.divergence import first_divergence
from passlens.runtime.checking.judge import judge
from passlens.runtime.checking.model_comparison import ModelComparison
from passlens.runtime.checking.seeding import draws, seeded
from passlens.runtime.checking.sessions import open_model
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Cause, Feeds, Verdict
from passlens.runtime.checking.verification import Verifier
from passlens.runtime.diff.structure import ModelDiff, diff_models
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.onnxruntime_options import for_verifying
from passlens.runtime.execution.options import Options, ProviderOptions
from passlens.runtime.execution.providers import BUILTIN, resolve_provider, short_provider
from passlens.runtime.execution.runs import Run
from passlens.runtime.formats.reading import Source, load
from passlens.runtime.graph.model import Model
from passlens.runtime.kernels.interruption import Cancelled

_RANDOM = "But the model draws random numbers, and each runtime has a generator of its own."
_VANISHES = "With every tensor made an output they agree, so the cause is likely a fusion."


def compare_providers(
    model: Source,
    provider: str,
    against: str,
    *,
    inputs: Feeds | None = None,
    options: Options = None,
    against_options: Options = None,
) -> ModelComparison:
    """Run the model on both providers, on generated inputs and on `inputs`.

    The result has `results`, a Verdict, and `divergence`, the first tensor that differs, or None.
    """
    settings = CheckSettings([inputs] if inputs else (), provider=provider, options=options)
    return compare_runtimes(load(model), settings, against, against_options)


def compare_runtimes(
    model: Model, first: CheckSettings, provider: str, options: Options
) -> ModelComparison:
    """The provider of `first` gives the expected results, and the rounding noise to allow."""
    second = replace(first, provider=provider, options=options)
    same = diff_models(model, model)
    verdict = _compare_outputs(model, first, second)
    if first.cancel and first.cancel.is_set():
        raise Cancelled("The comparison was stopped.")
    if verdict.cause not in (Cause.OUTPUTS_DIFFER, Cause.AMPLIFIES_ROUNDING):
        return ModelComparison(same, verdict)
    if draws(model):
        reason = f"{verdict.reason} {_RANDOM}"
        return ModelComparison(same, replace(verdict, cause=Cause.UNINFORMATIVE, reason=reason))
    return _trace(same, verdict, first, second)


def runtime_name(provider: str, options: Options) -> str:
    name = short_provider(resolve_provider(provider))
    given = for_verifying(provider, options) if name == BUILTIN else ProviderOptions(options)
    return f"{name} ({given})" if given else name


def _compare_outputs(model: Model, first: CheckSettings, second: CheckSettings) -> Verdict:
    names = [runtime_name(side.provider, side.options) for side in (first, second)]
    trials = Verifier(model, first).trials
    if isinstance(trials, Verdict):
        return replace(trials, reason=f"On {names[0]}: {trials.reason}")
    failures: list[PasslensError] = []
    with ExitStack() as stack:
        try:
            run = stack.enter_context(open_model(seeded(model), second, draws=draws(model)))
        except PasslensError as error:
            return Verdict(Cause.CANNOT_RUN, f"The model cannot be opened on {names[1]}. {error}")

        def noting_failures(feeds: Feeds) -> list[Any]:
            try:
                return run(feeds)
            except PasslensError as error:
                failures.append(error)
                raise

        verdict = judge(model, trials, noting_failures, first)
    if verdict.cause is Cause.RESULT_FAILS:
        return replace(
            verdict, reason=f"It runs on {names[0]}, but not on {names[1]}. {failures[0]}"
        )
    return verdict


def _trace(
    same: ModelDiff, verdict: Verdict, first: CheckSettings, second: CheckSettings
) -> ModelComparison:
    a, b = (
        Run(
            same.a, verdict.inputs or {}, s.provider, for_verifying(s.provider, s.options), s.cancel
        )
        for s in (first, second)
    )
    try:
        found = first_divergence(same, a, b)
    except Cancelled:
        raise
    except PasslensError as error:
        return ModelComparison(same, verdict, untraced=str(error))
    if found is None:
        return ModelComparison(same, verdict, untraced=_VANISHES)
    # The same node is other code on each runtime, so only the size of its error can excuse it.
    where = f"On {runtime_name(second.provider, second.options)}"
    return ModelComparison(same, verdict, replace(found, noise=not found.jumps, where=where))
