"""A verdict and cautions, on the terminal and in JSON."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from passlens.app.cli.console import VERDICT_STYLES, progress, say

if TYPE_CHECKING:
    from passlens.runtime.checking.coverage import Coverage
    from passlens.runtime.checking.verdict import Verdict
    from passlens.runtime.passes.deployment.cautions import Caution
    from passlens.runtime.passes.trace import Trace


def say_verdict(verdict: Verdict) -> None:
    say(str(verdict), VERDICT_STYLES[verdict.status])
    say_details(verdict)


def cautions_of(trace: Trace, fusions: bool) -> list[Caution]:
    from passlens.runtime.passes.deployment.cautions import check_deployment

    with progress("Looking for lost fusions"):
        return check_deployment(trace, fusions=fusions)


def say_cautions(cautions: Sequence[Caution]) -> None:
    for caution in cautions:
        say(f"{caution.kind.capitalize()}: {caution}", "red" if caution.misses_target else "yellow")


def say_details(verdict: Verdict) -> None:
    for line in verdict.details:
        say(f"  {line}", "dim")


def verdict_data(verdict: Verdict) -> dict[str, Any]:
    return {
        "status": verdict.status,
        "cause": verdict.cause.value,
        "reason": verdict.reason,
        "judges": verdict.judges,
        "notes": verdict.notes,
        "trials": verdict.trials,
        "max_error": verdict.max_error,
        "coverage": verdict.coverage and _coverage_data(verdict.coverage),
    }


def _coverage_data(coverage: Coverage) -> dict[str, Any]:
    return {
        "idle_branches": [
            {"node": b.owner.label, "branch": b.name} for b in coverage.idle_branches
        ],
        "idle_selectors": [node.label for node in coverage.idle_selectors],
        "unchosen": [node.label for node in coverage.unchosen],
        "empty_outputs": coverage.empty_outputs,
        "constant_outputs": coverage.constant_outputs,
        "missed_sizes": coverage.missed_sizes,
        "unexercised": [node.label for node in coverage.unexercised],
    }
