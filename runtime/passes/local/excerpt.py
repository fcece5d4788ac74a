"""Cuts one rewrite out of its graph, as two small models that must compute the same thing."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from onnx import TensorProto

from passlens.runtime.checking.comparer import is_float
from passlens.runtime.errors import ModelError
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.naming import rename_uses
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import ValueType, to_dtype
from passlens.runtime.graph.wiring import Wiring
from passlens.runtime.operators.families import family_of
from passlens.runtime.operators.schema import conform
from passlens.runtime.operators.shapes.facts import MOST_ELEMENTS, Facts
from passlens.runtime.operators.shapes.sizes import as_declared
from passlens.runtime.passes.local.sizes import symbols_of
from passlens.runtime.passes.wording import show_names
from passlens.runtime.rewriting.known_graph import KnownGraph
from passlens.runtime.rewriting.patch import Patch

Definition: TypeAlias = Callable[[str], Node | Tensor | None]

NEARBY = 64
"""How many nodes a narrow excerpt takes, or searches, beyond those that were rewritten."""
SIZE_READERS = ("Shape", "Size")


@dataclass(frozen=True)
class Excerpt:
    """The two models have the same inputs, and their outputs correspond by position."""

    before: Model
    after: Model
    inputs: Mapping[str, Facts]


def patch_excerpt(
    graph: KnownGraph, patch: Patch, seen: Sequence[int], *, wide: bool
) -> Excerpt | None:
    """`patch`, before it is applied to `graph`. None if nothing reads what it changes.

    A narrow excerpt adds only the arithmetic on sizes, indices and masks that leads to the patch.
    A wide one adds all that the rule may have known: the nodes that it has `seen`, and whatever
    lies upstream, back to where values can be anything.
    """
    going = {n.id: graph.nodes[n.id] for n in (*patch.remove, *patch.add) if n.id in graph.nodes}
    made = {name for node in patch.add for name in node.outputs} | patch.initializers.keys()
    changed = [name for node in going.values() for name in node.outputs if name]
    changed += (*patch.rewire, *filter(graph.defines, patch.initializers))
    if not any(map(graph.is_used, changed)):
        return None

    region = _Region(graph, going.values())
    for name in patch.rewire:
        region.take_producer(name)
    readers = (node for node in patch.add if wide or node.op not in SIZE_READERS)
    read = [name for node in readers for name in node.uses if name not in made]
    targets = [name for name in patch.rewire.values() if name not in made]
    for name in (*read, *targets):
        # A value that the old nodes did not read lies behind those they did, or else beside them.
        if not region.reach(name) and (wide or name in targets):
            region.take_producer(name)
    if wide:
        region.take(graph.nodes[node_id] for node_id in seen if node_id in graph.nodes)
        for name in changed:
            if _changes_rank_or_size(graph, patch, name):
                region.take(graph.consumers(name))
    region.add_context([*changed, *read, *targets], wide=wide)
    if wide:
        # The new nodes may compute again, from further back, what the old ones took as given.
        given = {name for node in going.values() for name in node.uses}
        for name in read:
            while name not in given and not graph.tensor(name) and region.take_path(name):
                region.add_context([], wide=True)

    opsets = {**patch.opsets, **graph.opsets}
    new: dict[str, Node | Tensor] = {
        name: values if isinstance(values, Tensor) else Tensor.of(values)
        for name, values in patch.initializers.items()
    }
    for node in patch.add:
        new |= dict.fromkeys(node.outputs, conform(node, opsets))

    def definition(name: str) -> Node | Tensor | None:
        if name in new:
            return new[name]
        found = region.definition(name)
        return rename_uses(found, patch.rewire) if isinstance(found, Node) else found

    results = region.results(changed)
    template = replace(graph.root.model, opsets=opsets)
    after = _cut(template, [patch.rewire.get(name, name) for name in results], definition)
    return region.excerpt(results, after)


def node_excerpt(graph: KnownGraph, node: Node, after: Wiring, *, wide: bool) -> Excerpt | None:
    """`node`, and whatever makes the values of the same names in `after`."""
    if not (results := list(filter(graph.is_used, node.outputs))):
        return None
    return _by_names(_Region(graph, [node]), results, after, wide)


def group_excerpt(
    graph: KnownGraph, nodes: Sequence[Node], after: Wiring, *, wide: bool
) -> Excerpt | None:
    """Like `node_excerpt`. None also if `after` lacks the names of their results."""
    region = _Region(graph, nodes)
    results = region.results(name for node in nodes for name in node.outputs if name)
    if not results or not all(map(after.home, results)):
        return None
    return _by_names(region, results, after, wide)


def _by_names(region: _Region, results: Sequence[str], after: Wiring, wide: bool) -> Excerpt:
    region.add_context([], wide=wide)
    free = region.free_values()

    def definition(name: str) -> Node | Tensor | None:
        home = after.home(name)
        if home is None or name in free:
            return None
        return home.producer(name) or home.weight(name)

    counterpart = _cut(after.model, results, definition)
    if not set(counterpart.graph.captures) <= set(free):
        raise ModelError(f"The values around {show_names(results)} have other names afterwards.")
    return region.excerpt(results, counterpart)


class _Region:
    """Some nodes of a graph, and of the graphs around it."""

    def __init__(self, graph: KnownGraph, nodes: Iterable[Node]) -> None:
        self.graph = graph
        self.nodes: dict[int, Node] = {}
        self.producers: dict[str, Node] = {}
        self.take(nodes)

    def take(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.nodes[node.id] = node
            self.producers |= dict.fromkeys(node.outputs, node)

    def take_producer(self, name: str) -> Node | None:
        node = None if name in self.producers else self._producer(name)
        self.take([node] if node else [])
        return node

    def definition(self, name: str) -> Node | Tensor | None:
        return self.producers.get(name) or self.graph.tensor(name)

    def free_values(self) -> list[str]:
        read = (name for node in self.nodes.values() for name in node.uses)
        return [name for name in dict.fromkeys(read) if self.definition(name) is None]

    def reach(self, goal: str) -> bool:
        """Whether the region has `goal`, after taking a path to it if need be."""
        return bool(self.definition(goal)) or goal in self.free_values() or self.take_path(goal)

    def take_path(self, goal: str) -> bool:
        """Take the nodes through which another free value depends on `goal`, if it is nearby."""
        paths: dict[str, list[Node]] = {name: [] for name in self.free_values() if name != goal}
        pending = deque(paths)
        for _ in range(NEARBY):
            if goal in paths or not pending:
                break
            if node := self._producer(name := pending.popleft()):
                pending += (further := [n for n in node.uses if n not in paths])
                paths |= dict.fromkeys(further, [*paths[name], node])  # noqa: RUF024
        self.take(paths.get(goal, ()))
        return goal in paths

    def add_context(self, also_for: Sequence[str], *, wide: bool) -> None:
        known: dict[str, bool] = {}
        pending, most = deque([*self.free_values(), *also_for]), len(self.nodes) + NEARBY
        while pending and (wide or len(self.nodes) < most):
            name = pending.popleft()
            if name in self.producers or not (node := self._producer(name)):
                continue
            needed = not _is_opaque(node) if wide else self._is_bookkeeping(name, known)
            if needed or self.graph.facts(name).container:
                self.take([node])
                pending += () if node.op in SIZE_READERS else node.uses
        while any([self.take_producer(name) for name in self._sized_from_within()]):  # noqa: C419
            pass

    def results(self, changed: Iterable[str]) -> list[str]:
        """The values that depend on `changed` ones, and that the rest of the graph reads."""
        affected, readers = dict.fromkeys(changed), Counter[str]()
        for node in sort_nodes(
            [node for node in self.nodes.values() if node.id in self.graph.nodes]
        ):
            readers.update(uses := set(node.uses))
            if not uses.isdisjoint(affected):
                affected |= dict.fromkeys(filter(None, node.outputs))
        return [name for name in affected if self.graph.reader_count(name) > readers[name]]

    def excerpt(self, results: Sequence[str], after: Model) -> Excerpt:
        graph = self.graph
        before = _cut(replace(graph.root.model, opsets={**graph.opsets}), results, self.definition)
        inputs = {name: graph.facts(name) for name in before.graph.captures + after.graph.captures}
        for name, facts in inputs.items():
            if not (facts.elem_type or facts.container):  # Then the rewrite must hold for any type.
                inputs[name] = facts._replace(elem_type=TensorProto.FLOAT)
        declared = tuple(Value(name, _declared(facts)) for name, facts in inputs.items())
        root = graph.root
        defaults = {
            name: default
            for name in inputs
            if graph.home(name) is root and name in root.inputs
            if (default := root.initializers.get(name)) and not default.unavailable
        }

        def closed(model: Model) -> Model:
            stored = {**model.graph.initializers, **defaults}
            return replace(model, graph=replace(model.graph, inputs=declared, initializers=stored))

        return Excerpt(closed(before), closed(after), inputs)

    def _producer(self, name: str) -> Node | None:
        """None for a constant, and for an outer node whose inputs this graph's names hide."""
        home = self.graph.home(name)
        if home is None or not (node := home.producer(name)) or home.tensor(name):
            return None
        hidden = (self.graph.home(n) is not home.home(n) for n in (*node.uses, *node.outputs) if n)
        return None if home is not self.graph and any(hidden) else node

    def _is_bookkeeping(self, name: str, known: dict[str, bool], depth: int = 0) -> bool:
        """Whether a value comes from sizes, whole numbers and small constants alone."""
        if name not in known:
            if node := self._producer(name):
                known[name] = node.op in SIZE_READERS or (
                    depth < NEARBY
                    and not _is_opaque(node)
                    and all(self._is_bookkeeping(n, known, depth + 1) for n in node.uses)
                )
            else:
                tensor, elem_type = self.graph.tensor(name), self.graph.elem_type(name)
                is_whole = elem_type is not None and not is_float(to_dtype(elem_type))
                known[name] = is_whole or (tensor is not None and tensor.size <= MOST_ELEMENTS)
        return known[name]

    def _sized_from_within(self) -> Iterator[str]:
        """The free values with a size that a node of the region decides, so that no feed can."""
        facts = self.graph.facts
        if free := {n: symbols for n in self.free_values() if (symbols := symbols_of([facts(n)]))}:
            decided = set()
            for node in self.nodes.values():
                given = symbols_of(map(facts, node.uses))
                decided |= {s for s in symbols_of(map(facts, node.outputs)) if s not in given}
            yield from (name for name, symbols in free.items() if not decided.isdisjoint(symbols))


def _declared(facts: Facts) -> ValueType | None:
    """With the names that the model gives its sizes, for the sake of messages."""
    shape = facts.shape and tuple(size and as_declared(size) for size in facts.shape)
    return facts._replace(shape=shape).shown_type


def _is_opaque(node: Node) -> bool:
    """Whether nothing can be known about the values that `node` gives."""
    return bool(node.domain) or family_of(node) in ("linear", "attention", "control")


def _changes_rank_or_size(graph: KnownGraph, patch: Patch, name: str) -> bool:
    """Such a change is right only if the value's readers broadcast it back."""
    target = patch.rewire.get(name, name)
    stored = patch.initializers.get(target)
    if stored is None and (target == name or not graph.home(target)):
        return False
    shape = graph.facts(target).shape if stored is None else stored.shape
    return shape != graph.facts(name).shape


def _cut(template: Model, results: Sequence[str], definition: Definition) -> Model:
    """What computes `results`. The values that have no definition are the graph's captures."""
    nodes: dict[int, Node] = {}
    stored: dict[str, Tensor] = {}
    names, visited = list(results), set[str]()
    for name in names:
        if name not in visited:
            visited.add(name)
            if isinstance(found := definition(name), Node):
                nodes[found.id] = found
                names += found.uses
            elif found:
                stored[name] = found
    ordered = sort_nodes([*reversed(nodes.values())])
    graph = Graph("excerpt", ordered, (), tuple(map(Value, results)), stored)
    functions = template.functions if any(map(template.function, graph.walk())) else ()
    return Model(graph, template.opsets, max(template.ir_version, 4), functions)
