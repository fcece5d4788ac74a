"""The target of an optimization: the opset and the operators that the result may use."""

from __future__ import annotations

from dataclasses import dataclass

from passlens.runtime.errors import PasslensError
from passlens.runtime.graph.model import Model, Node
from passlens.runtime.operators.schema import NEWEST_OPSET, find_schema, first_opset

OLDEST_TARGET = 11


@dataclass(frozen=True)
class Target:
    opset: int | None = None
    operators: frozenset[str] | None = None
    """Qualified as `Node.op` is. None allows all."""

    def __post_init__(self) -> None:
        if self.opset is None:
            return
        if type(self.opset) is not int or not OLDEST_TARGET <= self.opset <= NEWEST_OPSET:
            raise PasslensError(
                f"The opset must be a whole number from {OLDEST_TARGET} to {NEWEST_OPSET}, "
                f"not {self.opset!r}."
            )

    def __bool__(self) -> bool:
        return self.opset is not None or self.operators is not None

    def lists(self, op: str) -> bool:
        """A Constant is data, which every device takes."""
        return self.operators is None or op in self.operators or op == "Constant"

    def predates(self, op: str) -> bool:
        """Whether `op` is a standard operator that came after the target's opset."""
        return bool(self.opset and not find_schema(op, self.opset) and first_opset(op))

    def objection(self, op: str) -> str:
        """Why the result may not have `op`, if it may not."""
        if self.predates(op):
            return f"The target's opset {self.opset} has no {op}."
        return "" if self.lists(op) else f"{op} is not among the target's operators."

    def unsupported(self, model: Model) -> list[Node]:
        """The nodes that are not listed. A call to a local function stands for its body."""
        graphs = (model.graph, *(function.body for function in model.functions))
        nodes = (node for graph in graphs for node in graph.walk())
        return [node for node in nodes if not self.lists(node.op) and not model.function(node)]
