"""3x3 convolution at stride 1 with fewer multiplications, by Winograd's method.

A tile of 4x4 results depends on a patch of 6x6 pixels. Seen as polynomials and evaluated at six
points on each axis, patch and filter multiply point by point: 36 products where the direct way has
144. Over all channels, each point is one matrix product. Interpolating then gives the tile. The
weights grow fourfold, so where there are few pixels, tiles of 2x2 or the direct way are faster.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval

from passlens.runtime.kernels.compiled.epilogue import activate, activation_arguments, summed_biases
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.cpus import Cpu
from passlens.runtime.kernels.compiled.jit.launch import Launch
from passlens.runtime.kernels.compiled.jit.routine import Float, Floats, Int, Ints, Task
from passlens.runtime.kernels.compiled.jit.team import TEAM
from passlens.runtime.kernels.compiled.jit.values import Value
from passlens.runtime.kernels.compiled.packing import Panels, pack, panel_at, split_columns
from passlens.runtime.kernels.compiled.panel import LINE, Depth, Upcoming, multiply_panel
from passlens.runtime.kernels.compiled.product import even_pieces
from passlens.runtime.kernels.compiled.registry import Site
from passlens.runtime.kernels.compiled.windows import SLACK, Grid, locate, window_grid, window_taps
from passlens.runtime.kernels.registry import Array
from passlens.runtime.kernels.sliding_windows import WindowAxis

_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
"""By the size of a tile. One more lies at infinity. These round less than the usual 1 and 2."""

_TILES = 54
"""The most of one task."""
_BYTES_A_CYCLE = 4
"""From main memory."""


@cache
def _transforms(size: int) -> tuple[Array, Array, Array]:
    """The matrices for a patch, a filter and the products, along one axis (Toom-Cook)."""
    points = _POINTS[size]
    others = [polyfromroots([q for q in points if q != p]) for p in points]
    patch = np.array([*(np.append(each, 0) for each in others), polyfromroots(points)])
    norms = [polyval(p, each) for p, each in zip(points, others, strict=True)]
    filters = np.vstack([np.vander(points, 3, True) / np.array(norms)[:, None], np.eye(3)[-1]])
    products = np.vstack([np.vander(points, size, True), np.eye(size)[-1]]).T
    return patch, filters, products


def best_tile(cpu: Cpu, x: Array, w: Array, axes: Sequence[WindowAxis]) -> int | None:
    """The size of tile that should be fastest, or None if the direct way should be."""
    if w.shape[1:] != (x.shape[1], 3, 3) or any(a.stride > 1 or a.dilation > 1 for a in axes):
        return None
    filters, depth = len(w), int(w.shape[1])

    def cycles(size: int, points: int) -> float:
        tiles = len(x) * math.prod(-(-axis.windows // size) for axis in axes)
        products = tiles * points * depth * filters / (2 * cpu.lanes)
        transforms = 0 if size == 1 else 8 * tiles * points * (depth + filters) / cpu.lanes
        return max(products, 4 * points * depth * filters / _BYTES_A_CYCLE) + transforms

    best = min(_POINTS, key=lambda size: cycles(size, (size + 2) ** 2))
    return best if cycles(best, (best + 2) ** 2) < 0.85 * cycles(1, 9) else None


def winograd(
    site: Site,
    x: Array,
    w: Array,
    axes: Sequence[WindowAxis],
    size: int,
    direct: Callable[[], Callable[..., None]],
) -> Callable[..., None]:
    """A NaN or an infinity would spoil its whole tile, so where there is one, `direct` runs."""
    cpu, points, (filters, depth) = site.cpu, (size + 2) ** 2, w.shape[:2]
    patches = [
        a._replace(kernel=size + 2, stride=size, windows=-(-a.windows // size)) for a in axes
    ]
    results = [WindowAxis(a.windows, size, size, 1, 0, 0, -(-a.windows // size)) for a in axes]
    tiles, panels = len(x) * patches[0].windows * patches[1].windows, split_columns(cpu, filters)
    block = even_pieces(tiles, _TILES, 6)
    blocks = -(-tiles // block)
    # Tasks that share a block each transform it, so columns are split only to occupy threads.
    shares = -(-TEAM.get().threads // blocks)
    block_columns = even_pieces(panels.padded, -(-panels.padded // shares), panels.width)
    padded_depth = -(-depth // cpu.lanes) * cpu.lanes
    floats = points * (block * (padded_depth + panels.width) + 3 * LINE)
    launch = Launch(
        cpu,
        _winograd,
        {"size": size},
        count=blocks * -(-panels.padded // block_columns),
        cycles=tiles * points * depth * panels.padded / cpu.lanes,
        scratch=4 * (floats + panels.padded) + 8 * (points + 2 * size * size + 3) * (block + SLACK),
        patches=window_grid(patches, 4 * depth, 0),
        patch_taps=window_taps(patches),
        results=window_grid(results, 4 * filters, 0),
        result_taps=window_taps(results),
        zeros=np.zeros(max(depth, panels.padded), np.float32),
        tiles=tiles,
        block=block,
        block_columns=block_columns,
        depth=depth,
        panels=panels,
        find=locate.compile(cpu),
        **activation_arguments(site),
    )
    weights = site.packed(_pack, w, size, cpu)

    def method(x: Array, w: Array, *others: Array | None) -> None:
        spoiled = np.zeros(1, np.int64)
        launch(x, weights(w), *others, spoiled)
        if spoiled[0]:
            direct()(x, w, *others)

    return method


def _pack(w: Array, size: int, cpu: Cpu) -> Array:
    """A packed matrix of [channel, filter] for each point."""
    transform, (filters, depth) = _transforms(size)[1], w.shape[:2]
    both_axes = np.kron(transform, transform).astype(np.float32)
    at_points = both_axes @ w.reshape(-1, 9).T
    return pack(at_points.reshape(-1, filters, depth).mT, cpu)


def _transform(
    code: Code, matrix: Array, element: Callable[[Value], Value], halfway: Floats
) -> Iterator[tuple[Value, list[Value]]]:
    """A loop over the columns of `matrix @ square @ matrix.T`, each with its number.

    `element` gives the square's vectors, row by row. `halfway` has room for them all.
    """
    side, lanes = matrix.shape[1], code.lanes
    for row in code.range(side):
        for at, value in enumerate(
            _times(matrix, [element(row * side + at) for at in range(side)])
        ):
            (halfway + (row + at * side) * lanes).store(value)
    for column in code.range(len(matrix)):
        values = [(halfway + (column * side + at) * lanes).load() for at in range(side)]
        yield column, list(_times(matrix, values))


def _times(matrix: Array, values: Sequence[Value]) -> Iterator[Value]:
    """`matrix @ values`, without the products by zero and one."""
    for row in matrix.tolist():
        terms = sorted(zip(row, values, strict=True), key=lambda term: term[0] != 1)
        (factor, total), *others = [term for term in terms if abs(term[0]) > 1e-9]
        total = total if factor == 1 else total * factor
        for factor, value in others:
            total = value.code.fma(value, factor, total)
        yield total


@Task
def _winograd(
    code: Code,
    task: Int,
    scratch: Floats,
    x: Floats,
    weights: Floats,
    bias: Floats,
    second_bias: Floats,
    residual: Floats,
    y: Floats,
    spoiled: Ints,
    patches: Grid[Value],
    patch_taps: Ints,
    results: Grid[Value],
    result_taps: Ints,
    zeros: Floats,
    tiles: Int,
    block: Int,
    block_columns: Int,
    depth: Int,
    panels: Panels[Value],
    find: Int,
    low: Float,
    high: Float,
    formula: Int,
    *,
    size: int,
) -> None:
    lanes, points, pixels = code.lanes, (size + 2) ** 2, size * size
    to_points, _, to_tile = _transforms(size)
    shares = (panels.padded + block_columns - 1) // block_columns
    first, left = task // shares * block, task % shares * block_columns
    count, padded_depth = code.min(tiles - first, block), (depth + (lanes - 1)) & -lanes

    # A matrix of inputs and one of products for each point. The extra line keeps the points of a
    # tile from all falling into one set of the cache.
    input_pitch, product_pitch = block * padded_depth + LINE, block * panels.width + LINE
    halfway, inputs, pitch = scratch, scratch + points * lanes, block + SLACK
    products = inputs + points * input_pitch
    no_bias, overhang = zeros, products + points * product_pitch
    rows = (overhang + panels.padded).view(np.int64)
    places, unused, sources = rows + pitch, rows + 2 * pitch, rows + 3 * pitch
    targets, addends = sources + points * pitch, sources + (points + pixels) * pitch
    locate.call(code, find, patches, patch_taps, x, zeros, first, count, sources, pitch, unused)
    locate.call(code, find, results, result_taps, y, overhang, first, count, targets, pitch, unused)
    with code.when(residual.given):
        locate.call(
            code, find, results, result_taps, residual, zeros, first, count, addends, pitch, unused
        )

    def pixel(table: Ints, at: Value, tile: Value, channel: Value) -> Floats:
        return code.pointer(table[at * pitch + tile], np.float32) + channel

    def transform_patch(tile: Value, channel: Value, part: Value) -> None:
        def element(at: Value) -> Value:
            return pixel(sources, at, tile, channel).load(count=part)

        for column, values in _transform(code, to_points, element, halfway):
            for row, value in enumerate(values):
                point = column + row * (size + 2)
                (inputs + (point * input_pitch + tile * padded_depth + channel)).store(value)

    def finish_tile(tile: Value, sums: Floats, biases: Value, channel: Value, part: Value) -> None:
        def element(at: Value) -> Value:
            return (sums + at * product_pitch).load()

        for column, values in _transform(code, to_tile, element, halfway):
            zero_if_finite.set(code.fma(sum(values[1:], values[0]), 0, zero_if_finite))
            for row, value in enumerate(values):
                at, total = column + row * size, code.variable(value + biases)
                with code.when(residual.given):
                    total.set(total + pixel(addends, at, tile, channel).load(count=part))
                pixel(targets, at, tile, channel).store(code.clamp(total, low, high), count=part)

    for tile in code.range(count):
        rows[tile], places[tile] = (inputs + tile * padded_depth).address, tile * panels.width
        for channel, part in code.pieces(depth, lanes):
            transform_patch(tile, channel, part)

    zero_if_finite = code.variable(code.floats())
    for column in code.range(left, code.min(left + block_columns, panels.padded), panels.width):
        width, columns, routine = panel_at(code, panels, column)
        for point in code.range(points):
            panel = weights + (point * panels.padded + column) * depth
            upcoming = code.select(
                point < points - 1,
                panel + panels.padded * depth,
                weights + (column + width) * depth,
            )
            multiply_panel.call(
                code,
                routine,
                *(rows, Depth(1, 0, point * input_pitch, depth), panel),
                *(products + point * product_pitch, places, count, width),
                *(
                    1.0,
                    no_bias,
                    None,
                    -math.inf,
                    math.inf,
                    Upcoming(upcoming.address, depth * width),
                ),
            )
        for c in code.range(0, columns, lanes):
            part, channel = columns - c, column + c
            biases = summed_biases(code, (bias, second_bias), channel, part)
            for tile in code.range(count):
                finish_tile(tile, products + (tile * panels.width + c), biases, channel, part)
        with code.when(formula.differs(0)):
            for place in code.range(pixels):
                for tile in code.range(count):
                    unused[tile] = (targets[place * pitch + tile] - y.address) >> 2
                activate.call(code, formula, y + column, unused, count, columns)
    with code.when(zero_if_finite.reduce().differs(0)):
        spoiled[0] = 1
