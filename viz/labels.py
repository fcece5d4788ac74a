"""Short texts for types, constants and attributes, and how wide they are when drawn."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Graph, Node, Reference
from passlens.runtime.graph.tensor import SparseTensor, Tensor
from passlens.runtime.graph.value_types import TensorType, ValueType, elem_name
from passlens.runtime.wording import counted

INLINE_ELEMENTS = 6
"""A constant of at most this many elements is shown by its values."""

LONGEST_REASON = 600
"""A rule's sentence quotes names, which may be of any length."""

_SHORT_LIST, _LONG_LIST = 16, 200
_SHORT_TYPES = (("bfloat", "bf"), ("float", "f"), ("uint", "u"), ("int", "i"))


def clip(text: str, limit: int) -> str:
    """One printable line. The middle is what goes, because names differ at their ends."""
    if len(text) > limit:
        head = (limit - 1) // 3
        text = f"{text[:head]}…{text[head + 1 - limit :]}"
    return text if text.isprintable() else "".join(c if c.isprintable() else "·" for c in text)


def short_names(names: Sequence[str], limit: int) -> list[str]:
    """Scoped names less the parts that most of them share, so that what differs stays in view."""
    paths = [list(filter(None, name.split("/"))) for name in names]
    shared = Counter(part for path in paths for part in set(path))

    def shortened(name: str, path: list[str]) -> str:
        if len(name) <= limit:
            return clip(name, limit)
        while len(path) > 1 and len("/".join(path)) > limit:
            # A part with a number in it tells which block this is.
            path.remove(max(path, key=lambda part: (not re.search(r"\d", part), shared[part])))
        return clip("/".join(path), limit)

    return list(map(shortened, names, paths))


def show_count(count: float) -> str:
    """With three digits and a metric prefix: `4.09 G`."""
    for prefix, size in ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3):
        if count >= 0.9995 * size:
            return f"{count / size:.3g} {prefix}"
    return f"{count:.0f}"


def type_text(value_type: ValueType | None, *, brief: bool = False) -> str:
    """`float32 [batch × 384]`, or briefly `f32[batch×384]`."""
    if not isinstance(value_type, TensorType):
        return "" if value_type is None else str(value_type)
    name = elem_name(value_type.elem_type) if value_type.elem_type else ""
    dims = ["?" if dim is None else str(dim) for dim in value_type.shape or ()]
    if brief:
        for long, short in _SHORT_TYPES:
            name = name.replace(long, short)
        dims = list(map(_brief_dim, dims))
    if not dims:
        return name if value_type.shape is None else f"{name} scalar"
    return f"{name}[{'×'.join(dims)}]" if brief else f"{name} [{' × '.join(dims)}]"


@lru_cache(maxsize=1024)
def _brief_dim(dim: str) -> str:
    """`batch_size` is `batch`, and `sequence_length` is `seq`. The inspector has them whole."""
    dim = re.sub(r"(?<=[a-z]{3})_(size|length|len)\b", "", dim).replace("sequence", "seq")
    return dim if len(dim) <= 14 or dim.isdigit() else dim[:11] + "…"


def tensor_text(tensor: Tensor, inline: int = INLINE_ELEMENTS, *, any_rank: bool = False) -> str:
    """The values of a small scalar or list, else its type.

    With `any_rank`, axes of size 1 do not count, so that a 1×1 convolution's weight is a list.
    """
    if tensor.size <= inline and sum(size != 1 or not any_rank for size in tensor.shape) <= 1:
        try:
            values = ", ".join(map(_element_text, tensor.array.reshape(-1)))
        except PasslensError:
            pass  # The weights are missing or damaged, which the inspector explains.
        else:
            return f"[{values}]" if tensor.shape else values
    return type_text(tensor.type, brief=True)


def _element_text(element: Any) -> str:
    if isinstance(element, str | bytes):
        return repr(element[:40])
    if isinstance(element, np.bool_ | np.complexfloating):
        return str(element).lower()
    if isinstance(element, np.integer):
        return {2**63 - 1: "max", -(2**63): "min"}.get(int(element), str(element))
    return f"{float(element):.4g}"


def attribute_text(node: Node, name: str, value: Any, *, long_lists: bool = False) -> str:
    """A long list may be a weight, so without `long_lists` only its length is told."""
    if isinstance(value, tuple) and len(value) > _SHORT_LIST and not long_lists:
        return counted(len(value), "value")
    if (node.op, name) == ("Cast", "to") and isinstance(value, int):
        return elem_name(value)
    return _value_text(value)


def _value_text(value: Any) -> str:
    match value:
        case Tensor():
            return tensor_text(value)
        case SparseTensor():
            return f"sparse {type_text(value.dense.type, brief=True)}"
        case Graph():
            return counted(len(value.nodes), "node")
        case Reference():
            return f"@{value.name}"
        case tuple():
            more = f", … {len(value):,} in all" if len(value) > _LONG_LIST else ""
            return f"[{', '.join(map(_value_text, value[:_LONG_LIST]))}{more}]"
        case float():
            return f"{value:.7g}"
        case bytes():
            return counted(len(value), "byte")
    return str(value)[:2000]


@lru_cache(maxsize=1024)
def _character_width(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF" or character in "mwMW…@%":
        return 0.95
    if character in "iljtfrI.,:;'![]()/ ·":
        return 0.31
    return 0.7 if character.isupper() else 0.56


def text_width(text: str, size: float) -> float:
    """An estimate for a Helvetica-like face. Measuring would make layouts depend on fonts."""
    return size * sum(map(_character_width, text))


def some_of(names: Sequence[str], most: int = 4) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
