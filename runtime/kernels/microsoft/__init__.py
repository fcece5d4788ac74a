"""onnxruntime's own operators: those of com.microsoft, and two that it adds to the default domain.

Most are a few standard operators fused, and are computed by those kernels. Where onnxruntime's
documentation leaves a case open, its CPU provider decides.
"""

# ruff: noqa: F401

from passlens.runtime.kernels.microsoft import (
    attention,
    block_quantized,
    fused,
    group_query,
    integer_products,
    normalization,
    qlinear,
)
