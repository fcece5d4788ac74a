"""Buffer ownership: which buffers a plan may overwrite in place.

A buffer is the plan's own if a kernel that says `fresh` made it. Views of it belong with it. It can
be overwritten by the last node that reads it or any view of it, unless some kernel that promises
nothing has seen it, and may have kept it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from passlens.runtime.graph.model import Node

VIEWS = frozenset(
    {
        "Cast",
        "Flatten",
        "Identity",
        "Reshape",
        "Slice",
        "Split",
        "Squeeze",
        "Transpose",
        "Unsqueeze",
    }
)
"""Their outputs may share memory with the first input only, and no element appears twice."""
_MEASURES = frozenset({"Shape", "Size"})


class Ownership:
    def __init__(
        self, nodes: Sequence[Node], fresh: Sequence[bool], outputs: Sequence[str]
    ) -> None:
        self._buffer: dict[str, str] = {}
        self._needed_until: dict[str, float] = {}
        for at, (node, makes_new) in enumerate(zip(nodes, fresh, strict=True)):
            known = makes_new or node.op in VIEWS or node.op in _MEASURES
            for name in node.uses:
                self._need(name, at if known else math.inf)
            if makes_new:
                self._buffer.update({name: name for name in node.outputs if name})
            elif node.op in VIEWS and (buffer := self._buffer.get(node.input(0))):
                self._buffer.update({name: buffer for name in node.outputs if name})
        for name in outputs:
            self._need(name, math.inf)

    def _need(self, name: str, until: float) -> None:
        if buffer := self._buffer.get(name):
            self._needed_until[buffer] = max(self._needed_until.get(buffer, 0), until)

    def spare(self, at: int, node: Node, position: int) -> bool:
        """Whether `node`, which runs as number `at`, may overwrite its input at `position`."""
        buffer = self._buffer.get(node.input(position))
        if buffer is None or self._needed_until[buffer] != at:
            return False
        return sum(self._buffer.get(name) == buffer for name in node.inputs) == 1

    def shared(self, outputs: Sequence[str]) -> tuple[int, ...]:
        """The positions of the outputs that the caller must be given copies of."""
        buffers = [self._buffer.get(name) for name in outputs]
        first = {buffer: at for at, buffer in reversed(list(enumerate(buffers)))}
        return tuple(at for at, b in enumerate(buffers) if b is None or first[b] != at)
