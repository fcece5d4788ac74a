"""Layer and RMS normalization, alone or after the sum of a skip connection."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

from passlens.runtime.kernels import normalization
from passlens.runtime.kernels.arguments import axis_index
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.memory import allocator
from passlens.runtime.kernels.compiled.jit.routine import Float, Floats, Int, Task
from passlens.runtime.kernels.compiled.jit.values import Pointer, Value
from passlens.runtime.kernels.compiled.layouts import dense
from passlens.runtime.kernels.compiled.registry import Prepared, Site, all_float32, compiled
from passlens.runtime.kernels.compiled.rows import Rows, rows_from, rows_of_task, summed, task_count
from passlens.runtime.kernels.microsoft import normalization as microsoft
from passlens.runtime.kernels.registry import Array


@compiled(normalization.layer_normalization, microsoft.early_layer_normalization)
def layer_normalization(
    site: Site,
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
    outputs: int,
) -> Prepared | None:
    if stash_type != TensorProto.FLOAT or outputs > 3:
        return None
    return _prepare(site, (x, scale, bias), axis, epsilon, outputs, centered=True)


@compiled(normalization.rms_normalization, microsoft.simplified_layer_normalization)
def rms_normalization(
    site: Site,
    x: Array,
    scale: Array,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
    outputs: int,
) -> Prepared | None:
    if stash_type != TensorProto.FLOAT or outputs > 1:
        return None
    return _prepare(site, (x, scale), axis, epsilon, outputs, centered=False)


@compiled(microsoft.skip_layer_normalization)
def skip_layer_normalization(
    site: Site,
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: int,
) -> Prepared | None:
    run = _prepare(site, (x, gamma, beta, skip, bias), -1, epsilon, outputs, centered=True)
    return run and (lambda x, skip, gamma, beta=None, bias=None: run(x, gamma, beta, skip, bias))


@compiled(microsoft.skip_simplified_layer_normalization)
def skip_rms_normalization(
    site: Site,
    x: Array,
    skip: Array,
    gamma: Array,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: int,
) -> Prepared | None:
    run = _prepare(site, (x, gamma, None, skip, bias), -1, epsilon, outputs, centered=False)
    return run and (lambda x, skip, gamma, bias=None: run(x, gamma, None, skip, bias))


def _prepare(
    site: Site,
    inputs: tuple[Array | None, ...],
    axis: int,
    epsilon: float,
    outputs: int,
    *,
    centered: bool,
) -> Prepared | None:
    """The inputs and the outputs are those of `_normalize`, as far as there are any."""
    x, scale, shift, skip, bias = (*inputs, None, None, None)[:5]
    if x is None or scale is None:
        return None
    axis = axis_index(axis, x.ndim)
    row_shape = x.shape[axis:]
    fitting = (row_shape, (1,) * axis + row_shape)
    if not all_float32(*inputs) or (skip is not None and skip.shape != x.shape):
        return None
    if any(v is not None and v.shape not in fitting for v in (scale, shift, bias)):
        return None
    rows = rows_from(x, axis)
    launch = Launch(
        site.cpu,
        _normalize,
        {"centered": centered},
        count=task_count(rows),
        cycles=x.size / 2 + 50 * rows.total,
        rows=rows,
        epsilon=epsilon,
    )
    new, column = allocator(x.shape), allocator(x.shape[:axis] + (1,) * len(row_shape))
    copies = [
        (at, dense(a)) for at, a in enumerate(inputs) if a is not None and not a.flags.c_contiguous
    ]
    in_place = site.spare[0] or not x.flags.c_contiguous

    def run(
        x: Array,
        scale: Array,
        shift: Array | None = None,
        skip: Array | None = None,
        bias: Array | None = None,
    ) -> Array | tuple[Array | None, ...]:
        given: list[Any] = [x, scale, shift, skip, bias]
        for at, copy in copies:
            given[at] = copy(given[at])
        y: Array = given[0] if in_place else new()
        if outputs == 1:
            launch(*given, y, None, None, None)
            return y
        results = y, column(), column(), new() if outputs > 3 else None
        launch(*given, *results)
        return results

    return run


@Task
def _normalize(
    code: Code,
    task: Int,
    scratch: Floats,
    x: Floats,
    scale: Floats,
    shift: Floats,
    skip: Floats,
    bias: Floats,
    y: Floats,
    means: Floats,
    inverse_deviations: Floats,
    sums: Floats,
    rows: Rows[Value],
    epsilon: Float,
    *,
    centered: bool,
) -> None:
    """y = normalized(x + skip + bias) * scale + shift, and `y` may be `x`.

    The variance is taken about the mean, in a pass of its own. The mean of the squares less the
    square of the mean would save that pass, but loses all its digits when the mean is large.
    """
    length = rows.length
    sums = code.select(sums.given, sums, y)
    inputs = code.select(skip.given, sums, x)
    for row in rows_of_task(code, rows, task):
        start = row * length
        with code.when(skip.given):
            for at, part in code.vectors(length):
                total = code.variable((x + start + at).load(count=part))
                total.set(total + (skip + start + at).load(count=part))
                with code.when(bias.given):
                    total.set(total + (bias + at).load(count=part))
                (sums + start + at).store(total, count=part)

        mean, inverse = _moments(code, inputs + start, length, epsilon, centered)
        center, factor = mean.spread(code.lanes), inverse.spread(code.lanes)
        for at, part in code.vectors(length):
            normal = ((inputs + start + at).load(count=part) - center) * factor
            result = code.variable(normal * (scale + at).load(count=part))
            with code.when(shift.given):
                result.set(result + (shift + at).load(count=part))
            (y + start + at).store(result, count=part)
        with code.when(means.given):
            means[row], inverse_deviations[row] = mean, inverse


def _moments(
    code: Code, x: Pointer, length: Value, epsilon: Value, centered: bool
) -> tuple[Value, Value]:
    """The mean, or zero, and one over the deviation from it."""
    size, mean = length.to(np.float32), code.constant(0, np.float32)
    if centered:
        mean = summed(code, length, lambda at, part: (x + at).load(count=part)) / size
    center = mean.spread(code.lanes)

    def square(at: Value, part: Value | None) -> Value:
        deviation = (x + at).load(count=part) - center
        return deviation * deviation

    return mean, 1 / code.math("sqrt", summed(code, length, square) / size + epsilon)
