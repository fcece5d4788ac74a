"""The error by layer of another tool's quantized model, as colours on the float model's graph."""

from __future__ import annotations

import math

from passlens.runtime.checking.quantized.layer_errors import QuantizationErrors
from passlens.viz.drawing.heat import Heat


def layer_error_heat(errors: QuantizationErrors) -> Heat:
    """By the power of each layer's error at the outputs, as for passlens's own quantization."""
    noise: dict[int, float] = {}
    for layer in errors.layers:
        if layer.output_sqnr is not None:
            noise[layer.node.id] = noise.get(layer.node.id, 0.0) + layer.noise
    tags = {it.node.id: it.cause for it in reversed(errors.ranked) if it.cause != "noise"}
    return Heat("Harm", noise, _noise_as_sqnr, tags)


def _noise_as_sqnr(noise: float) -> str:
    return f"{-10 * math.log10(noise):.1f} dB" if noise else "none"
