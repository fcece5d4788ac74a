"""Models for the tests of drawing."""

import random
from dataclasses import replace

import numpy as np

from passlens.runtime.graph.model import Function, Graph, Model, Node, Value
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.graph.value_types import TensorType
from tests.models import text_model

VECTOR = TensorType(1, ("batch", 4))
AWKWARD = '<img src=x onerror="window.broken=1">\\N]]>&amp; "::0\x07\n</script>![x](//x.invalid) 名'


def model_of(nodes, inputs=("x",), outputs=("y",), weights=None, **fields):
    graph = Graph(
        nodes=tuple(nodes),
        inputs=tuple(Value(name, VECTOR) for name in inputs),
        outputs=tuple(Value(name, VECTOR) for name in outputs),
        initializers={
            name: values if isinstance(values, Tensor) else Tensor.of(values, np.float32)
            for name, values in (weights or {}).items()
        },
    )
    return Model(graph, {"": 18, "local": 1}, 9, **fields)


def with_nodes(model, nodes):
    return replace(model, graph=replace(model.graph, nodes=tuple(nodes)))


def chain(length, name=lambda at: ""):
    """Sin and Cos in turn, which no pass shortens."""
    nodes = [
        Node(("Sin", "Cos")[at % 2], (f"v{at}",), (f"v{at + 1}",), name=name(at))
        for at in range(length)
    ]
    return model_of(nodes, ["v0"], [f"v{length}"])


def layers(count=8, size=80):
    """A chain of equal layers in name scopes, with one Identity, in layer 5."""
    model = chain(count * size, lambda at: f"/net/layer.{at // size}/op_{at % size}")
    ops = random.Random(0).choices(["Sin", "Cos", "Tan", "Atan", "Sinh", "Cosh"], k=size) * count
    nodes = [replace(node, op_type=op) for node, op in zip(model.graph.nodes, ops, strict=True)]
    nodes[5 * size + 3] = replace(nodes[5 * size + 3], op_type="Identity")
    return with_nodes(model, nodes)


def calling_a_function():
    body = Graph(
        nodes=(Node("Softplus", ("a",), ("x",)), Node("Tanh", ("x",), ("c",), name="inner")),
        inputs=(Value("a"),),
        outputs=(Value("c"),),
    )
    call = Node("Smooth", ("x",), ("y",), domain="local")
    return model_of([call], functions=(Function("local", "Smooth", body, {"": 18}),))


def nested_branches():
    """Two of the three innermost branches have an Identity, and all of them read `x`."""
    return text_model("""g (float[4] x, bool c) => (float[4] y) {
        ["/outer/If"] y = If(c) <
            then_branch = a () => (float[4] p) { t = Identity(x)  p = Relu(t) },
            else_branch = b () => (float[4] q) {
                ["inner"] q = If(c) <
                    then_branch = c () => (float[4] r) { t = Identity(x)  r = Neg(t) },
                    else_branch = d () => (float[4] s) { s = Abs(x) }
                >
            }
        >
    }""")


def awkward():
    """Every string is one that could be taken for markup."""
    x, w, t, u, y = (f"{prefix}{AWKWARD}" for prefix in "xwtuy")
    nodes = [
        Node("Add", (x, w), (t,), name=AWKWARD, doc=AWKWARD),
        Node("Identity", (t,), (u,), name=f"={AWKWARD}"),
        Node("=<b>&\\G", (u,), (y,), {"mode": AWKWARD}, domain="local"),
    ]
    return model_of(nodes, [x], [y], {w: [1, 2, 3, 4]})
