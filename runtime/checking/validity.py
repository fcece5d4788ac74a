"""Whether a changed model fares worse than the original under onnx's checker."""

from __future__ import annotations

import onnx

from passlens.runtime.checking.verdict import Cause, Verdict
from passlens.runtime.errors import one_line
from passlens.runtime.graph.model import Model
from passlens.runtime.operators.problems import checkable_outline, wiring_problems
from passlens.runtime.operators.schema import is_extension
from passlens.runtime.wording import listed

CHECKER = "onnx's checker"

_LARGEST_TENSORS = (2**10, 2**16)
"""In elements. Inference reads the values of sizes and axes, which are seldom over the first."""


def check_without_running(original: Model, model: Model) -> Verdict:
    """All of the gate that is left with --no-verify."""
    if complaint := _new_invalidity(original, model):
        return Verdict(Cause.INVALID, complaint, judges=(CHECKER,))
    added = sorted(_extensions(model) - _extensions(original))
    note = (
        f"The result has onnxruntime's own {listed(added)} in the standard domain, "
        "which onnx's checker and other runtimes refuse."
    )
    return Verdict(Cause.SKIPPED, "--no-verify was given.", notes=(note,) if added else ())


def _extensions(model: Model) -> set[str]:
    """The check passes over these, or no result of onnxruntime's optimizer could be saved."""
    return {n.op for n in model.graph.walk() if not n.domain and is_extension(n, model.opsets)}


def _new_invalidity(original: Model, model: Model) -> str:
    """A sentence on a check that only `original` passes, or nothing.

    The checker stops at its first complaint, so an original that fails the full check is held to
    the plain one, and one that fails both to having its wires whole.
    """
    if complaint := _complaint(model, full=True):
        if not _complaint(original, full=True):
            return f"The result is not valid ONNX: {complaint}"
        if (complaint := _complaint(model, full=False)) and not _complaint(original, full=False):
            return f"The result is not valid ONNX: {complaint}"
        if not any(wiring_problems(original.graph)):
            for problem in wiring_problems(model.graph):
                return f"The result is broken: {problem.message}"
    return ""


def _complaint(model: Model, *, full: bool) -> str:
    """The weights stay out, so that a model over 2 GB or without its data file is checked too."""
    for largest in _LARGEST_TENSORS:
        try:
            onnx.checker.check_model(checkable_outline(model, largest), full_check=full)
        except Exception as error:  # onnx's C++ raises ValueError, RuntimeError and more besides.
            complaint = one_line(error)
        else:
            return ""
    return complaint
