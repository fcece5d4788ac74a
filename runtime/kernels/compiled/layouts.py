"""Bringing arrays into the memory order that a kernel reads."""

from __future__ import annotations

from collections.abc import Callable

from passlens.runtime.kernels.compiled.jit.memory import allocator
from passlens.runtime.kernels.memory_order import channels_last
from passlens.runtime.kernels.registry import Array


def dense_channels_last(x: Array) -> Callable[[Array], Array] | None:
    """A function that copies such an array to dense channels-last order. None if it has that."""
    if channels_last(x).flags.c_contiguous:
        return None
    new = allocator(x.shape, x.dtype, channels_last=True)

    def convert(given: Array) -> Array:
        copy = new()
        copy[...] = given
        return copy

    return convert
