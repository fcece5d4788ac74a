"""The questions that rules ask about one graph: its wiring, its constants and its shapes."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Self

from passlens.runtime.graph.constants import constant_tensor
from passlens.runtime.graph.model import Model, Node, Scope
from passlens.runtime.graph.naming import Names
from passlens.runtime.graph.references import annotated_values, trained_weights, training_values
from passlens.runtime.graph.tensor import Array, Tensor
from passlens.runtime.graph.value_types import Shape, TensorType, ValueType
from passlens.runtime.graph.wiring import Wiring
from passlens.runtime.operators.schema import attribute_defaults
from passlens.runtime.operators.shapes.facts import UNKNOWN, Facts
from passlens.runtime.operators.shapes.inference import Inference
from passlens.runtime.operators.shapes.input_sizes import input_facts


class KnownGraph(Wiring):
    """A graph, and what is certain about its values. Nothing here changes it: see `Workspace`."""

    def __init__(self, model: Model, scope: Scope = (), parent: Self | None = None) -> None:
        super().__init__(model, scope, parent)
        self.opsets: dict[str, int] = parent.opsets if parent else dict(model.opsets)
        self.trained = set() if parent else trained_weights(model)
        # What an annotation or the training names must keep its name and value, as an output does.
        named = {name for _, graph in self.graph.scopes() for name in annotated_values(graph)}
        self.outputs |= self.graph.defined & (named if parent else named | training_values(model))
        self.declared_outputs = {value.name: value for value in self.graph.outputs}
        self.declared = {value.name: value for value in self.graph.value_info}
        self._inference: Inference = parent._inference if parent else Inference(model, self.opsets)
        self._facts: dict[str, Facts] = {}

    @property
    def root(self) -> Self:
        return self.parent.root if self.parent else self

    @property
    def opset(self) -> int:
        return self.opsets.get("", 0)

    def tensor(self, name: str) -> Tensor | None:
        """The constant `name`. A default that the caller may override is not one."""
        home = self.home(name)
        if home is None or name in home.inputs or name in home.trained:
            return None
        tensor = home.initializers.get(name)
        if tensor is None and (node := home.producer(name)):
            tensor = constant_tensor(node)
        return None if tensor is None or tensor.unavailable else tensor

    def constant(self, name: str) -> Array | None:
        """The values of `tensor(name)`, read-only."""
        tensor = self.tensor(name)
        return None if tensor is None else tensor.array

    def attribute(self, node: Node, name: str, fallback: Any = None) -> Any:
        """The node's attribute, else the standard's default at this opset, else `fallback`."""
        if name in node.attributes:
            return node.attributes[name]
        version = self.opsets.get(node.domain, 0)
        return attribute_defaults(node.op_type, version, node.domain).get(name, fallback)

    def facts(self, name: str) -> Facts:
        """What is certain about `name` in the graph as it now stands. Worked out on demand."""
        if (facts := self._facts.get(name)) is not None:
            return facts
        if not self.defines(name):
            return self.parent.facts(name) if self.parent else UNKNOWN
        pending, entered = [name], set()
        while pending:
            current = pending[-1]
            node = self.producer(current)
            if current in self._facts:
                pending.pop()
            elif node is None:
                self._facts[current] = self._source_facts(current)
            elif node.id not in entered:
                entered.add(node.id)
                pending += (n for n in node.uses if n not in self._facts and self.defines(n))
            else:
                self._infer(node)
        return self._facts[name]

    def type_of(self, name: str) -> ValueType | None:
        return self.facts(name).type

    def shape(self, name: str) -> Shape | None:
        """None if the rank is unknown. Each dimension is a number or a name; equal names are equal
        sizes. A size that is not known gets a name that starts with "?"."""
        value_type = self.type_of(name)
        return value_type.shape if isinstance(value_type, TensorType) else None

    def elem_type(self, name: str) -> int | None:
        return self.facts(name).elem_type or None

    def fresh(self, hint: str) -> str:
        """A value name, like `hint`, that nothing in the model uses."""
        return self.root.names.fresh(hint)

    @cached_property
    def names(self) -> Names:
        return Names(self.model.graph)

    def _infer(self, node: Node) -> None:
        def lookup(name: str) -> Facts:
            # Only in a cycle is an input of this graph still missing here.
            return self._facts.get(name) or (UNKNOWN if self.defines(name) else self.facts(name))

        for at, facts in enumerate(self._inference.node(node, lookup)):
            if name := node.outputs[at]:
                declared = self.declared.get(name) or self.declared_outputs.get(name)
                self._facts[name] = self._inference.completed(facts, node, at, declared)

    def _source_facts(self, name: str) -> Facts:
        if name in self.inputs:
            return self._input_facts[name]
        if name in self.trained and name in self.initializers:
            return Facts.of_type(self.initializers[name].type)
        if name in self.initializers:
            return Facts.of_tensor(self.initializers[name])
        sparse = self.sparse_initializers[name]
        return Facts(sparse.values.elem_type, sparse.shape)

    @cached_property
    def _input_facts(self) -> dict[str, Facts]:
        if self.parent and self.owner:
            facts = self._inference.subgraph_inputs(
                self.owner, self.scope[-1][1], self.parent.facts
            )
        else:
            facts = input_facts(self.model)
        return dict(zip((value.name for value in self.graph.inputs), facts, strict=True))
