"""A verdict on the terminal and in JSON."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from passlens.app.cli.console import VERDICT_STYLES, say

if TYPE_CHECKING:
    from passlens.runtime.checking.coverage import Coverage
    from passlens.runtime.checking.verdict import Verdict


def say_verdict(verdict: Verdict) -> None:
    say(str(verdict), VERDICT_STYLES[verdict.status])
    say_details(verdict)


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
        "empty_outputs": coverage.empty_outputs,
        "constant_outputs": coverage.constant_outputs,
        "missed_sizes": coverage.missed_sizes,
        "unexercised": [node.label for node in coverage.unexercised],
    }
