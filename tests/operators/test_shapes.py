import itertools

import numpy as np
import pytest

from passlens.runtime.formats.text import parse_model
from passlens.runtime.graph.model import Node
from passlens.runtime.operators.shapes.model_types import infer_types
from passlens.runtime.operators.shapes.sizes import (
    broadcast,
    exact_quotient,
    floor_divide,
    minimum,
    symbol,
)
from passlens.runtime.rewriting.patch import Patch, apply_patch
from passlens.runtime.rewriting.workspace import Workspace
from tests.oracle import RunFailure, run_onnxruntime

N, M = symbol("N"), symbol("M")


def parse(inputs, body, constants="", opset=18):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "lab" : 1]>'
    return parse_model(f"{header} g ({inputs}) => (y) <{constants}> {{ {body} }}")


def test_equal_polynomials_are_equal():
    assert (N + 1) * (M - 1) == M * N + M - N - 1
    assert N + M - N - M == 0
    assert exact_quotient(12 * N * M, 4 * M) == 3 * N
    assert exact_quotient(N + 1, N) is None
    assert floor_divide(N - 1, 2) + 1 == floor_divide(N + 1, 2)
    assert symbol("M+N") != M + N


def test_broadcasting_does_not_guess_which_symbol_is_one():
    assert broadcast(N, M) not in (N, M)
    assert broadcast(broadcast(N, M), N) == broadcast(M, N)
    assert broadcast(N, minimum(N, 512)) == N
    assert broadcast(N, minimum(N, M)) != N  # With N = 1 and M = 0 it is 0.


@pytest.mark.parametrize(
    ("inputs", "constants", "body", "expected"),
    [
        ("float[B,S,6] x", "int64[2] t = {-1, 3}", "y = Reshape(x, t)", "float32[2*B*S,3]"),
        ("float[P,4] a, float[S,4] b", "", "y = Concat<axis = 0>(a, b)", "float32[P+S,4]"),
        ("float[B,3,H] x, float[8,3,3] w", "", "y = Conv<pads = [1, 1]>(x, w)", "float32[B,8,H]"),
        (
            "float[S] x",
            "int64 z = {0}, int64 o = {1}",
            "n = Size(x) y = Range(z, n, o)",
            "int64[S]",
        ),
        ("float x", "int64[1] t = {0}", "r = Reshape(x, t) y = Shape(r)", "int64[?]"),
        ("float[B,4] x", "", "y = NonZero(x)", "int64[2,?]"),
        ("float[B,1] x", "", "y = Squeeze(x)", "float32[...]"),
        ("float[B,4] x", "", "y = ArgMax<axis = 1>(x)", "int64[B,1]"),
        ("float[2] x", "float[7] t", "t = Relu(x) y = Neg(t)", "float32[2]"),
        ("float[2] x", "float[7] t", "t = lab.Mystery(x) y = Neg(t)", "float32[7]"),
        ("float[2] a, float[3] b", "", "t = Add(a, b) y = Shape(t)", "int64[?]"),
        (
            "bool c, float[N,2] a, float[N,3] b",
            "",
            "y = If(c) <then_branch = t () => (p) { p = Neg(a) }, "
            "else_branch = e () => (q) { q = Neg(b) }>",
            "float32[N,?]",
        ),
        (
            "float[2] s, float[T,2] xs",
            "",
            "z, y = Scan(s, xs) <num_scan_inputs = 1, "
            "body = b (a, e) => (n, o) { n = Add(a, e) o = Neg(n) }>",
            "float32[T,2]",
        ),
    ],
)
def test_inferred_type(inputs, constants, body, expected):
    assert str(infer_types(parse(inputs, body, constants))[()]["y"]) == expected


@pytest.mark.parametrize("source", ["N,6", "N,M,6", "6,N,M"])
def test_a_computed_reshape_holds_for_an_empty_input(source):
    """Where a computed size is 0, Reshape copies the input's size on that axis."""
    constants = "int64[1] rest = {-1}, int64[1] one = {1}, int64[1] six = {6}"
    sizes = "N = Shape<end = 1>(z)  M = Shape<start = 1>(z)  NM = Mul(N, M)"
    checked = 0
    for target in itertools.permutations(["N", "M", "NM", "rest", "one", "six"], 3):
        body = f"{sizes}  t = Concat<axis = 0>({', '.join(target)})  y = Reshape(x, t)"
        model = parse(f"float[{source}] x, float[N,M] z", body, constants)
        inferred = Workspace(model).shape("y")
        for known in ({"N": 0, "M": 2}, {"N": 3, "M": 0}):
            shapes = {"x": eval(source, {}, known), "z": eval("N,M", {}, known)}
            try:
                (y,) = run_onnxruntime(model, {k: np.zeros(s, "f4") for k, s in shapes.items()})
            except RunFailure:
                continue
            for size, actual in zip(inferred, y.shape, strict=True):
                if "?" not in str(size):
                    checked += 1
                    assert eval(str(size), {"div": int.__floordiv__}, known) == actual, target
    assert checked > 50


def test_subgraphs_have_scopes_of_their_own():
    body = "b (i, c, v) => (d, w) { d = Identity(c) w = Concat<axis = 0>(v, x) }"
    model = parse("float[2,3] x, int64 n", f'y = Loop(n, "", x) <body = {body}>')
    inner = infer_types(model)[((model.graph.nodes[0].id, "body"),)]
    assert str(inner["v"]) == str(inner["w"]) == "float32[?,3]"


def test_a_cycle_is_survived():
    model = parse("float[2] x", "a = Add(x, y) y = Relu(a)")
    assert str(infer_types(model)[()]["x"]) == "float32[2]"
    assert Workspace(model).shape("y") is None


def test_shapes_follow_patches():
    graph = Workspace(parse("float[N,3] x", "t = Relu(x) y = Neg(t)"))
    assert graph.shape("y") == ("N", 3)
    swap = Node("Transpose", ("x",), ("t",))
    apply_patch(graph, Patch("Swapped.", remove=[graph.producer("t")], add=[swap]))
    assert graph.shape("y") == (3, "N")


def test_window_sizes_are_onnxruntimes_or_unknown():
    known = 0
    paddings = ("pads = [0, 0]", "pads = [1, 1]", "pads = [0, 1]", 'auto_pad = "SAME_LOWER"')
    for size, stride, dilation, ceil, padding in itertools.product(
        (4, 5), (1, 2, 3), (1, 2), (0, 1), paddings
    ):
        attributes = (
            f"strides = [{stride}], dilations = [{dilation}], ceil_mode = {ceil}, {padding}"
        )
        model = parse(f"float[1,1,{size}] x", f"y = MaxPool<kernel_shape = [2], {attributes}>(x)")
        if (shape := Workspace(model).facts("y").fixed_shape) is not None:
            known += 1
            (y,) = run_onnxruntime(model, {"x": np.ones((1, 1, size), np.float32)})
            assert shape == y.shape, (size, attributes)
    assert known > 60
