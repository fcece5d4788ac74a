"""Hands a model to another optimizer as a file, and reads its result."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path

from passlens.runtime.errors import PasslensError
from passlens.runtime.formats.reading import load
from passlens.runtime.graph.model import Model


class OptimizerFailure(PasslensError):
    """Another optimizer ran, and gave no model."""


def through_files(model: Model, convert: Callable[[Path, Path], None], name: str) -> Model:
    """The optimizer gets a copy, so it cannot harm the user's file."""
    with tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True) as folder:
        source, target = Path(folder, "input.onnx"), Path(folder, "output.onnx")
        model.save(source)
        convert(source, target)
        if not target.exists():
            raise OptimizerFailure(f"{name} wrote no output file.")
        try:
            return load(target)
        except PasslensError as error:
            raise OptimizerFailure(f"{name} wrote no sound model. {error}") from error
