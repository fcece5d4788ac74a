"""ONNX's text syntax."""

from __future__ import annotations

import onnx

from passlens.runtime.graph.decoding import decode_model
from passlens.runtime.graph.errors import ModelError, one_line
from passlens.runtime.graph.model import Model


class TextError(ModelError):
    """Text that does not parse. `line` counts from 1, and is 0 where the parser names none."""

    line: int = 0


def parse_model(text: str) -> Model:
    try:
        return decode_model(onnx.parser.parse_model(text))
    except onnx.parser.ParseError as error:
        raise TextError(one_line(error)) from error


def print_model(model: Model) -> str:
    return onnx.printer.to_text(model.to_proto())
