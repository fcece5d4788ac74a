"""Tensors from JSON, and from nested lists as Python and NumPy print them."""

from __future__ import annotations

import json
import math
import re
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.model import Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.inputs.delimited import OnNote, ignore_note, name_list
from passlens.runtime.inputs.fitting import TensorError, element_label, fit, tensor_type
from passlens.runtime.inputs.numerals import parse_number, quoted, tidy
from passlens.runtime.wording import counted

MAX_RANK = 32


def parse_json(text: str) -> Any:
    """Numbers come back as `NumberLiteral`, so that none is rounded before its type is known."""
    try:
        return json.loads(
            text, object_pairs_hook=_unique_keys, parse_int=NumberLiteral, parse_float=NumberLiteral
        )
    except json.JSONDecodeError as error:
        place = f"Line {error.lineno}, column {error.colno}"
        raise TensorError(f"{place} is not valid JSON: {error.msg.lower()}.") from None
    except RecursionError:
        raise TensorError("Its lists are nested too deeply to be a tensor.") from None


class NumberLiteral(str):
    """A number, as it was written."""


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise TensorError(f"The key {quoted(key)} appears twice. Remove one.")
        found[key] = value
    return found


def parse_printed(text: str) -> Any:
    """Nested lists of numbers, with or without commas: `[[1. 2.] [3. 4.]]`."""
    if re.search(r"[\[,]\s*,", text) or (re.search(r"\d,\d", text) and re.search(r"\d +\d", text)):
        return parse_json(text)  # A value is missing, or a comma may be a decimal mark.
    text = re.sub(r"[^\s,\[\]]+", lambda word: json.dumps(word[0]), text)
    text = re.sub(r'(?<=["\]])(\s+)(?=["\[])', r",\1", re.sub(r",(\s*\])", r"\1", text))
    return parse_json(text)


def named_tensors(document: Any) -> dict[str, Any] | None:
    """The tensors of a document that names them, as inference servers' requests do."""
    if not isinstance(document, dict):
        return None
    inputs = document.get("inputs")
    if isinstance(inputs, list) and inputs and all(_is_named(entry) for entry in inputs):
        return _unique_keys([(entry["name"], entry) for entry in inputs])
    if isinstance(inputs, dict) and "data" not in inputs:
        return inputs
    if "data" in document and document.keys() & {"shape", "dims", "columns"}:
        return None
    return document


def _is_named(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("name"), str)


def tensor_from_json(document: Any, declared: Value, on_note: OnNote = ignore_note) -> Array:
    """From nested lists, a list of records, or an object with "data" and perhaps "shape"."""
    stated = None
    if isinstance(document, dict) and "data" in document:
        document, stated = document["data"], document.get("shape", document.get("dims"))
    shape, leaves = _flatten(_records_as_rows(document, on_note))
    locate = partial(element_label, shape)
    is_text = tensor_type(declared).elem_type == TensorProto.STRING
    values = np.empty(len(leaves), object)
    for index, leaf in enumerate(leaves):
        values[index] = _string(leaf) if is_text else _number(leaf)
        if values[index] is None:
            shown = quoted(leaf) if isinstance(leaf, str) else _KINDS.get(type(leaf), str(leaf))
            wanted = "a string in quotes" if is_text else "a number"
            raise TensorError(f"{locate(index)} is {shown}, where {wanted} is needed.")
    values = values.reshape(shape if stated is None else _stated_shape(stated, len(leaves)))
    return fit(values, declared, flattened=stated is None and len(shape) == 1, locate=locate)


_KINDS: dict[type, str] = {type(None): "null", list: "a list", dict: "an object"}


def _string(leaf: Any) -> str | None:
    return leaf if type(leaf) is str else None


def _number(leaf: Any) -> int | float | None:
    if isinstance(leaf, str):
        return None if "," in leaf else parse_number(tidy(leaf))
    return leaf if isinstance(leaf, bool | float) else None


def _records_as_rows(document: Any, on_note: OnNote) -> Any:
    if not (document and isinstance(document, list) and isinstance(document[0], dict)):
        return document
    columns = document[0].keys()
    for index, record in enumerate(document):
        if not isinstance(record, dict) or record.keys() != columns:
            raise TensorError(f"Record {index} does not have the same keys as record 0.")
        if list(record) != list(columns):
            raise TensorError(
                f"Record 0 has its keys in the order {name_list(list(columns))}, but record "
                f"{index} in the order {name_list(list(record))}, so that of the columns is "
                "unclear. Write every record in the order that the model takes."
            )
    rows = counted(len(document), "record")
    on_note(f"Used {rows} as rows, with the columns in the order {name_list(list(columns))}.")
    return [[record[column] for column in columns] for record in document]


def _flatten(document: Any) -> tuple[list[int], list[Any]]:
    shape: list[int] = []
    level = [document]
    while level and isinstance(level[0], list):
        size = len(level[0])
        for index, item in enumerate(level):
            if not isinstance(item, list) or len(item) != size:
                raise TensorError(
                    f"{element_label(shape, index)} is not a list of {size}, as the first one is. "
                    "All lists at one depth need the same length."
                )
        shape.append(size)
        if len(shape) > MAX_RANK:
            raise TensorError("Its lists are nested too deeply to be a tensor.")
        level = [element for item in level for element in item]
    return shape, level


def _stated_shape(stated: Any, size: int) -> list[int]:
    if isinstance(stated, list) and len(stated) <= MAX_RANK:
        shape = [dim for dim in map(_number, stated) if type(dim) is int and dim > 0]
        if len(shape) == len(stated) and math.prod(shape) == size:
            return shape
    raise TensorError(f'Its "shape" is not a list of sizes that multiply to its {size} values.')
