"""The stage that hands a model to another optimizer as a file, and reads its result."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from passlens.runtime.errors import PasslensError
from passlens.runtime.formats.reading import load
from passlens.runtime.graph.model import Model
from passlens.runtime.passes.stage import PassContext
from passlens.runtime.passes.trace import Step


class OptimizerFailure(PasslensError):
    """Another optimizer ran, and gave no model."""


class ExternalOptimizer(ABC):
    name: str
    """Of the step."""
    program: str
    """What messages call it."""

    @abstractmethod
    def convert(self, source: Path, target: Path) -> None: ...

    def run(self, model: Model, context: PassContext) -> Iterator[Step]:
        """The optimizer gets a copy, so it cannot harm the user's file."""
        with tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True) as folder:
            source, target = Path(folder, "input.onnx"), Path(folder, "output.onnx")
            model.save(source)
            self.convert(source, target)
            if not target.exists():
                raise OptimizerFailure(f"{self.program} wrote no output file.")
            try:
                after = load(target)
            except PasslensError as error:
                raise OptimizerFailure(f"{self.program} wrote no sound model. {error}") from error
        yield Step(self.name, model, after)
