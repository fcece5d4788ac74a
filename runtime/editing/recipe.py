"""Recipes: a history of edits as JSON. docs/editing.md describes the format."""

from __future__ import annotations

import base64
import json
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from passlens.runtime.editing.edit import Edit
from passlens.runtime.editing.weights import converted
from passlens.runtime.errors import PasslensError, one_line
from passlens.runtime.formats.textfile import decode_text, read_bytes
from passlens.runtime.graph.decoding import ProtoDecoder
from passlens.runtime.graph.encoding import Encoder
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.type_text import parse_type
from passlens.runtime.graph.value_types import TensorType

FORMAT, VERSION = "passlens-recipe", 2
"""Version 1 lacks only the "changes" of a text edit, so the same code reads it."""
READABLE_SIZE = 1024
"""Tensors of up to this many elements are written as numbers."""


def write_recipe(steps: Sequence[Sequence[Edit]]) -> str:
    """One step a line, so that a recipe reads and diffs well."""
    lines = []
    for edits in steps:
        entries = [_entry(edit) for edit in edits]
        step = entries[0] if len(entries) == 1 else {"together": entries}
        lines.append("    " + json.dumps(step, ensure_ascii=False, allow_nan=False))
    listed = "[\n" + ",\n".join(lines) + "\n  ]" if lines else "[]"
    return f'{{\n  "format": "{FORMAT}",\n  "version": {VERSION},\n  "steps": {listed}\n}}\n'


def read_recipe(source: str | bytes | os.PathLike[str]) -> list[list[Edit]]:
    """The edits of each step, from a recipe's JSON or from the path of its file."""
    if not (text := _text(source)).strip():
        raise PasslensError("The recipe is empty. Download or save it again.")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = str(error) if isinstance(error, ValueError) else "it is nested too deeply"
        raise PasslensError(f"The recipe is not JSON: {cause}.") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise PasslensError(f'This is not a recipe: it lacks "format": "{FORMAT}".')
    if (version := document.get("version")) not in (1, VERSION):
        newer = isinstance(version, int) and version > VERSION
        raise PasslensError(
            f"The recipe has format version {version!r:.20}, but this passlens reads 1 "
            f"and {VERSION}. "
            + ("Upgrade passlens." if newer else f'Write "version": 1 or {VERSION}.')
        )
    if not isinstance(entries := document.get("steps"), list):
        raise PasslensError('The recipe has no list of "steps".')
    steps = []
    for number, entry in enumerate(entries, 1):
        staged = isinstance(entry, dict) and entry.keys() == {"together"}
        group = entry["together"] if staged else [entry]
        try:
            if not isinstance(group, list) or not group:
                raise PasslensError('"together" takes a list of edits.')
            steps.append([_edit(member) for member in group])
        except (PasslensError, RecursionError) as error:
            raise PasslensError(f"Step {number} of the recipe: {one_line(error)}") from error
    return steps


def _text(source: str | bytes | os.PathLike[str]) -> str:
    if isinstance(source, str) and (text := source.lstrip("\ufeff")).lstrip().startswith("{"):
        return text
    if not isinstance(source, str | bytes | os.PathLike):
        raise PasslensError(f"A recipe is JSON text or a path, not {type(source).__name__}.")
    return decode_text(source if isinstance(source, bytes) else read_bytes(source))


def _entry(edit: Edit) -> dict[str, Any]:
    entry = {"edit": edit.kind}
    for name, value in edit.arguments.items():
        if value is not None and value != [] and value != {}:
            entry[name] = _encode(value)
    return entry | ({"expects": edit.expects} if edit.expects else {})


def _edit(entry: Any) -> Edit:
    if not isinstance(entry, dict) or not isinstance(entry.get("edit"), str):
        raise PasslensError('An edit is an object that names its kind under "edit".')
    arguments = {
        name: {key: _decode(member) for key, member in value.items()}
        if name in ("attributes", "shapes") and isinstance(value, dict)
        else value
        if name == "changes"
        else _decode(value)
        for name, value in entry.items()
        if name not in ("edit", "expects")
    }
    return Edit.of(entry["edit"], arguments, str(entry.get("expects", "")))


def _encode(value: Any) -> Any:
    match value:
        case dict():
            return {key: _encode(member) for key, member in value.items()}
        case list():
            return [_encode(member) for member in value]
        case None | int() | str():
            return value
        case float() if math.isfinite(value):
            return value
        case Tensor() if value.size <= READABLE_SIZE and _is_plain(value):
            numbers = value.array.ravel().tolist()
            if value.array.dtype == np.float32:  # 0.1, not 0.10000000149011612.
                short = [float(str(number)) for number in value.array.ravel()]
                numbers = short if np.array_equal(np.array(short, np.float32), numbers) else numbers
            return {"tensor": str(value.type), "values": numbers}
    Encoder().attribute(value, proto := onnx.AttributeProto())
    return {"onnx": base64.b64encode(proto.SerializeToString()).decode()}


def _is_plain(tensor: Tensor) -> bool:
    """Whether JSON has a way to write each element."""
    dtype = tensor.array.dtype
    floats = dtype in (np.float16, np.float32, np.float64)
    return dtype.kind in "Obi" or (floats and bool(np.isfinite(tensor.array).all()))


def _decode(value: Any) -> Any:
    match value:
        case list():
            return [_decode(member) for member in value]
        case {"tensor": str(declared), "values": list(numbers)}:
            return _tensor(declared, numbers)
        case {"onnx": str(encoded)}:
            try:
                proto = onnx.AttributeProto.FromString(base64.b64decode(encoded, validate=True))
                decoded = ProtoDecoder().attribute(proto)
            except (ValueError, KeyError, DecodeError) as error:
                raise PasslensError(f"An encoded value is damaged: {one_line(error)}") from error
            if isinstance(decoded, Tensor):
                return Tensor.of(decoded.array)  # Decoded now, so that damage shows now.
            return decoded
        case dict():
            raise PasslensError('An object must have "tensor" and "values", or "onnx".')
    return value


def _tensor(declared: str, numbers: list[Any]) -> Tensor:
    wanted = parse_type(declared)
    shape = wanted.shape if isinstance(wanted, TensorType) else None
    sizes = [size for size in shape or () if isinstance(size, int)]
    if not isinstance(wanted, TensorType) or shape is None or len(sizes) < len(shape):
        raise PasslensError(f'"{declared}" is not a tensor type with fixed sizes.')
    kinds = (str,) if wanted.dtype == object else (int, float)
    try:
        if not all(isinstance(number, kinds) for number in numbers):
            raise ValueError("an element is of another kind")
        array = np.array(numbers, None if numbers else wanted.dtype).reshape(sizes)
    except (ValueError, OverflowError) as error:
        raise PasslensError(f"The values are not a {wanted}: {one_line(error)}.") from error
    return converted(Tensor.of(array), wanted.elem_type, declared)
