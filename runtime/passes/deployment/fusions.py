"""The fusions that onnxruntime makes in one model and not in another."""

from __future__ import annotations

import tempfile
import threading
from collections import Counter
from contextlib import closing
from pathlib import Path

import onnx

from passlens.runtime.execution.isolated import Worker
from passlens.runtime.graph.model import Model
from passlens.runtime.passes.external.onnxruntime import write_optimized

_NORMS = "LayerNormalization SkipLayerNormalization ReduceMean"
_ACTIVATIONS = "Relu Clip Sigmoid Tanh LeakyRelu HardSigmoid HardSwish"
_LEFTOVERS = {
    "Attention MultiHeadAttention GroupQueryAttention QAttention": ["Softmax"],
    "EmbedLayerNormalization": [_NORMS, "Gather Add"],
    "SkipLayerNormalization": ["LayerNormalization ReduceMean", "Add"],
    "SkipSimplifiedLayerNormalization": ["SimplifiedLayerNormalization ReduceMean", "Add"],
    "LayerNormalization SimplifiedLayerNormalization RMSNormalization": ["ReduceMean"],
    "Gelu BiasGelu FastGelu": ["Erf Tanh"],
    "BiasGelu FastGelu": ["Gelu", "Add"],
    "QuickGelu": ["Sigmoid", "Mul"],
    "FusedConv": [_ACTIVATIONS, "Conv"],
    "FusedGemm": [_ACTIVATIONS],
    "FusedMatMul": ["MatMul", "Transpose Mul Div"],
    "MatMulIntegerToFloat DynamicQuantizeMatMul": ["MatMulInteger"],
    "MatMulNBits QGemm QLinearMatMul QLinearConv": ["DequantizeLinear Cast", "MatMul Gemm Conv"],
    "QLinearAdd QLinearMul QLinearConcat QLinearSigmoid QLinearSoftmax QLinearLeakyRelu "
    "QLinearAveragePool QLinearGlobalAveragePool": ["QuantizeLinear"],
}
"""Fused operators, and what is left where they are not made: one operator of each group.

A fused operator that is merely rarer proves nothing: its work may have been folded away, or be
done by another.
"""


def lost_fusions(before: Counter[str], after: Counter[str]) -> dict[str, int]:
    """The fused operators whose parts `after` has in their place, and how many of each."""

    def growth(ops: str) -> int:
        return sum(after[op] - before[op] for op in ops.split())

    return {
        op: before[op] - after[op]
        for fused, leftovers in _LEFTOVERS.items()
        if growth(fused) < 0 and all(growth(group) > 0 for group in leftovers)
        for op in fused.split()
        if before[op] > after[op]
    }


def has_fusions(counts: Counter[str]) -> bool:
    return any(counts[op] for fused in _LEFTOVERS for op in fused.split())


def deployed_op_counts(model: Model, cancel: threading.Event | None = None) -> Counter[str]:
    """The operators that onnxruntime's optimizer leaves, short of its layouts for one CPU."""
    with (
        tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True) as folder,
        closing(Worker(cancel)) as worker,
    ):
        model.save(source := Path(folder, "input.onnx"))
        return Counter(worker.call(_optimized_ops, source))


def _optimized_ops(source: Path) -> list[str]:
    target = source.with_name("output.onnx")
    write_optimized(source, target, "extended", weights_apart=True)
    graphs, ops = [onnx.load(target, load_external_data=False).graph], []
    while graphs:
        for node in graphs.pop().node:
            ops.append(node.op_type)
            graphs += (attribute.g for attribute in node.attribute if attribute.HasField("g"))
    return ops
