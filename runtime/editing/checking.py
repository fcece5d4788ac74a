"""Whether an edit broke anything. Only new problems count, so a broken model can be repaired."""

from __future__ import annotations

from collections import Counter

from onnx import TensorProto

from passlens.runtime.errors import ModelError
from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.encoding import encode_model, mark_external
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.graph.statistics import stored_tensors
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.operators.declarations import inferred_types
from passlens.runtime.operators.problems import Problem, find_problems
from passlens.runtime.operators.same_attribute import same_value
from passlens.runtime.operators.schema import NEWEST_OPSET
from passlens.runtime.operators.shapes.model_types import visible_in


class RefusedError(ModelError):
    """An edit would leave the model with `problems` that it did not have."""

    def __init__(self, problems: list[Problem]) -> None:
        more = f" There are {len(problems) - 1} more problems." if len(problems) > 2 else ""
        super().__init__(" ".join(p.message for p in problems[: 1 if more else 2]) + more)
        self.problems = problems


@derived
def faults(model: Model) -> list[Problem]:
    """What makes the model invalid."""
    return [problem for problem in find_problems(model) if problem.invalid]


def missing_data(model: Model) -> str:
    """A warning if weights lack their data, which stops no edit but every run; else empty."""
    reason = next((t.unavailable for t in stored_tensors(model) if t.unavailable), "")
    return reason and f"{reason} Until then it cannot be run, and is saved without that data."


def is_unchanged(before: Model, after: Model) -> bool:
    """Whether both would be saved as the same file."""

    def outline(model: Model) -> tuple[bytes, list[Tensor]]:
        tensors: list[Tensor] = []

        def set_aside(tensor: Tensor, proto: TensorProto) -> bool:
            tensors.append(tensor)
            mark_external(proto)
            return True

        return encode_model(model, set_aside).SerializeToString(), tensors

    (old, old_tensors), (new, new_tensors) = outline(before), outline(after)
    return old == new and all(map(same_tensor, old_tensors, new_tensors))


def same_tensor(a: Tensor, b: Tensor) -> bool:
    if a is b or a.unavailable or b.unavailable:
        return a is b
    try:
        return a.type == b.type and a.digest == b.digest
    except ModelError:  # One is damaged.
        return False


def check(before: Model, after: Model) -> None:
    if before.graph.outputs and not after.graph.outputs:
        raise ModelError("That would leave the model with no output. Add another output first.")
    if after.opset > NEWEST_OPSET >= before.opset:
        raise ModelError(f"Opset {after.opset} cannot be checked. The newest is {NEWEST_OPSET}.")
    problems = faults(after)
    if problems and (old := faults(before)):
        allowed = Counter(map(_identity, old))
        new = []
        for problem in problems:
            allowed[_identity(problem)] -= 1
            if allowed[_identity(problem)] < 0 and not _was_hidden(problem, before, after):
                new.append(problem)
        problems = new
    if problems:
        raise RefusedError(problems)


def _identity(problem: Problem) -> int | str:
    """What tells that a problem is the same one, whatever was renamed."""
    return problem.node.id if problem.node else problem.kind


def _was_hidden(problem: Problem, before: Model, after: Model) -> bool:
    """Whether the edit merely let the check get as far as a problem that was there."""
    repaired = len({*map(_identity, faults(before))} - {*map(_identity, faults(after))}) > 0
    if not repaired:
        return False
    if problem.node is None:
        return problem.kind == "checker"  # onnx's checker stops at its first complaint.
    types = inferred_types(before)
    for scope, graph in before.graph.scopes():
        for node in graph.nodes:
            if node.id == problem.node.id:
                untyped = not visible_in(types, scope).keys() >= set(node.uses)
                return _same_call(node, problem.node) and untyped
    return False


def _same_call(old: Node, new: Node) -> bool:
    alike = (old.op, len(old.inputs)) == (new.op, len(new.inputs))
    return alike and same_value(old.attributes, new.attributes)
