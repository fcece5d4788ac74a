"""Fourier transforms. A last axis of two holds the real and the imaginary part."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.kernels.allocation import check_allocation
from passlens.runtime.kernels.arguments import axis_index
from passlens.runtime.kernels.narrow import like, widened
from passlens.runtime.kernels.registry import Array, kernel


def _numbers(x: Array) -> Array:
    if x.shape[-1:] not in ((1,), (2,)):
        raise ValueError("the last axis must have size 1 for real values or 2 for complex ones")
    wide = widened(x)
    return wide[..., 0] if x.shape[-1] == 1 else wide[..., 0] + 1j * wide[..., 1]


def _transform(signal: Array, length: int, axis: int, inverse: int, onesided: int) -> Array:
    check_allocation([*signal.shape[:axis], length, *signal.shape[axis + 1 :]], np.complex128)
    if inverse and onesided:
        return np.fft.irfft(signal, length, axis)[..., None]
    if onesided and np.iscomplexobj(signal):
        raise ValueError("the spectrum of a complex signal is not one-sided")
    function = np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft
    spectrum = function(signal, length, axis)
    return np.stack([spectrum.real, spectrum.imag], -1)


@kernel("DFT", since=20, fresh=True)
def dft(
    x: Array,
    length: Array | None = None,
    axis: Array | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Array:
    at = axis_index(-2 if axis is None else axis.item(), x.ndim)
    if at == x.ndim - 1:
        raise ValueError("the last axis holds the parts of a number, and is not a signal")
    default = 2 * (x.shape[at] - 1) if inverse and onesided else x.shape[at]
    count = default if length is None else length.item()
    return like(_transform(_numbers(x), count, at, inverse, onesided), x)


@kernel("DFT", since=17, fresh=True)
def dft_by_attribute(
    x: Array, length: Array | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Array:
    return dft(x, length, np.array(axis), inverse=inverse, onesided=onesided)


@kernel("STFT", since=17, fresh=True)
def stft(
    x: Array,
    step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int = 1,
) -> Array:
    signal = _numbers(x) if x.ndim == 3 else widened(x)  # PyTorch leaves the last axis out.
    length = signal.shape[1] if window is None else len(window)
    if frame_length is not None:
        length = frame_length.item()
    if step.item() < 1 or (window is not None and window.shape != (length,)):
        raise ValueError("the step must be positive, and the window as long as a frame")
    frames = sliding_window_view(signal, length, 1)[:, :: step.item()]
    check_allocation(frames.shape, np.complex128)
    if window is not None:
        frames = frames * widened(window)
    return like(_transform(frames, length, 2, 0, onesided), x)


@kernel("MelWeightMatrix", since=17, fresh=True)
def mel_weight_matrix(
    bands: Array,
    dft_length: Array,
    sample_rate: Array,
    lower_hertz: Array,
    upper_hertz: Array,
    *,
    output_datatype: int = 1,
) -> Array:
    count, length = bands.item(), dft_length.item()
    check_allocation((length // 2 + 1, count + 2), np.float64)
    low, high = 2595 * np.log10(1 + np.array([lower_hertz.item(), upper_hertz.item()]) / 700)
    hertz = 700 * (10 ** (np.linspace(low, high, count + 2, endpoint=False) / 2595) - 1)
    edges = (length + 1) * hertz // sample_rate.item()
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    rising = (bins - left) / np.maximum(peak - left, 1)
    falling = (right - bins) / np.maximum(right - peak, 1)
    triangles = np.where(bins == peak, 1, np.where(bins < peak, rising, falling).clip(0))
    return triangles.astype(to_dtype(output_datatype))
