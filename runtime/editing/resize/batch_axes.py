"""Where operators keep the batch, for those whose operands must all have it."""

from __future__ import annotations

from passlens.runtime.graph.model import Node
from passlens.runtime.operators.enumerations import RECURRENT

_BATCH_FIRST = {  # The positions of the inputs whose first axis is the batch.
    "Attention": (0, 1, 2, 4, 5, 6),
    "GridSample": (0, 1),
    "com.microsoft.Attention": (0, 3),
    "com.microsoft.EmbedLayerNormalization": (0, 1, 7),
    "com.microsoft.GroupQueryAttention": (0, 1, 2, 3, 4, 5, 9),
    "com.microsoft.MultiHeadAttention": (0, 1, 2, 4, 6, 7),
    "com.microsoft.RotaryEmbedding": (0, 1),
}


def batch_axes(node: Node) -> dict[int, int]:
    """The batch's axis in each input that may not broadcast along it, by position.

    A run does not always show this: some runtimes broadcast anyway, and GatherElements quietly
    gives as many samples as its indices have.
    """
    if node.op in RECURRENT.split():
        axis = 0 if node.attributes.get("layout") else 1
        axes = {0: axis, 4: 0, 5: axis, 6: axis}
    elif node.op == "RotaryEmbedding":  # Without positions, the tables have a row for each token.
        axes = dict.fromkeys((0, 3) if node.input(3) else (0, 1, 2), 0)
    elif node.op in ("GatherElements", "ScatterElements") and node.attributes.get("axis"):
        axes = dict.fromkeys((0, 1, 2), 0)
    else:
        axes = dict.fromkeys(_BATCH_FIRST.get(node.op, ()), 0)
    return {position: axis for position, axis in axes.items() if node.input(position)}
