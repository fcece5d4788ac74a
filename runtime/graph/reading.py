"""Opening models."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

import onnx

from passlens.runtime.graph.decoding import decode_model
from passlens.runtime.graph.errors import ModelError, one_line
from passlens.runtime.graph.model import Model

Source: TypeAlias = Model | onnx.ModelProto | bytes | str | os.PathLike[str]


def load(source: Source) -> Model:
    """Open a model from a path, bytes or an `onnx.ModelProto`."""
    if isinstance(source, Model):
        return source
    if isinstance(source, onnx.ModelProto):
        return decode_model(source)
    try:
        if isinstance(source, bytes):
            return decode_model(onnx.load_from_string(source))
        return decode_model(onnx.load(source, load_external_data=False), Path(source).parent)
    except Exception as error:
        raise ModelError(f"Cannot read the model: {one_line(error)}") from error
