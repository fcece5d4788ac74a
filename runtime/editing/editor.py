"""Checked, undoable edits to a model."""

from __future__ import annotations

from passlens.runtime.graph.model import Model
from passlens.runtime.graph.reading import Source, load
from passlens.runtime.passes.trace import Step


class Editor:
    """A model and the history of its edits."""

    def __init__(self, model: Source) -> None:
        self._original = load(model)
        self._done: list[Step] = []
        self._undone: list[Step] = []

    @property
    def model(self) -> Model:
        return self._done[-1].after if self._done else self._original

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(self._done)

    def undo(self) -> bool:
        if self._done:
            self._undone.append(self._done.pop())
            return True
        return False

    def redo(self) -> bool:
        if self._undone:
            self._done.append(self._undone.pop())
            return True
        return False
