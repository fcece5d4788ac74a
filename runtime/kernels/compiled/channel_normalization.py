"""Batch, instance and group normalization, from the sums and the broadcast loop.

Statistics have one number a channel, so NumPy does what little arithmetic there is on them.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from passlens.runtime.kernels import normalization
from passlens.runtime.kernels.compiled.broadcast import broadcast
from passlens.runtime.kernels.compiled.elementwise import plus_addends
from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.compiled.reduction import sum_over
from passlens.runtime.kernels.compiled.registry import Prepared, Site, all_float32, compiled
from passlens.runtime.kernels.registry import Array


@compiled(
    normalization.batch_normalization, normalization.batch_normalization_by_outputs, fuses=True
)
def batch_normalization(
    site: Site,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *addends: Array,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 1,
    outputs: int,
) -> Prepared | None:
    statistics = (scale, bias, mean, variance)
    if training_mode or outputs > 1 or not (spatial and is_test and site.is_constant(*statistics)):
        return None
    if not (_are_per_channel(x, *statistics) and all_float32(*addends)):
        return None
    factor = scale / np.sqrt(variance.astype(np.float64) + epsilon)
    affine = [_per_channel(v.astype(np.float32), x) for v in (factor, bias - mean * factor)]
    run = broadcast(_first_spare(site), plus_addends(_affine, 3), x, *affine, *addends)
    return run and (lambda x, *others: run(x, *affine, *others[4:]))


@compiled(normalization.instance_normalization)
def instance_normalization(
    site: Site, x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5
) -> Prepared | None:
    return group_normalization(site, x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


@compiled(normalization.group_normalization)
def group_normalization(
    site: Site,
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> Prepared | None:
    if stash_type != TensorProto.FLOAT or not _are_per_channel(x, scale, bias):
        return None
    if num_groups < 1 or x.shape[1] % num_groups:
        return None
    mean_of, variance_of = (
        sum_over(site, x, range(2, x.ndim), mean=True, squares=squares) for squares in (False, True)
    )
    column = np.empty(x.shape[:2] + (1,) * (x.ndim - 2), np.float32)
    apply = broadcast(_first_spare(site), _standardized, x, column, column, _per_channel(bias, x))
    if apply is None or (len(x) > 1 and abs(x.strides[0]) < abs(x.strides[1])):
        return None  # With the batch inside the channels, the statistics would be transposed too.

    def by_group(statistic: Array) -> Array:
        if num_groups < statistic.shape[1]:
            groups = statistic.reshape(len(statistic), num_groups, -1)
            groups[...] = groups.mean(2, keepdims=True)
        return statistic

    def run(x: Array, scale: Array, bias: Array) -> Array:
        means = by_group(mean_of(x))
        factors = by_group(variance_of(x, means))
        np.divide(_per_channel(scale, x), np.sqrt(factors + epsilon), factors)
        y: Array = apply(x, means, factors, _per_channel(bias, x))
        return y

    return run


def _affine(x: Value, factor: Value, shift: Value) -> Value:
    return x.code.fma(x, factor, shift)


def _standardized(x: Value, mean: Value, factor: Value, shift: Value) -> Value:
    return x.code.fma(x - mean, factor, shift)


def _are_per_channel(x: Array, *vectors: Array) -> bool:
    return all_float32(x, *vectors) and all(v.shape == (x.shape[1],) for v in vectors)


def _per_channel(vector: Array, x: Array) -> Array:
    return vector[(..., *[None] * (x.ndim - 2))]


def _first_spare(site: Site) -> Site:
    """The second operand of the loop is not the node's second input."""
    return replace(site, spare=(site.spare[0], False))
