"""Faults to plant in a model. Each kind looks at one node, and gives a patch if it fits there."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
from onnx import TensorProto

from passlens import Model, Node, Patch
from passlens.runtime.graph.model import Scope
from passlens.runtime.operators.schema import attributes_with_defaults
from passlens.runtime.rewriting.workspace import Workspace

LOOK_ALIKES = [
    group.split()
    for group in (
        *("Relu Abs LeakyRelu Softplus", "Add Sub", "Mul Div", "Min Max", "Tanh Erf Softsign"),
        *("Sigmoid HardSigmoid", "Floor Ceil", "Less Greater", "And Or", "Sin Cos"),
        *("ReduceMean ReduceMax", "GlobalAveragePool GlobalMaxPool", "Softmax LogSoftmax"),
    )
]
ORDERED = ("Sub", "Div", "Pow", "Concat", "MatMul", "Where", "Less", "Greater")
OPTIONAL_LAST = ("Conv", "ConvTranspose", "Gemm", "Clip", "LayerNormalization", "Pad")


@dataclass(frozen=True)
class Site:
    graph: Workspace
    node: Node
    rng: random.Random

    def changed(self, reason: str, **fields: object) -> Patch:
        return Patch(f"{self.node}: {reason}", add=[replace(self.node, **fields)])

    def with_attribute(self, name: str, value: object) -> Patch:
        return self.changed(f"{name} = {value}", attributes={**self.node.attributes, name: value})

    def attribute(self, kind: type) -> tuple[str, object] | None:
        found = attributes_with_defaults(self.node, self.graph.opsets).items()
        fitting = [pair for pair in sorted(found) if isinstance(pair[1], kind) and pair[0] != "to"]
        return self.rng.choice(fitting) if fitting else None

    def constant(self, kinds: str, fits: Callable[[np.ndarray], bool]) -> tuple[int, np.ndarray]:
        """The position and a copy of one constant operand. Raises IndexError if there is none."""
        found = enumerate(map(self.graph.constant, self.node.inputs))
        arrays = [(at, a) for at, a in found if a is not None and a.dtype.kind in kinds and fits(a)]
        at, array = self.rng.choice(arrays)
        return at, array.copy()

    def with_constant(self, at: int, values: np.ndarray, reason: str) -> Patch:
        name, inputs = self.graph.fresh("planted"), self.node.inputs
        patch = self.changed(reason, inputs=(*inputs[:at], name, *inputs[at + 1 :]))
        return replace(patch, initializers={name: np.asarray(values)})

    def followed_by(self, reason: str, *steps: tuple[str, dict, list]) -> Patch | None:
        """Each step is an operator, its attributes, and its constant operands."""
        graph, (result, *others) = self.graph, self.node.outputs
        if graph.elem_type(result) != TensorProto.FLOAT or self.node.op == "Constant":
            return None
        names = [*(graph.fresh("planted") for _ in steps), result]
        nodes, stored = [replace(self.node, outputs=(names[0], *others))], {}
        for at, (op, attributes, operands) in enumerate(steps):
            stored |= (own := {graph.fresh("planted"): np.asarray(v) for v in operands})
            nodes.append(Node(op, (names[at], *own), (names[at + 1],), attributes))
        return Patch(f"{self.node}: {reason}", add=nodes, initializers=stored)


@dataclass(frozen=True)
class Fault:
    kind: str
    scope: Scope
    patch: Patch
    row: int | None = None
    """The row of a table that an input must reach."""


KINDS: dict[str, Callable[[Site], Patch | tuple[Patch, int] | None]] = {}


def kind(function):
    KINDS[function.__name__.replace("_", " ")] = function
    return function


def faults(model: Model, name: str, rng: random.Random) -> Iterator[Fault]:
    """Those of one kind, at nodes in random order."""
    graphs = [Workspace(model)]
    for graph in graphs:
        graphs += (graph.enter(owner, key) for owner in graph.owners() for key in owner.subgraphs)
    sites = [Site(graph, node, rng) for graph in graphs for node in graph.find() if node.outputs]
    rng.shuffle(sites)
    for site in sites:
        try:
            found = KINDS[name](site)
        except IndexError:
            continue
        if found:
            patch, row = found if isinstance(found, tuple) else (found, None)
            yield Fault(name, site.graph.scope, patch, row)


@kind
def integer_attribute(site):
    if found := site.attribute(int):
        return site.with_attribute(found[0], found[1] - 1 if found[1] else 1)
    return None


@kind
def list_attribute(site):
    if (found := site.attribute(tuple)) and len(set(values := found[1])) > 1:
        return site.with_attribute(found[0], (*values[:-2], values[-1], values[-2]))
    return None


@kind
def float_attribute(site):
    if (found := site.attribute(float)) and site.node.op != "Constant":
        return site.with_attribute(found[0], found[1] * (10 if found[0] == "epsilon" else 1.1))
    return None


@kind
def swapped_operands(site):
    if site.node.op in ORDERED and len(inputs := site.node.inputs) > 1:
        return site.changed("swapped", inputs=(*inputs[:-2], inputs[-1], inputs[-2]))
    return None


@kind
def dropped_node(site):
    node, graph = site.node, site.graph
    if len(node.outputs) == 1 and node.op != "Identity":
        like = [n for n in node.inputs if graph.type_of(n) == graph.type_of(node.outputs[0])]
        return Patch(f"{node}: dropped", remove=[node], rewire={node.outputs[0]: like[0]})
    return None


@kind
def dropped_operand(site):
    if site.node.op in OPTIONAL_LAST and site.node.input(2):
        return site.changed("no last operand", inputs=site.node.inputs[:-1])
    return None


@kind
def wrong_operator(site):
    groups = (group for group in LOOK_ALIKES if site.node.op in group)
    other = site.rng.choice([op for group in groups for op in group if op != site.node.op])
    return site.changed(f"now {other}", op_type=other)


@kind
def wrong_wire(site):
    """The node reads a value from before the node that it should read."""
    graph, inputs = site.graph, site.node.inputs
    at = site.rng.choice([at for at, name in enumerate(inputs) if graph.producer(name)])
    earlier = graph.producer(inputs[at]).inputs
    like = [name for name in earlier if name and graph.type_of(name) == graph.type_of(inputs[at])]
    return site.changed(f"reads {like[0]}", inputs=(*inputs[:at], like[0], *inputs[at + 1 :]))


@kind
def one_weight(site):
    at, weights = site.constant("f", lambda array: array.size > 3)
    weights.flat[place := site.rng.randrange(weights.size)] += 0.25 * np.abs(weights).mean()
    return site.with_constant(at, weights, f"element {place} of operand {at} moved")


@kind
def scaled_weights(site):
    at, weights = site.constant("f", lambda array: array.size > 3)
    return site.with_constant(at, weights * weights.dtype.type(1.01), f"operand {at} grew by 1%")


@kind
def rounded_weights(site):
    at, weights = site.constant("f", lambda array: array.size > 3)
    rounded = weights.astype(ml_dtypes.bfloat16).astype(weights.dtype)
    return site.with_constant(at, rounded, f"operand {at} went through bfloat16")


@kind
def transposed_weights(site):
    at, weights = site.constant("f", lambda a: a.ndim > 1 and a.shape[-1] == a.shape[-2] > 1)
    return site.with_constant(at, weights.swapaxes(-1, -2), f"operand {at} transposed")


@kind
def dead_channel(site):
    at, weights = site.constant("f", lambda array: array.ndim > 0 and len(array) > 2)
    weights[row := site.rng.randrange(len(weights))] = 0
    return site.with_constant(at, weights, f"row {row} of operand {at} zeroed"), row


@kind
def late_table_rows(site):
    at, table = site.constant("f", lambda array: array.ndim == 2 and len(array) > 16)
    if site.node.op == "Gather":
        table[(row := int(len(table) * site.rng.uniform(0.2, 0.99))) :] = 0
        return site.with_constant(at, table, f"rows from {row} on zeroed"), row
    return None


@kind
def float_constant(site):
    at, number = site.constant("f", lambda array: array.size == 1)
    return site.with_constant(at, number * number.dtype.type(1.05), f"operand {at} grew by 5%")


@kind
def off_by_one(site):
    at, numbers = site.constant("i", lambda array: 0 < array.size <= 8)
    numbers.flat[site.rng.randrange(numbers.size)] -= 1
    return site.with_constant(at, numbers, f"operand {at} is {numbers}")


@kind
def one_branch(site):
    if site.graph.scope:
        return site.followed_by("grew by 2% in a subgraph", ("Mul", {}, [np.float32(1.02)]))
    return None


@kind
def swapped_branches(site):
    if site.node.op == "If":
        graphs = site.node.subgraphs
        swapped = dict(zip(graphs, reversed(graphs.values()), strict=True))
        return site.changed("branches swapped", attributes=swapped)
    return None


@kind
def saturation(site):
    bound = np.float32(site.rng.choice([6, 20, 127]))
    return site.followed_by(f"capped at {bound}", ("Min", {}, [bound]))


@kind
def lost_small_values(site):
    return site.followed_by("shrunk by 0.001", ("Shrink", {"lambd": 1e-3}, []))


@kind
def mixed_up_rows(site):
    """It shows only where the first axis, usually the batch, is longer than 1."""
    if site.graph.opset >= 10 and isinstance(
        (site.graph.shape(site.node.outputs[0]) or ())[0], str
    ):
        return site.followed_by("reversed", ("Slice", {}, [[-1], [-(2**62)], [0], [-1]]))
    return None
