"""Whether a changed model fares worse than the original under onnx's checker."""

from __future__ import annotations

from collections.abc import Callable

import onnx

from passlens.runtime.checking.verdict import Cause, Verdict
from passlens.runtime.errors import one_line
from passlens.runtime.graph.encoding import encode_node
from passlens.runtime.graph.model import Model
from passlens.runtime.operators.problems import checkable_outline, wiring_problems
from passlens.runtime.operators.schema import is_extension
from passlens.runtime.wording import listed

CHECKER = "onnx's checker"

_LARGEST_TENSORS = (2**10, 2**16)
"""In elements. Inference reads the values of sizes and axes, which are seldom over the first."""


def check_without_running(original: Model, model: Model, allow_extensions: bool = False) -> Verdict:
    """All of the gate that is left with --no-verify."""
    added = _new_extensions(original, model)
    if complaint := ("" if allow_extensions else added) or _new_complaint(original, model):
        return Verdict(
            Cause.INVALID, f"The result is not valid ONNX: {complaint}", judges=(CHECKER,)
        )
    notes = (f"The result is not standard ONNX: {added}",) if added else ()
    return Verdict(Cause.SKIPPED, "--no-verify was given.", notes=notes)


def _new_extensions(original: Model, model: Model) -> str:
    """The other checks pass over these, so that an original that has them is still checked."""

    def extensions(model: Model) -> set[str]:
        graphs = (model.graph, *(function.body for function in model.functions))
        nodes = (node for graph in graphs for node in graph.walk() if not node.domain)
        return {node.op for node in nodes if is_extension(node, model.opsets)}

    if added := sorted(extensions(model) - extensions(original)):
        return (
            f"opset {model.opset} has no {listed(added)}. Only onnxruntime accepts that. "
            "With --opset, passlens optimize writes it in standard operators."
        )
    return ""


def _new_complaint(original: Model, model: Model) -> str:
    """What a check that `original` passes says against `model`, or nothing.

    The checker stops at its first complaint, so where `original` has one too, its parts are
    asked one by one.
    """
    if not (complaint := _complaint(model, _full_check)) or not _complaint(original, _full_check):
        return complaint
    for check in (onnx.checker.check_model, _inference):
        if (complaint := _complaint(model, check)) and not _complaint(original, check):
            return complaint
    known = _node_complaints(original)
    complaints = [text for op, text in _node_complaints(model).items() if op not in known]
    if not any(wiring_problems(original.graph)):
        complaints += (problem.message for problem in wiring_problems(model.graph))
    return next(iter(complaints), "")


def _complaint(model: Model, check: Callable[[onnx.ModelProto], object]) -> str:
    """The weights stay out, so that a model over 2 GB or without its data file is checked too."""
    for largest in _LARGEST_TENSORS:
        try:
            check(checkable_outline(model, largest))
        except Exception as error:  # onnx's C++ raises ValueError, RuntimeError and more besides.
            complaint = one_line(error)
        else:
            return ""
    return complaint


def _full_check(outline: onnx.ModelProto) -> None:
    onnx.checker.check_model(outline, full_check=True)


def _inference(outline: onnx.ModelProto) -> None:
    """Without the declared types, which are what is most often stale."""
    del outline.graph.value_info[:]
    for output in outline.graph.output:
        output.ClearField("type")
    onnx.shape_inference.infer_shapes(outline, check_type=True, strict_mode=True)


def _node_complaints(model: Model) -> dict[str, str]:
    """By operator, since a pass may rename or repeat a node that was invalid already."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = model.ir_version, dict(model.opsets)
    complaints = {}
    for graph in (model.graph, *(function.body for function in model.functions)):
        for node in graph.walk():
            # Alone, a subgraph lacks the values around it. A Constant may hold a large weight.
            if not node.subgraphs and node.op != "Constant":
                try:
                    onnx.checker.check_node(encode_node(node), context)
                except onnx.checker.ValidationError as error:
                    complaints[node.op] = one_line(error)
    return complaints
