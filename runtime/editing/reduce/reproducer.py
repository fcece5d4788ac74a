"""A model with the inputs on which it fails, and what one run of it shows."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from passlens.runtime.errors import ModelError, PasslensError
from passlens.runtime.execution.builtin.kernel_choice import REFERENCE
from passlens.runtime.execution.results import named_arrays
from passlens.runtime.execution.runs import Run
from passlens.runtime.graph.encoding import encode_outline
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.statistics import stored_tensors, weight_bytes
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import TensorType, ValueType
from passlens.runtime.inputs.generation import generate_inputs
from passlens.runtime.operators.declarations import inferred_types, undeclared
from passlens.runtime.wording import counted, show_bytes


@dataclass(frozen=True)
class Observation:
    values: Mapping[str, Any]
    """The inputs, and the main graph's results as far as the run got."""
    finished: bool
    seconds: float


@dataclass(frozen=True, eq=False)
class Reproducer:
    model: Model
    feeds: Mapping[str, Any] = field(default_factory=dict)
    time_limit: float | None = None
    """For its run, since a change can make a loop endless."""

    def changed(self, model: Model, values: Mapping[str, Any] | None = None) -> Reproducer:
        """`model`, whose inputs take the `values` given, or else those that they had here."""
        known = {**self.observed.values, **(values or {})}
        feeds = {v.name: known[v.name] for v in model.graph.inputs if v.name in known}
        return Reproducer(model, feeds, 5 + 10 * self.observed.seconds).completed()

    def completed(self) -> Reproducer:
        """With generated values for the inputs that lack one, where there can be any."""
        if any(value.name not in self.feeds for value in self.model.graph.required_inputs):
            with suppress(PasslensError):
                return replace(self, feeds=generate_inputs(self.model, given=self.feeds))
        return self

    @cached_property
    def observed(self) -> Observation:
        """On the built-in runtime: another may be the very one that the model crashes."""
        values, start = dict(self.feeds), time.perf_counter()
        main = {node.id for node in self.model.graph.nodes}

        def watcher(node: Node, turn: int, outputs: list[Any]) -> None:
            if node.id in main:
                values.update(zip(node.outputs, outputs, strict=False))

        finished = False
        with suppress(PasslensError, MemoryError):
            Run(self.model, self.feeds, options=REFERENCE, timeout=self.time_limit).watch(watcher)
            finished = True
        return Observation(values, finished, time.perf_counter() - start)

    def tensor(self, name: str) -> Tensor | None:
        """What a value of the main graph held in the run."""
        value = self.observed.values.get(name)
        if isinstance(value, np.ndarray | np.generic):
            return Tensor.of(value)
        stored = self.model.graph.initializers.get(name)
        return stored if stored and not stored.unavailable else None

    @cached_property
    def has_fixed_sizes(self) -> bool:
        types = (v.type for v in self.model.graph.inputs if isinstance(v.type, TensorType))
        return all(t.shape is not None and all(isinstance(d, int) for d in t.shape) for t in types)

    def declaration(self, name: str) -> Value:
        """For a value that becomes an input or an output. Sizes that are free stay free."""
        graph, seen = self.model.graph, self.tensor(name)
        if seen and self.has_fixed_sizes:
            return Value(name, seen.type)
        found: list[ValueType | None] = [inferred_types(self.model)[()].get(name)]
        found += (v.type for v in (*graph.value_info, *graph.outputs) if v.name == name)
        found.append(TensorType(seen.elem_type, (None,) * len(seen.shape)) if seen else None)
        for known in found:
            if known and not (isinstance(known, TensorType) and known.shape is None):
                return Value(name, known)
        raise ModelError(f'The type of "{name}" is not known.')

    def redeclared(self) -> Reproducer:
        """After a change of shapes, which leaves the declarations stale."""
        bare = replace(self, model=undeclared(self.model))
        outputs = tuple(bare.declaration(value.name) for value in bare.model.graph.outputs)
        return replace(self, model=with_fields(bare.model, outputs=outputs))

    @property
    def node_count(self) -> int:
        return sum(1 for graph in roots(self.model) for _ in graph.walk())

    @property
    def digest(self) -> bytes:
        tensors = [t for t in stored_tensors(self.model) if not t.unavailable]
        tensors += map(Tensor.of, named_arrays(self.feeds).values())
        contents = "".join(tensor.digest for tensor in tensors).encode()
        return hashlib.sha256(encode_outline(self.model, 0).SerializeToString() + contents).digest()

    def __str__(self) -> str:
        weights = show_bytes(weight_bytes(self.model))
        return f"{counted(self.node_count, 'node')} and {weights} of weights"


def roots(model: Model) -> list[Graph]:
    return [model.graph, *(function.body for function in model.functions)]


def with_fields(model: Model, **fields: Any) -> Model:
    """`model` with some fields of its main graph replaced, and its nodes in the order given."""
    return replace(model, graph=replace(model.graph, **fields))
