"""Arrays for kernels to write, aligned so that no vector straddles two cache lines."""

from __future__ import annotations

import math
from bisect import insort
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from ctypes import addressof, c_char
from functools import partial
from operator import itemgetter
from sys import getrefcount
from typing import Any

import numpy as np
from numpy import empty, ndarray
from numpy.typing import DTypeLike

from passlens.runtime.graph.tensor import Array
from passlens.runtime.kernels.allocation import check_allocation

ALIGNMENT = 64
_SMALL = 8192
"""Aligning fewer bytes than this costs more than it saves."""
_MOST_SLACK = 8
"""How many times larger than a result its block may be."""
_BYTE = np.dtype(np.uint8)

# glibc returns a freed block to the system, and faults it in again page by page on the next run,
# unless it has seen a larger one freed. This is the largest that it learns from.
np.empty(2**25 - 2**16, _BYTE)


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def aligned(shape: Sequence[int], dtype: DTypeLike = np.float32) -> Array:
    kind = np.dtype(dtype)
    return _allocate(math.prod(shape) * kind.itemsize, tuple(shape), kind, None)


def allocator(
    shape: Sequence[int],
    dtype: DTypeLike = np.float32,
    *,
    channels_last: bool = False,
    order: Sequence[int] = (),
) -> Callable[[], Array]:
    """A function that makes a kernel's result, which is checked here against the tensor limit.

    `order` lists all the axes as they lie in memory, the outermost first.
    """
    check_allocation(shape, dtype)
    kind, order = np.dtype(dtype), order or range(len(shape))
    strides, size = [0] * len(shape), kind.itemsize
    for axis in reversed([0, *order[2:], 1] if channels_last else order):
        strides[axis], size = size, size * shape[axis]
    if size < _SMALL:
        array: Callable[..., Array] = ndarray
        return partial(array, tuple(shape), kind, None, 0, tuple(strides))
    return partial(_result, size, tuple(shape), kind, tuple(strides))


class Pool(list[tuple[int, Array, int]]):
    """Blocks of memory that one run after another writes its results to, the smallest first.

    A block is free when no array refers to it. Using the same few keeps them in the cache, and
    saves asking the system for pages. Each comes with its size and its aligned offset.
    """

    def keep_free_blocks(self) -> None:
        """The others have left with the run's outputs."""
        self[:] = [entry for entry in self if getrefcount(entry[1]) == _UNUSED]


POOL: ContextVar[Pool | None] = ContextVar("pool", default=None)
_UNUSED = next(getrefcount(entry[1]) for entry in [(0, empty(0), 0)])


def _result(
    size: int, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...]
) -> Array:
    if (pool := POOL.get()) is None:
        return _allocate(size, shape, dtype, strides)
    outgrown = None
    for at, entry in enumerate(pool):
        if getrefcount(entry[1]) == _UNUSED and size <= _MOST_SLACK * entry[0]:
            if entry[0] < size:
                outgrown = at
            elif entry[0] <= _MOST_SLACK * size:
                return ndarray(shape, dtype, entry[1], entry[2], strides)
    if outgrown is not None:
        del pool[outgrown]
    block, offset = _block(size)
    insort(pool, (size, block, offset), key=itemgetter(0))
    return ndarray(shape, dtype, block, offset, strides)


def _allocate(
    size: int, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...] | None
) -> Array:
    return ndarray(shape, dtype, *_block(size), strides)


def _block(size: int) -> tuple[Array, int]:
    """Memory, and the offset in it of `size` aligned bytes."""
    block: Any = empty(size + ALIGNMENT, _BYTE)
    return block, -addressof(c_char.from_buffer(block)) % ALIGNMENT


def element_strides(x: Array) -> tuple[int, ...] | None:
    """Counted in elements, with 0 for an axis of length 1. None if they are not whole."""
    strides = [stride if size > 1 else 0 for size, stride in zip(x.shape, x.strides, strict=True)]
    if any(stride % x.itemsize for stride in strides):
        return None
    return tuple(stride // x.itemsize for stride in strides)
