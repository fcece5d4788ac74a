"""Recognizing a model that predicts the next token, and what each of its inputs is for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.inputs.caches import Cache, find_caches
from passlens.runtime.inputs.dimensions import Dims, declared_shape, dim_name, dim_terms
from passlens.runtime.inputs.roles import input_roles
from passlens.runtime.inputs.sized_graph import SizedGraph
from passlens.runtime.operators.shapes.sizes import Size


@dataclass(frozen=True)
class Decoder:
    tokens: Value
    """Ids as [batch, sequence], or their embeddings."""
    logits: str | None
    """None if the model gives no token to go on with."""
    caches: tuple[Cache, ...]
    """Without any, each step reads all the tokens again."""
    masks: tuple[Value, ...]
    """Those that cover the past and the new tokens."""
    positions: tuple[Value, ...]
    segments: tuple[Value, ...]
    """Other ids of which each token has one, such as its type."""
    counters: tuple[Value, ...]
    """Those that say how many tokens there are, as GroupQueryAttention's do."""
    switch: Value | None
    """Whether there is a past, in an export that merges the first step with the later ones."""

    @property
    def reads_prompts(self) -> bool:
        """Some exports take only one new token."""
        return not isinstance(declared_shape(self.tokens.type)[1], int)

    @property
    def length_name(self) -> str:
        return _name_of(self.tokens, 1)

    @property
    def length_names(self) -> set[str | None]:
        """The dimensions that count new tokens, past ones or both."""
        along = {_name_of(value, 1) for value in (self.tokens, *self.masks)}
        return {*along, *(cache.length_name for cache in self.growing)}

    @property
    def growing(self) -> list[Cache]:
        return [cache for cache in self.caches if cache.axis is not None]

    def likeliest(self, outputs: Mapping[str, Any]) -> Array:
        """The token that should come next in each sequence."""
        logits = outputs[self.logits or ""]
        return np.asarray((logits[:, -1] if logits.ndim == 3 else logits).argmax(-1))

    def past_length(self, feeds: Mapping[str, Any]) -> int:
        given = (cache for cache in self.growing if cache.past.name in feeds)
        return max((np.shape(feeds[c.past.name])[c.axis or 0] for c in given), default=0)

    def is_sized_by(self, given: Mapping[str, Any], dims: Dims) -> bool:
        """Whether the user has settled the lengths in some other way than by giving a prompt."""
        along = (self.tokens, *self.masks, *self.positions)
        sizes = {np.shape(given[v.name])[1:2] for v in along if v.name in given} - {()}
        is_prompt = len(sizes) == (self.tokens.name in given)
        return bool(self.length_names & dims.keys() or self.past_length(given) or not is_prompt)


@derived
def find_decoder(model: Model) -> Decoder | None:
    """A model is a decoder if it has a cache that grows, or scores each token of its vocabulary."""
    inputs = [v for v in model.graph.required_inputs if isinstance(v.type, TensorType)]
    whole = [value for value in inputs if _kind(value) in "iu"]
    embedded = [v for v in inputs if "embeds" in v.name and _rank(v) == 3]
    if not embedded and not any(_rank(value) == 2 for value in whole):
        return None
    graph, roles = SizedGraph(model), input_roles(model)
    caches = find_caches(graph)
    masks = [v for v in inputs if roles[v.name].kind == "mask" or "mask" in v.name.lower()]
    counters = [value for value in whole if isinstance(roles[value.name].low, Size)]
    ids = [value for value in whole if value not in (*masks, *counters) and _rank(value) in (1, 2)]

    def rows(value: Value) -> int:
        role = roles[value.name]
        return role.high if role.kind == "index" and isinstance(role.high, int) else 0

    # A vocabulary is the largest table. With an encoder in the same graph, there are two.
    words = [value for value in ids if _rank(value) == 2 and "position" not in value.name]
    likeliest = max(words, key=lambda v: ("decoder" in v.name, rows(v)), default=None)
    if (tokens := embedded[0] if embedded else likeliest) is None:
        return None
    logits = None if embedded else _logits(graph, caches, rows(tokens))
    length = declared_shape(tokens.type)[1]
    grows = any(cache.axis is not None for cache in caches)
    if not grows and (caches or logits is None):
        return None
    if isinstance(length, int) and not (grows and length == 1):
        return None  # It can take neither a prompt of any length nor a single step.

    own = [mask for mask in masks if not _covers_encoder(mask, tokens, caches, inputs)]
    if any(_rank(mask) != 2 or isinstance(declared_shape(mask.type)[1], int) for mask in own):
        return None  # Nothing says how such a mask should grow.
    beside = [
        value
        for value in ids
        if value is not tokens
        and _name_of(value, _rank(value) - 1) in (_name_of(tokens, 1), "axis0")
        and (_rank(value) == 2 or "position" in value.name)
    ]
    segments = [v for v in beside if "position" not in v.name and _is_segment(v, rows(v))]
    switches = (v for v in inputs if _kind(v) == "b" and roles[v.name].kind == "switch")
    return Decoder(
        tokens,
        logits,
        tuple(caches),
        tuple(own),
        tuple(value for value in beside if value not in segments),
        tuple(segments),
        tuple(counters),
        next(switches, None) if caches else None,
    )


def _logits(graph: SizedGraph, caches: Sequence[Cache], vocabulary: int) -> str | None:
    """The output with a score for each token. Beside a cache, its name is evidence enough."""
    presents = {cache.present for cache in caches}
    outputs = [value for value in graph.graph.outputs if value.name not in presents]
    for value in outputs:
        shapes = graph.shape(value.name), declared_shape(value.type)
        if any(len(s) in ((2, 3) if caches else (3,)) and s[-1] == vocabulary for s in shapes):
            return value.name
    return next((v.name for v in outputs if caches and "logits" in v.name.lower()), None)


def _covers_encoder(
    mask: Value, tokens: Value, caches: Sequence[Cache], inputs: Sequence[Value]
) -> bool:
    """Whether it is as long as some other input, and as neither the tokens nor their cache."""
    if "encoder" in mask.name or _rank(mask) != 2:
        return "encoder" in mask.name
    terms = set(dim_terms(declared_shape(mask.type)[1], 1))
    if terms & {_name_of(tokens, 1), *(cache.length_name for cache in caches)}:
        return False
    others = (value for value in inputs if value is not mask)
    return any(_name_of(v, axis) in terms for v in others for axis in range(1, _rank(v)))


def _is_segment(value: Value, rows: int) -> bool:
    return "type" in value.name or "segment" in value.name or 0 < rows <= 4


def _name_of(value: Value, axis: int) -> str:
    return dim_name(declared_shape(value.type)[axis], axis)


def _rank(value: Value) -> int:
    return len(declared_shape(value.type))


def _kind(value: Value) -> str:
    return (
        value.type.dtype.kind
        if isinstance(value.type, TensorType) and value.type.elem_type
        else "?"
    )
