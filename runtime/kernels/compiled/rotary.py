"""The rotary embedding, which turns pairs of features by an angle that depends on the position."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from passlens.runtime.kernels import attention
from passlens.runtime.kernels.attention import split_heads
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.memory import allocator
from passlens.runtime.kernels.compiled.jit.routine import Floats, Int, Routine, Task
from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.compiled.registry import Prepared, Site, all_float32, compiled
from passlens.runtime.kernels.compiled.rows import (
    Rows,
    Strides,
    has_rows,
    offset,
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
    angles = (cos, sin) if positions is None else _look_up(cos, sin, np.zeros_like(positions))
    turn = _rotation(site.cpu, heads, *angles, interleaved, rotary_embedding_dim, like=x)

    def run(x: Array, cos: Array, sin: Array, positions: Array | None = None) -> Array:
        return turn(x, cos, sin) if positions is None else turn(x, *_look_up(cos, sin, positions))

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
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Prepared | None:
    if is_packed_batching or scale != 1:
        return None
    if positions.dtype.kind != "i" or cos.ndim != 2 or (rotary_embedding_dim and not num_heads):
        return None
    count = num_heads if rotary_embedding_dim else x.shape[-1] // (2 * cos.shape[1])
    heads = split_heads(x, count)
    angles = _look_up(cos, sin, np.zeros_like(microsoft.token_positions(positions, x)))
    turn = _rotation(site.cpu, heads, *angles, interleaved, rotary_embedding_dim, like=x)

    def run(x: Array, positions: Array, cos: Array, sin: Array) -> Array:
        positions = microsoft.token_positions(positions, x)
        microsoft.check_positions(positions, cos)
        return turn(x, *_look_up(cos, sin, positions))

    return run


def _look_up(cos: Array, sin: Array, positions: Array) -> tuple[Array, Array]:
    return np.ascontiguousarray(cos[positions]), np.ascontiguousarray(sin[positions])


def _rotation(
    cpu: Cpu, heads: Array, cos: Array, sin: Array, interleaved: int, width: int, *, like: Array
) -> Callable[[Array, Array, Array], Array]:
    """A function of such arrays that turns the first `width` features, or if it is 0 all.

    `heads` is [batch, head, position, depth], and the angles are [batch, position, pair]. The
    result has the shape of `like`, which is `heads`, or the array of three axes that it is a view
    of. Raises ValueError for a case that it does not cover.
    """
    batch, count, tokens, depth = heads.shape
    width = width or depth
    if not (all_float32(heads, cos, sin) and all(map(has_rows, (heads, cos, sin)))):
        raise ValueError("it takes rows of float32")
    if width % 2 or not 0 < width <= depth or cos.ndim != 3 or cos.shape != sin.shape:
        raise ValueError("its pairs do not fit")
    if len(cos) not in (1, batch) or cos.shape[1] not in (1, tokens) or cos.shape[2] < width // 2:
        raise ValueError("its angles do not fit")
    rows = rows_of(heads.size, count * depth)
    launch = Launch(
        cpu,
        _rotate,
        count=task_count(rows),
        cycles=heads.size / 2,
        rows=rows,
        tokens=tokens,
        heads=count,
        depth=depth,
        pairs=width // 2,
        x_strides=row_strides(heads),
        cos_strides=row_strides(cos[:, None]),
        sin_strides=row_strides(sin[:, None]),
        turn=rotate_head.compile(cpu, interleaved=bool(interleaved)),
    )
    new = allocator(like.shape, order=(0, 2, 1, 3) if like.ndim == 4 else ())

    def run(x: Array, cos: Array, sin: Array) -> Array:
        y = new()
        launch(x, cos, sin, y)
        return y

    return run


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
    turn: Int,
) -> None:
    """A row of `y` has all the heads of one token."""
    for row in rows_of_task(code, rows, task):
        batch, token = row // tokens, row % tokens
        angles = (
            cos + offset(cos_strides, batch, 0, token),
            sin + offset(sin_strides, batch, 0, token),
        )
        for head in code.range(heads):
            source, target = (
                x + offset(x_strides, batch, head, token),
                y + (row * heads + head) * depth,
            )
            rotate_head.call(code, turn, source, target, *angles, pairs, depth)


@Routine
def rotate_head(
    code: Code,
    x: Floats,
    y: Floats,
    cos: Floats,
    sin: Floats,
    pairs: Int,
    depth: Int,
    *,
    interleaved: bool,
) -> None:
    """Each pair is a complex number. The features after the pairs are copied."""
    lanes = code.lanes
    for at, part in code.pieces(pairs, lanes):
        c, s = (cos + at).load(count=part), (sin + at).load(count=part)
        if interleaved:
            both = (x + 2 * at).load(2 * lanes, count=2 * part)
            real, imaginary = (both.shuffle(range(first, 2 * lanes, 2)) for first in (0, 1))
        else:
            real, imaginary = (x + at).load(count=part), (x + at + pairs).load(count=part)
        real, imaginary = real * c - imaginary * s, real * s + imaginary * c
        if interleaved:
            zipped = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
            (y + 2 * at).store(real.shuffle(zipped, imaginary), count=2 * part)
        else:
            (y + at).store(real, count=part)
            (y + at + pairs).store(imaginary, count=part)
    for at in code.range(2 * pairs, depth, lanes):
        (y + at).store((x + at).load(count=depth - at), count=depth - at)
