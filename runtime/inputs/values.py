"""Drawing the values of one tensor, to suit its role and in one of several styles."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from passlens.runtime.graph.tensor import Array
from passlens.runtime.inputs.roles import Role

WORDS = ("the", "graph", "of", "a", "model")
UNLISTED = {"O": "unlisted", "i": -7919, "u": 251, "f": -7919.0}
"""By kind of type: a category that an encoder is unlikely to know."""


@dataclass(frozen=True)
class Style:
    """How values are drawn. The default gives those that a model is likeliest to accept.

    - normal: bell-shaped; positive: from 0.1 to 1, which suits Log and Sqrt;
    - unsigned: bell-shaped, without the signs;
    - spread: both signs, and every magnitude from a hundredth to `scale`;
    - level: all near `scale`, so that every element is sure to get there;
    - blocks: normal, but constant over patches, which a convolution does not average away;
    - flags: zeros and ones; masks have holes, and some categories are unlisted;
    - landmarks: on and beside the constants that the input is compared with.
    """

    form: Literal[
        "normal", "positive", "unsigned", "spread", "level", "blocks", "flags", "landmarks"
    ] = "normal"
    scale: float = 1
    shift: float = 0
    empty_row: bool = False
    """Whether a mask's last row is all padding."""
    ragged: slice | None = None
    """Which of their free axes the tensors of a sequence differ in."""
    sorted_along: str = ""
    """A dimension along which data and indices rise, so that their extremes lie at its ends."""
    falling: bool = False

    @property
    def is_extreme(self) -> bool:
        return self.form not in ("normal", "positive") or self.scale != 1 or self.shift != 0


def draw(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    role: Role,
    style: Style,
    bounds: tuple[int, int],
) -> Array:
    """`bounds` are the role's, at the sizes in hand."""
    if role.kind == "mask" and shape:
        values = np.ones(shape) if bounds[0] else _mask(rng, shape, style)
    elif role.kind == "length":
        values = _lengths(rng, shape, bounds[1] - 1)
    elif dtype.kind == "O":
        values = np.asarray(rng.choice([*WORDS, *role.landmarks], shape))
    elif dtype.kind == "b":
        values = np.full(shape, style.shift > 0) if style.shift else rng.integers(0, 2, shape)
    elif dtype.kind in "iu":
        values = _integers(rng, shape, dtype, role, style, bounds)
    else:
        values = _floats(rng, shape, role, style)
    with np.errstate(all="ignore"):
        array = np.array(values).astype(dtype)
    for column, listed in role.categories.items():
        if column is None or (shape and -shape[-1] <= column < shape[-1]):
            part = array[...] if column is None else array[..., column]
            unlisted = [UNLISTED.get(dtype.kind, 0)] if style.form == "flags" else []
            part[...] = _dealt(rng, np.array([*listed, *unlisted], dtype), part.shape)
    return array


def in_order(values: Array, axis: int, *, falling: bool) -> Array:
    rising = np.sort(values, axis)
    return np.flip(rising, axis).copy() if falling else rising


def _dealt(rng: np.random.Generator, choices: Array, shape: tuple[int, ...]) -> Array:
    """Like cards: no choice comes twice before each has come once."""
    dealt = np.resize(rng.permutation(choices), math.prod(shape))
    return rng.permutation(dealt).reshape(shape)


def _floats(rng: np.random.Generator, shape: tuple[int, ...], role: Role, style: Style) -> Array:
    if role.kind == "control" or style.form == "positive":
        return np.asarray(rng.uniform(0.1, 1, shape))
    if style.form == "spread":
        magnitudes = np.exp(rng.uniform(math.log(0.01), math.log(style.scale), shape))
        return np.asarray(magnitudes * _dealt(rng, np.array([-1, 1]), shape))
    if style.form == "level":
        return np.asarray(rng.uniform(0.5, 1, shape) * style.scale)
    if style.form == "flags":
        return _dealt(rng, np.array([0, 1]), shape)
    marks = [mark for mark in role.landmarks if not 1e30 < abs(mark) < math.inf]
    if style.form == "landmarks" and marks:
        nearby = np.outer(marks, [1, 1, 1.01, 0.99]) + np.array([0, 0, 1e-3, -1e-3])
        return _dealt(rng, nearby.ravel(), shape)
    if style.form == "blocks":
        patches = np.ix_(*(np.arange(size) // max(size // 6, 1) for size in shape))
        values = np.asarray(rng.normal(size=[min(size, 12) for size in shape]))[patches]
    else:
        values = np.asarray(rng.normal(size=shape))
    values = np.abs(values) if style.form == "unsigned" else values
    return np.asarray(values * style.scale + style.shift)


def _integers(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    role: Role,
    style: Style,
    bounds: tuple[int, int],
) -> Array:
    low, high = bounds
    if role.kind == "data" and style.is_extreme:
        limits = np.iinfo(dtype)
        drawn = np.rint(_floats(rng, shape, role, style))
        drawn = np.abs(drawn) if dtype.kind == "u" else drawn
        return np.asarray(drawn.clip(max(limits.min, -(2**62)), min(limits.max, 2**62)))
    if role.kind != "index" or not style.is_extreme:
        return np.asarray(rng.integers(low, high, shape))
    # Every row of a small table, and the ends of a large one.
    marks = [mark for mark in role.landmarks if low <= mark < high]
    rows = low + rng.choice(high - low, min(high - low, math.prod(shape)), replace=False)
    chosen = list(dict.fromkeys([high - 1, *marks, low, *rows.tolist()]))
    return _dealt(rng, np.array(chosen[: max(len(rows), 4)]), shape)


def _lengths(rng: np.random.Generator, shape: tuple[int, ...], longest: int) -> Array:
    """The first row is full, as in a batch that is padded to its longest member."""
    lengths = rng.integers(1, max(longest, 2), math.prod(shape))
    lengths[:1] = longest
    return lengths.reshape(shape)


def _mask(rng: np.random.Generator, shape: tuple[int, ...], style: Style) -> Array:
    if style.form == "flags":
        return np.where(np.arange(shape[-1]) == 0, 1, _dealt(rng, np.array([0, 1]), shape))
    lengths = _lengths(rng, shape[:-1], shape[-1]).reshape(-1, 1)
    if style.empty_row:
        lengths[-1:] = 0
    return np.reshape(np.arange(shape[-1]) < lengths, shape)
