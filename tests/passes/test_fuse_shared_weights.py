"""No fusion makes a second copy of a weight that something else still reads."""

from dataclasses import replace

import numpy as np
import pytest

import passlens
from passlens.runtime.formats.text import parse_model
from passlens.runtime.graph.tensor import Tensor

BRANCH = "If(c) <then_branch = t () => (a) {{ {} }}, else_branch = e () => (b) {{ {} }}>"
NORMALIZED = "p = Gemm(x, w)  a = BatchNormalization(p, k, k, k, k)"


@pytest.mark.parametrize(
    "body",
    [
        f"{NORMALIZED}  y = Gemm(a, w)",
        "y = " + BRANCH.format(NORMALIZED, "b = Gemm(x, w)"),
        "p = MatMul(x, w)  a = Mul(p, k)  y = MatMul(a, w)",
        "p = Conv(x3, w3)  a = Mul(p, two)  r = Relu(a)  y = Conv(r, w3)",
        "p = Conv(x3, w3)  r = Relu(p)  a = Mul(r, two)  y = Conv(a, w3)",
        "f = Flatten<axis=2>(x3)  p = Gemm<transB=1>(f, w)  a = Reshape(p, s)  y = MatMul(a, w)",
        "p = MatMul(x, w)  q = MatMul(x, u)  r = MatMul(x, v)  a = Sum(p, q, r)  y = MatMul(a, w)",
    ],
)
def test_a_shared_weight_stays_shared(body):
    model = parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        g (float[N,32] x, float[2,32,32] x3, bool c) => (y)
        <float two = {{2}}, int64[3] s = {{2, 32, 32}}> {{ {body} }}""")
    random = np.random.default_rng(0)
    shapes = {"w": (32, 32), "u": (32, 32), "v": (32, 32), "w3": (32, 32, 1), "k": (32,)}
    weights = {name: Tensor.of(random.random(shape, np.float32)) for name, shape in shapes.items()}
    graph = replace(model.graph, initializers={**model.graph.initializers, **weights})
    trace = passlens.optimize(replace(model, graph=graph))
    stored = [t for _, g in trace.model.graph.scopes() for t in g.initializers.values()]
    assert all(tensor in weights.values() for tensor in stored if tensor.size > 32)
    reasons = [miss.reason for step in trace.steps for miss in step.refusals]
    assert any("is shared: a changed copy would add 4,096 bytes" in text for text in reasons)


def test_a_scalar_may_be_copied_however_many_read_it():
    chain = "  ".join(f"v{at + 1} = Mul(v{at}, k)" for at in range(400))
    model = parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        g (float[N] v0) => (float[N] v400) <float k = {{1.001}}> {{ {chain} }}""")
    result = passlens.optimize(model, passes=["fuse_scales"]).model
    (factor,) = result.graph.initializers.values()
    assert factor.array == pytest.approx(1.001**400, rel=1e-4)
