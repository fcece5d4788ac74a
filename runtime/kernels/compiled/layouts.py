"""Copying between memory orders: for a kernel that needs its own, and for Concat and Reshape."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from passlens.runtime.kernels import layout
from passlens.runtime.kernels.arguments import along, axis_index
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.memory import allocator, element_strides
from passlens.runtime.kernels.compiled.jit.routine import Bytes, Floats, Int, Ints, Task
from passlens.runtime.kernels.compiled.jit.team import TEAM
from passlens.runtime.kernels.compiled.packing import matrix_offsets
from passlens.runtime.kernels.compiled.panel import copy_matrix
from passlens.runtime.kernels.compiled.registry import Prepared, Site, all_float32, compiled
from passlens.runtime.kernels.memory_order import channels_last
from passlens.runtime.kernels.registry import Array

_FEW = 4096
"""Elements. NumPy copies this many sooner than a launch starts."""
_BLOCK = 16384
"""Elements of a task."""


def copier(source: Array, target: Array) -> Callable[[Array, Array], None]:
    """A function that copies an array like `source` into one like `target`, of the same shape."""
    reads, writes = element_strides(source), element_strides(target)
    if source.size < _FEW or not all_float32(source, target) or not (reads and writes):
        return _assign
    axes: list[
        tuple[int, int, int]
    ] = []  # Innermost in the target first, and merged if they can be.
    for write, read, size in sorted(zip(writes, reads, source.shape, strict=True)):
        if axes and (write, read) == (axes[-1][0] * axes[-1][2], axes[-1][1] * axes[-1][2]):
            axes[-1] = (*axes[-1][:2], axes[-1][2] * size)
        elif size > 1:
            axes.append((write, read, size))
    _, across, columns = axes.pop(0) if axes[0][0] == 1 else (1, 1, 1)
    axes = axes or [(0, 0, 1)]
    # Where the source runs along another axis, the two make a matrix to transpose.
    pitch, down, rows = axes.pop(next((at for at, axis in enumerate(axes) if axis[1] == 1), 0))
    if rows * columns < 64:
        return _assign
    outer_writes, outer_reads, stack = zip(*axes[::-1], strict=True) if axes else ((), (), ())
    sources, targets = matrix_offsets(stack, outer_reads), matrix_offsets(stack, outer_writes)
    width = min(columns, _BLOCK // min(rows, 16) if across == 1 else _BLOCK // min(rows, 128))
    height = -(-_BLOCK // (16 * width)) * 16
    cpu = TEAM.get().cpu
    return Launch(
        cpu,
        _copy,
        count=len(sources) * -(-rows // height) * -(-columns // width),
        cycles=source.size / 2,
        sources=sources,
        targets=targets,
        down=down,
        across=across,
        pitch=pitch,
        rows=rows,
        columns=columns,
        height=height,
        width=width,
        copy=copy_matrix.compile(cpu),
    )


def _assign(source: Array, target: Array) -> None:
    target[...] = source


@Task
def _copy(
    code: Code,
    task: Int,
    scratch: Bytes,
    source: Floats,
    target: Floats,
    sources: Ints,
    targets: Ints,
    down: Int,
    across: Int,
    pitch: Int,
    rows: Int,
    columns: Int,
    height: Int,
    width: Int,
    copy: Int,
) -> None:
    wide, high = (columns + width - 1) // width, (rows + height - 1) // height
    matrix, top, left = task // (wide * high), task // wide % high * height, task % wide * width
    source += sources[matrix] + top * down + left * across
    target += targets[matrix] + top * pitch + left
    rows, columns = code.min(rows - top, height), code.min(columns - left, width)
    copy_matrix.call(code, copy, source, down, across, rows, columns, target, pitch, columns)


def dense(
    x: Array, *, channels_last: bool = False, order: Sequence[int] = ()
) -> Callable[[Array], Array]:
    """A function that copies such an array to a new one, by default in C order."""
    new = allocator(x.shape, x.dtype, channels_last=channels_last, order=order)
    copy = copier(x, new())

    def convert(given: Array) -> Array:
        copy(given, result := new())
        return result

    return convert


def dense_channels_last(x: Array) -> Callable[[Array], Array] | None:
    """None if it is that already."""
    return None if channels_last(x).flags.c_contiguous else dense(x, channels_last=True)


def is_channels_last(x: Array) -> bool:
    return x.ndim > 2 and x.shape[1] > 1 and x.strides[1] == x.itemsize


@compiled(layout.concat)
def concat(site: Site, *tensors: Array, axis: int) -> Prepared | None:
    if sum(tensor.size for tensor in tensors) < 8 * _FEW or not all_float32(*tensors):
        return None
    axis, first = axis_index(axis, tensors[0].ndim), tensors[0]
    if len({(t.ndim, *t.shape[:axis], *t.shape[axis + 1 :]) for t in tensors}) > 1:
        return None
    ends = np.cumsum([tensor.shape[axis] for tensor in tensors]).tolist()
    shape = (*first.shape[:axis], ends[-1], *first.shape[axis + 1 :])
    new = allocator(shape, channels_last=any(map(is_channels_last, tensors)))
    parts = [along(axis, slice(*bounds)) for bounds in zip([0, *ends], ends, strict=False)]
    example = new()
    copies = [copier(tensor, example[part]) for tensor, part in zip(tensors, parts, strict=True)]

    def run(*tensors: Array) -> Array:
        y = new()
        for copy, tensor, part in zip(copies, tensors, parts, strict=True):
            copy(tensor, y[part])
        return y

    return run


@compiled(layout.reshape, by_value=(1,))
def reshape(site: Site, x: Array, shape: Array, *, allowzero: int = 0) -> Prepared | None:
    """Knowing the sizes saves working them out again. Where no view will do, it copies."""
    result = layout.reshape(x, shape, allowzero=allowzero)
    sizes = result.shape
    if x.size < _FEW or np.may_share_memory(x, result):
        return lambda x, _: x.reshape(sizes)
    convert = dense(x)
    return lambda x, _: convert(x).reshape(sizes)
