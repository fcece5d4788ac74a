"""The operators of object detectors: pooling over regions, and choosing among boxes."""

from __future__ import annotations

import itertools
import math

import numpy as np

from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import check_choice
from passlens.runtime.kernels.interpolation import Taps, linear_taps
from passlens.runtime.kernels.interruption import checkpoint
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import Array, kernel


@kernel("RoiAlign", since=10, fresh=True)
def roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Array:
    default = "half_pixel" if opset >= 16 else "output_half_pixel"
    transformation = coordinate_transformation_mode or default
    check_choice("the transformation", transformation, ("half_pixel", "output_half_pixel"))
    check_choice("mode", mode, ("avg", "max"))
    check_allocation(shape := (len(rois), output_height, output_width, x.shape[1]), x.dtype)
    pixels = widened(x).transpose(0, 2, 3, 1)
    boxes = widened(rois) * spatial_scale - (0.5 if transformation == "half_pixel" else 0)
    result = np.zeros(shape, pixels.dtype)
    for pooled, box, image in zip(result, boxes, batch_indices, strict=True):
        checkpoint()
        (left, top), (width, height) = box[:2], box[2:] - box[:2]
        if transformation != "half_pixel":
            width, height = max(width, 1), max(height, 1)
        rows = _bin_taps(top, height, output_height, sampling_ratio, x.shape[2])
        columns = _bin_taps(left, width, output_width, sampling_ratio, x.shape[3])
        check_allocation((rows.indices.size, columns.indices.size, x.shape[1]), pixels.dtype)
        terms = pixels[image][rows.indices[..., None, None], columns.indices]
        terms *= np.multiply.outer(rows.weights, columns.weights)[..., None]
        if terms.size:  # Each sample is a sum of four terms. The standard's max is over the terms.
            samples = terms.shape[0] * terms.shape[2] // 4
            pooled[...] = terms.max((0, 2)) if mode == "max" else terms.sum((0, 2)) / samples
    return like(result.transpose(0, 3, 1, 2), x)


def _bin_taps(start: float, length: float, bins: int, sampling_ratio: int, size: int) -> Taps:
    """Evenly spaced samples in each bin, as [neighbours of all the samples, bin]."""
    step = length / bins
    count = sampling_ratio if sampling_ratio > 0 else max(math.ceil(step), 0)
    check_allocation((count, bins), np.float64)
    at = start + (np.arange(bins) + (np.arange(count)[:, None] + 0.5) / max(count, 1)) * step
    indices, weights = linear_taps(at.clip(0, size - 1)).clamped(size)
    weights = weights * ((at >= -1) & (at <= size))
    return Taps(indices.reshape(2 * count, bins), weights.reshape(2 * count, bins))


@kernel("MaxRoiPool", fresh=True)
def max_roi_pool(
    x: Array, rois: Array, *, pooled_shape: tuple[int, int], spatial_scale: float = 1.0
) -> Array:
    check_allocation(shape := (len(rois), x.shape[1], *pooled_shape), x.dtype)
    result = np.zeros(shape, x.dtype)
    for pooled, roi in zip(result, widened(rois), strict=True):
        checkpoint()
        corners = roi[1:] * spatial_scale
        left, top, right, bottom = np.trunc(corners + np.copysign(0.5, corners)).astype(int)
        for row, rows in enumerate(_bins(top, bottom, pooled_shape[0])):
            for column, columns in enumerate(_bins(left, right, pooled_shape[1])):
                if (region := x[int(roi[0]), :, rows, columns]).size:
                    pooled[:, row, column] = region.max((1, 2))
    return result


def _bins(first: int, last: int, count: int) -> list[slice]:
    edges = np.arange(count + 1, dtype=np.float32) * np.float32(max(last - first + 1, 1) / count)
    return [
        slice(max(first + math.floor(start), 0), max(first + math.ceil(end), 0))
        for start, end in itertools.pairwise(edges)
    ]


@kernel("NonMaxSuppression", since=10, fresh=True)
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    check_choice("center_point_box", center_point_box, (0, 1))
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ValueError("it needs boxes of [batch, n, 4] and scores of [batch, classes, n]")
    most = 0 if most_per_class is None else most_per_class.item()
    overlap = 0.0 if iou_threshold is None else iou_threshold.item()
    least = -np.inf if score_threshold is None else score_threshold.item()
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    selected = []
    for image, label in np.argwhere((scores > least).any(2)).tolist():
        candidates = np.flatnonzero(scores[image, label] > least)
        ranked = candidates[np.argsort(-scores[image, label, candidates], kind="stable")]
        kept = _suppress(low[image], high[image], ranked, overlap, most)
        selected += [(image, label, box) for box in kept]
    return np.array(selected, np.int64).reshape(-1, 3)


def _suppress(low: Array, high: Array, ranked: Array, threshold: float, most: int) -> list[int]:
    """Keep the best box, drop those that overlap it too much, and repeat."""
    areas = (high - low).prod(1)
    kept: list[int] = []
    while len(ranked) and len(kept) < most:
        checkpoint()
        best, rest = ranked[0], ranked[1:]
        kept.append(best)
        sides = np.minimum(high[best], high[rest]) - np.maximum(low[best], low[rest])
        shared = sides.clip(0).prod(1)
        ranked = rest[~(shared / (areas[best] + areas[rest] - shared) > threshold)]
    return kept
