"""Finding blocks: repeats along the main path, with the nodes that work for each copy alone."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

from passlens.runtime.blocks.differences import BlockStage, Variety, operators_of, variety_of
from passlens.runtime.blocks.main_path import DataFlow, MainPath
from passlens.runtime.blocks.repeats import find_repeats
from passlens.runtime.graph.model import Model, Node, Scope
from passlens.runtime.graph.wiring import Wiring

_LEAST_SAVING = 6
"""A block is worth telling of if its instances after the first hold this many operators."""
_LEAST_LIKENESS, _LEAST_LIKENESS_OF_TWO = 0.6, 0.8
_SMALLEST_BRANCH = 16
_DEEPEST_BRANCH = 4


@dataclass(frozen=True, eq=False)
class Block:
    """A piece of a graph that comes several times in a row."""

    instances: tuple[tuple[Node, ...], ...] = field(repr=False)
    """The nodes of each, in the order in which data passes through them."""
    bounds: tuple[int, ...] = field(repr=False)
    """Where on its main path each instance starts, and where the last one ends."""
    flow: DataFlow = field(repr=False)
    noun: str
    """What to call an instance: a layer if it has attention, a part within another, or a block."""

    @property
    def count(self) -> int:
        return len(self.instances)

    @property
    def scope(self) -> Scope:
        return self.flow.wiring.scope

    @property
    def differences(self) -> list[str]:
        """For each instance, how it differs from the usual one of its stage, or ""."""
        return self._variety.differences

    @property
    def stages(self) -> list[BlockStage]:
        """Just one, unless the weights change in size along the block."""
        return self._variety.stages

    @cached_property
    def _variety(self) -> Variety:
        return variety_of(self.flow.wiring, self.instances)

    @cached_property
    def usual(self) -> list[Node]:
        """The operators of the first instance of the commonest kind, constants aside."""
        return operators_of(self.flow.wiring, self.instances[self.differences.index("")])

    @cached_property
    def covered(self) -> int:
        """How many operators all the instances hold."""
        return sum(len(operators_of(self.flow.wiring, nodes)) for nodes in self.instances)

    def inner(self, instance: int | None = None) -> list[Block]:
        """The blocks within an instance, or else within the usual one."""
        at = self.differences.index("") if instance is None else instance
        return [replace(b, noun="part") for b in Outline(self.flow, self.instances[at]).blocks]

    def __repr__(self) -> str:
        return f"Block({self.count} × {len(self.usual)} nodes)"


class Outline:
    """The main path through some nodes, given producers first, and the blocks among them."""

    def __init__(self, flow: DataFlow, nodes: Sequence[Node], depth: int = 0) -> None:
        self.path = path = MainPath(flow, nodes)
        numbers: dict[str, int] = {}
        ops = [numbers.setdefault(node.op, len(numbers)) for node in path.nodes]
        repeats = find_repeats(ops, path.skips)
        copies: list[list[Node] | None] = [None] * max(len(ops), 1)
        for repeat in repeats:
            for start, end in pairwise(repeat.bounds):
                copies[start:end] = [[]] * (end - start)  # One list, at each of its positions.
        branches: defaultdict[int, list[Node]] = defaultdict(list)
        for node in nodes:
            first, last = path.stretches[node.id]
            if (copy := copies[first]) is not None and copy is copies[last]:
                copy.append(node)
            elif node.id not in path.positions:
                branches[first].append(node)
        found = (
            _block(flow, r.bounds, [copies[at] or [] for at in r.bounds[:-1]]) for r in repeats
        )
        self.on_path = list(filter(None, found))
        """In order."""
        self.beside_path = [
            block
            for branch in branches.values()
            if depth < _DEEPEST_BRANCH
            if sum(node.id in flow.lengths for node in branch) >= _SMALLEST_BRANCH
            for block in Outline(flow, branch, depth + 1).blocks
        ]
        """Those of side branches, such as the second tower of a model that has two."""

    @property
    def blocks(self) -> list[Block]:
        return _largest_first(self.on_path + self.beside_path)


def _block(flow: DataFlow, bounds: list[int], copies: list[list[Node]]) -> Block | None:
    """Copies at either end go if only their main paths are alike, and not what is beside them."""
    ops = [Counter(node.op_type for node in copy if node.id in flow.lengths) for copy in copies]
    middling = sorted(ops, key=Counter.total)[len(ops) // 2]
    least = _LEAST_LIKENESS if len(ops) > 2 else _LEAST_LIKENESS_OF_TWO

    def is_alike(at: int) -> bool:
        return 2 * (ops[at] & middling).total() >= least * (ops[at].total() + middling.total())

    first = next(filter(is_alike, range(len(ops))))
    last = next(filter(is_alike, reversed(range(len(ops)))))
    if (last - first) * middling.total() < _LEAST_SAVING:
        return None
    noun = "layer" if any(op == "Softmax" or "Attention" in op for op in middling) else "block"
    instances = tuple(map(tuple, copies[first : last + 1]))
    return Block(instances, tuple(bounds[first : last + 2]), flow, noun)


def outline_of(wiring: Wiring, nodes: Sequence[Node] | None = None) -> Outline:
    """`nodes` saves sorting the graph's, where the caller has them with producers first."""
    nodes = wiring.in_order() if nodes is None else nodes
    return Outline(DataFlow(wiring, nodes), nodes)


def find_blocks(model: Model) -> list[Block]:
    """The repeated blocks of a model and its subgraphs, the one that covers most nodes first.

    Only operators and wiring count: not names, metadata or the order of the nodes.
    """
    graphs = [Wiring(model)]
    for outer in graphs:
        owners = (node for node in outer.graph.nodes if node.attributes)
        scopes = ((*outer.scope, (node.id, name)) for node in owners for name in node.subgraphs)
        graphs += (Wiring(model, scope, outer) for scope in scopes)
    return _largest_first([block for graph in graphs for block in outline_of(graph).blocks])


def _largest_first(blocks: list[Block]) -> list[Block]:
    return sorted(blocks, key=lambda block: -block.covered)
