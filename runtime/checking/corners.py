"""Judging corner cases, on which one runtime's objection is often that runtime's own fault."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeAlias

from passlens.runtime.checking.verdict import Cause, Verdict
from passlens.runtime.inputs.corner_cases import CornerCase

CornerVerdicts: TypeAlias = dict[CornerCase, list[Verdict]]
"""For each case, the verdict of each judge on which the original accepts it."""
_FAILS = "runs only the original"
_UNCONFIRMED = "No other judge confirms that, so it may be that runtime's own fault."


def with_corners(verdict: Verdict, corners: CornerVerdicts, judge_count: int) -> Verdict:
    """The `verdict` on the usual inputs, overruled or annotated by those on corner cases.

    A case is a difference if all the judges accept it and object. One may accept what is not valid,
    as onnxruntime joins empty tensors of any shapes. A failure to run takes two judges, since one
    may lack what the operator allows, as onnxruntime refuses an empty batch in Attention.
    """
    notes = []
    for case, verdicts in corners.items():
        if not (objections := [found for found in verdicts if found.refuses]):
            continue
        first = objections[0]
        is_sure = len(objections) > 1 or first.cause is Cause.OUTPUTS_DIFFER
        if is_sure and len(objections) == judge_count:
            judges = tuple(found.judges[0] for found in objections)
            reason = f"With {case.description}: {first.reason}"
            return replace(first, reason=reason, judges=judges, trials=verdict.trials + 1)
        finding = "finds other outputs" if first.cause is Cause.OUTPUTS_DIFFER else _FAILS
        notes.append(f"With {case.description}, {first.judges[0]} {finding}. {_UNCONFIRMED}")
    return replace(verdict, notes=(*verdict.notes, *dict.fromkeys(notes)))
