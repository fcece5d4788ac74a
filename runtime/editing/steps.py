"""Applying edits as steps of the history, checked one at a time or together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from passlens.runtime.editing.checking import RefusedError, check
from passlens.runtime.editing.edit import Edit
from passlens.runtime.editing.retyping import retype
from passlens.runtime.editing.text import first_changed_line, line_of
from passlens.runtime.editing.trial_run import trial_run
from passlens.runtime.errors import ModelError, PasslensError, TextError
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.operators.problems import wiring_problems
from passlens.runtime.passes.trace import Rewrite, Step


@dataclass(frozen=True)
class HistoryEntry:
    """A step, and the edits that replay it."""

    step: Step
    edits: tuple[Edit, ...]
    text: str | None = None
    """As it was typed, for a text edit that has yet to be checked."""
    warnings: tuple[str, ...] = ()


def draft(
    model: Model, edit: Edit, earlier: Sequence[Model], *, replayed: bool = False
) -> HistoryEntry:
    """One edit, made but not checked."""
    text = edit.arguments.get("text")
    with _placing_errors(model, text):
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
    recorded = replace(edit, arguments=outcome.record or edit.arguments)
    warnings = (outcome.warning,) if replayed and outcome.warning else ()
    step = Step(edit.kind, model, outcome.model, (rewrite,))
    return HistoryEntry(step, (recorded,), text, warnings)


def settle(drafts: Sequence[HistoryEntry], *, run: bool) -> HistoryEntry:
    """Drafts that follow one another, as one checked step.

    Raises ModelError if it is refused. With `run`, it must also pass the gate.
    """
    before, after = drafts[0].step.before, drafts[-1].step.after
    edits = tuple(edit for entry in drafts for edit in entry.edits)
    declared = {value.name: value.type for value in after.graph.outputs}
    with _placing_errors(drafts[-1].step.before, drafts[-1].text):
        # Types in a text are the writer's own, so they are checked rather than brought up to date.
        after = after if edits[-1].kind == "set_text" else _retyped(before, after)
        check(before, after)
        notes = [
            f'The output "{value.name}" is now {value.type}.'
            for value in after.graph.outputs
            if declared[value.name] != value.type
        ]
        notes += trial_run(before, after) if run else ()
    rewrites = tuple(rewrite for entry in drafts for rewrite in entry.step.rewrites)
    step = Step(edits[0].kind if len(edits) == 1 else "staged", before, after, rewrites)
    warnings = tuple(warning for entry in drafts for warning in entry.warnings)
    return with_notes(HistoryEntry(step, edits, warnings=warnings), notes)


def with_notes(entry: HistoryEntry, notes: Sequence[str]) -> HistoryEntry:
    *rewrites, last = entry.step.rewrites
    last = replace(last, reason=" ".join([last.reason, *notes]))
    return replace(entry, step=replace(entry.step, rewrites=(*rewrites, last)))


def _retyped(before: Model, after: Model) -> Model:
    try:
        return retype(before, after)
    except ModelError:
        if broken := next(wiring_problems(after.graph), None):  # Then that is the cause.
            raise ModelError(broken.message) from None
        raise


@contextmanager
def _placing_errors(model: Model, text: str | None) -> Iterator[None]:
    """Gives each refusal of a `text` its line."""
    try:
        yield
    except PasslensError as error:
        if text is None or (isinstance(error, TextError) and error.line):
            raise
        message, line = str(error), 0
        if isinstance(error, RefusedError):
            first = error.problems[0]
            message, line = first.message, line_of(text, first.node, first.value)
        raise TextError(message, line or first_changed_line(model, text)) from error


def _differs(old: Node, new: Node) -> bool:
    return old is not new and any(
        getattr(old, field) != getattr(new, field)
        for field in ("op", "name", "inputs", "outputs", "attributes")
    )
