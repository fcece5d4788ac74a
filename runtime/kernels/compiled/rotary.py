"""The rotary embedding, which turns pairs of features by an angle that depends on the position."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from passlens.runtime.kernels import attention
from passlens.runtime.kernels.attention import split_heads
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.memory import allocator
from passlens.runtime.kernels.compiled.jit.routine import Floats, Int, Task
from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.compiled.registry import Prepared, Site, all_float32, compiled
from passlens.runtime.kernels.compiled.rows import (
    Rows,
    Strides,
    has_rows,
    row_strides,
    rows_of,
    rows_of_task,
    task_count,
)
from passlens.runtime.kernels.microsoft import attention as microsoft
from passlens.runtime.kernels.registry import Array


@compiled(attention.rotary_embedding)
def rotary_embedding(
    site: Site,
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Prepared | None:
    if positions is not None and positions.dtype.kind != "i":
        return None
    heads = split_heads(x, num_heads)
    # NumPy looks up the positions, on each run, and so checks them.
    angles = (cos, sin) if positions is None else look_up(cos, sin, np.zeros_like(positions))
    turn = rotation(site.cpu, heads, *angles, interleaved, rotary_embedding_dim, like=x)

    def run(x: Array, cos: Array, sin: Array, positions: Array | None = None) -> Array:
        return turn(x, cos, sin) if positions is None else turn(x, *look_up(cos, sin, positions))

    return run


@compiled(microsoft.rotary_embedding_by_position)
def rotary_embedding_by_position(
    site: Site,
    x: Array,
    positions: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Prepared | None:
    if positions.dtype.kind != "i" or cos.ndim != 2 or (rotary_embedding_dim and not num_heads):
        return None
    count = num_heads if rotary_embedding_dim else x.shape[-1] // (2 * cos.shape[1])
    heads = split_heads(x, count)
    angles = look_up(cos, sin, np.zeros_like(microsoft.token_positions(positions, x)))
    turn = rotation(site.cpu, heads, *angles, interleaved, rotary_embedding_dim, like=x)

    def run(x: Array, positions: Array, cos: Array, sin: Array) -> Array:
        positions = microsoft.token_positions(positions, x)
        microsoft.check_positions(positions, cos)
        return turn(x, *look_up(cos, sin, positions))

    return run


def look_up(cos: Array, sin: Array, positions: Array) -> tuple[Array, Array]:
    return np.ascontiguousarray(cos[positions]), np.ascontiguousarray(sin[positions])


def rotation(
    cpu: Cpu, heads: Array, cos: Array, sin: Array, interleaved: int, width: int, *, like: Array
) -> Callable[[Array, Array, Array], Array]:
    """A function of such arrays that turns the first `width` features, or if it is 0 all.

    `heads` is [batch, head, position, depth], and the angles are [batch, position, pair]. The
    result has the shape of `like`, which is `heads`, or the array of three axes that it is a view
    of. Raises ValueError for a case that it does not cover.
    """
    batch, _, tokens, depth = heads.shape
    width = width or depth
    if not (all_float32(heads, cos, sin) and all(map(has_rows, (heads, cos, sin)))):
        raise ValueError("it takes rows of float32")
    if width % 2 or not 0 < width <= depth or cos.ndim != 3 or cos.shape != sin.shape:
        raise ValueError("its pairs do not fit")
    if len(cos) not in (1, batch) or cos.shape[1] not in (1, tokens) or cos.shape[2] < width // 2:
        raise ValueError("its angles do not fit")
    strides = (row_strides(heads), row_strides(cos[:, None]), row_strides(sin[:, None]))
    launch = _launch(cpu, heads.shape, strides, width // 2, bool(interleaved))
    new = allocator(like.shape, order=(0, 2, 1, 3) if like.ndim == 4 else ())

    def run(x: Array, cos: Array, sin: Array) -> Array:
        y = new()
        launch(x, cos, sin, y)
        return y

    return run


@lru_cache(maxsize=64)
def _launch(
    cpu: Cpu,
    shape: tuple[int, ...],
    strides: tuple[Strides[int], ...],
    pairs: int,
    interleaved: bool,
) -> Launch:
    """Kept, since all the layers of a model ask for the same."""
    batch, heads, tokens, depth = shape
    rows = rows_of(batch * heads * tokens * depth, heads * depth)
    return Launch(
        cpu,
        _rotate,
        {"interleaved": interleaved},
        count=task_count(rows),
        cycles=rows.total * rows.length / 2,
        rows=rows,
        tokens=tokens,
        heads=heads,
        depth=depth,
        pairs=pairs,
        x_strides=strides[0],
        cos_strides=strides[1],
        sin_strides=strides[2],
    )


@Task
def _rotate(
    code: Code,
    task: Int,
    scratch: Floats,
    x: Floats,
    cos: Floats,
    sin: Floats,
    y: Floats,
    rows: Rows[Value],
    tokens: Int,
    heads: Int,
    depth: Int,
    pairs: Int,
    x_strides: Strides[Value],
    cos_strides: Strides[Value],
    sin_strides: Strides[Value],
    *,
    interleaved: bool,
) -> None:
    """A row of `y` has all the heads of one token. A pair is a complex number."""
    lanes = code.lanes
    for row in rows_of_task(code, rows, task):
        batch, token = row // tokens, row % tokens
        features, cosines, sines = (
            array + (batch * strides.batch + token * strides.row)
            for array, strides in ((x, x_strides), (cos, cos_strides), (sin, sin_strides))
        )
        for head in code.range(heads):
            source, target = features + head * x_strides.head, y + (row * heads + head) * depth
            for at, part in code.pieces(pairs, lanes):
                c, s = (cosines + at).load(count=part), (sines + at).load(count=part)
                if interleaved:
                    both = (source + 2 * at).load(2 * lanes, count=2 * part)
                    real, imaginary = (both.shuffle(range(i, 2 * lanes, 2)) for i in (0, 1))
                else:
                    real, imaginary = ((source + at + i).load(count=part) for i in (0, pairs))
                real, imaginary = real * c - imaginary * s, real * s + imaginary * c
                if interleaved:
                    zipped = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
                    (target + 2 * at).store(real.shuffle(zipped, imaginary), count=2 * part)
                else:
                    (target + at).store(real, count=part)
                    (target + at + pairs).store(imaginary, count=part)
            for at in code.range(2 * pairs, depth, lanes):
                (target + at).store((source + at).load(count=depth - at), count=depth - at)
