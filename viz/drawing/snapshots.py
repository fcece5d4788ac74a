"""The models along a trace, and comparisons between them, with the most recent ones kept."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeAlias, TypeVar

from passlens.runtime.graph.cache import derived
from passlens.runtime.graph.model import Model, Scope
from passlens.runtime.passes.trace import Trace
from passlens.viz.drawing.comparison import Comparison
from passlens.viz.drawing.grouping import MAX_BOXES, Hierarchy
from passlens.viz.drawing.keys import KeyedGraph, all_graphs, node_key

Moment: TypeAlias = tuple[int, int]
"""So many steps into the trace, and so many rewrites into the step after them."""

T = TypeVar("T")

_HUGE_GRAPH = 20_000


def is_huge(model: Model) -> bool:
    """Whether finding its blocks takes long enough to hold up a picture."""
    return len(model.graph.nodes) > _HUGE_GRAPH


class Recent(Generic[T]):
    """A bounded cache. Unlike `lru_cache` on a method, it goes when its owner does."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._values:
                self._values[key] = make()
            self._values.move_to_end(key)
            while len(self._values) > self._size:
                self._values.popitem(last=False)
            return self._values[key]


@derived
def _hierarchies_of(model: Model) -> Recent[Hierarchy]:
    """Those of a model alone outlast a trace, so the app can make them before its first visitor."""
    return Recent(4)


class Snapshots:
    """A huge model has an overview only with `folds_huge`, and only at either end of the trace."""

    def __init__(
        self,
        trace: Trace,
        limit: int = MAX_BOXES,
        qdq_nodes: bool = False,
        folds: bool = True,
        folds_huge: bool = False,
    ) -> None:
        self.folds, self.folds_huge = folds, folds_huge
        self.trace, self.limit, self.qdq_nodes = trace, limit, qdq_nodes
        self.models = [trace.original, *(step.after for step in trace.steps)]
        size = 4 if len(trace.original.graph.nodes) > 10_000 else 16
        self._midway: Recent[Model] = Recent(size)
        self._indexes: Recent[KeyedGraph] = Recent(size)
        self._scopes: Recent[dict[str, Scope]] = Recent(size)
        self._comparisons: Recent[Comparison] = Recent(size)
        self._hierarchies: Recent[Hierarchy] = Recent(size)

    def model(self, moment: Moment) -> Model:
        steps, rewrites = moment
        if not rewrites:
            return self.models[steps]
        return self._midway.get(moment, lambda: self.trace.steps[steps].after_rewrites(rewrites))

    def scope_of(self, model: Model, key: str) -> Scope | None:
        """Where the node with that key is, if the model has it."""
        if key in self._index(model).by_key:
            return ()

        def locate() -> dict[str, Scope]:
            return {node_key(n): s for s, graph in all_graphs(model) if s for n in graph.nodes}

        return self._scopes.get(model, locate).get(key)

    def compare(self, start: Moment, end: Moment, scope: Scope = ()) -> Comparison:
        def compare_main_graphs() -> Comparison:
            steps = self.trace.steps
            between = [rewrite for step in steps[start[0] : end[0]] for rewrite in step.rewrites]
            between += steps[end[0]].rewrites[: end[1]] if end[1] else ()
            rewritten = {node.id for rewrite in between[start[1] :] for node in rewrite.changed}
            before, after = self._index(self.model(start)), self._index(self.model(end))
            return Comparison(before, after, rewritten, self.qdq_nodes)

        comparison = self._comparisons.get((start, end), compare_main_graphs)
        for node_id, name in scope:
            comparison = comparison.inner(node_id, name)
        return comparison

    def hierarchy(self, comparison: Comparison) -> Hierarchy:
        side = comparison.before
        is_end = side.model is self.trace.original or side.model is self.trace.model
        folds = self.folds and (len(side.by_key) <= _HUGE_GRAPH or (self.folds_huge and is_end))

        def make() -> Hierarchy:
            return Hierarchy(comparison, self.limit, folds)

        if side is not comparison.after or side.model is not self.trace.original:
            return self._hierarchies.get(comparison, make)
        key = side.scope, self.limit, folds, self.qdq_nodes
        return _hierarchies_of(side.model).get(key, make)

    def _index(self, model: Model) -> KeyedGraph:
        return self._indexes.get(model, lambda: KeyedGraph(model))
