"""Checking a column of strings against the categories that the model's encoder lists."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Mapping
from functools import partial

import numpy as np

from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.inputs.delimited import OnNote, name_list
from passlens.runtime.inputs.fitting import Reader
from passlens.runtime.inputs.roles import input_roles


def caseless(text: str) -> str:
    """The same for all letter cases, and for all ways of encoding an accent."""
    return unicodedata.normalize("NFKC", text).casefold()


def with_known_categories(
    readers: Mapping[str, Reader], model: Model, on_note: OnNote
) -> dict[str, Reader]:
    """An encoder gives zeros or a default for a string that it does not list, and says nothing."""
    return {name: partial(_read, read, model, on_note) for name, read in readers.items()}


def _read(read: Reader, model: Model, on_note: OnNote, declared: Value) -> Array:
    values = read(declared)
    if values.dtype != object:
        return values
    lists = input_roles(model)[declared.name].categories.values()
    listed = dict.fromkeys(name for names in lists for name in names if isinstance(name, str))
    spellings = Counter(map(caseless, listed))
    by_case = {caseless(name): name for name in listed if spellings[caseless(name)] == 1}
    strange = [cell for cell in dict.fromkeys(values.flat) if listed and cell not in listed]
    respelled = {cell: by_case[caseless(cell)] for cell in strange if caseless(cell) in by_case}
    if respelled:
        on_note(
            f'In "{declared.name}", read {name_list(list(respelled))} as the model\'s '
            f"{name_list(list(respelled.values()))}."
        )
    if unknown := [cell for cell in strange if cell not in respelled]:
        on_note(
            f'In "{declared.name}", the model has no category {name_list(unknown)}. '
            f"It lists {name_list(list(listed))}."
        )
    return np.array([respelled.get(c, c) for c in values.flat], object).reshape(values.shape)
