"""A model as it is open in one tab: its name, edits, drafts and input values."""

from __future__ import annotations

import secrets
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache

from passlens.app.input_values import InputValues
from passlens.runtime.editing.editor import Editor
from passlens.runtime.formats.reading import SAMPLE_PREFIX, load
from passlens.runtime.graph.model import Model
from passlens.sample_models import SAMPLES, sample_inputs


def new_id() -> str:
    return secrets.token_hex(8)


@dataclass(eq=False)
class Document:
    name: str
    editor: Editor
    sample: str | None = None
    is_upload: bool = False
    values: InputValues = field(default_factory=InputValues)
    drafts: dict[Model, str] = field(default_factory=dict)
    """Text that was typed over a model's, and not yet applied."""

    # For the shelf:
    id: str = field(default_factory=new_id)
    """Copies share it until they have been changed in different ways."""
    stamp: str = ""
    """Names the version on the shelf that this one continues."""
    kept: object = None
    """The `content` of that version."""
    not_saved: str = ""
    """Why that version is not on disk, where it should be."""

    @property
    def history(self) -> list[Model]:
        """The model as it was opened, and after each edit, staged ones included."""
        steps = (*self.editor.steps, *(self.editor.staged or ()))
        return [steps[0].before if steps else self.editor.model, *(step.after for step in steps)]

    @property
    def content(self) -> object:
        """Equal for as long as there is nothing new to keep."""
        return self.history, self.editor.staged is None, dict(self.drafts)

    @property
    def has_edits(self) -> bool:
        history = self.history
        return len(history) > 1 or history[0] in self.drafts

    def copy(self) -> Document:
        """Models are immutable, so a copy shares them and costs next to nothing."""
        return replace(
            self, editor=copy(self.editor), values=copy(self.values), drafts=dict(self.drafts)
        )


def new_document(model: Model, name: str) -> Document:
    """A sample's name is `sample:NAME`."""
    if name.startswith(SAMPLE_PREFIX) and name.removeprefix(SAMPLE_PREFIX) in SAMPLES:
        return sample_document(name.removeprefix(SAMPLE_PREFIX))
    return Document(name, Editor(model))


def sample_document(name: str) -> Document:
    document = Document(name, Editor(model := _sample_model(name)), name)
    if feeds := sample_inputs(name):
        document.values.give(model, feeds, "from the sample")
    return document


@cache  # A class looks at the same samples, so it shares them, with their traces and layouts.
def _sample_model(name: str) -> Model:
    return load(SAMPLE_PREFIX + name)
