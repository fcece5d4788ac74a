"""A verdict on the terminal and in JSON."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from passlens.app.cli.console import VERDICT_STYLES, say

if TYPE_CHECKING:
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
    }
