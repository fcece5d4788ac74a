import numpy as np
import pytest

from passlens.runtime.execution.builtin import planner
from passlens.runtime.kernels.compiled import matmul
from passlens.runtime.kernels.compiled.formulas import FORMULAS
from tests.kernels.compiled.harness import any_view, floats, node, with_specials

SIZES = [1, 2, 3, 7, 16, 17, 33, 48, 50, 65, 130]


def test_matmul_of_any_sizes_and_views(bench):
    rng = np.random.default_rng(0)
    stacks = [((), ()), ((2,), ()), ((2, 3), (2, 3)), ((2, 1), (3,)), ((), (2,)), ((1,), (1, 1))]
    for case in range(120):
        (m, k, n), (left, right) = rng.choice(SIZES, 3), stacks[rng.integers(len(stacks))]
        a, b = floats(rng, *left, m, k), floats(rng, *right, k, n)
        a, b = any_view(rng, with_specials(rng, a) if case % 5 == 0 else a), any_view(rng, b)
        inputs, constants = ({"a": a}, {"b": b}) if case % 2 else ({"a": a, "b": b}, {})
        bench.check([node("MatMul", "a b")], inputs, constants)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1001, 4200), (301, 810, 530), (5, 2000, 21)])
def test_a_product_of_many_blocks(bench, m, k, n, constant):
    rng = np.random.default_rng(1)
    nodes = [node("Gemm", "a b c", "p", alpha=0.5, transB=int(constant)), node("Add", "r p", "s")]
    b = {"b": floats(rng, n, k) if constant else floats(rng, k, n)}
    inputs = {"a": floats(rng, m, k), "c": floats(rng, n), "r": floats(rng, m, n)}
    inputs, constants = (inputs, b) if constant else (inputs | b, {})
    bench.check([*nodes, node("Relu", "s")], inputs, constants, steps=1)


def test_gemm_with_any_attributes(bench):
    rng = np.random.default_rng(2)
    for _ in range(60):
        (m, k, n), (ta, tb) = rng.choice(SIZES, 3), rng.integers(2, size=2).tolist()
        a, b = floats(rng, *((k, m) if ta else (m, k))), floats(rng, *((n, k) if tb else (k, n)))
        c = floats(rng, *[(n,), (1, n), (m, n), (m, 1), ()][rng.integers(5)])
        beta = [1.0, 1.0, 0.5][rng.integers(3)]
        gemm = node("Gemm", "a b c", transA=ta, transB=tb, alpha=-1.5, beta=beta)
        covered = True if beta == 1 and c.shape[-1:] == (n,) else None
        bench.check([gemm], {"a": a, "c": any_view(rng, c)}, {"b": b}, compiled=covered)


@pytest.mark.parametrize("rows", [1, 9])
def test_each_activation_is_fused(bench, rows):
    rng = np.random.default_rng(3)
    inputs = {"a": floats(rng, rows, 5), "r": with_specials(rng, floats(rng, rows, 37))}
    constants = {"b": floats(rng, 5, 37), "c": floats(rng, 37), "six": np.float32(0.6)}
    head = [node("MatMul", "a b", "p"), node("Add", "c p", "q"), node("Add", "q r", "s")]
    tails = [[node(op, "s")] for op in (*FORMULAS, "Relu")]
    tails += [[node("Clip", "s _ six")], [node("Gelu", "s", approximate="tanh")]]
    tails += [[node("LeakyRelu", "s", alpha=2.0)], [node("Sigmoid", "s", "g"), node("Mul", "g s")]]
    for tail in tails:
        bench.check([*head, *tail], inputs, constants, steps=1, tolerance=2e-6)


def test_an_addend_that_enlarges_the_result_runs_by_itself(bench):
    rng = np.random.default_rng(4)
    inputs = {"a": floats(rng, 4, 5), "b": floats(rng, 5, 6), "r": floats(rng, 3, 4, 1)}
    bench.check([node("MatMul", "a b", "p"), node("Add", "p r")], inputs, steps=1)


def test_a_result_that_another_node_reads_is_not_fused_away(bench):
    rng = np.random.default_rng(5)
    nodes = [node("MatMul", "a a", "p"), node("Relu", "p", "r"), node("Sub", "r p")]
    bench.check(nodes, {"a": floats(rng, 5, 5)}, steps=3)


@pytest.mark.parametrize(("left", "right"), [((0, 3), (3, 4)), ((2, 0), (0, 4)), ((3,), (3, 2))])
def test_empty_operands_and_vectors_are_left_to_numpy(bench, left, right):
    inputs = {"a": np.ones(left, np.float32), "b": np.ones(right, np.float32)}
    bench.check([node("MatMul", "a b")], inputs, compiled=False)


def test_a_huge_model_keeps_no_packed_copy(bench, monkeypatch):
    monkeypatch.setattr(planner, "_HUGE", 1000)
    monkeypatch.setattr(matmul, "pack", lambda *_: pytest.fail("It packed the whole matrix."))
    rng = np.random.default_rng(6)
    bench.check([node("MatMul", "a b")], {"a": floats(rng, 9, 40)}, {"b": floats(rng, 40, 70)})
