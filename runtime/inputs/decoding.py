"""The inputs of a decoder's first step, and those of the next from the outputs of the last."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.tensor import Array
from passlens.runtime.inputs.decoders import Decoder
from passlens.runtime.inputs.dimensions import Dims, symbolic_axes
from passlens.runtime.inputs.generation import generate_inputs


def step_inputs(
    model: Model, decoder: Decoder, new: int, past: int, given: Mapping[str, Any], dims: Dims
) -> dict[str, Any]:
    """For `new` tokens after `past` others, whose cache is made up. Nothing is masked."""
    lengths = {cache.length_name: past for cache in decoder.growing} | {decoder.length_name: new}
    sizes = {name: lengths[name] for name in symbolic_axes(model) if name in lengths}
    feeds = generate_inputs(model, {**dims, **sizes}, given=given)
    batch = len(feeds[decoder.tokens.name])
    made: dict[str, Any] = {mask.name: np.ones((batch, past + new)) for mask in decoder.masks}
    made |= {value.name: np.zeros((batch, new)) for value in decoder.segments}
    attended = next((given[m.name] for m in decoder.masks if m.name in given), None)
    counted = np.cumsum(np.ones((batch, past + new)) if attended is None else attended, axis=1)
    for value in decoder.positions:
        is_shared = np.ndim(feeds[value.name]) == 1
        places = np.arange(past, past + new) if is_shared else (counted[:, past:] - 1).clip(0)
        made[value.name] = places
    for cache in decoder.caches:
        drawn = np.asarray(feeds[cache.past.name])
        shape = [past if axis == cache.axis else size for axis, size in enumerate(drawn.shape)]
        made[cache.past.name] = np.resize(drawn, shape) if past else np.zeros(shape)
    if decoder.switch:
        made[decoder.switch.name] = np.full_like(feeds[decoder.switch.name], past > 0)
    return feeds | {n: array.astype(feeds[n].dtype) for n, array in made.items() if n not in given}


def next_inputs(
    decoder: Decoder, feeds: Mapping[str, Any], outputs: Mapping[str, Any], tokens: Array
) -> dict[str, Any]:
    """For one more token in each sequence, after the run of `feeds` that gave `outputs`."""
    following = dict(feeds)

    def add(name: str, column: Any, *, keep: bool = not decoder.caches) -> None:
        old = np.asarray(feeds[name])
        new = np.broadcast_to(column, old[..., -1:].shape).astype(old.dtype)
        following[name] = np.concatenate([old, new], axis=-1) if keep else new

    add(decoder.tokens.name, tokens[:, None])
    for value in decoder.masks:
        if not np.asarray(feeds[value.name])[:, -1].all():
            raise PasslensError(
                f'"{value.name}" ends in padding, which no token can follow. Pad on the left.'
            )
        add(value.name, 1, keep=True)
    for value in (*decoder.positions, *decoder.segments):
        add(value.name, np.asarray(feeds[value.name])[..., -1:] + (value in decoder.positions))
    for value in decoder.counters:
        following[value.name] = np.asarray(np.add(feeds[value.name], 1))
    # A merged export computes the encoder's keys in its first step, and gives dummies later.
    is_later = decoder.switch and np.all(feeds[decoder.switch.name])
    for cache in decoder.growing if is_later else decoder.caches:
        following[cache.past.name] = outputs[cache.present]
    if decoder.switch:
        following[decoder.switch.name] = np.ones_like(feeds[decoder.switch.name])
    return following
