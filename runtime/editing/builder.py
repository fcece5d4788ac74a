"""Making a model in a few lines of Python."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
import onnx
from numpy.typing import ArrayLike

from passlens.runtime.editing.attributes import with_type_codes
from passlens.runtime.errors import ModelError
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.order import sort_nodes
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.type_text import to_type
from passlens.runtime.operators.problems import find_problems
from passlens.runtime.operators.schema import NEWEST_OPSET, conform
from passlens.runtime.operators.shapes.model_types import infer_types

DEFAULT_OPSET = 18


class GraphBuilder:
    """Builds a model. Values are their names, which each method returns.

    >>> graph = GraphBuilder(opset=18)
    >>> x = graph.input("x", "float32", ["batch", 2])
    >>> w = graph.initializer("w", np.ones((2, 3), np.float32))
    >>> graph.output(graph.node("Gemm", x, w, alpha=2, outputs="y"))
    >>> model = graph.build()

    `opset` is the version of the standard operators, and `domains` those of any others.
    """

    def __init__(
        self,
        *,
        opset: int = DEFAULT_OPSET,
        name: str = "graph",
        domains: Mapping[str, int] | None = None,
    ) -> None:
        if not isinstance(opset, int) or not 1 <= opset <= NEWEST_OPSET:
            raise ModelError(f"There is no opset {opset!r}. Choose from 1 to {NEWEST_OPSET}.")
        self._name = name
        self._opsets = {**(domains or {}), "": opset}
        self._nodes: list[Node] = []
        self._inputs: list[Value] = []
        self._outputs: list[Value] = []
        self._initializers: dict[str, Tensor] = {}
        self._defined: set[str] = set()
        self._taken: set[str] = set()  # Shared with subgraphs, so that made-up names never clash.

    def input(self, name: str, type: Any, shape: Iterable[int | str | None] | None = None) -> str:
        """Add an input.

        Give an element type (a name or a NumPy dtype) and a shape, or the whole type as text:
        "float32[batch,3]", "sequence(int64[?])", "optional(float32[2])", "sparse(float32[9,9])"
        or "map(string, float32[])". A dimension is a size, a name, or -1 or None for any size.
        """
        value = Value(name, to_type(type, shape))
        self._define([name], "The input")
        self._inputs.append(value)
        return name

    def initializer(self, name: str, values: ArrayLike) -> str:
        """Add a weight. An array is shared, not copied, so leave it unchanged from here on."""
        tensor = as_tensor(values, f'The initializer "{name}"')
        self._define([name], "The initializer")
        self._initializers[name] = tensor
        return name

    @overload
    def node(
        self, op: str, /, *inputs: Any, outputs: str = "", name: str = "", **attributes: Any
    ) -> str: ...

    @overload
    def node(
        self,
        op: str,
        /,
        *inputs: Any,
        outputs: int | list[str] | tuple[str, ...],
        name: str = "",
        **attributes: Any,
    ) -> tuple[str, ...]: ...

    def node(
        self,
        op: str,
        /,
        *inputs: Any,
        outputs: int | Sequence[str] = "",
        name: str = "",
        **attributes: Any,
    ) -> str | tuple[str, ...]:
        """Add a node, and return its output. `op` is "Relu", or "ai.onnx.ml.Scaler" in a domain.

        An input is a value's name, None where an optional one is omitted, or an array, which
        becomes an initializer. `outputs` names the output; a list of names or a count asks for
        several, which come back as a tuple. An attribute may be an array or a `subgraph`.
        """
        if name != "":
            _check_name(name, op)
        domain, _, op_type = op.rpartition(".")
        if isinstance(outputs, int):
            results = [self._fresh(op_type.lower()) for _ in range(outputs)]
        elif isinstance(outputs, str):
            results = [outputs or self._fresh(op_type.lower())]
        else:
            results = [*outputs]
        weights: dict[str, Tensor] = {}
        reads = []
        for given in inputs:
            if isinstance(operand := as_operand(given, op), Tensor):
                reads.append(self._fresh("constant"))
                weights[reads[-1]] = operand
            else:
                reads.append(operand)
        attributes = {
            key: as_subgraph(value) if isinstance(value, GraphBuilder | Graph) else value
            for key, value in attributes.items()
            if value is not None
        }
        node = Node(op_type, (*reads,), (*results,), attributes, name, domain)
        if domain not in self._opsets:
            raise ModelError(f'{node} needs the domain "{domain}". Give its version in `domains`.')
        node = conform(with_type_codes(node, self._opsets), self._opsets)
        self._define([*filter(None, results), *weights], f"{node}: the value")
        self._initializers.update(weights)
        self._nodes.append(node)
        return results[0] if isinstance(outputs, str) else node.outputs

    def output(
        self, value: str, type: Any = None, shape: Iterable[int | str | None] | None = None
    ) -> None:
        """Make `value` an output. Its type, given as for `input`, is inferred if left out."""
        _check_name(value, "An output")
        inferred = type is None and shape is None
        self._outputs.append(Value(value, None if inferred else to_type(type, shape)))

    def subgraph(self, *, name: str = "subgraph") -> GraphBuilder:
        """A builder for a branch or a loop body, which may read this graph's values.

        Fill it, then pass it to `node` as an attribute.
        """
        inner = GraphBuilder(name=name)
        inner._opsets, inner._taken = self._opsets, self._taken
        return inner

    def build(self) -> Model:
        """The model, sorted and checked. Raises PasslensError, naming the node, if invalid."""
        imports = [onnx.helper.make_opsetid(*entry) for entry in self._opsets.items()]
        # From IR version 4 on, initializers need not be listed as inputs.
        ir_version = max(4, onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True))
        model = Model(self._graph(), dict(self._opsets), ir_version, producer="passlens")
        types = infer_types(model)[()]
        outputs = tuple(replace(v, type=v.type or types.get(v.name)) for v in self._outputs)
        model = replace(model, graph=replace(model.graph, outputs=outputs))
        problems = [problem for problem in find_problems(model) if problem.invalid]
        if not any(problem.node for problem in problems):  # A faulty node would be the cause.
            _check_typed(model.graph)
        if problems:
            raise ModelError(problems[0].message)
        return model

    def _graph(self) -> Graph:
        nodes = sort_nodes(self._nodes)
        inputs, outputs = tuple(self._inputs), tuple(self._outputs)
        return Graph(self._name, nodes, inputs, outputs, dict(self._initializers))

    def _define(self, names: Sequence[str], subject: str) -> None:
        for position, name in enumerate(names):
            _check_name(name, subject)
            if name in self._defined or name in names[:position]:
                raise ModelError(f'{subject} "{name}" would be defined twice. Choose another name.')
        self._defined.update(names)
        self._taken.update(names)

    def _fresh(self, hint: str) -> str:
        number = len(self._taken)
        while (name := f"{hint}_{number}") in self._taken:
            number += 1
        self._taken.add(name)
        return name


def as_subgraph(source: GraphBuilder | Graph) -> Graph:
    """A copy with new node ids, since one subgraph may be used twice."""
    graph = source._graph() if isinstance(source, GraphBuilder) else source
    nodes = (
        node.with_subgraphs({k: as_subgraph(g) for k, g in node.subgraphs.items()}).with_new_id()
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def as_tensor(values: ArrayLike | Tensor, subject: str, *, copy: bool = False) -> Tensor:
    """A caller's numbers or strings. `subject` says what they are for."""
    if isinstance(values, Tensor):
        return values
    try:
        array = np.array(values, copy=copy or None)
    except ValueError as error:
        raise ModelError(f"{subject} is not an array: its rows differ in length.") from error
    if array.dtype == object and not all(isinstance(member, str) for member in array.flat):
        raise ModelError(f"{subject} must be all numbers or all text.")
    return Tensor.of(array)


def as_operand(given: Any, op: str, *, copy: bool = False) -> str | Tensor:
    """A node's input: the name of a value, "" for an omitted one, or a constant."""
    if isinstance(given, str | None):
        return given or ""
    if isinstance(given, list | tuple) and given and isinstance(given[0], str):
        raise ModelError(
            f"An input of {op} is a list of names. Give them one by one, or make it a NumPy "
            "array if it is a constant of strings."
        )
    return as_tensor(given, f"An input of {op}", copy=copy)


def _check_typed(graph: Graph) -> None:
    for value in graph.outputs:
        if value.name in graph.defined and getattr(value.type, "shape", value.type) is None:
            raise ModelError(
                f'The type or rank of the output "{value.name}" cannot be inferred. '
                "Give it to `output`."
            )


def _check_name(name: object, subject: str) -> None:
    if not isinstance(name, str) or not name:
        raise ModelError(f"{subject} needs a name, not {name!r}.")
