"""The passes of level extended, in the order in which they run."""

from __future__ import annotations

from passlens.runtime.passes import fuse_affine, fuse_gemm
from passlens.runtime.passes.rule import Pass

FUSIONS: tuple[Pass, ...] = (
    Pass(
        "fuse_batch_norm",
        "extended",
        "Fold BatchNormalization into the Conv, ConvTranspose or Gemm before it.",
        (fuse_affine.fold_batch_norm,),
    ),
    Pass(
        "fuse_gemm",
        "extended",
        "Make MatMul, Add and Transpose one Gemm, and drop the Reshapes around a Gemm.",
        (
            fuse_gemm.unflatten_gemm,
            fuse_gemm.fuse_matmul_add,
            fuse_gemm.fold_transpose_into_gemm,
            fuse_gemm.fold_transpose_after_gemm,
        ),
    ),
)
