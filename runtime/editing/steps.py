"""Applying edits as steps of the history, checked one at a time or together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from passlens.runtime.editing.checking import RefusedError, check
from passlens.runtime.editing.edit import Edit
from passlens.runtime.editing.retyping import retype
from passlens.runtime.editing.text import line_of
from passlens.runtime.errors import ModelError
from passlens.runtime.formats.text import TextError
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.operators.problems import wiring_problems
from passlens.runtime.passes.trace import Rewrite, Step


@dataclass(frozen=True)
class HistoryEntry:
    """A step, and the edits that replay it."""

    step: Step
    edits: tuple[Edit, ...]


def draft(model: Model, edit: Edit, earlier: Sequence[Model]) -> HistoryEntry:
    """One edit, made but not checked."""
    outcome = edit.apply(model, earlier)
    old = {node.id: node for node in model.graph.walk()}
    new = {node.id: node for node in outcome.model.graph.walk()}
    rewrite = Rewrite(
        edit.kind,
        outcome.reason,
        removed=tuple(node for key, node in old.items() if key not in new),
        added=tuple(node for key, node in new.items() if key not in old),
        changed=tuple(node for key, node in new.items() if _differs(old.get(key, node), node)),
    )
    return HistoryEntry(Step(edit.kind, model, outcome.model, (rewrite,)), (edit,))


def settle(drafts: Sequence[HistoryEntry]) -> HistoryEntry:
    """Drafts that follow one another, as one checked step. Raises ModelError if it is refused."""
    before, after = drafts[0].step.before, drafts[-1].step.after
    edits = tuple(edit for entry in drafts for edit in entry.edits)
    rewrites = [rewrite for entry in drafts for rewrite in entry.step.rewrites]
    if edits[-1].kind == "set_text":
        _check_text(before, after, edits[-1].arguments["text"])
    else:
        declared = {value.name: value.type for value in after.graph.outputs}
        try:
            after = retype(before, after)
        except ModelError:
            if broken := next(wiring_problems(after.graph), None):  # Then that is the cause.
                raise ModelError(broken.message) from None
            raise
        check(before, after)
        notes = "".join(
            f' The output "{value.name}" is now {value.type}.'
            for value in after.graph.outputs
            if declared[value.name] != value.type
        )
        rewrites[-1] = replace(rewrites[-1], reason=rewrites[-1].reason + notes)
    name = edits[0].kind if len(edits) == 1 else "staged"
    return HistoryEntry(Step(name, before, after, tuple(rewrites)), edits)


def _check_text(before: Model, after: Model, text: str) -> None:
    """Types in a text are the writer's own, so they are checked rather than brought up to date."""
    try:
        check(before, after)
    except RefusedError as error:
        first = error.problems[0]
        raise TextError(first.message, line_of(text, first.node, first.value)) from error


def _differs(old: Node, new: Node) -> bool:
    return old is not new and any(
        getattr(old, field) != getattr(new, field)
        for field in ("op", "name", "inputs", "outputs", "attributes")
    )
