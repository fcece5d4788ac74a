"""A stage turns a model into steps. Rule passes, opset changes and other optimizers are stages."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from passlens.runtime.graph.model import Model
from passlens.runtime.inputs.samples import Samples
from passlens.runtime.passes.target import Target
from passlens.runtime.passes.trace import Step
from passlens.runtime.rewriting.workspace import Workspace


class Stage(Protocol):
    def run(self, model: Model, context: PassContext) -> Iterator[Step]:
        """The first step starts from `model`, and each other one where the last ended."""


@dataclass
class PassContext:
    """What the stages of one run share."""

    target: Target = field(default_factory=Target)
    cancel: threading.Event | None = None
    """Stops another optimizer in the middle of a step."""
    samples: Samples | None = None
    """To calibrate and score a quantization."""
    on_progress: Callable[[float | None, str], None] = lambda fraction, text: None
    """For a stage whose steps take long."""
    steps: list[Step] = field(default_factory=list)
    """Those so far."""
    round: int = 1
    converged: bool = True
    latest: dict[str, Step] = field(default_factory=dict)
    """The most recent step of each name."""
    _open: Workspace | None = None

    def workspace(self, model: Model) -> Workspace:
        """`model`, open for patches. Passes share it, so shapes are inferred once, not by each."""
        if self._open is None:
            self._open = Workspace(model)
        elif self._open.snapshot() is not model:
            spare_bytes, self._open = self._open.spare_bytes, Workspace(model)
            self._open.spare_bytes = spare_bytes  # The budget is for the whole run.
        return self._open
