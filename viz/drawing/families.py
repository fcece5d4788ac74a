"""The colour of each operator family."""

from __future__ import annotations

from typing import NamedTuple


class Family(NamedTuple):
    """Strong reds, greens and ambers are left to the marks of change."""

    label: str
    hue: int
    saturation: int


FAMILIES = {
    "linear": Family("Convolution, matrix product", 217, 85),
    "attention": Family("Attention, recurrent", 284, 62),
    "normalization": Family("Normalization", 254, 72),
    "activation": Family("Activation", 316, 60),
    "reduction": Family("Pooling, reduction", 186, 62),
    "elementwise": Family("Elementwise", 36, 42),
    "movement": Family("Data movement", 205, 30),
    "quantization": Family("Quantization, cast", 75, 34),
    "control": Family("Control flow, function", 234, 55),
    "shape": Family("Shape arithmetic, constant", 220, 6),
    "other": Family("Other", 20, 12),
}
