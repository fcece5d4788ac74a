"""Finds the weights of a model, each with all the nodes that read it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from passlens.runtime.checking.comparer import is_float
from passlens.runtime.graph.model import Node
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import to_dtype
from passlens.runtime.passes.precision.scheme import all_graphs
from passlens.runtime.rewriting.workspace import Workspace

_POSITIONS = {"MatMul": (1, 0), "Gemm": (1, 0), "Gather": (0,), "Einsum": (1, 0)} | dict.fromkeys(
    ("Conv", "ConvTranspose", "LSTM", "GRU", "RNN"), (1,)
)
"""Where each operator may have its weight."""


@dataclass(frozen=True, eq=False)
class Use:
    """A node that reads a weight."""

    node: Node
    graph: Workspace
    position: int
    transposed: bool
    """Whether it reads the weight through a Transpose, as a tied output layer does."""
    shape: tuple[int, ...]
    """Of the stored weight."""

    @property
    def channel_axis(self) -> int:
        """The axis of the stored weight along which the output channels, or a table's rows, lie."""
        attributes, is_first = self.node.attributes, self.position == 0
        match self.node.op:
            case "MatMul":
                axis = len(self.shape) - 1 - is_first
            case "Gemm":
                axis = int(bool(attributes.get("transA" if is_first else "transB")) == is_first)
            case "ConvTranspose":
                # Axis 1 has a channel of every group, and axis 0 all the channels of one group.
                axis = int(attributes.get("group", 1) <= self.shape[1])
            case op:
                axis = int(op not in ("Conv", "Gather"))
        return axis ^ self.transposed


@dataclass(eq=False)
class Weight:
    name: str
    home: Workspace
    tensor: Tensor
    uses: list[Use] = field(default_factory=list)
    stranger: str = ""
    """Something else that reads it, and would keep the float copy alive."""


def find_weights(root: Workspace) -> list[Weight]:
    """In the order of their first uses, through subgraphs."""
    graphs, found = list(all_graphs(root)), dict[tuple[object, str], Weight]()
    for graph in graphs:
        for node in graph.find(_POSITIONS):
            for position in _POSITIONS[node.op]:
                name, transposed = _source(graph, node.input(position))
                home, tensor = graph.home(name), graph.tensor(name)
                if home and tensor and len(tensor.shape) > 1 and _is_float(tensor):
                    weight = found.setdefault((home.scope, name), Weight(name, home, tensor))
                    weight.uses.append(Use(node, graph, position, transposed, tensor.shape))
                    break
    for weight in found.values():
        weight.stranger = next(_strangers(weight, graphs), "")
    return list(found.values())


def _is_float(tensor: Tensor) -> bool:
    return tensor.size > 0 and is_float(to_dtype(tensor.elem_type))


def _source(graph: Workspace, name: str) -> tuple[str, bool]:
    home = graph.home(name)
    if home and (node := home.producer(name)) and _swaps_axes(home, node):
        return node.inputs[0], True
    return name, False


def _swaps_axes(graph: Workspace, node: Node) -> bool:
    is_swap = node.op == "Transpose" and tuple(node.attributes.get("perm", (1, 0))) == (1, 0)
    return is_swap and len(graph.shape(node.inputs[0]) or ()) == 2


def _strangers(weight: Weight, graphs: list[Workspace]) -> Iterator[str]:
    uses = {use.node.id: use for use in weight.uses}
    pending = [(weight.home, weight.name)]
    while pending:
        home, name = pending.pop()
        for graph in (graph for graph in graphs if graph.home(name) is home):
            if name in graph.outputs:
                yield "the graph's outputs"
            for node in graph.consumers(name):
                places = [at for at, read in enumerate(node.inputs) if read == name]
                if name == weight.name and _swaps_axes(graph, node):
                    pending.append((graph, node.outputs[0]))
                elif places and (node.id not in uses or places != [uses[node.id].position]):
                    yield str(node)
