"""Random quantized tensors."""

import numpy as np

from tests.kernels.compiled.harness import any_view

SIZES = [1, 3, 8, 17, 32, 40, 70]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def any_bytes(rng, *shape, dtype=None):
    """Now and then only the two extremes, which saturate a careless sum."""
    limits = np.iinfo(dtype or pick(rng, [np.uint8, np.int8]))
    if shape and rng.random() < 0.25:
        values = rng.choice([limits.min, limits.max], shape, p=pick(rng, [(0.1, 0.9), (0.9, 0.1)]))
    else:
        values = rng.integers(limits.min, limits.max + 1, shape)
    return any_view(rng, np.asarray(values, limits.dtype))


def any_scales(rng, size, *shape):
    return np.asarray(size * rng.uniform(0.5, 2, shape), np.float32)


def any_parameters(rng, name, x, size, channels=None):
    """A scale near `size` and a zero point, for the tensor or perhaps for each of `channels`."""
    shape = pick(rng, [(), (1,), *[(channels,)] * (2 if channels else 0)])
    zero_point = any_bytes(rng, *shape, dtype=x.dtype.type)
    if channels and rng.random() < 0.5:
        zero_point = np.full(shape, 128 if x.dtype == np.uint8 else 0, x.dtype)
    return {f"{name}s": any_scales(rng, size, *shape), f"{name}z": zero_point}


def any_convolution(rng):
    """An image, weights and attributes: plain, grouped or depthwise."""
    rank = pick(rng, [1, 2, 2])
    kernel, strides, dilations = (rng.integers(1, top, rank).tolist() for top in (4, 3, 3))
    sizes = [(k - 1) * d + int(rng.integers(1, 10)) for k, d in zip(kernel, dilations, strict=True)]
    pads = [int(rng.integers(k)) for k in kernel * 2]
    groups, depth, filters = pick(rng, [1, 1, 2, 3]), pick(rng, SIZES), pick(rng, SIZES)
    if rng.random() < 0.35:
        groups, depth, filters = pick(rng, SIZES[1:]), 1, 1
    x = any_bytes(rng, pick(rng, [1, 1, 2]), groups * depth, *sizes)
    attributes = {"strides": tuple(strides), "dilations": tuple(dilations), "pads": tuple(pads)}
    return x, any_bytes(rng, groups * filters, depth, *kernel), attributes | {"group": groups}


def any_matrices(rng, leading=((), (), (2,))):
    rows, depth, columns = pick(rng, [1, 2, 7, 29, 55]), pick(rng, SIZES), pick(rng, SIZES)
    return any_bytes(rng, *pick(rng, leading), rows, depth), any_bytes(rng, depth, columns)


def layer_parameters(rng, x, w, channels):
    """With which most results lie inside the range of a byte."""
    y, spread = any_bytes(rng), 100 * np.sqrt(w.size / channels)
    parameters = any_parameters(rng, "x", x, 0.1) | any_parameters(rng, "w", w, 0.01, channels)
    return parameters | any_parameters(rng, "y", y, 0.001 * spread)
