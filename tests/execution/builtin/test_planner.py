from pathlib import Path

import numpy as np
import pytest

import passlens
from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.session import Session
from passlens.runtime.graph.model import Graph, Model, Node, Value
from tests.execution.sessions import LOCAL, ONES, session


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("t = local.Odd(x) y = Strange(t)", r'local.Odd \(opset 1\) at "t", Strange \(opset 21\)'),
        ("y = Relu<alpha = 1.0>(x)", 'the attribute "alpha" is not supported'),
        ("y = Relu<overwrite = 1>(x)", 'the attribute "overwrite" is not supported'),
        ("y = MaxPool(x)", 'lacks the attribute "kernel_shape"'),
        ("y = Add(x)", 'lacks its input "B"'),
        ("y = Relu(x, x)", "takes at most 1"),
        ("y = Relu(z)", 'Relu "y" needs "z", which nothing defines'),
        ("y = Relu(x) y = Neg(x)", "already defined"),
        ("t = Relu(y) y = Neg(t)", "cycle"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_runs(body, message):
    with pytest.raises(PasslensError, match=message):
        session(f"g (float[2] x) => (float[2] y) {{{body}}}")


def test_the_plan_skips_no_work():
    wasteful = session(
        "g (float[2] x) => (float[2] y) <float[2] w = {1, 2}>"
        "{dead = Neg(x) a = Neg(w) b = Neg(w) i = Identity(a) y = Add(i, b)}"
    )
    steps = wasteful.profile({"x": ONES[0]})
    assert [step.node_id for step in steps] == [n.id for n in wasteful.model.graph.nodes]


def test_functions_take_attributes_and_nest():
    calls = session(
        "g (float[2] x) => (float[2] y) {y = local.Twice<slope = 0.5>(x)}\n"
        f"{LOCAL} Twice <slope> (a) => (b)"
        "{t = local.Leak<by: float = @slope>(a) b = local.Leak(t)}\n"
        f"{LOCAL} Leak <by: float = 0.25> (a) => (b) {{b = LeakyRelu<alpha: float = @by>(a)}}"
    )
    assert calls.run(None, {"x": [-8, 8]})[0].tolist() == [-1, 8]


def test_functions_that_never_end_are_refused():
    main = "g (float[2] x) => (float[2] y) {y = local.F0(x)}\n"
    with pytest.raises(PasslensError, match="calls itself"):
        session(main + LOCAL + "F0 (a) => (b) {b = local.F0(a)}")
    calls = "t = local.F{0}(a) u = local.F{0}(t) b = local.F{0}(u)"
    tree = "".join(f"{LOCAL} F{n} (a) => (b) {{{calls.format(n + 1)}}}\n" for n in range(20))
    with pytest.raises(PasslensError, match="too many to plan"):
        session(main + tree + LOCAL + "F20 (a) => (b) {b = Neg(a)}")


def test_a_standard_body_is_planned_for_each_type():
    node = Node("SwiGLU", ("a", "b"), ("y",))
    graph = Graph(nodes=(node,), inputs=(Value("a"), Value("b")), outputs=(Value("y"),))
    gate = Session(Model(graph, {"": 29}, 13))
    for dtype in (np.float32, np.float64):
        (y,) = gate.run(None, {"a": np.array([1], dtype), "b": np.array([3], dtype)})
        assert (y.dtype, y[0]) == (dtype, pytest.approx(3 / (1 + np.exp(-1))))


def test_a_long_chain_needs_no_recursion():
    nodes = tuple(Node("Neg", (f"v{at}",), (f"v{at + 1}",)) for at in reversed(range(5001)))
    graph = Graph(nodes=nodes, inputs=(Value("v0"),), outputs=(Value("v5001"),))
    assert Session(Model(graph, {"": 21}, 10)).run(None, {"v0": np.array(2)}) == [-2]


def test_the_runtime_never_calls_another_engine():
    kernels = Path(passlens.runtime.kernels.__file__).parent
    for path in kernels.glob("*.py"):
        imports = [line for line in path.read_text("utf-8").splitlines() if "import " in line]
        assert not [line for line in imports if "onnxruntime" in line or "onnx.reference" in line]


def test_an_input_that_is_declared_twice_is_refused():
    with pytest.raises(PasslensError, match='more than one input called "x"'):
        session("g (float[2] x, float[2] x) => (float[2] y) <float w = {2}> {y = Mul(x, w)}")
