"""Models made of repeated layers."""

import random
from dataclasses import replace

import numpy as np

from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import TensorType


class Stack:
    """Builds a model whose values are all 4 by 4."""

    def __init__(self):
        self.nodes, self.weights, self.scope = [], {}, ""

    def __call__(self, op, *inputs, **attributes):
        name = f"{self.scope}/{op}_{len(self.nodes)}"
        self.nodes.append(Node(op, inputs, (f"{name}_out",), attributes, name))
        return f"{name}_out"

    def weight(self, values=None):
        values = np.eye(4) * (len(self.weights) + 1) if values is None else values
        self.weights[name := f"w{len(self.weights)}"] = Tensor.of(values, np.float32)
        return name

    def linear(self, x):
        return self("MatMul", x, self.weight())

    def gelu(self, x, root=2**0.5):
        erf = self("Erf", self("Div", x, self.weight(root)))
        return self("Mul", self("Mul", x, self("Add", erf, self.weight(1))), self.weight(0.5))

    def layer(self, x, mask, activation=None):
        q, k, v = (self.linear(x) for _ in "qkv")
        scores = self("Add", self("MatMul", q, self("Transpose", k)), mask)
        mixed = self("MatMul", self("Softmax", scores), v)
        x = self("Add", x, self.linear(self("Reshape", mixed, self("Shape", x))))
        return self("Add", x, self.linear((activation or self.gelu)(self.linear(x))))

    def model(self, inputs, *outputs):
        ends = [
            tuple(Value(n, TensorType(1, (4, 4))) for n in names) for names in (inputs, outputs)
        ]
        return Model(Graph("stack", tuple(self.nodes), *ends, self.weights), {"": 20}, 9)


def transformer(layers=6, odd=None):
    """`odd` has, by layer, a function of the stack and a value to take the place of its Gelu."""
    stack = Stack()
    stack.scope = "/embeddings"
    x = stack("Tanh", stack.linear("x"))
    stack.scope = ""
    mask = stack("Neg", stack("Abs", stack("Floor", "mask")))
    for at in range(layers):
        stack.scope = f"/encoder/layer.{at}"
        other = (odd or {}).get(at)
        x = stack.layer(x, mask, other and (lambda value, other=other: other(stack, value)))
    stack.scope = "/head"
    return stack.model(["x", "mask"], stack("Sigmoid", stack.linear(x)))


def anonymous(model, seed=0):
    """With no name that tells anything, and the nodes in any order."""
    shuffled = random.Random(seed).sample(model.graph.nodes, len(model.graph.nodes))
    kept = {value.name for value in model.graph.outputs}
    names = {node.outputs[0]: f"v{at}" for at, node in enumerate(shuffled)}

    def renamed(values):
        return tuple(name if name in kept else names.get(name, name) for name in values)

    nodes = [
        replace(n, name="", inputs=renamed(n.inputs), outputs=renamed(n.outputs)) for n in shuffled
    ]
    return replace(model, graph=replace(model.graph, nodes=tuple(nodes)))
