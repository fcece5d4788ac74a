"""ONNX's text syntax."""

from __future__ import annotations

import re
from bisect import bisect_left

import onnx

from passlens.runtime.errors import ModelError, TextError, one_line
from passlens.runtime.formats.text_supplement import (
    apply_supplement,
    remove_unprintable,
    write_supplement,
)
from passlens.runtime.formats.textfile import decode_text
from passlens.runtime.graph.decoding import decode_model
from passlens.runtime.graph.model import Model
from passlens.runtime.limits import NESTING

_LITERAL = r'"(?:[^"\\]|\\.)*"|#[^\n]*'
"""A string or a comment, in which nothing is syntax."""
_BRACKET = re.compile(rf"{_LITERAL}|([({{])|([)}}])", re.DOTALL)
_NAME_OR_ODD_SPACE = re.compile(rf"{_LITERAL}|(\w+)|([^\S\x00-\x7f])", re.DOTALL)


def parse_proto(text: str) -> onnx.ModelProto:
    proto = _parse_syntax(text)
    apply_supplement(text, proto)
    return proto


def _parse_syntax(text: str) -> onnx.ModelProto:
    _check_nesting(text)
    if "\0" in text:  # The parser would take it for the end, and drop what follows.
        raise TextError("a NUL character is not text.", text.count("\n", 0, text.index("\0")) + 1)
    text = text if text.isascii() else _for_ascii_parser(text)
    try:
        return onnx.parser.parse_model(text)
    except Exception as error:  # Besides ParseError, a malformed number raises whatever C++ does.
        message = one_line(error)
        position = re.search(r"\(line: (\d+) column: \d+\)", message)
        raw = error.args[0] if error.args else ""
        lines = (raw.decode(errors="replace") if isinstance(raw, bytes) else str(raw)).splitlines()
        cause = " ".join(lines[-1].split())[:200] if position and lines else message
        raise TextError(cause, int(position[1]) if position else _failing_line(text)) from error


def _failing_line(text: str) -> int:
    """For an error that the parser does not place: text cut off before it fails another way."""
    lines = text.split("\n")

    def failure(count: int) -> type[Exception] | None:
        try:
            onnx.parser.parse_model("\n".join(lines[:count]))
        except Exception as error:
            return type(error)
        return None

    whole = failure(len(lines))
    return bisect_left(range(len(lines)), True, 1, key=lambda count: failure(count) is whole)


def parse_model(text: str) -> Model:
    return decode_model(parse_proto(text))


def print_model(model: Model) -> str:
    """Text that `parse_model` turns back into the same model."""
    original, printable = model.to_proto(), model.to_proto()
    remove_unprintable(printable)
    try:
        text = onnx.printer.to_text(printable).rstrip("\n") + "\n"
        # Read back as from a file, where line ends inside strings would change.
        return text + write_supplement(original, _parse_syntax(decode_text(text.encode())))
    except (ModelError, RuntimeError, ValueError) as error:
        reason = one_line(error)
        raise ModelError(
            f"The model cannot be written as text; save it as .onnx. {reason}"
        ) from error


def _for_ascii_parser(text: str) -> str:
    """onnx's parser takes other names only in quotes, and no space such as a web page leaves."""

    def spelled(token: re.Match[str]) -> str:
        if token[2]:
            return " "
        return f'"{token[1]}"' if token[1] and not token[1].isascii() else token[0]

    return _NAME_OR_ODD_SPACE.sub(spelled, text)


def _check_nesting(text: str) -> None:
    """onnx's parser recurses, and would crash the process on deep enough brackets."""
    depth = deepest = 0
    for token in _BRACKET.finditer(text):
        depth = max(0, depth + bool(token[1]) - bool(token[2]))
        deepest = max(deepest, depth)
    NESTING.check(deepest - 2, "The nesting of brackets")
