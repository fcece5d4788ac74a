"""Random operators. A node with a seed gives the same values in every run of the model."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlens.runtime.graph.value_types import to_dtype, to_elem_type
from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import Array, Once, kernel

_STREAMS: ContextVar[dict[Once, np.random.RandomState]] = ContextVar("streams")
"""Where each seeded node has got to, so that each turn of a Loop draws anew. Every run has a
context of its own, and every node a `Once`."""


def _generator(seed: float | None, node: Once) -> np.random.Generator | np.random.RandomState:
    if seed is None:
        return np.random.default_rng()
    _STREAMS.set(streams := _STREAMS.get({}))
    if node not in streams:
        number = int(seed) % 2**32 if seed % 1 == 0 else int(np.float32(seed).view(np.uint32))
        # Unlike Generator, RandomState promises the same stream in every release of NumPy.
        streams[node] = np.random.RandomState(number)
    return streams[node]


@dataclass(frozen=True, kw_only=True)
class Normal:
    mean: float = 0.0
    scale: float = 1.0
    seed: float | None = None


@dataclass(frozen=True, kw_only=True)
class Uniform:
    low: float = 0.0
    high: float = 1.0
    seed: float | None = None


@kernel("RandomNormal", fresh=True)
def random_normal(*, shape: Sequence[int], dtype: int = 1, normal: Normal, once: Once) -> Array:
    check_allocation(shape, np.float64)
    drawn = _generator(normal.seed, once).normal(normal.mean, normal.scale, shape)
    return drawn.astype(to_dtype(dtype))


@kernel("RandomNormalLike", fresh=True)
def random_normal_like(x: Array, *, dtype: int = 0, normal: Normal, once: Once) -> Array:
    dtype = dtype or to_elem_type(x.dtype)
    return random_normal(shape=x.shape, dtype=dtype, normal=normal, once=once)


@kernel("RandomUniform", fresh=True)
def random_uniform(*, shape: Sequence[int], dtype: int = 1, uniform: Uniform, once: Once) -> Array:
    check_allocation(shape, np.float64)
    drawn = _generator(uniform.seed, once).uniform(uniform.low, uniform.high, shape)
    return drawn.astype(to_dtype(dtype))


@kernel("RandomUniformLike", fresh=True)
def random_uniform_like(x: Array, *, dtype: int = 0, uniform: Uniform, once: Once) -> Array:
    dtype = dtype or to_elem_type(x.dtype)
    return random_uniform(shape=x.shape, dtype=dtype, uniform=uniform, once=once)


@kernel("Bernoulli", since=15, fresh=True)
def bernoulli(chance: Array, *, dtype: int = 0, seed: float | None = None, once: Once) -> Array:
    drawn = _generator(seed, once).uniform(size=chance.shape) < widened(chance)
    return np.asarray(drawn).astype(to_dtype(dtype) if dtype else chance.dtype)


@kernel("Multinomial", since=7, fresh=True)
def multinomial(
    logits: Array, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, once: Once
) -> Array:
    check_allocation(shape := (len(logits), sample_size), np.float64)
    wide = logits.astype(np.float64)
    bounds = np.exp(wide - wide.max(1, keepdims=True)).cumsum(1)
    draws = _generator(seed, once).uniform(size=shape) * bounds[:, -1:]
    classes = [row.searchsorted(drawn, "right") for row, drawn in zip(bounds, draws, strict=True)]
    return np.array(classes, to_dtype(dtype)).reshape(shape)


@kernel("Dropout", since=12)
def dropout(
    x: Array,
    ratio: Array | None = None,
    training: Array | None = None,
    *,
    seed: int | None = None,
    once: Once,
    outputs: int,
) -> Any:
    if training is None or not training.item():
        return x if outputs == 1 else (x, np.ones(x.shape, bool))
    rate = 0.5 if ratio is None else float(ratio.item())
    if not 0 <= rate < 1:
        raise ValueError(f"the ratio is {rate}, but must be at least 0 and below 1")
    mask = np.asarray(_generator(seed, once).uniform(size=x.shape) >= rate)
    y = like(widened(x) * mask / (1 - rate), x)
    return y if outputs == 1 else (y, mask)


@kernel("Dropout", since=7)
def dropout_in_inference(x: Array, *, ratio: float = 0.5, outputs: int, opset: int) -> Any:
    """Before opset 12 there is no training mode, which is where `ratio` would apply."""
    return x if outputs == 1 else (x, np.ones(x.shape, bool if opset >= 10 else x.dtype))
