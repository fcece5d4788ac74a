"""Resize, one axis at a time, with the taps that the reference works out."""

from __future__ import annotations

import math

import numpy as np

from passlens.runtime.kernels import resize as reference
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.memory import allocator
from passlens.runtime.kernels.compiled.jit.routine import Bytes, Floats, Int, Ints, Task
from passlens.runtime.kernels.compiled.layouts import dense_channels_last
from passlens.runtime.kernels.compiled.registry import Prepared, Site, all_float32, compiled
from passlens.runtime.kernels.registry import Array
from passlens.runtime.kernels.resize import Resampling

_BLOCK = 8192
"""Elements of a task."""


@compiled(reference.resize, by_value=(1, 2, 3))
def resize(
    site: Site,
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    how: Resampling,
) -> Prepared | None:
    if not all_float32(x) or x.ndim < 3:
        return None
    _, passes, outside = reference.resampling_taps(x, roi, scales, sizes, how)
    if not passes or outside.any():
        return None
    order, shape, steps = [0, *range(2, x.ndim), 1], list(x.shape), []
    # Of two axes that grow, the outer goes last: it then moves whole rows.
    for axis in sorted(
        passes, key=lambda a: (len(passes[a].weights[0]) > x.shape[a], -order.index(a))
    ):
        indices, weights = passes[axis]
        size, shape[axis] = shape[axis], indices.shape[1]
        if not 0 <= indices.min() <= indices.max() < size:
            return None
        inner = math.prod(shape[later] for later in order[order.index(axis) + 1 :])
        lines, block = math.prod(shape) // inner, -(-_BLOCK // inner)
        launch = Launch(
            site.cpu,
            _resample,
            count=-(-lines // block),
            cycles=lines * (inner + 16) * len(indices) / 4,
            indices=np.ascontiguousarray(indices.T * inner, np.int64),
            weights=np.ascontiguousarray(weights.T, np.float32),
            taps=len(indices),
            size=size,
            length=shape[axis],
            inner=inner,
            lines=lines,
            block=block,
        )
        steps.append((launch, allocator(shape, channels_last=True)))
    convert = dense_channels_last(x)

    def run(x: Array, *_: Array | None) -> Array:
        x = convert(x) if convert else x
        for launch, new in steps:
            launch(x, y := new())
            x = y
        return x

    return run


@Task
def _resample(
    code: Code,
    task: Int,
    scratch: Bytes,
    x: Floats,
    y: Floats,
    indices: Ints,
    weights: Floats,
    taps: Int,
    size: Int,
    length: Int,
    inner: Int,
    lines: Int,
    block: Int,
) -> None:
    """From [outer, size, inner] to [outer, length, inner]. A line is `inner` results."""
    for line in code.range(task * block, code.min((task + 1) * block, lines)):
        source, first = x + line // length * size * inner, line % length * taps
        nearest, weight = source + indices[first], weights[first]
        for at, count in code.vectors(inner):
            total = code.variable((nearest + at).load(count=count) * weight)
            for tap in code.range(first + 1, first + taps):
                total.set(
                    code.fma((source + indices[tap] + at).load(count=count), weights[tap], total)
                )
            (y + (line * inner + at)).store(total, count=count)
